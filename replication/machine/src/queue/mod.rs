//! A queue as a state machine.

mod op;

pub use op::{Counts, Refusal, Settlement, Subscription, Terms};
