//! One client's publishes, consumers and transactions.

pub(super) mod backpressure;
pub(super) mod batcher;
pub(super) mod oneshot;
pub(super) mod subscription;
pub(super) mod tap;
pub(super) mod transaction;
pub(super) mod tx_limit;
