//! A clustered, replicated message broker for AMQP 0-9-1 clients.

pub mod broker;
pub mod cli;
mod config;
mod definitions;
mod file_modes;
pub mod frontend;
mod http;
pub mod json;
mod memory;
pub mod net;
pub mod observe;
mod process;
mod rabbitmq;
mod text;
