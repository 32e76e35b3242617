//! Fuzzes [`warren_fuzz::peer`].

#![cfg_attr(fuzzing, no_main)]

warren_fuzz::target!(warren_fuzz::peer::check);
