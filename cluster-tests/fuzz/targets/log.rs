//! Fuzzes [`warren_fuzz::log`].

#![cfg_attr(fuzzing, no_main)]

warren_fuzz::target!(warren_fuzz::log::check);
