//! The checks of `fuzz/` that need this crate's insides. Each panics if a promise is broken.

use rand::Rng;
use serde::de::DeserializeOwned;

pub use crate::group::fuzz::check_message;
pub use crate::log::fuzz::check_recovery;

/// Where a check gets its choices from.
pub trait Dice: Rng {
    /// Whether the fuzzer has nothing more to say.
    fn is_spent(&self) -> bool;
    /// Any number below `bound`, or 0 if there is none.
    fn below(&mut self, bound: usize) -> usize;
    /// Any value, unless its type refuses what was thrown.
    fn value<T: DeserializeOwned>(&mut self) -> Option<T>;
    /// Makes a few changes to some bytes, and maybe to their number.
    fn damage(&mut self, bytes: &mut Vec<u8>);
}
