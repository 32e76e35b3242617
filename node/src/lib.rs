//! A clustered, replicated message broker for AMQP 0-9-1 clients.

pub mod broker;
pub mod cli;
mod config;
pub mod frontend;
mod http;
mod memory;
pub mod net;
