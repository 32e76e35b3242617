//! What a [`Client`](super::Client) does to queues, exchanges and bindings.
//!
//! `queues` and `exchanges` check the client's permissions, turn its request into a command of the catalog, and wait
//! until every node routes by that. `arguments` reads the arguments of an exchange or of a consumer. Those of a queue
//! become its [`Settings`](warren_machine::queue::Settings), which is where a new queue argument goes.

mod arguments;
mod exchanges;
mod queues;

pub(super) use self::arguments::Arguments;
pub use self::exchanges::{BindingSpec, ExchangeSpec};
pub(super) use self::queues::declaration;
pub use self::queues::{Queue, QueueSpec};
