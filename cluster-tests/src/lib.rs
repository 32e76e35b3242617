//! A harness that drives real Warren processes with a real client, on loopback.
//!
//! A test makes a [`Cluster`], talks to it through [`Client`]s and the [`Api`] or puts it under [`Load`], kills or
//! freezes a [`Node`], and checks the [`History`] of that load. Each node runs as a [`Process`] on the test's own
//! [`Ports`], and every wait goes through [`in_time`] or [`eventually`].
//!
//! Whatever goes wrong is a panic, which prints the nodes' logs. Nothing here asserts speed.

mod api;
mod client;
mod cluster;
mod definitions;
mod history;
mod load;
mod node;
mod operator;
mod ports;
mod process;
mod wait;

pub use api::Api;
pub use client::{
    Client, Inbox, Received, all, dead_letters_to, refusal, table, text, with_delay, with_header, with_ttl,
};
pub use cluster::Cluster;
pub use definitions::{definitions, expect_definitions};
pub use history::{History, Violation};
pub use load::Load;
pub use node::Node;
pub use ports::{Ports, address};
pub use process::{Process, warren};
pub use wait::{eventually, in_time};
