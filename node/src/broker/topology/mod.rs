//! Queues, exchanges and bindings.

pub(super) mod arguments;
pub(super) mod exchanges;
pub(super) mod queues;
