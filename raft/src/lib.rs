//! Many Raft groups on one node: a shared log, a gRPC transport, failure detection and elections.
//!
//! This is the only crate that names openraft. It knows nothing of queues: a group applies commands to a [`Machine`],
//! and keeps the bodies that came with them for as long as that machine says it needs them.

mod admission;
mod election;
mod error;
mod fatal;
mod format;
mod fs;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod group;
mod health;
mod identity;
mod ids;
mod lease;
mod log;
mod membership;
mod node;
mod peer;
mod reseed;
mod restore;
mod root;
mod salvage;
mod shared;
mod stats;
mod testing;
#[cfg(test)]
mod tests;

pub use admission::links::LinkPermit;
pub use admission::{Admission, LoadKind, LoadPermit, LoadedReplicaGuard, Loads, Reservation, Source, Target};
pub use error::{StartError, StorageError};
pub use fatal::{FatalSignal, StopCause};
pub use fs::{Disk, FORMAT_VERSION, File, FileSystem};
pub use group::{
    BodyReader, Commit, Group, IdleReplica, LeaderWatch, Machine, MachineImage, MemberProgress, Proposer, TargetMembers,
};
pub use health::NodeCondition;
pub use ids::{GroupId, NodeId, ReplicaId};
pub use log::{Block, LiveBodies};
pub use membership::REMOVED_FILE;
pub use node::{GroupOwner, Node, Peering, Settings};
pub use peer::{Alarm, Member, Network, PROTOCOL, PeerMessage, PeerMessage as Note, SECRET_CHARS_MIN, Socket, View};
pub use reseed::StoredReplica;
pub use salvage::{DirectoryReplacement, HistoryExtent, HistoryItem, SalvageReader, SalvageWriter};
pub use stats::{LATENCY_BUCKETS, NodeStats};
pub use testing::{SimulatedDisk, TestNode};
