//! One group on one node, and the adapters that fit it to openraft.

mod applier;
mod bodies;
mod divergence;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod housekeeping;
mod local;
mod members;
mod network;
mod pipeline;
pub(crate) mod poll;
mod rebuild;
mod replica;
mod rest;
mod runtime;
pub(crate) mod scrub;
mod seat;
mod state_machine;
mod steward;
mod store;
mod transfer;
pub(crate) mod types;
mod verify;
mod wire;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use self::applier::Applier;
pub use self::bodies::BodyReader;
pub(crate) use self::bodies::lend;
pub(crate) use self::housekeeping::keep_house;
pub(crate) use self::local::Local;
pub use self::members::{MemberProgress, TargetMembers};
pub(crate) use self::rebuild::admit;
pub(crate) use self::replica::Replica;
pub use self::rest::IdleReplica;
pub(crate) use self::scrub::keep_scrubbing;
pub(crate) use self::seat::{Condition, Seat, Status};
pub(crate) use self::steward::Charge;
pub(crate) use self::transfer::receive as receive_snapshot;
use self::types::LeaderId;
use crate::log::Reader;
use crate::log::record::Change;
use crate::shared::Core;
use crate::{Block, GroupId, LiveBodies, NodeId, ReplicaId, View, election};

/// How many groups are woken at a time when the view changes.
const RELAYS_MAX: usize = 64;

/// What a group replicates.
pub trait Machine: Send + 'static {
    /// Applies a committed entry. It must not read the bodies: only their numbers and sizes are at hand.
    /// An error stops the node.
    fn apply(&mut self, index: u64, entry: &Block) -> io::Result<()>;
    /// The total size of the bodies that it still needs.
    fn live_bytes(&self) -> u64;
    /// Takes a quick copy of the state. The closure encodes it later, on another thread.
    fn freeze(&self) -> Box<dyn FnOnce() -> MachineImage + Send>;
    /// Replaces the state with an [`MachineImage::state`].
    fn restore(&mut self, state: &[u8]) -> io::Result<()>;
    /// Goes back to before the first entry, because the replica is about to be rebuilt.
    fn reset(&mut self);
}

/// A machine's state, for a checkpoint.
pub struct MachineImage {
    /// All that [`Machine::restore`] needs.
    pub state: Vec<u8>,
    /// The bodies that this state still needs. All others so far can be deleted.
    pub live: LiveBodies,
}

/// This node's part in a group.
#[derive(Clone)]
pub struct Group(Engine);

#[derive(Clone)]
enum Engine {
    Replicated(Arc<Seat>),
    Local(Arc<Local>),
}

impl From<Arc<Seat>> for Group {
    fn from(seat: Arc<Seat>) -> Self {
        Self(Engine::Replicated(seat))
    }
}

impl From<Arc<Local>> for Group {
    fn from(local: Arc<Local>) -> Self {
        Self(Engine::Local(local))
    }
}

impl Group {
    /// The leader, if this node knows of one and can reach it.
    pub fn leader(&self) -> Option<NodeId> {
        match &self.0 {
            Engine::Replicated(seat) => election::working_leader(&*seat.replica()?),
            Engine::Local(local) => Some(local.core.id),
        }
    }

    /// Says that somebody is waiting: if the group has no leader, it gets one ahead of the idle groups.
    pub fn request_leader(&self) {
        if let Engine::Replicated(seat) = &self.0 {
            seat.replica().inspect(election::request_leader);
        }
    }

    /// Says that somebody has waited in vain for [`Self::leader`]. The replica asks that node whether it still leads.
    pub fn recheck_leader(&self) {
        if let Some(replica) = self.seat().and_then(|seat| seat.replica()) {
            election::check_leader(&replica);
        }
    }

    /// The right to write, if this node leads and has applied all that earlier leaders committed.
    /// Use only one at a time.
    pub fn lead(&self) -> Option<Proposer> {
        Some(Proposer { group: self.clone(), leadership: self.leadership()? })
    }

    fn leadership(&self) -> Option<LeaderId> {
        match &self.0 {
            Engine::Replicated(seat) => seat.replica().and_then(|replica| seat.status.borrow().leadership(replica.id)),
            Engine::Local(_) => Some(types::NOBODY),
        }
    }

    fn seat(&self) -> Option<&Arc<Seat>> {
        if let Engine::Replicated(seat) = &self.0 { Some(seat) } else { None }
    }

    /// Says where the group should live. Tell every replica, old and new: whichever leads then takes it there, one
    /// change at a time. An aim whose epoch is not above the last is ignored.
    pub fn set_target_members(&self, aim: TargetMembers) {
        if let Some(seat) = self.seat() {
            seat.set_aim(aim);
        }
    }

    /// The epoch of the aim, once changes that reach it have been committed. No other node is then a member.
    pub fn settled(&self) -> Option<u64> {
        let seat = self.seat()?;
        let aim = seat.aim();
        seat.state.lock().members.meet(&aim).then_some(aim.epoch)
    }

