//! The other nodes: founding a cluster with them, linking up, and knowing which of them answer.

mod clock;
mod dialer;
mod founding;
mod gateway;
mod link;
mod service;
mod tls;
mod view;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::{CancellationToken, DropGuard};
use warren_proto::peer::Hello;
pub use warren_proto::peer::Note;

use self::clock::Clock;
pub(crate) use self::gateway::Gateway;
pub(crate) use self::link::{Answer, Link};
pub(crate) use self::tls::Keys;
pub use self::tls::SECRET_CHARS_MIN;
pub use self::view::{Alarm, Member, View};
use crate::NodeId;
use crate::identity::Identity;
use crate::lease::{Moment, TERM_FOR_OTHERS};
use crate::node::Core;

/// How often a peer is pinged. Time-outs are counted in these ticks, so that a pause of our own blames nobody.
const TICK: Duration = Duration::from_millis(100);
/// A peer that has not answered for this long is down.
const SILENT_TICKS_MAX: u32 = 6;
/// A peer that has been down for this long, while this node had a majority, is absent.
const DOWN_TICKS_MAX: u32 = 100;

pub(crate) struct Peers {
    view: watch::Sender<View>,
    contacts: BTreeMap<NodeId, Mutex<Contact>>,
    clock: Mutex<Clock>,
}

struct Contact {
    outbound: Option<Arc<Link>>,
    /// Ends the link that the peer dialled, when it dials again.
    inbound: Option<DropGuard>,
    /// When this node last helped to renew its lease. An earlier boot may have done so just before this one.
    last_pong: Instant,
    /// The index in that pong.
    last_told: Option<u64>,
    down_ticks: u32,
}

impl Peers {
    pub(crate) fn new(identity: &Identity, name: String) -> Self {
        let contact = || {
            Mutex::new(Contact {
                outbound: None,
                inbound: None,
                last_pong: Instant::now(),
                last_told: None,
                down_ticks: 0,
            })
        };
        let others = identity.founders.keys().filter(|&&node| node != identity.node);
        Self {
            view: watch::Sender::new(View::new(identity, name)),
            contacts: others.map(|&node| (node, contact())).collect(),
            clock: Mutex::default(),
        }
    }

    pub(crate) fn view(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub(crate) fn look<T>(&self, look: impl FnOnce(&View) -> T) -> T {
        look(&self.view.borrow())
    }

    /// Milliseconds since the Unix epoch, by the median of the members' clocks.
    pub(crate) fn now(&self, me: NodeId) -> u64 {
        let (mut clock, now) = (self.clock.lock(), Instant::now());
        clock.set(me, clock::wall_ms(), now);
        clock.read(now)
    }

    fn clocks(&self, me: NodeId) -> HashMap<u64, u64> {
        self.now(me);
        self.clock.lock().readings(Instant::now())
    }

    pub(crate) fn link(&self, node: NodeId) -> Option<Arc<Link>> {
        self.contacts.get(&node)?.lock().outbound.clone()
    }

    /// For each peer, for how many more milliseconds a pong that it has had from this node can count.
    pub(crate) fn grants_left(&self) -> impl Iterator<Item = (u64, u32)> {
        self.contacts.iter().map(|(node, contact)| {
            let left = TERM_FOR_OTHERS.saturating_sub(contact.lock().last_pong.elapsed());
            (node.0, u32::try_from(left.as_millis()).unwrap_or(u32::MAX))
        })
    }

    pub(crate) fn update(&self, node: NodeId, change: impl FnOnce(&mut Member)) {
        self.view.send_if_modified(|view| view.update(node, change));
    }

    /// Returns false if the node has a link already, through another of its addresses.
    fn linked(&self, Hello { node, name, boot, clocks, .. }: Hello, link: Arc<Link>) -> bool {
        let node = NodeId(node);
        self.clock.lock().learn(node, clocks, Instant::now());
        let mut contact = self.contacts[&node].lock();
        if contact.outbound.is_some() {
            return false;
        }
        (contact.outbound, contact.down_ticks) = (Some(link), 0);
        drop(contact);
        self.update(node, |member| {
            *member = Member { name, boot, up: true, links: member.links + 1, ..Member::default() };
        });
        true
    }

    fn unlinked(&self, node: NodeId) {
        self.contacts[&node].lock().outbound.take().iter().for_each(|link| link.close());
        self.update(node, |member| member.up = false);
    }

    /// The peer has dialled a new link. The token is cancelled when it dials the next.
    fn dialled_by(&self, node: NodeId, boot: u64) -> CancellationToken {
        let replaced = CancellationToken::new();
        self.contacts[&node].lock().inbound = Some(replaced.clone().drop_guard());
        self.update(node, |member| (member.boot, member.links) = (member.boot.max(boot), member.links + 1));
        replaced
    }

    /// The root index for a pong. A peer gets none until it has applied the last, so that one that is stuck, but still
    /// pings, loses its lease and stops holding up changes.
    fn grant(&self, node: NodeId, applied: Option<u64>, root_index: impl FnOnce() -> Option<u64>) -> Option<u64> {
        // Under one lock: whoever asks about grants after a change must learn of every pong that lacks it.
        let mut contact = self.contacts[&node].lock();
        let index = root_index().filter(|&index| applied >= contact.last_told.min(Some(index)))?;
        (contact.last_pong, contact.last_told) = (Instant::now(), Some(index));
        Some(index)
    }

    fn tick(&self) {
        let has_majority = self.look(|view| view.has_quorum(view.members().map(|(node, _)| node)));
        for (&node, contact) in &self.contacts {
            let mut contact = contact.lock();
            let counts = has_majority && contact.outbound.is_none();
            contact.down_ticks = if counts { contact.down_ticks.saturating_add(1) } else { 0 };
            let absent = contact.down_ticks >= DOWN_TICKS_MAX;
            drop(contact);
            self.update(node, |member| member.absent = absent && !member.up);
        }
    }
}

/// Counts how long peers have been down, and adds this node's own voice to its lease.
pub(crate) async fn keep_time(core: Arc<Core>) {
    let mut ticks = ticks();
    loop {
        ticks.tick().await;
        core.peers.tick();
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
