//! A harness that drives real Warren processes with a real client, on loopback.
//!
//! A test makes a [`Cluster`], talks to it through [`Client`]s or puts it under [`Load`], does harm to a [`Node`], and
//! has the [`History`] judged. Whatever goes wrong is a panic, which prints the nodes' logs. Nothing here asserts speed.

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
pub use client::{Client, Inbox, Received, refusal, text, with_delay, with_ttl};
pub use cluster::Cluster;
pub use definitions::{definitions, expect_definitions};
pub use history::{History, Violation};
pub use load::Load;
pub use node::Node;
pub use ports::{Ports, address};
pub use process::{Process, warren};
pub use wait::{eventually, in_time};
