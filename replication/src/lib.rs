//! Runs Warren's state machines on Raft. [`Cluster`] is the way in.
//!
//! Any node can use any group. It does so through its one *session* with that group, which numbers its operations and
//! resends them until they are answered. The group's *leader* packs the operations of all nodes into entries, and
//! reports the outcomes to each session. The catalog and the queues are both served in this way.
//!
//! The modules form layers. Each imports only from the rows below its own.
//!
//! | Modules | Their job |
//! | --- | --- |
//! | `testing`, `fuzz` | Hooks for the simulation and the fuzzers, behind features |
//! | `start` | Builds the parts of a node, and joins them |
//! | `admin`, `dispatch` | Operators' commands and the status; passes messages and ticks to the parts |
//! | `cluster` | The public handle |
//! | `replicas` | The table of this node's queues; loads and unloads their replicas |
//! | `recovery` | Copies a surviving replica in a forced recovery |
//! | `placement`, `salvage` | Moves replicas and leaders; reads a stopped node's data |
//! | `queue`, `upgrade` | A queue's machine, handle and hand-offs; raises the cluster version |
//! | `catalog`, `replies` | The catalog's machine and store; direct reply-to |
//! | `session`, `leader` | A node's side of a group; the leader's side |
//! | `protocol`, `rpc` | What sessions and leaders say to each other; one-off requests between nodes |
//! | `context` | The Raft node, its view of the cluster, and the sending of messages |
//! | `unreadable`, `error` | Logs messages that cannot be decoded; why an operation failed |
//! | `codec`, `ids`, `long_work`, `quorum_timeout`, `rewriter` | Formats, ids, limits, and what the broker provides |
//!
//! A lower layer calls a higher one through three traits only: `GroupOwner` for messages to this node, `QueueListener`
//! for the catalog's changes to queues, and `QueueTable` for one queue's use of another.

mod admin;
mod catalog;
mod cluster;
#[cfg_attr(not(feature = "fuzz"), expect(unreachable_pub, reason = "the fuzzers use the codec"))]
mod codec;
mod context;
mod dispatch;
mod error;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod ids;
mod leader;
mod long_work;
mod placement;
mod protocol;
mod queue;
mod quorum_timeout;
mod recovery;
mod replicas;
mod replies;
mod rewriter;
mod rpc;
mod salvage;
mod session;
mod start;
#[cfg(feature = "sim")]
mod testing;
#[cfg(test)]
mod tests;
mod unreadable;
mod upgrade;

pub use admin::{
    ClusterStatus, MemberStatus, OperatorError, QueueCounts, QueueStatus, RecoveryReport, ReplicaStatus, State,
};
#[cfg(feature = "sim")]
pub use catalog::MemoryStore;
pub use cluster::{Cluster, NodeStatus};
pub use error::{QueueError, Unavailable};
pub use queue::browse::{Page, Preview, Query};
pub use queue::{Conflict, Consumer, Fetched, HandoffDelay, QueueHandle};
pub use quorum_timeout::{QUORUM_TIMEOUT, QuorumTimeout};
pub use replicas::QueueReplica;
pub use replies::{ReplyAddress, ReplyInbox};
pub use rewriter::{HandoffSource, Message, MessageRewriter};
pub use rpc::{Rpc, RpcAnswers, RpcError};
pub use salvage::{Findings, QueueFindings, check, recover};
pub use session::{ConsumerEnd, Delivery, Event, Mailbox, StaleFlag};
pub use start::{LockedDir, Settings, Timeouts};
pub use upgrade::UpgradePending;
pub use warren_raft::{
    Alarm, LATENCY_BUCKETS, Member, NodeStats, Peering, REMOVED_FILE, Reservation, StartError, StopCause,
};
