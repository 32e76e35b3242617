//! Finds the bindings of one exchange that match a message.
//!
//! The catalog keeps a [`Router`] for each exchange. `router.rs` gives it the index that the exchange's kind needs: a
//! map for direct and fanout exchanges, or the one in `topic.rs`, `headers.rs` or `hash.rs`. `selector.rs` has the
//! compact form in which an index holds a binding. The `routing` module asks one router after another.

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

/// The parts of a message that routing may need besides its routing keys. Each is read only if an exchange needs it.
pub trait Routable {
    /// Whether a delayed exchange should delay the message, which is so if its options have a `delay_ms`.
    fn is_delayed(&self) -> bool;
    /// The message's headers.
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
