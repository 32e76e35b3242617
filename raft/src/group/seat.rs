//! This node's place in a group. It outlasts the replica in it, which is replaced if its data is damaged.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::applier::Applier;
use super::types::{LeaderId, Vote};
use super::{Machine, Replica, rebuild};
use crate::log::record::{Birth, Change, Members};
use crate::node::Core;
use crate::{GroupId, NodeId, ReplicaId, StorageError};

pub(crate) struct Seat {
    pub(crate) core: Arc<Core>,
    pub(crate) group: GroupId,
    pub(crate) status: watch::Sender<Status>,
    /// Where the group's replicas live, this one included.
    pub(super) nodes: Vec<NodeId>,
    pub(super) applier: Applier,
    pub(super) condition: Mutex<Condition>,
    /// Counts the storage adapters that openraft holds. It lets go of some only after it has shut down.
    pub(super) adapters: TaskTracker,
    /// Held by the task that rebuilds the replica.
    pub(super) rebuilding: tokio::sync::Mutex<()>,
    pub(super) removed: CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    /// The replica is damaged and stopped. Its data stays until the others show that they can do without it.
    Condemned,
    /// A new replica has started, and the group may not know of it.
    Applying,
    /// The group has taken it in, and is filling it.
    Learning,
    Whole,
}

/// What a replica knows of its group's leader. The storage adapters keep it current: unlike openraft's metrics, it
/// changes only when there is news.
#[derive(Clone, Copy, Default)]
pub(crate) struct Status {
    pub(crate) vote: Option<Vote>,
    /// The leader that the vote names is known to have stopped leading.
    pub(crate) resigned: bool,
    pub(crate) voted_at: Option<Instant>,
    /// Who wrote the last applied entry.
    pub(super) applied_from: Option<LeaderId>,
}

impl Status {
    pub(crate) fn leader(&self) -> Option<ReplicaId> {
        self.vote.filter(|vote| vote.committed && !self.resigned).map(|vote| vote.leader_id.node_id)
    }

    /// The leadership of `replica`, once its first entry is applied.
    pub(super) fn leadership(&self, replica: ReplicaId) -> Option<LeaderId> {
        let voted_for = self.vote.map(|vote| vote.leader_id);
        self.applied_from.filter(|&from| self.leader() == Some(replica) && voted_for == Some(from))
    }
}

impl Seat {
    pub(super) fn new(core: &Arc<Core>, group: GroupId, nodes: &[NodeId], machine: Box<dyn Machine>) -> Arc<Self> {
        let (status, adapters, rebuilding, removed) = Default::default();
        let (applier, condition) = (Applier::new(machine), Mutex::new(Condition::Whole));
        let (core, nodes) = (core.clone(), nodes.to_vec());
        Arc::new(Self { core, group, status, nodes, applier, condition, adapters, rebuilding, removed })
    }

    pub(crate) async fn open(
        core: &Arc<Core>,
        group: GroupId,
        founders: &[NodeId],
        machine: Box<dyn Machine>,
    ) -> io::Result<Arc<Self>> {
        let seat = Self::new(core, group, founders, machine);
        core.seats.write().insert(group, seat.clone());
        match core.log.inspect(group, |stored| stored.successor) {
            Some(None) => {}
            Some(Some(_)) => {
                seat.worsen(Condition::Condemned);
                return Ok(seat);
            }
            None => core.log.add(group, Change::Create(seat.birth()), Bytes::new()),
        }
        match Replica::start(&seat).await {
            // Only the leader can say whether the rebuild that made this replica was finished.
            Ok(replica) if replica.id.incarnation > 0 => seat.worsen(Condition::Applying),
            Err(error) if seat.condition() != Condition::Condemned => return Err(error),
            _ => {}
        }
        Ok(seat)
    }

    fn birth(&self) -> Birth {
        let first = ReplicaId::from(self.core.id);
        if self.core.identity.lock().may_have_forgotten(self.group) {
            return Birth::Empty(self.successor_of(first));
        }
        let voters = vec![self.nodes.iter().map(|&node| node.into()).collect()];
        Birth::Founder {
            replica: first,
            leader: self.nodes[0].into(),
            members: Members { voters, ..Members::default() },
        }
    }

    /// A name above all that this node has had in the group, even those that it has forgotten.
    pub(super) fn successor_of(&self, old: ReplicaId) -> ReplicaId {
        ReplicaId { incarnation: (old.incarnation + 1).max(self.core.identity.lock().boot << 32), ..old }
    }

    pub(crate) fn replica(&self) -> Option<Arc<Replica>> {
        self.core.replica(self.group)
    }

    pub(crate) fn condition(&self) -> Condition {
        *self.condition.lock()
    }

    /// Whether the other replicas are a majority by themselves.
    pub(super) fn has_cover(&self) -> bool {
        self.nodes.len() >= 3
    }

    /// Deals with a failed read. Damage stops the replica at once and has it rebuilt; all else stops the node.
    pub(super) fn fail(self: &Arc<Self>, error: impl Into<StorageError>) -> io::Error {
        let error = error.into();
        if !matches!(error, StorageError::Damaged(_)) || !self.has_cover() {
            self.core.fuse.blow(error.with_advice());
        } else if self.condition() != Condition::Condemned {
            tracing::error!("{error}; this replica is stopped, and will be rebuilt from the others");
            self.worsen(Condition::Condemned);
        }
        error.into()
    }

    fn worsen(self: &Arc<Self>, worse: Condition) {
        let mut condition = self.condition.lock();
        if *condition == Condition::Whole {
            self.core.tasks.spawn(rebuild::run(self.clone()));
        }
        *condition = worse.min(*condition);
    }

    /// Stops the replica for good.
    pub(super) async fn vacate(&self) {
        self.removed.cancel();
        let _no_rebuild = self.rebuilding.lock().await;
        self.stop_replica().await;
    }

    /// Once this returns, nothing of the old replica can touch the log or the machine.
    pub(super) async fn stop_replica(&self) {
        let replica = self.core.replicas.write().remove(&self.group);
        if let Some(replica) = replica {
            replica.close().await;
            drop(replica.receiving.lock().await);
        }
        self.adapters.close();
        self.adapters.wait().await;
        self.status.send_replace(Status::default());
    }
}
