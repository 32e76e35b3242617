//! Decides when a loaded replica is unloaded: once it has been idle for long enough, or sooner if its room is needed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use warren_machine::Timestamp;
use warren_machine::queue::{Op, Queue};
use warren_raft::{Alarm, Group, GroupId, IdleReplica, LoadedReplicaGuard};

use super::loader::HEAD_START_MS;
use super::summary::Summary;
use super::task::ReplicaTask;
use crate::ids::to_machine_id;
use crate::protocol::ToLeader;

/// A replica stays loaded for at least this long. Whoever caused the load retries within a second, and must find it.
const STAY_MIN: Duration = Duration::from_secs(2);
/// A leader is unloaded only after this long without activity. Its followers wait longer, or it would load them again.
const QUIET_LEADER: Duration = Duration::from_millis(250);
const QUIET_FOLLOWER: Duration = Duration::from_millis(750);
/// The longest pause between two checks of a replica that is in use.
const CHECK_PAUSE_MAX: Duration = Duration::from_secs(5);
/// With more replicas loaded than this, the idle limit shrinks in proportion, so a burst over many queues does not keep
/// them all loaded.
const MANY_REPLICAS: u32 = 1000;
/// With more replicas loaded than this, a queue that has been used only once is unloaded at once, however much memory
/// there is.
const VERY_MANY_REPLICAS: usize = 3000;
/// A replica counts as in use once this many checks have found it used. No load then waits for it to be unloaded.
const USES_MANY: u32 = 3;
/// A replica also counts as in use if it has not become idle this long after its load. It probably has no quorum.
const NEW_MAX: Duration = Duration::from_secs(30);

impl ReplicaTask {
    /// Returns once the table lists the replica as unloaded. From then on, messages go to the next task.
    pub(super) async fn await_idleness(
        &self,
        group: &Group,
        slot: &mut LoadedReplicaGuard,
    ) -> (IdleReplica, Arc<Summary>) {
        if self.machine.record().home.owner().is_some() {
            slot.set_in_use();
            return std::future::pending().await;
        }
        let loaded_at = Instant::now();
        let mut last_use = None;
        let mut uses = 0;
        loop {
            let used_at = self.machine.used_at();
            let has_been_used = used_at != last_use;
            last_use = used_at;
            if has_been_used {
                uses = USES_MANY.min(uses + 1);
            }
            let is_needed = self.is_needed(group);
            if is_needed || uses == USES_MANY || loaded_at.elapsed() >= NEW_MAX {
                slot.set_in_use();
            }
            let pause = if is_needed {
                self.table.unload_after.clamp(QUIET_FOLLOWER, CHECK_PAUSE_MAX)
            } else if group.lead().is_some() {
                QUIET_LEADER
            } else {
                QUIET_FOLLOWER
            };
            let before = group.idle_state();
            self.signals.has_message.store(false, Ordering::Relaxed);
            sleep(pause).await;
            if group.idle_state() != before || self.machine.used_at() != used_at {
                if uses == USES_MANY {
                    sleep(self.stay_left(loaded_at).min(CHECK_PAUSE_MAX)).await;
                }
                continue;
            }
            let Some(idle) = before else {
                if self.stay_left(loaded_at).is_zero() {
                    self.nudge_leader(group);
                }
                continue;
            };
            let is_yet_to_be_used = used_at.is_none() && loaded_at.elapsed() < STAY_MIN;
            if is_yet_to_be_used || self.is_needed(group) {
                continue;
            }
            if self.is_recurring || uses > 1 || self.table.running_count() <= VERY_MANY_REPLICAS {
                self.stay(loaded_at, used_at, slot.set_idle()).await;
            }
            if self.machine.used_at() == used_at
                && group.idle_state().as_ref() == Some(&idle)
                && let Some(summary) = self.summarize(group, &idle)
                && self.table.try_unload(self.machine.record().id, &self.signals, &summary)
            {
                return (idle, summary);
            }
            if self.machine.used_at() != used_at {
                slot.set_in_use();
            }
        }
    }

    /// Waits until an idle replica has stayed for long enough, is found to have been used, or must make room.
    async fn stay(&self, loaded_at: Instant, used_at: Option<Instant>, room_needed: CancellationToken) {
        loop {
            let left = self.stay_left(loaded_at);
            if left.is_zero() || self.machine.used_at() != used_at {
                return;
            }
            if timeout(left.clamp(QUIET_LEADER, CHECK_PAUSE_MAX), room_needed.cancelled()).await.is_ok() {
                return;
            }
        }
    }

    /// How much longer the replica stays loaded, if nobody uses it or needs its room.
    fn stay_left(&self, loaded_at: Instant) -> Duration {
        let after_use = self.machine.used_at().map(|at| self.idle_limit().saturating_sub(at.elapsed()));
        STAY_MIN.saturating_sub(loaded_at.elapsed()).max(after_use.unwrap_or_default())
    }

    /// How long the replica stays loaded after a use.
    fn idle_limit(&self) -> Duration {
        let context = &self.table.context;
        if context.view.borrow().member(context.node.id()).is_some_and(|me| me.alarm == Some(Alarm::Memory)) {
            return Duration::ZERO;
        }
        let running = u32::try_from(self.table.running_count()).unwrap_or(u32::MAX);
        self.table.unload_after / running.max(MANY_REPLICAS) * MANY_REPLICAS
    }

    /// Whether the replica has work that only a loaded replica does.
    fn is_needed(&self, group: &Group) -> bool {
        let now = Timestamp(self.table.context.node.now());
        let has_work = |queue: &Queue| {
            let stats = queue.stats();
            // The loader goes by the time of day. If the clock was set back, it cannot keep a deadline until the log
            // says so.
            let is_near = |deadline: Timestamp| {
                queue.to_time_of_day(deadline).0 <= now.0 + 2 * HEAD_START_MS || queue.time_of_day() > now
            };
            stats.consumers + stats.unacked.messages > 0
                || !queue.outbox().is_empty()
                || queue.is_sealed()
                || queue.next_deadline().is_some_and(is_near)
        };
        self.machine.read(has_work) || !group.is_light()
    }

    fn summarize(&self, group: &Group, idle: &IdleReplica) -> Option<Arc<Summary>> {
        let epoch = group.settled().filter(|_| !self.is_needed(group))?;
        let leader = to_machine_id(idle.leader);
        let behind = idle.behind.iter().copied().map(to_machine_id).collect();
        Some(Arc::new(self.machine.read(|queue| Summary::new(queue, epoch, leader, behind))))
    }

    /// Asks the leader for an entry. A follower may be unable to become idle without one, as when a crash has made it
    /// miss the last commit.
    fn nudge_leader(&self, group: &Group) {
        if let Some(leader) = group.leader().filter(|&leader| leader != self.table.context.node.id()) {
            let nudge = ToLeader::<Op>::Nudge.encode(&self.table.context.codec, Vec::new());
            self.table.context.send(leader, GroupId(self.machine.record().id.0), nudge);
            group.recheck_leader();
        }
    }
}
