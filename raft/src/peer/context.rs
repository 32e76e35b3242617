//! What the tasks in this module share, and what they ask of the layers above.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tonic::Streaming;
use warren_proto::peer::{DiskRoom, Request, SnapshotPart, SnapshotReply, reply};

use super::{PeerMessage, Peers};
use crate::identity::IdentityStore;
use crate::lease::Lease;
use crate::log::Log;
use crate::restore::RestoreDetector;
use crate::tasks::Tasks;
use crate::view::NodeInfo;
use crate::{Admission, GroupId, Member, NodeCondition, NodeId};

/// The parts of a node that its connections and pings use.
pub(crate) struct PeerContext {
    /// This node.
    pub(crate) id: NodeId,
    pub(crate) cluster: u64,
    pub(crate) identity: Arc<IdentityStore>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) log: Log,
    pub(crate) restores: Arc<RestoreDetector>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) lease: watch::Sender<Lease>,
    /// Cancelled when this node begins to stop, or is removed.
    pub(crate) leaving: CancellationToken,
    pub(crate) tasks: Tasks,
    pub(crate) handler: Arc<dyn RequestHandler>,
}

/// Resolves to the reply to a request, or to `None` if the request cannot be served.
pub(crate) type ReplyFuture = BoxFuture<'static, Option<reply::Kind>>;

/// Serves what other nodes send. `node/requests.rs` implements it, so this module need not know of groups.
///
/// No method may block, since some run on the ping thread.
pub(crate) trait RequestHandler: Send + Sync {
    /// Passes a message on to the layer above Raft.
    fn receive(&self, from: NodeId, group: GroupId, message: PeerMessage);

    /// Whether this node's replica of the group is running.
    fn is_loaded(&self, group: GroupId) -> bool;

    /// Starts to load the replica now, unless it is loaded. The future waits for the load.
    fn load(&self, group: GroupId) -> BoxFuture<'static, ()>;

    /// Loads the request's replica if need be, and answers the request.
    fn answer(self: Arc<Self>, from: NodeId, request: Request) -> ReplyFuture;

    /// Answers a request without loading anything. An append reaches its replica in the first poll.
    fn answer_loaded(self: Arc<Self>, from: NodeId, request: Request) -> ReplyFuture;

    /// Receives and installs one snapshot.
    fn receive_snapshot(
        self: Arc<Self>,
        parts: Streaming<SnapshotPart>,
        replies: mpsc::Sender<SnapshotReply>,
    ) -> BoxFuture<'static, ()>;

    /// Adds a node to the cluster, if this node leads the root group. The error is a member that has the same name.
    fn admit<'a>(&'a self, node: NodeId, info: &'a NodeInfo) -> BoxFuture<'a, Result<(), Member>>;

    /// The last index in this node's log of the root group, unless that log may lack entries that it once held.
    fn root_index(&self) -> Option<u64>;

    /// This node's condition, for a pong.
    fn condition(&self) -> NodeCondition;

    /// The room on this node's disk, for a pong.
    fn disk_room(&self) -> DiskRoom;
}
