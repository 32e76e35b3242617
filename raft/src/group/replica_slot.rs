//! Holds this node's replica of a group. The slot outlives the replica, which is replaced if its data is damaged.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::applier::Applier;
use super::held_append::QuickestFollower;
use super::types::{LeaderId, LogId, Vote};
use super::{GroupContext, Machine, Replica, TargetMembers, reconfigure};
use crate::log::record::{Change, InitialState, Members};
use crate::view::{VOTERS_MAX, choose_voters};
use crate::{GroupId, NodeId, ReplicaId, StorageError};

pub(crate) struct ReplicaSlot {
    pub(crate) context: Arc<GroupContext>,
    pub(crate) group: GroupId,
    pub(crate) status: watch::Sender<LeaderStatus>,
    pub(crate) applier: Applier,
    pub(super) state: Mutex<State>,
    pub(super) quickest_follower: QuickestFollower,
    /// For each snapshot that is being sent: how many bytes of bodies have gone, and how many there are.
    pub(super) transfers: Mutex<BTreeMap<NodeId, (u64, u64)>>,
    /// Counts the storage adapters that openraft holds. openraft drops some of them only after it has shut down.
    pub(super) adapters: TaskTracker,
    /// The replica stays loaded while this tracker has a token: during a scrub, or while a commit index is yet to be
    /// sent.
    pub(super) keep_loaded: TaskTracker,
    /// Counts the requests for votes and pre-votes that are yet to be answered.
    pub(crate) vote_requests: TaskTracker,
    /// Held by the task that may start or stop the replica: first [`Self::open`], then the task in `reconfigure`.
    pub(super) lifecycle_lock: tokio::sync::Mutex<()>,
    pub(super) removed: CancellationToken,
}

pub(super) struct State {
    pub(super) phase: ReplicaPhase,
    /// The replica has lost data, and has not yet been rebuilt.
    pub(super) damaged: bool,
    /// While a restored replica catches up: the last entry of the best log among the voters. The replica votes for no
    /// candidate with less.
    pub(super) log_floor: Option<LogId>,
    target: TargetMembers,
    /// The members as of the last entry applied here. `members_since` is the entry that lists them.
    pub(super) members: Members,
    pub(super) members_since: Option<LogId>,
    is_reconfiguring: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReplicaPhase {
    /// The replica is damaged or was removed from its group, and is stopped. Its data stays until the other replicas
    /// show that they can do without it.
    NeedsRebuild,
    /// The disk was restored from an older copy. The replica answers nobody until it knows what it may have lost.
    Restored,
    /// A new replica has started, and the group may not know of it.
    Joining,
    /// The group has accepted the replica, and is sending it the data.
    Learning,
    /// The replica is a member, and has all that it has ever acknowledged.
    Ready,
}

/// What a replica knows of its group's leader. The storage adapters keep it current. Unlike openraft's metrics, it does
/// not change with every entry.
#[derive(Clone, Copy, Default)]
pub(crate) struct LeaderStatus {
    pub(crate) vote: Option<Vote>,
    /// The leader that the vote names is known to have stopped leading.
    pub(crate) resigned: bool,
    pub(crate) voted_at: Option<Instant>,
    /// The leader that wrote the last applied entry.
    pub(super) applied_from: Option<LeaderId>,
}

impl LeaderStatus {
    pub(crate) fn leader(&self) -> Option<ReplicaId> {
        self.vote.filter(|vote| vote.committed && !self.resigned).map(|vote| vote.leader_id.node_id)
    }

    /// The leadership of `replica`, once its first entry is applied.
    pub(super) fn leadership(&self, replica: ReplicaId) -> Option<LeaderId> {
        let voted_for = self.vote.map(|vote| vote.leader_id);
        self.applied_from.filter(|&from| self.leader() == Some(replica) && voted_for == Some(from))
    }
}

impl ReplicaSlot {
    pub(super) fn new(
        context: &Arc<GroupContext>,
        group: GroupId,
        initial_members: &[NodeId],
        machine: Box<dyn Machine>,
    ) -> Arc<Self> {
        let phase = if context.restores.is_unverified(group) { ReplicaPhase::Restored } else { ReplicaPhase::Joining };
        let target = TargetMembers { epoch: 0, nodes: initial_members.to_vec() };
        let state = Mutex::new(State {
            phase,
            damaged: false,
            log_floor: None,
            target,
            members: Members::default(),
            members_since: None,
            is_reconfiguring: false,
        });
        let context = context.clone();
        let applier = Applier::new(machine);
        // Only a tracker that is closed can be waited for. It still hands out tokens.
        let vote_requests = TaskTracker::new();
        vote_requests.close();
        Arc::new(Self {
            context,
            group,
            status: watch::Sender::default(),
            applier,
            state,
            quickest_follower: QuickestFollower::default(),
            transfers: Mutex::default(),
            adapters: TaskTracker::new(),
            keep_loaded: TaskTracker::new(),
            vote_requests,
            lifecycle_lock: tokio::sync::Mutex::default(),
            removed: CancellationToken::new(),
        })
    }