    /// The members, as of the last entry applied here. Only the leader knows how far each has come.
    pub fn replicas(&self) -> Vec<MemberProgress> {
        let Some(seat) = self.seat() else { return Vec::new() };
        let (members, transfers) = (seat.state.lock().members.clone(), seat.transfers.lock().clone());
        let leader = seat.replica().filter(|replica| replica.is_in_charge());
        let mut held = leader.as_ref().map(|leader| leader.followers()).unwrap_or_default();
        let last = leader.as_ref().and_then(|leader| leader.last_index());
        held.extend(leader.map(|leader| (leader.id, last)));
        let last_index = |member| held.iter().find(|(id, _)| *id == member)?.1;
        let lag = |member| Some(last?.saturating_sub(last_index(member)?));
        let progress = |member: ReplicaId| MemberProgress {
            node: member.node,
            voter: members.votes(member),
            last_index: last_index(member),
            lag: lag(member),
            transfer: transfers.get(&member.node).copied(),
        };
        members.all().map(progress).collect()
    }

    /// Makes another voter the leader, if this node leads and that one is fit, keeps up and reaches as many nodes.
    /// Writes pause for about one round of votes. If the heir fails to take over, the group holds an election.
    pub async fn transfer_leadership(&self, heir: NodeId) -> bool {
        match self.seat().filter(|seat| !seat.core.peers.is_worse_connected(heir)).and_then(|seat| seat.replica()) {
            Some(replica) => election::pass_on(&replica, &[heir]).await,
            None => false,
        }
    }

    /// Tells when [`Self::leader`], [`Self::lead`] or [`Self::settled`] may have changed.
    pub fn watch(&self) -> LeaderWatch {
        match &self.0 {
            Engine::Replicated(seat) => LeaderWatch(Watched::Seat(seat.status.subscribe())),
            Engine::Local(local) => LeaderWatch(Watched::View(local.core.peers.view())),
        }
    }

    /// Reads the bodies of applied entries.
    pub fn bodies(&self) -> BodyReader {
        match &self.0 {
            Engine::Replicated(seat) => BodyReader::new(Reader::new(seat.core.log.clone(), seat.group), Some(seat)),
            Engine::Local(local) => BodyReader::new(Reader::new(local.core.log.clone(), local.group), None),
        }
    }
}

/// Watches a group's votes, and the health of the nodes.
pub struct LeaderWatch(Watched);

enum Watched {
    /// It hears of the nodes' health through [`relay_health`].
    Seat(watch::Receiver<Status>),
    View(watch::Receiver<View>),
}

impl LeaderWatch {
    /// Waits for a change since the last call. Cancel safe.
    pub async fn changed(&mut self) {
        let changed = match &mut self.0 {
            Watched::Seat(status) => status.changed().await,
            Watched::View(view) => view.changed().await,
        };
        if changed.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

/// Tells the groups of changes to the view. Waking thousands at once would delay the pings, and so change it again.
pub(crate) async fn relay_health(core: Arc<Core>) {
    let mut view = core.peers.view();
    view.mark_changed();
    while view.changed().await.is_ok() {
        let seats: Vec<_> = core.seats.read().values().cloned().collect();
        for batch in seats.chunks(RELAYS_MAX) {
            for seat in batch {
                seat.status.send_modify(|_| ());
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Resolves to true once an entry is applied here. False means unknown: it may still be committed by another leader.
pub type Commit = BoxFuture<'static, bool>;

/// A group's only writer, for one leadership.
pub struct Proposer {
    group: Group,
    leadership: LeaderId,
}

impl Proposer {
    /// Whether its leadership lasts, as far as this node knows.
    pub fn is_current(&self) -> bool {
        self.group.leadership() == Some(self.leadership)
    }

    /// Appends an entry. Entries keep their order, but one may be lost while a later one is committed.
    pub async fn propose(&mut self, command: &[u8], bodies: Vec<Bytes>) -> Commit {
        let block = |applier: &Applier| Block::entry(applier.number_bodies(bodies.len()), command, bodies);
        match &self.group.0 {
            Engine::Replicated(seat) => match seat.replica() {
                Some(replica) => replica.propose(self.leadership, block(&seat.applier)).await,
                None => std::future::ready(false).boxed(),
            },
            Engine::Local(local) => std::future::ready(local.commit(&block(&local.applier)).await).boxed(),
        }
    }
}

pub(crate) async fn remove(core: &Core, group: GroupId) {
    core.locals.lock().remove(&group);
    core.resumable.remove(group);
    let seat = core.seats.write().remove(&group);
    if let Some(seat) = seat {
        seat.vacate().await;
    }
    if core.restores.is_unverified(group) {
        // A crash could bring the replica back, so it counts as verified only once it is gone from the disk.
        let restores = core.restores.clone();
        core.log.add_all(group, [(Change::Drop, Bytes::new())], move || restores.mark_verified(group));
    } else {
        core.log.add(group, Change::Drop, Bytes::new());
    }
}
