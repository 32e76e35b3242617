//! One Raft group on one node.
//!
//! [`Group`] is the public handle. Behind it is a `local` group, which skips Raft, or a `replica_slot`. A slot holds
//! the machine, through the `applier`, and a `replica`, which is one openraft instance. The slot outlives its replica,
//! so that a damaged replica can be replaced. `context` has the table of all slots.
//!
//! An entry takes this way: [`Proposer::propose`] gives it to openraft, `store` appends it to the log, and `network`
//! and `pipeline` send it to the followers. Once a majority has synced it, `state_machine` applies it, and `bodies`
//! reads its bodies when they are delivered. `held_append` lets the appends that no commit needs share a request, and
//! `read_lease` lets a leader answer without an entry. `types`, `wire` and `runtime` fit Warren's types to openraft's.
//!
//! The other files work in the background:
//!
//! - `housekeeping` takes checkpoints and purges entries, and `snapshot` sends a checkpoint to a follower that lacks
//!   them.
//! - `reconfigure` moves the group to its target members, by the steps that `members` plans.
//! - `scrub` looks for damage, and `rebuild` replaces a replica that has lost data.
//! - `verify` and `divergence` deal with a disk that was restored from an older copy, using `log_query`.
//! - `leadership` knows who leads, and transfers that role. `unload` stops a replica that is idle.
//! - `root` follows the root group, whose members are the cluster's.

mod applier;
mod bodies;
mod context;
mod divergence;
mod election_state;
mod group_set;
mod held_append;
pub(crate) mod housekeeping;
pub(crate) mod leadership;
mod local;
pub(crate) mod log_query;
mod members;
mod network;
mod pipeline;
pub(crate) mod read_lease;
mod rebuild;
mod reconfigure;
mod replica;
mod replica_slot;
mod root;
mod runtime;
pub(crate) mod scrub;
pub(crate) mod snapshot;
mod state_machine;
mod store;
pub(crate) mod types;
mod unload;
mod verify;
pub(crate) mod wire;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use self::applier::Applier;
pub use self::bodies::BodyReader;
pub(crate) use self::bodies::answer_fetch;
pub(crate) use self::context::GroupContext;
pub use self::context::GroupOwner;
pub(crate) use self::election_state::{CampaignState, ElectionChecks, ElectionState, Urgency};
pub(crate) use self::group_set::GroupSet;
pub(crate) use self::housekeeping::run_housekeeping;
pub(crate) use self::local::Local;
pub use self::members::{MemberProgress, TargetMembers};
pub(crate) use self::read_lease::ReadGrants;
pub use self::read_lease::ReadLease;
pub(crate) use self::rebuild::answer_rejoin;
pub(crate) use self::reconfigure::{MemberChangeError, MemberChangeGuard};
pub(crate) use self::replica::Replica;
pub(crate) use self::replica_slot::{LeaderStatus, ReplicaPhase, ReplicaSlot};
pub(crate) use self::scrub::run_scrub;
use self::types::LeaderId;
pub use self::unload::IdleReplica;
use crate::log::Reader;
use crate::log::record::Change;

use crate::{Block, GroupId, LiveBodies, NodeId, ReplicaId, View};

/// How many groups are woken at a time when the view changes.
const WAKE_BATCH_MAX: usize = 64;

/// What a group replicates.
pub trait Machine: Send + 'static {
    /// Applies a committed entry. The machine must not read the bodies: only their ids and sizes are at hand. An error
    /// stops the node.
    fn apply(&mut self, index: u64, entry: &Block) -> io::Result<()>;
    /// The total size of the bodies that the machine still needs.
    fn live_bytes(&self) -> u64;
    /// Takes a quick copy of the state. The closure encodes it later, on another thread.
    fn freeze(&self) -> Box<dyn FnOnce() -> MachineImage + Send>;
    /// Replaces the state with a [`MachineImage::state`].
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

/// A handle on this node's replica of a group.
#[derive(Clone)]
pub struct Group(GroupKind);

