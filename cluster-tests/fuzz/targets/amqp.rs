//! Fuzzes [`warren_fuzz::amqp`].

#![cfg_attr(fuzzing, no_main)]

warren_fuzz::target!(warren_fuzz::amqp::check);
