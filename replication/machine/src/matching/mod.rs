//! Which bindings of one exchange match a message.

mod hash;
mod headers;
mod router;
mod selector;
mod topic;

pub use hash::{HASH_HEADER, HASH_PROPERTY};
pub use router::ExchangeKind;
pub(crate) use router::Router;
pub(crate) use selector::{ExchangeId, Selector, Target};
pub(crate) use topic::Walk;

use crate::{Table, Value};

/// What some exchanges ask of a message besides its routing keys. Nothing is asked until an exchange needs it.
pub trait Routable {
    /// Whether a delayed exchange should keep it: whether its terms have a `delay_ms`.
    fn is_delayed(&self) -> bool;
    /// Its headers.
    fn headers(&self) -> Table;
    /// The property that [`HASH_PROPERTY`] names, such as `message_id`.
    fn property(&self, name: &str) -> Option<Value>;
}

/// Why an exchange cannot use a binding.
#[derive(Debug)]
pub(crate) enum InvalidBinding {
    /// The `x-match` argument of a binding to a headers exchange is none of the four modes.
    Match(Value),
    /// The key of a binding to a consistent-hash exchange is not an integer.
    WeightNotANumber(Vec<u8>),
    /// That key is 0 or less.
    WeightNotPositive,
}