#[derive(Clone)]
enum GroupKind {
    Replicated(Arc<ReplicaSlot>),
    Local(Arc<Local>),
}

impl From<Arc<ReplicaSlot>> for Group {
    fn from(slot: Arc<ReplicaSlot>) -> Self {
        Self(GroupKind::Replicated(slot))
    }
}

impl From<Arc<Local>> for Group {
    fn from(local: Arc<Local>) -> Self {
        Self(GroupKind::Local(local))
    }
}

impl Group {
    /// The leader, if this node knows of one and can reach it.
    pub fn leader(&self) -> Option<NodeId> {
        match &self.0 {
            GroupKind::Replicated(slot) => leadership::working_leader(&*slot.replica()?),
            GroupKind::Local(local) => Some(local.context.id),
        }
    }

    /// Says that somebody has had no answer from [`Self::leader`]. The replica asks that node whether it still leads.
    pub fn recheck_leader(&self) {
        if let Some(replica) = self.replica() {
            leadership::check_leader(&replica);
        }
    }

    /// Returns a proposer, if this node leads and has applied all that earlier leaders committed. Use only one at a
    /// time.
    pub fn lead(&self) -> Option<Proposer> {
        Some(Proposer { group: self.clone(), leadership: self.leadership()? })
    }

    fn leadership(&self) -> Option<LeaderId> {
        match &self.0 {
            GroupKind::Replicated(slot) => {
                slot.replica().and_then(|replica| slot.status.borrow().leadership(replica.id))
            }
            GroupKind::Local(_) => Some(types::NOBODY),
        }
    }

    /// `None` for a local group, and while the replica is stopped.
    pub(crate) fn replica(&self) -> Option<Arc<Replica>> {
        self.slot()?.replica()
    }

    fn slot(&self) -> Option<&Arc<ReplicaSlot>> {
        if let GroupKind::Replicated(slot) = &self.0 { Some(slot) } else { None }
    }

    /// Says which nodes the group should be on. Tell every replica, old and new: whichever leads then moves the group,
    /// one change at a time. A target whose epoch is not above the last is ignored.
    pub fn set_target_members(&self, target: TargetMembers) {
        if let Some(slot) = self.slot() {
            slot.set_target(target);
        }
    }

    /// The epoch of the target members, once the changes that reach them have been committed. No other node is then a
    /// member.
    pub fn settled(&self) -> Option<u64> {
        let slot = self.slot()?;
        let target = slot.target();
        slot.state.lock().members.match_target(&target).then_some(target.epoch)
    }

