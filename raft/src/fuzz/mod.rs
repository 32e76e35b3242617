//! The checks of `cluster-tests/fuzz/` that need this crate's private types. Each panics if a promise is broken.
//!
//! `recovery` damages a log and opens it again. `messages` damages what nodes send each other. [`formats`] lists the
//! types that are stored with postcard, so that their bytes can be pinned.

mod messages;
mod recovery;

use rand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::messages::check_message;
pub use self::recovery::check_recovery;
use crate::identity::Identity;
use crate::log::manifest::Manifest;
use crate::log::record::{Checkpoint, Record};

/// Where a check gets its choices from.
pub trait Choices: Rng {
    /// Whether the fuzzer's input is used up.
    fn is_spent(&self) -> bool;
    /// Any number below `bound`, or 0 if there is none.
    fn below(&mut self, bound: usize) -> usize;
    /// Any value of the type, or `None` if the input does not make one.
    fn value<T: DeserializeOwned>(&mut self) -> Option<T>;
    /// Makes a few changes to `bytes`, and may change their length.
    fn damage(&mut self, bytes: &mut Vec<u8>);
}

/// A check of a type that only its own crate can name.
pub trait FormatCheck {
    /// Runs the check on `T`.
    fn format<T: Serialize + DeserializeOwned>(&mut self);
}

/// The name of something that is stored or sent, and a function that runs a [`FormatCheck`] on its type.
pub type Format<T> = (&'static str, fn(&mut T));

/// All that this crate encodes with postcard.
pub fn formats<T: FormatCheck>() -> Vec<Format<T>> {
    vec![
        ("log record", T::format::<Record>),
        ("snapshot description", T::format::<Checkpoint>),
        ("manifest", T::format::<Manifest>),
        ("identity", T::format::<Identity>),
    ]
}
