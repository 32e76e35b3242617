//! Passes each peer message to the part of this node that it is for, and each tick to the sessions.

use std::sync::Arc;

use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use warren_machine::QueueId;
use warren_raft::{GroupId, GroupOwner, NodeId, PeerMessage};

use crate::catalog::CatalogSession;
use crate::context::TICK;
use crate::leader::Inbox;
use crate::protocol;
use crate::replicas::ReplicaTable;
use crate::replies::{self, Replies};
use crate::rpc::{self, RpcService};

/// Receives the messages from all nodes, this one included.
#[derive(Clone)]
pub(crate) struct Dispatcher {
    pub(crate) rpc: Arc<RpcService>,
    pub(crate) replies: Arc<Replies>,
    pub(crate) catalog_session: Arc<CatalogSession>,
    pub(crate) catalog_inbox: Inbox,
    pub(crate) replicas: Arc<ReplicaTable>,
}

impl GroupOwner for Dispatcher {
    fn receive(&self, from: NodeId, group: GroupId, message: PeerMessage) {
        let is_for_leader = protocol::is_for_leader(&message);
        match group {
            replies::GROUP => self.replies.receive(from, &message),
            rpc::GROUP => self.rpc.receive(from, message),
            GroupId::ROOT if is_for_leader => {
                let _ = self.catalog_inbox.send((from, message)); // It fails only while the node stops.
            }
            GroupId::ROOT => self.catalog_session.receive(from, message),
            GroupId(id) if is_for_leader => self.replicas.post(QueueId(id), from, message),
            GroupId(id) => {
                if let Some(queue) = self.replicas.handle(QueueId(id)) {
                    queue.session().receive(from, message);
                }
            }
        }
    }

    fn load(&self, group: GroupId) -> Option<CancellationToken> {
        self.replicas.load(QueueId(group.0), None)
    }
}

/// Has the sessions review their state at each tick, and whenever the view of the cluster changes.
pub(crate) async fn tick_sessions(replicas: Arc<ReplicaTable>) {
    let services = &replicas.services;
    let mut view = services.context.view.clone();
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let ticked = tokio::select! {
            _ = ticks.tick() => true,
            _ = view.changed() => false,
        };
        services.catalog.session().review(ticked);
        review_busy_sessions(&replicas, ticked);
        // The busy sessions have gone first, so that the many idle ones do not delay a failover.
        if !ticked {
            review_all_sessions(&replicas).await;
        }
    }
}

fn review_busy_sessions(replicas: &ReplicaTable, ticked: bool) {
    let activity = &replicas.services.activity;
    let busy = activity.busy_queues();
    if ticked {
        let mut queues = busy.iter().filter_map(|&id| replicas.handle(id));
        activity.set_publishes_in_transit(queues.any(|queue| queue.session().has_publishes_in_transit()));
    }
    for id in busy {
        match replicas.handle(id) {
            Some(queue) if ticked && queue.waits_for_absent_owner() => queue.abandon(),
            Some(queue) => queue.session().review(ticked),
            None => activity.set_idle(id),
        }
    }
}

async fn review_all_sessions(replicas: &ReplicaTable) {
    let mut after = Some(QueueId::default());
    while let Some(id) = after {
        tokio::task::yield_now().await;
        let page = replicas.handles_after(id);
        for queue in page.items {
            queue.session().review(false);
        }
        after = page.last;
    }
}
