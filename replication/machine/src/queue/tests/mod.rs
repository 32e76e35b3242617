//! Scripts for the queue, and a model to hold it against.

#![expect(clippy::needless_raw_string_hashes, reason = "`make bless` writes them")]

mod basics;
mod consumers;
mod handoff;
mod limits;
mod model;
mod stage;
mod time;
