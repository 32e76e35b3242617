//! This node's replica of a group: one openraft instance with all its timers off.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use openraft::errors::{Fatal, RaftError};
use openraft::impls::OneshotResponder;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use openraft::rt::WatchReceiver;
use openraft::vote::RaftTerm;
use openraft::{Config, EntryPayload, SnapshotPolicy, StepDownPolicy};
use warren_proto::peer::{Done, reply, request};

use super::divergence::Ancestry;
use super::network::{Network, ReplicaClient};
use super::state_machine::StateMachine;
use super::store::Store;
use super::types::{Entry, LeaderId, Raft, Types, Vote};
use super::wire::Wire;
use super::{AppliedFuture, ElectionState, LeaderStatus, ReplicaPhase, ReplicaSlot};

use crate::health::DiskReservation;
use crate::log::GroupIndex;
use crate::{Block, NodeId, ReplicaId};

/// Ten years, so that openraft's leader lease never lapses by itself. `election/lease.rs` explains why.
const LEASE_MS: u64 = 10 * 365 * 24 * 3600 * 1000;

static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let config = Config {
        // An idle group is silent. `election/` does the work of these timers.
        enable_tick: false,
        enable_heartbeat: false,
        enable_elect: false,
        enable_leader_restore: Some(false),
        removed_leader_step_down: StepDownPolicy::Never,
        election_timeout_min: 1000,
        election_timeout_max: LEASE_MS,
        // A follower that has lost entries is sent them again. `verify` keeps it from voting until it has them.
        allow_log_reversion: Some(true),
        // `housekeeping` decides when to checkpoint and purge.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    };
    Arc::new(config.validate().expect("these settings are valid"))
});

pub(crate) struct Replica {
    pub(crate) slot: Arc<ReplicaSlot>,
    pub(crate) id: ReplicaId,
    pub(crate) raft: Raft,
    pub(crate) election: ElectionState,
    /// Set while the replica checks whether its leader still leads.
    pub(super) is_checking_leader: AtomicBool,
    /// Held while a snapshot is received.
    pub(super) snapshot_lock: tokio::sync::Mutex<()>,
    /// Held while the members or the leader are changed.
    pub(crate) change_lock: tokio::sync::Mutex<()>,
    /// Entries before this index are purged as soon as no follower is being sent them.
    pub(super) keeps_from: AtomicU64,
}

impl Replica {
    /// Starts the replica that the log holds for this slot.
    pub(super) async fn start(slot: &Arc<ReplicaSlot>) -> io::Result<Arc<Self>> {
        let context = &slot.context;
        let group = slot.group;
        let store = Store::new(slot);
        let (id, vote) = store.inspect(|stored| (stored.replica, stored.vote.map(Vote::from)))?;
        let id = id.expect("a local group has no slot");
        // No leadership outlives a restart.
        let resigned = vote.is_some_and(|vote| vote.leader_id.node_id == id);
        slot.status.send_replace(LeaderStatus { vote, resigned, ..LeaderStatus::default() });
        let state_machine = StateMachine::load(store.clone()).await?;
        let raft = Raft::new(id, CONFIG.clone(), Network(slot.clone()), store, state_machine).await;
        let raft = raft.map_err(io::Error::other)?;
        // The metrics are placeholders until the instance has run once.
        raft.with_raft_state(|_| ()).await.map_err(io::Error::other)?;

        let replica = Arc::new(Self {
            slot: slot.clone(),
            id,
            raft,
            election: ElectionState::default(),
            is_checking_leader: AtomicBool::new(false),
            snapshot_lock: tokio::sync::Mutex::default(),
            change_lock: tokio::sync::Mutex::default(),
            keeps_from: AtomicU64::new(0),
        });
        context.replicas.write().insert(group, replica.clone());
        slot.schedule_election_check();
        slot.schedule_housekeeping();
        Ok(replica)
    }

    pub(crate) async fn close(&self) {
        let _ = self.raft.shutdown().await;
    }

    /// Whether the replica may answer other replicas.
    pub(crate) fn is_open(&self) -> bool {
        self.slot.phase() > ReplicaPhase::Restored && self.slot.replica().is_some_and(|open| open.id == self.id)
    }

    pub(crate) fn voters(&self) -> Vec<ReplicaId> {
        self.raft.voter_ids().collect()
    }

    /// For a leader: the last index that each other member is known to hold.
    pub(crate) fn followers(&self) -> Vec<(ReplicaId, Option<u64>)> {
        let metrics = self.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        let others = metrics.replication.iter().flatten().filter(|(member, _)| **member != self.id);
        others.map(|(&member, matched)| (member, matched.map(|id| id.index))).collect()
    }

    /// For a leader: retries these followers now, if replication to them is backing off.
    pub(crate) async fn resume(&self, followers: Vec<ReplicaId>) {
        // To openraft, an empty list means all followers.
        if !followers.is_empty() {
            self.stop_if_fatal(self.raft.trigger().reset_backoff(followers).await);
        }
    }

