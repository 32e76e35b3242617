//! The other nodes: joining a cluster with them, linking up, and knowing which of them answer.
//!
//! [`Peers`] holds what this node knows: the membership, the [`View`], and a `remote_node` for each other member. The
//! tasks here reach the layers above only through the trait in `context`.
//!
//! - Connecting: `transport` makes connections, with `tls`, and exchanges a `hello` on each. An empty node uses those
//!   to `join` or `bootstrap` a cluster. `dialer` keeps a link to each member, and `rediscover` finds members that have
//!   moved.
//! - Sending: a `link` queues the requests of all groups in its `outbox`, which sends large ones as `fragments`.
//!   `in_transit` tells which groups are waiting for a link.
//! - Receiving: `listener` accepts connections, `service` implements the gRPC service, and `inbound` serves a link's
//!   requests in order.
//! - Detecting failures: `ping` runs on a thread of its own, and the `watchdog` silences it if the node hangs. Pongs
//!   also feed `connectivity`, `exit_detection`, the cluster's `clock` and the lease.

mod bootstrap;
mod clock;
mod connectivity;
mod context;
mod dialer;
mod exit_detection;
mod fragments;
mod hello;
mod in_transit;
mod inbound;
mod join;
mod link;
mod listener;
mod outbox;
mod ping;
mod rediscover;
mod remote_node;
mod service;
mod tls;
mod transport;
mod watchdog;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::CancellationToken;
pub use warren_proto::peer::PeerMessage;

use self::clock::Clock;
pub(crate) use self::clock::wall_ms;
use self::connectivity::Connectivity;
pub(crate) use self::context::{PeerContext, ReplyFuture, RequestHandler};
use self::exit_detection::ExitEvidence;
use self::hello::PeerHello;
use self::in_transit::InTransit;
pub(crate) use self::link::{Answer, Link};
pub(crate) use self::ping::PingThread;
use self::remote_node::RemoteNode;
pub(crate) use self::tls::Keys;
pub(crate) use self::transport::Transport;
use self::watchdog::Watchdog;
use crate::admission::links::Budget;
use crate::identity::Identity;
use crate::lease::{LEASE_DURATION_FOR_OTHERS, Moment};
use crate::view::Membership;
use crate::{Member, NodeCondition, NodeId, View};

/// How often a peer is pinged. Time-outs are counted in ticks, so that a pause of this node is not blamed on a peer.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// A peer that has been down for this long, while this node had a majority, is absent.
const DOWN_TICKS_MAX: u32 = 100;

/// What this node knows of the cluster's members. `membership` is locked before the other fields, which follow from it.
pub(crate) struct Peers {
    me: NodeId,
    membership: watch::Sender<Membership>,
    view: watch::Sender<View>,
    remotes: RwLock<BTreeMap<NodeId, Arc<RemoteNode>>>,
    clock: Mutex<Clock>,
    /// When a member was last removed.
    member_removed_at: Mutex<Option<Instant>>,
    /// Cancelled when this node has been removed from the cluster.
    pub(crate) removed: CancellationToken,
    pub(crate) watchdog: Watchdog,
    /// The groups whose entries this node has yet to commit, and is still sending.
    replicating: Mutex<InTransit>,
    /// Bounds the bodies that are read for peer messages to this node itself.
    own_messages: Budget,
    memory_bytes_max: Option<u64>,
}

impl Peers {
    pub(crate) fn new(identity: &Identity, memory_bytes_max: Option<u64>) -> Self {
        let me = identity.node;
        let member_removed_at = Mutex::new(identity.has_shrunk.then(Instant::now));
        let peers = Self {
            me,
            membership: watch::Sender::new(identity.membership.clone()),
            view: watch::Sender::default(),
            remotes: RwLock::default(),
            clock: Mutex::new(Clock::new(me)),
            member_removed_at,
            removed: CancellationToken::new(),
            watchdog: Watchdog::default(),
            replicating: Mutex::default(),
            own_messages: Budget::new(memory_bytes_max),
            memory_bytes_max,
        };
        peers.follow(&identity.membership);
        peers.update(me, |me| me.up = true);
        peers
    }

