//! The other nodes: getting into a cluster with them, linking up, and knowing which of them answer.

mod clock;
mod contact;
mod dialer;
mod entrance;
mod exit;
mod founding;
mod gateway;
mod greeting;
mod inbound;
mod link;
mod listener;
mod network;
mod outbox;
mod pieces;
mod pulse;
mod reach;
mod scout;
mod service;
mod tls;
mod transit;
mod view;
mod watchdog;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::CancellationToken;
pub use warren_proto::peer::Note;

use self::clock::Clock;
pub(crate) use self::clock::wall_ms;
use self::contact::Contact;
use self::exit::ExitSigns;
pub(crate) use self::gateway::Gateway;
use self::greeting::Greeting;
pub use self::greeting::PROTOCOL;
pub(crate) use self::link::{Answer, Link};
pub use self::network::{Network, Socket};
pub(crate) use self::pulse::PulseThread;
use self::reach::Reach;
pub(crate) use self::tls::Keys;
pub use self::tls::SECRET_CHARS_MIN;
use self::transit::InTransit;
pub use self::view::{Alarm, Member, View};
use self::watchdog::Watchdog;
use crate::admission::links::Budget;
use crate::identity::Identity;
use crate::lease::{Moment, TERM_FOR_OTHERS};
use crate::roster::Roster;
use crate::shared::Core;
use crate::{NodeCondition, NodeId};

/// How often a peer is pinged. Time-outs are counted in these ticks, so that a pause of our own blames nobody.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// A peer that has been down for this long, while this node had a majority, is absent.
const DOWN_TICKS_MAX: u32 = 100;

/// `roster` is locked before the rest, which follow it.
pub(crate) struct Peers {
    me: NodeId,
    roster: watch::Sender<Roster>,
    view: watch::Sender<View>,
    contacts: RwLock<BTreeMap<NodeId, Arc<Contact>>>,
    clock: Mutex<Clock>,
    /// When the roster last lost a member.
    shrunk_at: Mutex<Option<Instant>>,
    /// This node has been removed from the cluster.
    pub(crate) expelled: CancellationToken,
    pub(crate) watchdog: Watchdog,
    /// The groups whose entries this node has yet to commit, and is still sending.
    replicating: Mutex<InTransit>,
    /// For the bodies that are read for notes to this node itself.
    own_notes: Budget,
    memory_bytes_max: Option<u64>,
}

impl Peers {
    pub(crate) fn new(identity: &Identity, memory_bytes_max: Option<u64>) -> Self {
        let (view, contacts, expelled, watchdog, replicating) = Default::default();
        let (me, shrunk_at) = (identity.node, Mutex::new(identity.has_shrunk.then(Instant::now)));
        let peers = Self {
            me,
            roster: watch::Sender::new(identity.roster.clone()),
            view,
            contacts,
            clock: Mutex::new(Clock::new(me)),
            shrunk_at,
            expelled,
            watchdog,
            replicating,
            own_notes: Budget::new(memory_bytes_max),
            memory_bytes_max,
        };
        peers.follow(&identity.roster);
        peers.update(me, |me| me.up = true);
        peers
    }

