//! Many Raft groups on one node: a shared log, a gRPC transport, failure detection and elections.
//!
//! This is the only crate that names openraft. It knows nothing of queues: a group applies commands to a [`Machine`],
//! and keeps the bodies that came with them for as long as that machine says it needs them.

mod admission;
mod election;
mod error;
mod format;
mod fs;
mod fuse;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod group;
mod health;
mod identity;
mod ids;
mod lease;
mod log;
mod node;
mod peer;
mod reseed;
mod restore;
mod rig;
mod root;
mod roster;
mod shared;
mod survey;
#[cfg(test)]
mod tests;
mod transplant;
mod vitals;

pub use admission::links::LinkPermit;
pub use admission::{Admission, LoadPermit, Loads, ReplicaSlot, Reservation, Source, Target, Work};
pub use error::{StartError, StorageError};
pub use fs::simulated::Simulated;
pub use fs::{Disk, FORMAT_VERSION, File, FileSystem};
pub use fuse::{Fuse, StopCause};
pub use group::{Aim, BodyReader, Commit, Group, Image, LeaderWatch, Machine, Progress, Proposer, Rest};
pub use health::NodeCondition;
pub use ids::{GroupId, NodeId, ReplicaId};
pub use log::{Block, Live};
pub use node::{Node, Owner, Peering, Settings};
pub use peer::{Alarm, Member, Network, Note, PROTOCOL, SECRET_CHARS_MIN, Socket, View};
pub use reseed::StoredReplica;
pub use rig::Rig;
pub use roster::REMOVED_FILE;
pub use survey::{Nursery, Step, Survey, Trail};
pub use transplant::Transplant;
pub use vitals::{LATENCY_BUCKETS, Vitals};