    pub(crate) fn view(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub(crate) fn with_view<T>(&self, look: impl FnOnce(&View) -> T) -> T {
        look(&self.view.borrow())
    }

    /// All members, this node included.
    pub(crate) fn members(&self) -> Vec<NodeId> {
        self.with_view(|view| view.members().map(|(node, _)| node).collect())
    }

    pub(crate) fn condition_of(&self, node: NodeId) -> Option<NodeCondition> {
        self.remote(node)?.state.lock().condition.clone()
    }

    pub(crate) fn memberships(&self) -> watch::Receiver<Membership> {
        self.membership.subscribe()
    }

    /// Changes the membership, and all that follows from it. A change that leaves this node out means that it has been
    /// removed.
    pub(crate) fn change_membership(&self, change: impl FnOnce(&mut Membership)) {
        self.membership.send_if_modified(|membership| {
            let mut next = membership.clone();
            change(&mut next);
            if !next.nodes.contains_key(&self.me) {
                self.removed.cancel();
            }
            if self.removed.is_cancelled() || next == *membership {
                return false;
            }
            for (node, info) in &next.nodes {
                if info.boot > 0 && membership.nodes.get(node).is_none_or(|before| before.boot == 0) {
                    tracing::info!("node {:?} has joined", info.name);
                }
            }
            for (_, info) in membership.nodes.iter().filter(|(node, _)| !next.nodes.contains_key(node)) {
                if next.nodes.values().any(|other| other.name == info.name) {
                    tracing::info!("node {:?} has replaced an earlier member of that name", info.name);
                } else {
                    tracing::info!("node {:?} has been removed", info.name);
                }
                *self.member_removed_at.lock() = Some(Instant::now());
            }
            self.follow(&next);
            *membership = next;
            true
        });
    }

    fn follow(&self, membership: &Membership) {
        let mut remotes = self.remotes.write();
        let departed: Vec<_> = remotes.extract_if(.., |node, _| !membership.nodes.contains_key(node)).collect();
        for (&node, info) in membership.nodes.iter().filter(|(node, _)| **node != self.me) {
            let remote = || Arc::new(RemoteNode::new(info.address, Budget::new(self.memory_bytes_max)));
            remotes.entry(node).or_insert_with(remote);
        }
        drop(remotes);
        for (node, remote) in departed {
            remote.gone.cancel();
            if let Some(link) = remote.state.lock().outbound.take() {
                link.close();
            }
            self.clock.lock().forget(node);
        }
        self.view.send_if_modified(|view| view.follow(membership));
    }

    /// Merges the membership and the addresses in a hello from a node of this cluster, which may no longer be a member.
    fn merge_hello(&self, theirs: &PeerHello) {
        self.change_membership(|membership| membership.merge(&theirs.membership));
        for (&node, info) in &theirs.membership.nodes {
            if let Some((remote, address)) = self.remote(node).zip(info.address) {
                remote.add_address(address, node == theirs.node);
            }
        }
    }

    /// Until when a node that has been removed may still hold its lease.
    pub(crate) fn removed_lease_until(&self) -> Option<Instant> {
        self.member_removed_at.lock().map(|at| at + LEASE_DURATION_FOR_OTHERS).filter(|&until| until > Instant::now())
    }

    /// Milliseconds since the Unix epoch, by the median of the members' clocks.
    pub(crate) fn now(&self) -> u64 {
        self.clock().read(Instant::now())
    }

    /// Whether [`Self::now`] may be far behind, as after a sleep of this machine, and a peer is about to correct it.
    pub(crate) fn is_clock_in_doubt(&self) -> bool {
        let is_in_doubt = self.clock().is_in_doubt();
        is_in_doubt && self.with_view(View::reachable_count) > 1
    }

    fn clock(&self) -> MutexGuard<'_, Clock> {
        let mut clock = self.clock.lock();
        clock.observe_own(clock::wall_ms(), Instant::now());
        clock
    }

    fn clocks(&self) -> HashMap<u64, u64> {
        self.clock().readings(Instant::now())
    }

    fn learn_clocks(&self, from: NodeId, mut readings: HashMap<u64, u64>, age: Duration) {
        let remotes = self.remotes.read();
        readings.retain(|&node, _| remotes.contains_key(&NodeId(node)));
        self.clock().learn(from, &readings, age, Instant::now());
    }

    fn remote(&self, node: NodeId) -> Option<Arc<RemoteNode>> {
        self.remotes.read().get(&node).cloned()
    }

    fn all_remotes(&self) -> Vec<(NodeId, Arc<RemoteNode>)> {
        self.remotes.read().iter().map(|(&node, remote)| (node, remote.clone())).collect()
    }

    pub(crate) fn link(&self, node: NodeId) -> Option<Arc<Link>> {
        self.remote(node)?.state.lock().outbound.clone()
    }

    /// The link for peer messages, even if it is still opening. The peer counts the link before this node hears that it
    /// is open, and assumes that no message is lost from then on.
    pub(crate) fn link_for_messages(&self, node: NodeId) -> Option<Arc<Link>> {
        self.remote(node)?.state.lock().dialled.upgrade()
    }

    /// The peers that have for some time reached more nodes than this one.
    pub(crate) fn better_connected(&self) -> Vec<NodeId> {
        let is_ahead = |state: &remote_node::State| state.outbound.is_some() && state.connectivity.is_ahead();
        self.all_remotes()
            .into_iter()
            .filter(|(_, remote)| is_ahead(&remote.state.lock()))
            .map(|(node, _)| node)
            .collect()
    }

    pub(crate) fn is_worse_connected(&self, node: NodeId) -> bool {
        self.remote(node).is_some_and(|remote| remote.state.lock().connectivity.is_behind())
    }

