//! The protocols that clients speak, each a translation to and from a [`Connection`](crate::broker::Connection).
//!
//! A protocol's module has its handshake, and then decodes and encodes frames without touching a socket or a clock. The
//! `driver` does that for all of them, with `heartbeat` as its timer. Flow control belongs to the broker.

pub mod amqp091;
mod driver;
mod heartbeat;
