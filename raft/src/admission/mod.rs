//! Admission control: how much work a whole node takes on at once.
//!
//! Each limit here is for all groups together, so what a node needs does not grow with their number.
//!
//! - `bodies` admits each copy of a message, against the `memory` pools and the `disk` ledger.
//! - `links` decides what goes to a peer next, and how much may wait for it.
//! - `loads` decides which replicas are loaded and which hold elections, and `load_permits` hands that out.

mod bodies;
mod disk;
pub(crate) mod links;
mod load_permits;
mod loads;
mod memory;

pub use self::bodies::{Admission, Reservation, Source, Target};
pub(crate) use self::disk::disk_room;
pub use self::load_permits::{LoadPermit, LoadedReplicaGuard, Loads};
pub use self::loads::LoadKind;