    /// For each peer: for how many more milliseconds the last pong from this node can support that peer's lease.
    pub(crate) fn grants_left(&self) -> impl Iterator<Item = (u64, u32)> {
        let left = |remote: &RemoteNode| u32::try_from(remote.grant_left().as_millis()).unwrap_or(u32::MAX);
        self.all_remotes().into_iter().map(move |(node, remote)| (node.0, left(&remote)))
    }

    /// Records that `node` has released the lease of its boot `boot`. Returns false if the node is no member.
    pub(crate) fn release_lease_of(&self, node: NodeId, boot: u64) -> bool {
        let Some(remote) = self.remote(node) else { return false };
        remote.release(boot);
        true
    }

    pub(crate) fn update(&self, node: NodeId, change: impl FnOnce(&mut Member)) {
        self.view.send_if_modified(|view| view.update(node, change));
    }

    fn linked(&self, remote: &RemoteNode, theirs: &PeerHello, link: Arc<Link>) {
        self.change_membership(|membership| {
            if let Some(info) = membership.nodes.get_mut(&theirs.node) {
                info.address = Some(theirs.address);
            }
        });
        let mut state = remote.state.lock();
        state.outbound = Some(link);
        state.down_ticks = 0;
        state.connectivity = Connectivity::default();
        state.exit_evidence.refused = false;
        state.exit_evidence.reported.clear();
        state.condition = None;
        drop(state);
        self.update(theirs.node, |member| {
            member.up = true;
            member.absent = false;
            member.unfit = false;
            member.alarm = None;
            member.exited = false;
            member.links += 1;
        });
    }

    fn unlinked(&self, remote: &RemoteNode, node: NodeId) {
        let mut state = remote.state.lock();
        state.outbound = None;
        state.reported_in_transit = InTransit::default();
        drop(state);
        self.update(node, |member| member.up = false);
    }

    /// Records that the peer has dialled a new link. The token is cancelled when it dials the next, or is removed.
    fn dialled_by(&self, remote: &RemoteNode, node: NodeId) -> CancellationToken {
        let replaced = remote.gone.child_token();
        let mut state = remote.state.lock();
        state.inbound = Some(replaced.clone().drop_guard());
        state.exit_evidence.refused = false;
        drop(state);
        self.update(node, |member| {
            member.exited = false;
            member.links += 1;
        });
        replaced
    }

    fn tick(&self) {
        let has_majority = self.with_view(View::has_majority);
        for (node, remote) in self.all_remotes() {
            let counts = has_majority && !self.with_view(|view| view.is_up(node));
            let mut state = remote.state.lock();
            state.down_ticks = if counts { state.down_ticks.saturating_add(1) } else { 0 };
            let absent = state.down_ticks >= DOWN_TICKS_MAX;
            drop(state);
            self.update(node, |member| member.absent = absent && !member.up);
            self.update_exited(node, &remote);
        }
    }

    /// The members whose ports this node finds closed, for a pong.
    fn closed_ports(&self) -> Vec<u64> {
        let remotes = self.all_remotes().into_iter();
        let closed = remotes.filter(|(_, remote)| remote.state.lock().exit_evidence.is_port_closed());
        closed.map(|(node, _)| node.0).collect()
    }

    /// Works out anew whether a peer's process is known to have ended.
    fn update_exited(&self, node: NodeId, remote: &RemoteNode) {
        let Some(links) = self.with_view(|view| view.member(node).map(|member| member.links)) else { return };
        let mut witnesses = Vec::new();
        if remote.state.lock().exit_evidence.is_port_closed() {
            witnesses.push(self.me);
            for (peer, remote) in self.all_remotes() {
                if remote.state.lock().exit_evidence.reported.contains(&node) {
                    witnesses.push(peer);
                }
            }
        }
        let exited =
            self.with_view(|view| exit_detection::has_exited(view, node, |witness| witnesses.contains(&witness)));
        // A link that was made meanwhile shows that the peer runs.
        self.update(node, |member| member.exited = exited && member.links == links);
    }
}

/// Starts the periodic tasks that every node runs, even a single node.
pub(crate) fn start_timers(context: &Arc<PeerContext>, ping_runtime: &Handle) {
    context.tasks.spawn_on(run_ticks(context.clone()), ping_runtime);
    context.tasks.spawn(review_links(context.clone()));
}

/// Feeds the watchdog from the main runtime, and works out which groups wait for a link.
async fn review_links(context: Arc<PeerContext>) {
    loop {
        context.peers.watchdog.feed();
        in_transit::review(&context);
        tokio::time::sleep(in_transit::PERIOD).await;
    }
}

/// Counts how long peers have been down, and adds this node's own grant to its lease.
async fn run_ticks(context: Arc<PeerContext>) {
    let mut ticks = ticks();
    loop {
        ticks.tick().await;
        context.peers.tick();
        context.peers.watchdog.tick();
        let now = Moment::now();
        if let Some(index) = context.handler.root_index() {
            context.lease.send_modify(|lease| lease.on_pong(context.id, now, index));
        }
    }
}

fn ticks() -> Interval {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
