//! What tests and simulations need to run a node with no real disk and no threads. It is behind the feature `sim`.
//!
//! `node` starts a node on any file system, such as the one in `disk`, whose power can be cut. `stepper` does the work
//! of the log's threads a step at a time, so that one seed always gives the same run. `log_model` gives a log random
//! work and knows what the log must then hold.

mod disk;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod log_model;
mod node;
mod stepper;

pub use self::disk::SimulatedDisk;
pub use self::node::TestNode;
