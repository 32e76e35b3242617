//! Runs Warren's state machines on Raft.
//!
//! Any node can use any group. It does so through its one `session` with that group, which numbers its operations
//! and resends them until they are answered. At the other end, the `host` on the group's leader packs the operations
//! of all nodes into entries, and tells each node what came of them. The catalog and the queues are both served so.

mod catalog;
mod cluster;
mod codec;
mod context;
mod error;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod group_machine;
mod leader;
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
mod testing;
mod unreadable;
mod upgrade;

pub use catalog::MemoryStore;
pub use cluster::{Cluster, NodeStatus, Settings, Timeouts};
pub use error::{QueueError, Unavailable};
pub use placement::{ClusterStatus, MemberStatus, OperatorError, QueueCounts, QueueStatus, ReplicaStatus, State};
pub use queue::browse::{Page, Preview, Query};
pub use queue::{Conflict, Consumer, Fetched, HandoffDelay, Message, QueueHandle};
pub use quorum_timeout::{QUORUM_TIMEOUT, QuorumTimeout};
pub use recovery::RecoveryReport;
pub use replicas::stats::QueueReplica;
pub use replies::{ReplyAddress, ReplyInbox};
pub use rewriter::{HandoffSource, MessageRewriter};
pub use rpc::{Rpc, RpcAnswers, RpcError};
pub use salvage::{Findings, QueueFindings, check, recover};
pub use session::{ConsumerEnd, Delivery, Event, Mailbox, StaleFlag};
pub use upgrade::UpgradePending;
pub use warren_raft::{
    Alarm, LATENCY_BUCKETS, Member, NodeStats, Peering, REMOVED_FILE, Reservation, StartError, StopCause,
};
