//! What all sessions and hosts on a node share, and how their notes find each other.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use warren_machine::catalog::Command;
use warren_machine::{Boot, ConsumerId, Origin, QueueId, Version};
use warren_raft::{GroupId, GroupOwner, Node, NodeId, Note, View};

use crate::catalog::{CatalogMachine, CatalogSession};
use crate::codec::Codec;
use crate::group_machine::to_machine_id;
use crate::leader::{Inbox, SettingsRate};
use crate::placement::Placement;
use crate::queue::{Budget, browse, owners};
use crate::quorum_timeout::timeout_while;
use crate::replicas::ReplicaTable;
use crate::replicas::stats::Roster;
use crate::replies::{self, Replies};
use crate::rpc::{self, RpcService};
use crate::unreadable::Reported;
use crate::{MessageRewriter, QUORUM_TIMEOUT, Timeouts, protocol};

/// How often sessions look at their time-outs. They count in these, so that a pause of this node blames nobody.
pub(crate) const TICK: Duration = Duration::from_millis(250);

pub(crate) struct NodeContext {
    pub(crate) node: Node,
    pub(crate) origin: Origin,
    pub(crate) view: watch::Receiver<View>,
    pub(crate) codec: Codec,
    pub(crate) unreadable: Reported,
    pub(crate) queues: ReplicaTable,
    /// The queues whose sessions may be waiting for something. The rest need no ticks.
    pub(crate) busy_sessions: Mutex<BTreeSet<QueueId>>,
    pub(crate) roster: Roster,
    pub(crate) replies: Replies,
    pub(crate) inquiries: RpcService,
    pub(crate) hand_offs: Budget,
    pub(crate) amendments: SettingsRate,
    pub(crate) postmaster: Box<dyn MessageRewriter>,
    pub(crate) placement: Placement,
    /// Set once this node has begun to close its clients in order to stop.
    pub(crate) stopping: CancellationToken,
    catalog: OnceLock<(Arc<CatalogSession>, Inbox)>,
    catalog_replica: OnceLock<CatalogMachine>,
    last_consumer: AtomicU64,
    /// As of the last tick.
    has_publishes_in_transit: AtomicBool,
}

impl NodeContext {
    pub(crate) fn new(node: Node, postmaster: Box<dyn MessageRewriter>, waits: Timeouts) -> Arc<Self> {
        let (origin, view) = (Origin { node: to_machine_id(node.id()), boot: Boot(node.boot()) }, node.view());
        let (busy_sessions, roster, inquiries, catalog, catalog_replica, last_consumer) = Default::default();
        let budget_bytes = node.admission().budget_bytes();
        Arc::new(Self {
            node,
            origin,
            view,
            codec: Codec::default(),
            unreadable: Reported::default(),
            queues: ReplicaTable::new(waits.unload_after),
            busy_sessions,
            roster,
            replies: Replies::new(budget_bytes.into()),
            inquiries,
            hand_offs: Budget::new(budget_bytes / 4),
            amendments: SettingsRate::default(),
            postmaster,
            placement: Placement::new(waits.heal_after),
            stopping: CancellationToken::new(),
            catalog,
            catalog_replica,
            last_consumer,
            has_publishes_in_transit: AtomicBool::new(false),
        })
    }

    /// Starts taking notes from other nodes.
    pub(crate) fn serve(self: &Arc<Self>, session: Arc<CatalogSession>, host: Inbox, replica: CatalogMachine) {
        self.catalog_replica.get_or_init(|| replica);
        self.catalog.get_or_init(|| (session, host));
        replies::serve(self);
        browse::serve(self);
        crate::recovery::source::serve(self);
        owners::serve(self);
        self.node.serve(Dispatcher(self.clone()));
        self.node.spawn(self.clone().watch_over_sessions());
    }

    pub(crate) fn catalog(&self) -> &Arc<CatalogSession> {
        &self.catalog.get().expect("the catalog is served first").0
    }

    pub(crate) fn catalog_replica(&self) -> &CatalogMachine {
        self.catalog_replica.get().expect("the catalog is served first")
    }

    pub(crate) fn new_consumer(&self) -> ConsumerId {
        ConsumerId(self.last_consumer.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn has_publishes_in_transit(&self) -> bool {
        self.has_publishes_in_transit.load(Ordering::Relaxed)
    }

    pub(crate) async fn await_turn<F: Future>(&self, turn: F) -> Option<F::Output> {
        let (outcome, _) = timeout_while(QUORUM_TIMEOUT, turn, || self.has_publishes_in_transit()).await;
        outcome.ok()
    }

    /// A note to a session on this node is handled before this returns, so the caller must hold no session's lock.
    pub(crate) fn send(self: &Arc<Self>, to: NodeId, group: GroupId, note: Note) {
        if to == self.node.id() { self.deliver(to, group, note) } else { self.node.send(to, group, note) }
    }

    fn deliver(self: &Arc<Self>, from: NodeId, group: GroupId, note: Note) {
        match group {
            replies::GROUP => return self.replies.receive(self, from, &note),
            rpc::GROUP => return self.hear_inquiry(from, note),
            _ => {}
        }
        let for_host = protocol::is_for_leader(&note);
        match (self.catalog.get().filter(|_| group == GroupId::ROOT), for_host) {
            (Some((_, host)), true) => _ = host.send((from, note)),
            (Some((session, _)), false) => session.receive(from, note),
            (None, true) => self.queues.post(self, QueueId(group.0), from, note),
            (None, false) => _ = self.queues.session(QueueId(group.0)).map(|session| session.receive(from, note)),
        }
    }

    async fn watch_over_sessions(self: Arc<Self>) {
        let (mut view, mut ticks) = (self.view.clone(), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let ticked = tokio::select! {
                _ = ticks.tick() => true,
                _ = view.changed() => false,
            };
            self.catalog().review(ticked);
            let busy = self.busy_sessions.lock().clone();
            if ticked {
                let mut sessions = busy.iter().filter_map(|&id| self.queues.session(id));
                let any = sessions.any(|session| session.has_publishes_in_transit());
                self.has_publishes_in_transit.store(any, Ordering::Relaxed);
            }
            for id in busy {
                match self.queues.session(id) {
                    Some(session) if ticked && session.waits_for_absent_owner() => {
                        if self.codec.version() >= Version::V2 {
                            self.catalog().tell(Command::AbandonQueue(id));
                        } else {
                            self.catalog().tell(Command::DeleteQueue(id));
                        }
                        session.end();
                    }
                    Some(session) => session.review(ticked),
                    None => _ = self.busy_sessions.lock().remove(&id),
                }
            }
            // Those in use have had their turn, and are not held up by the many.
            let mut after = (!ticked).then(QueueId::default);
            while let Some(id) = after {
                tokio::task::yield_now().await;
                let sessions;
                (sessions, after) = self.queues.sessions_after(id);
                for session in sessions {
                    session.review(false);
                }
            }
        }
    }
}

/// Lets in what comes from other nodes.
struct Dispatcher(Arc<NodeContext>);

impl GroupOwner for Dispatcher {
    fn receive(&self, from: NodeId, group: GroupId, note: Note) {
        self.0.deliver(from, group, note);
    }

    fn load(&self, group: GroupId) -> Option<CancellationToken> {
        self.0.queues.load(&self.0, QueueId(group.0), None)
    }
}
