//! The sorted maps and sets of the catalog. A clone takes constant time, and a change copies only the path to one item.
//!
//! They are `imbl`'s. This crate's tests use the wrappers in `counting.rs` instead, which count the items that are
//! visited, so that a test can detect a scan.

#[cfg(test)]
mod counting;

#[cfg(not(test))]
pub(crate) use imbl::{OrdMap, OrdSet};

#[cfg(test)]
pub(crate) use self::counting::{OrdMap, OrdSet, searches, visits};
