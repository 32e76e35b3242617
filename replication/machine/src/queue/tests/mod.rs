//! Tests of the queue machine. Most are scripts, whose language `script.rs` describes. `model/` compares the queue with
//! a simple model under random operations, and `growth.rs` counts the work of each operation.

#![expect(clippy::needless_raw_string_hashes, reason = "`make bless` writes them")]

mod basics;
mod blocked_outbox;
mod clocks;
mod consumers;
mod growth;
mod handoff;
mod lifetime;
mod limits;
mod lookahead;
mod model;
mod moves;
mod order;
mod quorum;
mod requeues;
mod restores;
mod script;
mod stats;
mod time;