    pub(crate) fn view(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub(crate) fn look<T>(&self, look: impl FnOnce(&View) -> T) -> T {
        look(&self.view.borrow())
    }

    /// All members, this node included.
    pub(crate) fn members(&self) -> Vec<NodeId> {
        self.look(|view| view.members().map(|(node, _)| node).collect())
    }

    pub(crate) fn condition_of(&self, node: NodeId) -> Option<NodeCondition> {
        self.contact(node)?.state.lock().condition.clone()
    }

    pub(crate) fn rosters(&self) -> watch::Receiver<Roster> {
        self.roster.subscribe()
    }

    /// Changes the roster, and all that follows it. If that would leave this node out, it has been expelled.
    pub(crate) fn revise(&self, change: impl FnOnce(&mut Roster)) {
        self.roster.send_if_modified(|roster| {
            let mut next = roster.clone();
            change(&mut next);
            if !next.cards.contains_key(&self.me) {
                self.expelled.cancel();
            }
            if self.expelled.is_cancelled() || next == *roster {
                return false;
            }
            for (node, card) in &next.cards {
                if card.boot > 0 && roster.cards.get(node).is_none_or(|before| before.boot == 0) {
                    tracing::info!("node {:?} has joined", card.name);
                }
            }
            for (_, card) in roster.cards.iter().filter(|(node, _)| !next.cards.contains_key(node)) {
                tracing::info!("node {:?} has been removed", card.name);
                *self.shrunk_at.lock() = Some(Instant::now());
            }
            self.follow(&next);
            *roster = next;
            true
        });
    }

    fn follow(&self, roster: &Roster) {
        let mut contacts = self.contacts.write();
        let departed: Vec<_> = contacts.extract_if(.., |node, _| !roster.cards.contains_key(node)).collect();
        for (&node, card) in roster.cards.iter().filter(|(node, _)| **node != self.me) {
            let contact = || Arc::new(Contact::new(card.address, Budget::new(self.memory_bytes_max)));
            contacts.entry(node).or_insert_with(contact);
        }
        drop(contacts);
        for (node, contact) in departed {
            contact.gone.cancel();
            contact.state.lock().outbound.take().iter().for_each(|link| link.close());
            self.clock.lock().forget(node);
        }
        self.view.send_if_modified(|view| view.follow(roster));
    }

    /// Takes in what a node of this cluster has said, whether or not it is still a member.
    fn meet(&self, theirs: &Greeting) {
        self.revise(|roster| roster.merge(&theirs.roster));
        for (&node, card) in &theirs.roster.cards {
            if let Some((contact, address)) = self.contact(node).zip(card.address) {
                contact.note(address, node == theirs.node);
            }
        }
    }

    /// Until when a node that has been removed may still hold its lease.
    pub(crate) fn departed_until(&self) -> Option<Instant> {
        self.shrunk_at.lock().map(|at| at + TERM_FOR_OTHERS).filter(|&until| until > Instant::now())
    }

    /// Milliseconds since the Unix epoch, by the median of the members' clocks.
    pub(crate) fn now(&self) -> u64 {
        self.clock().read(Instant::now())
    }

    /// Whether [`Self::now`] may be far behind, as after a sleep of this machine, and a peer is about to set it right.
    pub(crate) fn doubts_the_time(&self) -> bool {
        let is_in_doubt = self.clock().is_in_doubt();
        is_in_doubt && self.look(View::reach) > 1
    }

    fn clock(&self) -> MutexGuard<'_, Clock> {
        let mut clock = self.clock.lock();
        clock.look(clock::wall_ms(), Instant::now());
        clock
    }

    fn clocks(&self) -> HashMap<u64, u64> {
        self.clock().readings(Instant::now())
    }

    fn learn_clocks(&self, from: NodeId, mut readings: HashMap<u64, u64>, age: Duration) {
        let contacts = self.contacts.read();
        readings.retain(|&node, _| contacts.contains_key(&NodeId(node)));
        self.clock().learn(from, &readings, age, Instant::now());
    }

    fn contact(&self, node: NodeId) -> Option<Arc<Contact>> {
        self.contacts.read().get(&node).cloned()
    }

    fn all_contacts(&self) -> Vec<(NodeId, Arc<Contact>)> {
        self.contacts.read().iter().map(|(&node, contact)| (node, contact.clone())).collect()
    }

    pub(crate) fn link(&self, node: NodeId) -> Option<Arc<Link>> {
        self.contact(node)?.state.lock().outbound.clone()
    }

    /// The link for notes, even if it is still opening. The peer counts it before this node hears that it is open, and
    /// takes it that nothing is lost from then on.
    pub(crate) fn link_for_notes(&self, node: NodeId) -> Option<Arc<Link>> {
        self.contact(node)?.state.lock().dialled.upgrade()
    }

    /// The peers that have for some time reached more nodes than this one.
    pub(crate) fn better_connected(&self) -> Vec<NodeId> {
        let is_ahead = |state: &contact::State| state.outbound.is_some() && state.reach.is_ahead();
        self.all_contacts().into_iter().filter(|(_, it)| is_ahead(&it.state.lock())).map(|(node, _)| node).collect()
    }

    pub(crate) fn is_worse_connected(&self, node: NodeId) -> bool {
        self.contact(node).is_some_and(|contact| contact.state.lock().reach.is_behind())
    }

    /// For each peer, for how many more milliseconds a pong that it has had from this node can count.
    pub(crate) fn grants_left(&self) -> impl Iterator<Item = (u64, u32)> {
        let left = |contact: &Contact| u32::try_from(contact.grant_left().as_millis()).unwrap_or(u32::MAX);
        self.all_contacts().into_iter().map(move |(node, contact)| (node.0, left(&contact)))
    }

