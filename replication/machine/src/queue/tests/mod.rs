//! Scripts for the queue, and a model to hold it against.

#![expect(clippy::needless_raw_string_hashes, reason = "`make bless` writes them")]

mod basics;
mod blocked_outbox;
mod clocks;
mod consumers;
mod growth;
mod handoff;
mod lifetime;
mod limits;
mod model;
mod moves;
mod order;
mod requeues;
mod restores;
mod script;
mod stats;
mod time;