    /// The members, as of the last entry applied here. Only the leader knows how far each has come.
    pub fn replicas(&self) -> Vec<MemberProgress> {
        let Some(slot) = self.slot() else { return Vec::new() };
        let members = slot.state.lock().members.clone();
        let transfers = slot.transfers.lock().clone();
        let leader = slot.replica().filter(|replica| replica.is_established_leader());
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

    /// Makes another voter the leader, if this node leads and the transferee is fit, keeps up and reaches as many
    /// nodes. Writes pause for about one round of votes. If the transferee fails to take over, the group holds an
    /// election.
    pub async fn transfer_leadership(&self, transferee: NodeId) -> bool {
        match self
            .slot()
            .filter(|slot| !slot.context.peers.is_worse_connected(transferee))
            .and_then(|slot| slot.replica())
        {
            Some(replica) => leadership::transfer_leadership(&replica, &[transferee]).await,
            None => false,
        }
    }

    /// Tells when [`Self::leader`], [`Self::lead`] or [`Self::settled`] may have changed.
    pub fn watch(&self) -> LeaderWatch {
        match &self.0 {
            GroupKind::Replicated(slot) => LeaderWatch(Watched::Slot(slot.status.subscribe())),
            GroupKind::Local(local) => LeaderWatch(Watched::View(local.context.peers.view())),
        }
    }

    /// Reads the bodies of applied entries.
    pub fn bodies(&self) -> BodyReader {
        match &self.0 {
            GroupKind::Replicated(slot) => {
                BodyReader::new(Reader::new(slot.context.log.clone(), slot.group), Some(slot))
            }
            GroupKind::Local(local) => BodyReader::new(Reader::new(local.context.log.clone(), local.group), None),
        }
    }
}

/// Watches a group's votes, and the health of the nodes.
pub struct LeaderWatch(Watched);

enum Watched {
    /// A slot hears of changes to the view through [`forward_view_changes`].
    Slot(watch::Receiver<LeaderStatus>),
    View(watch::Receiver<View>),
}

impl LeaderWatch {
    /// Waits for a change since the last call. Cancel safe.
    pub async fn changed(&mut self) {
        let changed = match &mut self.0 {
            Watched::Slot(status) => status.changed().await,
            Watched::View(view) => view.changed().await,
        };
        if changed.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

/// Wakes the watchers of all groups when the view changes, a batch at a time. Waking thousands at once would delay
/// other tasks for so long that the view would change again.
pub(crate) async fn forward_view_changes(context: Arc<GroupContext>) {
    let mut view = context.peers.view();
    view.mark_changed();
    while view.changed().await.is_ok() {
        let slots: Vec<_> = context.slots.read().values().cloned().collect();
        for batch in slots.chunks(WAKE_BATCH_MAX) {
            for slot in batch {
                slot.status.send_modify(|_| ());
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Resolves to true once an entry is applied here. False means unknown: it may still be committed by another leader.
pub type AppliedFuture = BoxFuture<'static, bool>;

/// A group's only writer, for one leadership.
pub struct Proposer {
    group: Group,
    leadership: LeaderId,
}

impl Proposer {
    /// Whether the proposer's leadership lasts, as far as this node knows.
    pub fn is_current(&self) -> bool {
        self.group.leadership() == Some(self.leadership)
    }

    /// Asks the other voters whether the leadership lasts. If the answer is a lease and [`Self::is_current`] still
    /// holds, the machine has every entry that was applied anywhere before this call.
    pub fn request_read_lease(&self) -> BoxFuture<'static, Option<ReadLease>> {
        match self.group.slot() {
            Some(slot) => ReadLease::request(slot.clone(), self.leadership).boxed(),
            None => std::future::ready(Some(ReadLease::unopposed())).boxed(),
        }
    }

    /// Whether the group is sure to have no other leader now, going by a lease from this proposer.
    pub fn may_read(&self, lease: &ReadLease) -> bool {
        self.group.slot().is_none_or(|slot| lease.holds(slot)) && self.is_current()
    }

    /// Appends an entry. Entries keep their order, but one may be lost while a later one is committed.
    pub async fn propose(&mut self, command: &[u8], bodies: Vec<Bytes>) -> AppliedFuture {
        let block = |applier: &Applier| Block::entry(applier.number_bodies(bodies.len()), command, bodies);
        match &self.group.0 {
            GroupKind::Replicated(slot) => match slot.replica() {
                Some(replica) => replica.propose(self.leadership, block(&slot.applier)).await,
                None => std::future::ready(false).boxed(),
            },
            GroupKind::Local(local) => std::future::ready(local.commit(&block(&local.applier)).await).boxed(),
        }
    }
}

pub(crate) async fn remove(context: &GroupContext, group: GroupId) {
    context.locals.lock().remove(&group);
    context.resumable.remove(group);
    let slot = context.slots.write().remove(&group);
    if let Some(slot) = slot {
        slot.shut_down().await;
    }
    if context.restores.is_unverified(group) {
        // A crash could bring the replica back, so it counts as verified only once it is gone from the disk.
        let restores = context.restores.clone();
        context.log.add_all(group, [(Change::Drop, Bytes::new())], move || restores.mark_verified(group));
    } else {
        context.log.add(group, Change::Drop, Bytes::new());
    }
}
