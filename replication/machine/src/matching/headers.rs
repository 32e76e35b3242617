//! How a headers exchange matches.
//!
//! Each binding is indexed by the hash of a header that a matching message must have. So a message is compared only
//! with the bindings that are indexed under its own headers.

use super::hash::{hash, hash_value, scramble};
use super::selector::Arguments;
use super::{InvalidBinding, Target};
use crate::multiset::{Multimap, Multiset, insert_under, remove_under};
use crate::{Table, Value};

const MODE: &str = "x-match";

/// At most this many of a binding's conditions are considered for the index.
const INDEXED_CONDITIONS_MAX: usize = 16;
/// The index key of the bindings that are compared with every message.
const ALWAYS_COMPARED: u64 = 0;

/// The bindings of one exchange.
#[derive(Clone, Debug, Default)]
pub(crate) struct HeaderIndex(Multimap<u64, (Target, Arguments)>);

/// What a binding's `x-match` says.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    needs_all: bool,
    with_x: bool,
}

impl Mode {
    pub(super) fn of_table(arguments: &Table) -> Result<Self, InvalidBinding> {
        Self::parse(arguments.get(MODE))
    }

    fn of(arguments: &Arguments) -> Self {
        Self::parse(arguments.get(MODE)).expect("a binding is checked before it is stored")
    }

    fn parse(mode: Option<&Value>) -> Result<Self, InvalidBinding> {
        let Some(mode) = mode else { return Ok(Self { needs_all: true, with_x: false }) };
        match mode.as_str() {
            Some("all") => Ok(Self { needs_all: true, with_x: false }),
            Some("any") => Ok(Self { needs_all: false, with_x: false }),
            Some("all-with-x") => Ok(Self { needs_all: true, with_x: true }),
            Some("any-with-x") => Ok(Self { needs_all: false, with_x: true }),
            _ => Err(InvalidBinding::Match(mode.clone())),
        }
    }

    fn conditions(self, arguments: &Arguments) -> impl Iterator<Item = &(String, Value)> {
        arguments.entries().iter().filter(move |(name, _)| name != MODE && (self.with_x || !name.starts_with("x-")))
    }
}

impl HeaderIndex {
    pub(super) fn add(&mut self, arguments: &Arguments, target: &Target) {
        let mut index_keys = index_keys(arguments);
        if Mode::of(arguments).needs_all {
            // Any one condition would do. The rarest leaves a message with the fewest bindings to compare.
            index_keys.sort_by_cached_key(|index_key| self.0.get(index_key).map_or(0, Multiset::size));
            index_keys.truncate(1);
        }
        for index_key in index_keys {
            insert_under(&mut self.0, index_key, (target.clone(), arguments.clone()));
        }
    }

    /// Returns whether the binding existed.
    pub(super) fn remove(&mut self, arguments: &Arguments, target: &Target) -> bool {
        let binding = (target.clone(), arguments.clone());
        let remove = |index_key| remove_under(&mut self.0, &index_key, &binding);
        let mut index_keys = index_keys(arguments).into_iter();
        if Mode::of(arguments).needs_all { index_keys.any(remove) } else { index_keys.all(remove) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn route<'a>(&'a self, headers: &Table, mut found: impl FnMut(&'a Target)) {
        let mut compare = |index_key| {
            for (target, arguments) in self.0.get(&index_key).into_iter().flat_map(Multiset::iter) {
                if matches(arguments, headers) {
                    found(target);
                }
            }
        };
        compare(ALWAYS_COMPARED);
        for (name, value) in headers {
            compare(index_key_of(name, value));
            compare(index_key_of(name, &Value::Void));
        }
    }
}

/// The keys under which a binding can be indexed. An `all` binding is indexed under one of them, and an `any` binding
/// under each.
fn index_keys(arguments: &Arguments) -> Vec<u64> {
    let mode = Mode::of(arguments);
    let count = mode.conditions(arguments).count();
    if count == 0 || (count > INDEXED_CONDITIONS_MAX && !mode.needs_all) {
        return vec![ALWAYS_COMPARED];
    }
    mode.conditions(arguments).take(INDEXED_CONDITIONS_MAX).map(|(name, value)| index_key_of(name, value)).collect()
}

/// Text and binary hash alike.
fn index_key_of(name: &str, value: &Value) -> u64 {
    scramble(hash(name.as_bytes())) ^ hash_value(Some(value))
}

fn matches(arguments: &Arguments, headers: &Table) -> bool {
    let mode = Mode::of(arguments);
    let is_met = |(name, wanted): &(String, Value)| headers.get(name).is_some_and(|header| satisfies(header, wanted));
    let mut conditions = mode.conditions(arguments);
    if mode.needs_all { conditions.all(is_met) } else { conditions.any(is_met) }
}

/// Void asks only that the header be there. Text and binary are alike, since clients differ in which they send.
fn satisfies(header: &Value, wanted: &Value) -> bool {
    match (header, wanted) {
        (_, Value::Void) => true,
        (Value::Text(header) | Value::Binary(header), Value::Text(wanted) | Value::Binary(wanted)) => header == wanted,
        _ => header == wanted,
    }
}
