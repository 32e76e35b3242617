//! Warren's pure state machines. They use no clock, randomness, I/O or hash order, so equal commands give equal states
//! on every replica.
//!
//! Each module imports only those below it in this table.
//!
//! | Module | Its job |
//! | --- | --- |
//! | [`routing`] | Follows a message from exchange to exchange, and finds its queues |
//! | [`catalog`] | The state machine of what exists: virtual hosts, exchanges, queues, bindings, users, policies |
//! | [`queue`] | The state machine of one queue. [`queue::Settings`] says how to add a queue argument |
//! | [`placement`] | Plans which nodes hold the replicas of each queue |
//! | `matching` | Finds the bindings of one exchange that match a message |
//! | [`session`] | Log entries, and the numbering by which each operation is applied once |
//! | [`arguments`] | Reads and validates the arguments of a request |
//! | [`version`], `ids`, `value`, `nesting`, `multiset`, `maps` | Format versions, basic types and collections |
//!
//! The serde form of commands and states is part of the data format, in which fields and variants are stored by
//! position. Never reorder them, and give each new one a mark from [`version`].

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
