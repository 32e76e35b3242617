//! A clustered, replicated message broker for AMQP 0-9-1 clients.
//!
//! The modules form layers. Each imports only from those that are listed before it:
//!
//! 1. `blocking`, `file_modes`, `memory`, `process`, `rabbitmq` and `text`: small helpers around the operating system,
//!    and constants.
//! 2. [`net`]: listeners, TLS and the PROXY protocol, for any protocol.
//! 3. [`observe`]: who is connected, and the rates and states that the API and the metrics show.
//! 4. [`broker`]: what a client or an operator can do, whatever protocol it speaks.
//! 5. `config`, [`json`] and `definitions`: settings, RabbitMQ's JSON, and definitions files.
//! 6. [`frontend`] and `http`: the protocols. `http` also serves the web console, whose files are in `ui/`.
//! 7. `server`: starts a node and its listeners, and stops them.
//! 8. [`cli`]: the `warren` command line.

mod blocking;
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
mod server;
mod text;
