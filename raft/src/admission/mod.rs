//! Admission control: how much work a whole node takes on at once.
//!
//! Each limit here is for all groups together, so what a node needs does not grow with their number.

mod bodies;
mod disk;
pub(crate) mod links;
mod load_permits;
mod loads;
mod memory;

pub use self::bodies::{Admission, Reservation, Source, Target};
pub(crate) use self::disk::disk_room;
pub use self::load_permits::{LoadPermit, Loads, ReplicaSlot};
pub use self::loads::Work;
