//! What a simulation needs to run a node.

mod disk;
mod node;

pub use self::disk::SimulatedDisk;
pub use self::node::TestNode;
