//! Fuzzes [`warren_fuzz::connection`].

#![cfg_attr(fuzzing, no_main)]

warren_fuzz::target!(warren_fuzz::connection::check);
