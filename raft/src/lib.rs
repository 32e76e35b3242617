//! Many Raft groups on one node: a shared log, a gRPC transport, failure detection and elections.
//!
//! This is the only crate that names openraft. It knows nothing of queues: a group applies commands to a [`Machine`],
//! and keeps the bodies that came with them for as long as that machine says it needs them. Start at [`Node`], which
//! opens a [`Group`], whose leader writes through a [`Proposer`].
//!
//! # Layers
//!
//! A module imports only modules that are listed before it.
//!
//! | Modules | Their job |
//! | --- | --- |
//! | `ids`, `fatal`, `tasks` | The ids of nodes and groups; stopping the node; owning its tasks |
//! | `fs`, `network` | The data directory and the sockets, behind traits |
//! | `settings`, `error` | What a node is started with, and why a start can fail |
//! | `log` | One log for all groups, which also holds the message bodies |
//! | `view`, `lease` | The members and which of them are up; the lease on the root group |
//! | `restore`, `identity` | Whether the directory was restored from an older copy; which node it is |
//! | `admission` | Bounds on the memory, disk, link bytes and loaded replicas of all groups together |
//! | `peer` | Joining a cluster, links and failure detection |
//! | `health` | This node's alarms, and whether it is fit to lead |
//! | `group` | One group on openraft: replication, snapshots, repair and changes of members |
//! | `election`, `membership`, `salvage` | Electing leaders; adding and removing nodes; saving damaged data |
//! | `node` | Joins all the parts, in `node/start.rs` |
//! | `testing`, `fuzz` | Hooks behind the features `sim` and `fuzz` |

mod admission;
mod election;
mod error;
mod fatal;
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
mod network;
mod node;
mod peer;
mod restore;
mod salvage;
mod settings;
mod tasks;
#[cfg(any(test, feature = "sim"))]
mod testing;
#[cfg(test)]
mod tests;
mod view;

pub use admission::links::LinkPermit;
pub use admission::{Admission, LoadKind, LoadPermit, LoadedReplicaGuard, Loads, Reservation, Source, Target};
pub use error::StartError;
pub use fatal::{FatalSignal, StopCause};
pub use fs::names::REMOVED_FILE;
pub use fs::{Disk, FORMAT_VERSION, File, FileSystem, StorageError};
pub use group::{
    AppliedFuture, BodyReader, Group, GroupOwner, IdleReplica, LeaderWatch, Machine, MachineImage, MemberProgress,
    Proposer, ReadLease, TargetMembers,
};
pub use ids::{GroupId, NodeId, ReplicaId};
pub use log::{Block, LATENCY_BUCKETS, LiveBodies};
pub use network::{Network, Socket};
pub use node::{Node, NodeStats, StoredReplica};
pub use peer::PeerMessage;
pub use salvage::{DirectoryReplacement, HistoryExtent, HistoryItem, SalvageReader, SalvageWriter};
pub use settings::{Peering, SECRET_CHARS_MIN, Settings};
#[cfg(any(test, feature = "sim"))]
pub use testing::{SimulatedDisk, TestNode};
pub use view::{Alarm, Member, NodeCondition, PROTOCOL, View};
