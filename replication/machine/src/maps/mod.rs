//! The sorted maps and sets of the catalog. A clone takes constant time, and a change copies only what is shared.
//!
//! In this crate's tests they also count the items that are iterated over, so that a test can tell a scan.

#[cfg(test)]
mod counting;

#[cfg(not(test))]
pub(crate) use imbl::{OrdMap, OrdSet};

#[cfg(test)]
pub(crate) use self::counting::{OrdMap, OrdSet, visits};