    /// Sends the learners a pre-vote, which openraft sends only to voters. It does not wait for their answers.
    pub(crate) fn send_pre_vote_to_learners(&self) {
        let term = self.slot.status.borrow().vote.map(|vote| vote.leader_id.term).unwrap_or_default().next();
        let last = self.slot.context.log.inspect(self.slot.group, GroupIndex::last_entry).flatten();
        let vote_request = VoteRequest::<Types>::new(Vote::new(term, self.id), last.map(Into::into)).write();
        for learner in self.slot.stored_members().learners.into_iter().filter(|&learner| learner != self.id) {
            drop(ReplicaClient::to(&self.slot, learner).call(request::Kind::PreVote(vote_request)));
        }
    }

    /// The index of the last entry here.
    pub(crate) fn last_index(&self) -> Option<u64> {
        self.slot.context.log.inspect(self.slot.group, |stored| Some(stored.last_entry()?.index))?
    }

    /// Whether the replica leads, and has applied all that earlier leaders committed.
    pub(crate) fn is_established_leader(&self) -> bool {
        self.slot.status.borrow().leadership(self.id).is_some()
    }

    pub(super) async fn propose(&self, leadership: LeaderId, block: Block) -> AppliedFuture {
        let (responder, outcome) = OneshotResponder::new_pair();
        self.stop_if_fatal(self.raft.write(block).responder(responder).with_leader(leadership).await);
        outcome.map(|outcome| matches!(outcome, Ok(Ok(_)))).boxed()
    }

    /// Answers an append, a space check or a leadership transfer. An append reaches openraft in the first poll.
    pub(crate) async fn answer(self: Arc<Self>, request: request::Kind) -> Option<reply::Kind> {
        match request {
            request::Kind::Append(append) => {
                let append = AppendEntriesRequest::read(append)?;
                let shown = append.prev_log_id.into_iter().chain(append.entries.iter().map(|entry| entry.log_id));
                if self.compare_with_leader(append.vote, shown) == Ancestry::Diverged {
                    return None;
                }
                // An append from the leader proves that it has not resigned after all.
                self.slot.status.send_if_modified(|status| {
                    status.vote == Some(append.vote) && std::mem::take(&mut status.resigned)
                });
                let _reservation = self.reserve_disk_for(&append)?;
                self.stop_if_fatal(self.raft.append_entries(append).await.map_err(RaftError::unwrap_fatal))
                    .map(Wire::write)
            }
            request::Kind::SpaceCheck(room)
                if self.takes_bodies(room.bytes, room.are_committed)
                    && !self.slot.context.health.condition().stalled =>
            {
                Some(reply::Kind::Done(Done {}))
            }
            request::Kind::Transfer(transfer) if self.slot.may_campaign() => {
                let outcome = self.raft.handle_transfer_leader(TransferLeaderRequest::read(transfer)?).await;
                self.stop_if_fatal(outcome)?.ok().map(|()| reply::Kind::Done(Done {}))
            }
            _ => None,
        }
    }

    /// Returns `None` if this node has no room for the bodies in these entries.
    fn reserve_disk_for(&self, append: &AppendEntriesRequest<Types>) -> Option<DiskReservation<'_>> {
        let with_bodies = |entry: &Entry| match &entry.payload {
            EntryPayload::Normal(block) if !block.ids().is_empty() => block.whole_len() as u64,
            _ => 0,
        };
        let are_committed = append.entries.last().map(|last| last.log_id) <= append.leader_commit;
        let bytes = append.entries.iter().map(with_bodies).sum();
        self.takes_bodies(bytes, are_committed).then(|| self.slot.context.health.reserve_disk(bytes))
    }

    pub(super) fn takes_bodies(&self, bytes: u64, are_committed: bool) -> bool {
        bytes == 0 || self.slot.context.health.takes_bodies(bytes, are_committed, || self.voter_nodes())
    }

    pub(super) fn room_for_bodies(&self) -> u64 {
        self.slot.context.health.room_for_bodies(&self.voter_nodes())
    }

    fn voter_nodes(&self) -> Vec<NodeId> {
        self.raft.voter_ids().map(|voter| voter.node).collect()
    }

    /// Returns the value of a call to openraft, and stops the node if the instance has failed. Nothing restarts a
    /// failed instance, so the node must not carry on as if it had this replica.
    pub(crate) fn stop_if_fatal<T>(&self, outcome: Result<T, Fatal<Types>>) -> Option<T> {
        if let Err(fatal) = &outcome
            && !matches!(fatal, Fatal::Stopped)
            && self.is_open()
        {
            self.slot.context.fatal.stop_node(format_args!("group {}: {fatal}", self.slot.group));
        }
        outcome.ok()
    }
}
