//! Unloads a replica that has nothing to do.
//!
//! To Raft an unload is a restart, so it cannot harm the data. Each node decides for its own replica, and any request
//! from another replica loads it again. Meanwhile the log keeps a summary for the layer above, until a new record of
//! the group makes that summary stale.

use std::sync::Arc;

use bytes::Bytes;
use openraft::rt::WatchReceiver;

use super::{Group, ReplicaPhase, ReplicaSlot, leadership};
use crate::log::GroupIndex;
use crate::log::record::{Change, Checkpoint, EntryId};
use crate::{NodeId, ReplicaId};

/// A larger state takes more memory than its replica does, and would take long to write and read back.
const LIGHT_BYTES_MAX: u64 = 256 << 10;

/// A replica that has applied all that it holds, in a group that has a leader and its target members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdleReplica {
    /// The leader's node.
    pub leader: NodeId,
    /// The members that are down or unfit. Nobody brings them up to date unless the group is loaded when they return.
    pub behind: Vec<NodeId>,
    last: EntryId,
}

impl Group {
    /// Whether the machine's state is small enough for unloading to pay.
    pub fn is_light(&self) -> bool {
        self.slot().is_some_and(|slot| slot.applier.checkpoint_bytes() <= LIGHT_BYTES_MAX)
    }

    /// Returns `None` while this replica has anything to finish. A leader is idle only once all fit followers have
    /// caught up.
    pub fn idle_state(&self) -> Option<IdleReplica> {
        let slot = self.slot().filter(|slot| slot.is_quiescent())?;
        let context = &slot.context;
        let replica = slot.replica()?;
        let leader = leadership::working_leader(&replica)?;
        let last = context.log.inspect(slot.group, all_committed)??;
        let is_applied = replica.raft.data_metrics().borrow_watched().last_applied == Some(last.into());
        let is_changing = replica.snapshot_lock.try_lock().is_err() || replica.change_lock.try_lock().is_err();
        let is_unfit = |node: &NodeId| !context.peers.with_view(|view| view.is_fit(*node));
        let behind: Vec<_> = slot.other_nodes().into_iter().filter(is_unfit).collect();
        let is_served = |&(follower, matched): &(ReplicaId, Option<u64>)| {
            matched == Some(last.index) || behind.contains(&follower.node)
        };
        let has_led =
            leader != context.id || (replica.is_established_leader() && replica.followers().iter().all(is_served));
        (is_applied && has_led && !is_changing).then_some(IdleReplica { leader, behind, last })
    }

    /// Stops the replica, so that it can be opened again.
    pub async fn stop(&self) {
        let Some(slot) = self.slot() else { return };
        slot.context.slots.write().remove(&slot.group);
        slot.shut_down().await;
        // openraft takes the log that it starts on as synced, and would acknowledge entries that are not. If the flush
        // fails, the log has ended, and the node stops.
        let _ = slot.context.log.flush().await;
    }

    /// Stops the replica, and leaves `summary` in the log.
    ///
    /// Returns false if the replica has changed since `idle`. It is stopped all the same, and the caller must open it
    /// again.
    pub async fn unload(self, idle: &IdleReplica, summary: Vec<u8>) -> bool {
        let Some(slot) = self.slot() else { return false };
        let log = &slot.context.log;
        let group = slot.group;
        self.stop().await;
        if slot.phase() != ReplicaPhase::Ready || log.inspect(group, all_committed) != Some(Some(idle.last)) {
            return false;
        }
        // The entries are kept for a member that is behind: they are quicker to send than a snapshot.
        if idle.behind.is_empty() {
            compact(slot, idle.last);
            if idle.leader == slot.context.id {
                slot.context.resumable.insert(group);
            }
        }
        if log.inspect(group, |stored| stored.summary.as_deref() != Some(&summary)) == Some(true) {
            log.add(group, Change::Summary(summary.into()), Bytes::new());
        }
        true
    }
}

fn all_committed(stored: &GroupIndex) -> Option<EntryId> {
    stored.last_entry().filter(|&last| stored.committed == Some(last) && !stored.awaits_snapshot())
}

/// Replaces the entries of a stopped replica with a checkpoint, so that they take no memory and pin no disk. The state
/// is small, so encoding it here is quicker than passing it to another thread.
fn compact(slot: &ReplicaSlot, last: EntryId) {
    let log = &slot.context.log;
    let group = slot.group;
    let lacks_checkpoint =
        |stored: &GroupIndex| stored.checkpoint.as_ref().is_none_or(|(checkpoint, _)| checkpoint.last != last);
    if log.inspect(group, lacks_checkpoint) == Some(true) {
        let position = {
            let state = slot.state.lock();
            let members_since = state.members_since.map(Into::into);
            Checkpoint { last, members: state.members.clone(), members_since, ..Checkpoint::default() }
        };
        let (checkpoint, state) = slot.applier.freeze(position)();
        log.add(group, Change::Checkpoint(Arc::new(checkpoint)), state);
    }
    if log.inspect(group, |stored| stored.purged != Some(last)) == Some(true) {
        log.add(group, Change::Purge(last), Bytes::new());
    }
}
