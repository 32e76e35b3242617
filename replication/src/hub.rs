//! What all sessions and hosts on a node share, and how their notes find each other.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use warren_machine::{Boot, ConsumerId, Origin, QueueId};
use warren_raft::{GroupId, Node, NodeId, Note, View};

use crate::catalog::{CatalogService, CatalogSession};
use crate::directory::Directory;
use crate::host::{Inbox, Pace, Postage};
use crate::inquiry::{self, Inquiries};
use crate::placement::Placement;
use crate::queue::{Budget, browse};
use crate::replies::{self, Replies};
use crate::roster::Roster;
use crate::service::member;
use crate::{Postmaster, note};

/// How often sessions look at their time-outs. They count in these, so that a pause of this node blames nobody.
pub(crate) const TICK: Duration = Duration::from_millis(250);

pub(crate) struct Hub {
    pub(crate) node: Node,
    pub(crate) origin: Origin,
    pub(crate) view: watch::Receiver<View>,
    pub(crate) queues: Directory,
    pub(crate) roster: Roster,
    pub(crate) replies: Replies,
    pub(crate) inquiries: Inquiries,
    pub(crate) hand_offs: Budget,
    pub(crate) amendments: Pace,
    pub(crate) postage: Postage,
    pub(crate) postmaster: Box<dyn Postmaster>,
    pub(crate) placement: Placement,
    catalog: OnceLock<(Arc<CatalogSession>, Inbox)>,
    catalog_replica: OnceLock<CatalogService>,
    last_consumer: AtomicU64,
}

impl Hub {
    pub(crate) fn new(node: Node, postmaster: Box<dyn Postmaster>, placement: Placement) -> Arc<Self> {
        let (origin, view) = (Origin { node: member(node.id()), boot: Boot(node.boot()) }, node.view());
        let (queues, roster, replies, inquiries, hand_offs, catalog, catalog_replica, last_consumer) =
            Default::default();
        Arc::new(Self {
            node,
            origin,
            view,
            queues,
            roster,
            replies,
            inquiries,
            hand_offs,
            amendments: Pace::default(),
            postage: Postage::default(),
            postmaster,
            placement,
            catalog,
            catalog_replica,
            last_consumer,
        })
    }

    /// Starts taking notes from other nodes.
    pub(crate) fn serve(self: &Arc<Self>, session: Arc<CatalogSession>, host: Inbox, replica: CatalogService) {
        self.catalog_replica.get_or_init(|| replica);
        self.catalog.get_or_init(|| (session, host));
        replies::serve(self);
        browse::serve(self);
        let hub = self.clone();
        self.node.serve(Box::new(move |from, group, note| hub.deliver(from, group, note)));
        self.node.spawn(self.clone().watch_over_sessions());
    }

    pub(crate) fn catalog(&self) -> &Arc<CatalogSession> {
        &self.catalog.get().expect("the catalog is served first").0
    }

    pub(crate) fn catalog_replica(&self) -> &CatalogService {
        self.catalog_replica.get().expect("the catalog is served first")
    }

    pub(crate) fn new_consumer(&self) -> ConsumerId {
        ConsumerId(self.last_consumer.fetch_add(1, Ordering::Relaxed))
    }

    /// A note to a session on this node is handled before this returns, so the caller must hold no session's lock.
    pub(crate) fn send(self: &Arc<Self>, to: NodeId, group: GroupId, note: Note) {
        if to == self.node.id() { self.deliver(to, group, note) } else { self.node.send(to, group, note) }
    }

    fn deliver(self: &Arc<Self>, from: NodeId, group: GroupId, note: Note) {
        match group {
            replies::GROUP => return self.replies.receive(self, from, &note),
            inquiry::GROUP => return self.hear_inquiry(from, note),
            _ => {}
        }
        let for_host = note::is_for_host(&note);
        match (self.catalog.get().filter(|_| group == GroupId::ROOT), for_host) {
            (Some((_, host)), true) => _ = host.send((from, note)),
            (Some((session, _)), false) => session.receive(from, note),
            (None, true) => _ = self.queues.host(QueueId(group.0)).map(|host| host.send((from, note))),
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
            self.queues.sessions().iter().for_each(|session| session.review(ticked));
        }
    }
}
