//! The checks of `fuzz/` that need this crate's insides. Each panics if a promise is broken.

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
    /// Whether the fuzzer has nothing more to say.
    fn is_spent(&self) -> bool;
    /// Any number below `bound`, or 0 if there is none.
    fn below(&mut self, bound: usize) -> usize;
    /// Any value, unless its type refuses what was thrown.
    fn value<T: DeserializeOwned>(&mut self) -> Option<T>;
    /// Makes a few changes to some bytes, and maybe to their number.
    fn damage(&mut self, bytes: &mut Vec<u8>);
}

/// Something to be done with a type that only its own crate can name.
pub trait FormatCheck {
    /// Does it with `T`.
    fn format<T: Serialize + DeserializeOwned>(&mut self);
}

/// The name of something that is stored or sent, and the trial of its type.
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
