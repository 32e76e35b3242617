//! Warren's pure state machines: commands in, results out. No clock, randomness, I/O or hash order.
//!
//! The serde form of commands and states is part of the data format: fields and variants are stored by position.
//! Whatever is added to them needs a mark from [`version`].

pub mod arguments;
pub mod catalog;
mod ids;
mod maps;
mod matching;
mod multiset;
mod nesting;
pub mod placement;
pub mod queue;
pub mod routing;
pub mod session;
mod value;
pub mod version;

pub use ids::{Boot, ConsumerId, DeliveryId, MessageId, NodeId, Origin, QueueId, Timestamp};
pub use value::{Float, Table, Value};
pub use version::Version;