    /// Puts a slot into the table and starts its replica. A group that the log does not have yet is created.
    pub(crate) async fn open(
        context: &Arc<GroupContext>,
        group: GroupId,
        initial_members: &[NodeId],
        machine: Box<dyn Machine>,
    ) -> io::Result<Arc<Self>> {
        let slot = Self::new(context, group, initial_members, machine);
        let lifecycle_lock = slot.lifecycle_lock.lock().await;
        context.slots.write().insert(group, slot.clone());
        match context.log.inspect(group, |stored| stored.successor) {
            Some(None) => {}
            // An earlier boot has marked the replica for a rebuild.
            Some(Some(_)) => slot.mark_for_rebuild(true),
            None => context.log.add(group, Change::Create(slot.initial_state(initial_members)), Bytes::new()),
        }
        if slot.phase() != ReplicaPhase::NeedsRebuild {
            // Entry 0 is the same wherever it is, so a new group need not wait to apply it.
            slot.state.lock().members =
                context.log.inspect(group, |stored| stored.members_before(1)).flatten().unwrap_or_default();
            match Replica::start(&slot).await {
                Ok(replica) => slot.update_state(|state| {
                    if state.phase == ReplicaPhase::Joining && state.members.has(replica.id) {
                        state.phase = ReplicaPhase::Ready;
                    }
                }),
                Err(error) if slot.phase() != ReplicaPhase::NeedsRebuild => return Err(error),
                // The start has found damage, and the replica will be rebuilt.
                Err(_) => {}
            }
        }
        drop(lifecycle_lock);
        slot.update_state(|_| ());
        Ok(slot)
    }

    fn initial_state(&self, initial_members: &[NodeId]) -> InitialState {
        let first = ReplicaId::from(self.context.id);
        let is_root = self.group == GroupId::ROOT;
        if self.context.identity.lock().may_have_forgotten(self.group) {
            self.state.lock().damaged = true;
            return InitialState::Empty(self.context.identity.new_incarnation());
        }
        // A node is in the root group only once, and has been admitted with incarnation 0.
        let empty = || InitialState::Empty(if is_root { first } else { self.context.identity.new_incarnation() });
        InitialState::among(initial_members, first.node, if is_root { VOTERS_MAX } else { usize::MAX })
            .unwrap_or_else(empty)
    }

    /// Changes the state, and starts the task in `reconfigure` if the change leaves work for it.
    pub(super) fn update_state(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        // While `open` holds the lock, no task is started: `open` calls this function again when it is done.
        if !state.is_reconfiguring && !self.is_settled(&state) && self.lifecycle_lock.try_lock().is_ok() {
            state.is_reconfiguring = true;
            self.context.tasks.spawn(reconfigure::run(self.clone()));
        }
        drop(state);
        self.status.send_modify(|_| ());
    }

    /// Whether the task in `reconfigure` has nothing to do. The root group's voters follow the nodes' health, so it is
    /// never settled.
    fn is_settled(&self, state: &State) -> bool {
        self.group != GroupId::ROOT && state.phase == ReplicaPhase::Ready && state.members.match_target(&state.target)
    }

    /// Whether no task is working on the slot, so that it can be unloaded.
    pub(super) fn is_quiescent(&self) -> bool {
        let is_unused = self.transfers.lock().is_empty() && self.keep_loaded.is_empty();
        let state = self.state.lock();
        is_unused && !state.is_reconfiguring && self.is_settled(&state)
    }

    /// If the slot is settled, releases the lock and returns true, and the task in `reconfigure` must end.
    pub(super) fn finish_reconfiguring(&self, lifecycle_lock: &mut Option<tokio::sync::MutexGuard<'_, ()>>) -> bool {
        let mut state = self.state.lock();
        state.is_reconfiguring = !self.is_settled(&state);
        lifecycle_lock.take_if(|_| !state.is_reconfiguring).is_some()
    }

    pub(super) fn set_target(self: &Arc<Self>, target: TargetMembers) {
        if target.epoch > self.state.lock().target.epoch {
            self.update_state(|state| {
                // The lock was released meanwhile, so a newer target may have been set.
                if target.epoch > state.target.epoch {
                    state.target = target;
                }
            });
        }
    }

