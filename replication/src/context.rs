//! What every part of a node needs: the Raft node, its view of the cluster, and a way to send messages.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use warren_machine::{Boot, ConsumerId, Origin};
use warren_raft::{GroupId, GroupOwner, Node, NodeId, PeerMessage, View};

use crate::codec::{Codec, Unreadable};
use crate::ids::to_machine_id;
use crate::unreadable::Reported;

/// How often sessions check their timeouts. They count ticks, so a pause of this node is not blamed on another.
pub(crate) const TICK: Duration = Duration::from_millis(250);

pub(crate) struct NodeContext {
    pub(crate) node: Node,
    /// This boot of this node.
    pub(crate) origin: Origin,
    pub(crate) view: watch::Receiver<View>,
    pub(crate) codec: Codec,
    pub(crate) unreadable: Reported,
    /// Cancelled once this node has begun to close its clients in order to stop.
    pub(crate) stopping: CancellationToken,
    /// Receives the messages that this node sends to itself.
    local_receiver: OnceLock<Box<dyn GroupOwner>>,
    next_consumer: AtomicU64,
}

impl NodeContext {
    pub(crate) fn new(node: Node) -> Arc<Self> {
        Arc::new(Self {
            origin: Origin { node: to_machine_id(node.id()), boot: Boot(node.boot()) },
            view: node.view(),
            node,
            codec: Codec::default(),
            unreadable: Reported::default(),
            stopping: CancellationToken::new(),
            local_receiver: OnceLock::new(),
            next_consumer: AtomicU64::new(0),
        })
    }

    /// Passes all messages for this node to `receiver` from now on. Call it once, before any message is sent.
    pub(crate) fn serve(&self, receiver: impl GroupOwner + Clone) {
        self.local_receiver.get_or_init(|| Box::new(receiver.clone()));
        self.node.serve(receiver);
    }

    pub(crate) fn new_consumer_id(&self) -> ConsumerId {
        ConsumerId(self.next_consumer.fetch_add(1, Ordering::Relaxed))
    }

    /// Sends a message to any node. One for a session on this node is handled before this returns, so its sender must
    /// hold no session's lock.
    pub(crate) fn send(&self, to: NodeId, group: GroupId, message: PeerMessage) {
        if to == self.node.id() {
            self.local_receiver.get().expect("a node serves before it sends").receive(to, group, message);
        } else {
            self.node.send(to, group, message);
        }
    }

    /// Logs a message that cannot be decoded. `kind` is what the message is, or the topic of an RPC. The caller must
    /// not have the view borrowed.
    pub(crate) fn report_unreadable(&self, from: NodeId, kind: &'static str, error: &Unreadable) {
        let sender = self.unreadable.record(&self.view.borrow(), from, kind);
        if let Some(name) = sender {
            tracing::error!("a message of the kind {kind:?} from node {name:?} cannot be read: {error}");
        }
    }
}