    pub(crate) fn update(&self, node: NodeId, change: impl FnOnce(&mut Member)) {
        self.view.send_if_modified(|view| view.update(node, change));
    }

    fn linked(&self, contact: &Contact, theirs: &Greeting, link: Arc<Link>) {
        self.revise(|roster| {
            _ = roster.cards.entry(theirs.node).and_modify(|card| card.address = Some(theirs.address));
        });
        let mut state = contact.state.lock();
        (state.outbound, state.down_ticks, state.reach) = (Some(link), 0, Reach::default());
        state.exit_signs.refused = false;
        state.exit_signs.reported.clear();
        state.condition = None;
        drop(state);
        self.update(theirs.node, |member| {
            (member.up, member.absent, member.unfit, member.alarm) = (true, false, false, None);
            member.exited = false;
            member.links += 1;
        });
    }

    fn unlinked(&self, contact: &Contact, node: NodeId) {
        let mut state = contact.state.lock();
        state.outbound = None;
        state.reported_in_transit = InTransit::default();
        drop(state);
        self.update(node, |member| member.up = false);
    }

    /// The peer has dialled a new link. The token is cancelled when it dials the next, or is removed.
    fn dialled_by(&self, contact: &Contact, node: NodeId) -> CancellationToken {
        let replaced = contact.gone.child_token();
        let mut state = contact.state.lock();
        state.inbound = Some(replaced.clone().drop_guard());
        state.exit_signs.refused = false;
        drop(state);
        self.update(node, |member| {
            member.exited = false;
            member.links += 1;
        });
        replaced
    }

    fn tick(&self) {
        let has_majority = self.look(View::has_majority);
        for (node, contact) in self.all_contacts() {
            let counts = has_majority && !self.look(|view| view.is_up(node));
            let mut state = contact.state.lock();
            state.down_ticks = if counts { state.down_ticks.saturating_add(1) } else { 0 };
            let absent = state.down_ticks >= DOWN_TICKS_MAX;
            drop(state);
            self.update(node, |member| member.absent = absent && !member.up);
            self.review_exit(node, &contact);
        }
    }

    /// The members whose ports this node finds closed, for a pong.
    fn closed_ports(&self) -> Vec<u64> {
        let contacts = self.all_contacts().into_iter();
        let closed = contacts.filter(|(_, contact)| contact.state.lock().exit_signs.is_port_closed());
        closed.map(|(node, _)| node.0).collect()
    }

    /// Works out anew whether a peer's process is known to have ended.
    fn review_exit(&self, node: NodeId, contact: &Contact) {
        let Some(links) = self.look(|view| view.member(node).map(|member| member.links)) else { return };
        let mut witnesses = Vec::new();
        if contact.state.lock().exit_signs.is_port_closed() {
            witnesses.push(self.me);
            for (peer, contact) in self.all_contacts() {
                if contact.state.lock().exit_signs.reported.contains(&node) {
                    witnesses.push(peer);
                }
            }
        }
        let exited = self.look(|view| exit::has_exited(view, node, |witness| witnesses.contains(&witness)));
        // A link that was made meanwhile shows that the peer runs.
        self.update(node, |member| member.exited = exited && member.links == links);
    }
}

/// Starts what every node does by the clock, even one that stands alone.
pub(crate) fn start_timers(core: &Arc<Core>, pulse_runtime: &Handle) {
    core.tasks.spawn_on(keep_time(core.clone()), pulse_runtime);
    core.tasks.spawn(review_links(core.clone()));
}

/// Shows that the main runtime runs, and notes which groups wait for a link.
async fn review_links(core: Arc<Core>) {
    loop {
        core.peers.watchdog.feed();
        transit::review(&core);
        tokio::time::sleep(transit::PERIOD).await;
    }
}

/// Counts how long peers have been down, and adds this node's own voice to its lease.
async fn keep_time(core: Arc<Core>) {
    let mut ticks = ticks();
    loop {
        ticks.tick().await;
        core.peers.tick();
        core.peers.watchdog.tick();
        let now = Moment::now();
        if let Some(index) = core.root_index() {
            core.lease.send_modify(|lease| lease.heard(core.id, now, index));
        }
    }
}

fn ticks() -> Interval {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