    /// The nodes that should vote. For the root group they follow from the view.
    pub(super) fn target(&self) -> TargetMembers {
        if self.group != GroupId::ROOT {
            return self.state.lock().target.clone();
        }
        let leader = self.status.borrow().leader().map(|leader| leader.node);
        TargetMembers { epoch: 0, nodes: self.context.peers.with_view(|view| choose_voters(view, leader)) }
    }

    /// Records the members that have just been applied.
    pub(super) fn set_members(self: &Arc<Self>, members: Members, since: Option<LogId>) {
        if self.group == GroupId::ROOT {
            self.context.follow_root(&members, since.map_or(0, |since| since.index));
        }
        self.update_state(|state| {
            state.members = members;
            state.members_since = since;
        });
        self.schedule_election_check();
    }

    /// Says that the group may have lost its leader, or that this replica may now campaign.
    pub(crate) fn schedule_election_check(&self) {
        self.context.election_checks.mark(self.group);
    }

    /// Says that a checkpoint or a purge may have become due. Call it after the change.
    pub(super) fn schedule_housekeeping(&self) {
        self.context.housekeeping.insert(self.group);
    }

    pub(crate) fn applied_voters(&self) -> Vec<ReplicaId> {
        self.state.lock().members.voters().collect()
    }

    /// Whether the applied members are three voters, so that any two of them can commit.
    pub(super) fn has_three_members(&self) -> bool {
        let members = &self.state.lock().members;
        members.learners.is_empty() && matches!(&members.voters[..], [voters] if voters.len() == 3)
    }

    /// The latest members in the log, whether or not a replica runs.
    pub(super) fn stored_members(&self) -> Members {
        self.context.log.inspect(self.group, |stored| stored.members_before(u64::MAX)).flatten().unwrap_or_default()
    }

    /// The other nodes that have a replica.
    pub(super) fn other_nodes(&self) -> Vec<NodeId> {
        self.stored_members().all().map(|member| member.node).filter(|&node| node != self.context.id).collect()
    }

    pub(crate) fn replica(&self) -> Option<Arc<Replica>> {
        self.context.replica(self.group)
    }

    pub(crate) fn phase(&self) -> ReplicaPhase {
        self.state.lock().phase
    }

    /// Whether a candidate whose log ends with `last` is sure to have all that this replica may have lost.
    pub(crate) fn may_vote_for(&self, last: Option<LogId>) -> bool {
        last >= self.state.lock().log_floor
    }

    /// Whether the replica is sure to have all that it has ever acknowledged.
    pub(crate) fn may_campaign(&self) -> bool {
        let state = self.state.lock();
        state.phase != ReplicaPhase::Restored && state.log_floor.is_none()
    }

    /// Whether the group may count on a replica here that cannot vote.
    pub(super) fn is_missing_voter(&self) -> bool {
        let state = self.state.lock();
        state.phase == ReplicaPhase::NeedsRebuild || (state.damaged && state.phase < ReplicaPhase::Learning)
    }

    /// Whether the other replicas are a majority by themselves.
    pub(super) fn others_have_quorum(&self) -> bool {
        let members = self.stored_members();
        members.voters().count() >= 3 || members.voters().all(|voter| voter.node != self.context.id)
    }

    /// Handles a failed read. Damage stops the replica at once and has it rebuilt, if the other replicas have a quorum.
    /// Any other failure stops the node.
    pub(super) fn fail(self: &Arc<Self>, error: impl Into<StorageError>) -> io::Error {
        let error = error.into();
        if !matches!(error, StorageError::Damaged(_)) || !self.others_have_quorum() {
            self.context.fatal.stop_node(error.with_advice());
        } else if self.phase() != ReplicaPhase::NeedsRebuild {
            tracing::error!("{error}; this replica is stopped, and will be rebuilt from the others");
            self.mark_for_rebuild(true);
        }
        error.into()
    }

    pub(super) fn mark_for_rebuild(self: &Arc<Self>, damaged: bool) {
        self.update_state(|state| {
            state.phase = ReplicaPhase::NeedsRebuild;
            state.damaged = damaged;
        });
    }

    /// Stops the replica for good.
    pub(super) async fn shut_down(&self) {
        self.removed.cancel();
        let _lifecycle = self.lifecycle_lock.lock().await;
        self.stop_replica().await;
    }

    /// Stops the replica. Once the call returns, nothing of that replica can touch the log or the machine.
    pub(super) async fn stop_replica(&self) {
        let replica = self.context.replicas.write().remove(&self.group);
        if let Some(replica) = replica {
            replica.close().await;
            drop(replica.snapshot_lock.lock().await);
        }
        self.adapters.close();
        self.adapters.wait().await;
        self.status.send_replace(LeaderStatus::default());
    }
}
