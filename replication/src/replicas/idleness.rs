//! When a loaded replica is unloaded: once it has been idle for long enough, or sooner if its room is needed.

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
use crate::context::NodeContext;
use crate::group_machine::to_machine_id;
use crate::protocol::ToLeader;

/// Whoever had a replica loaded tries again within a second, and must find it still there.
const STAY_MIN: Duration = Duration::from_secs(2);
/// Nothing may happen for this long before a leader is unloaded. Its followers wait longer, or it would load them again.
const QUIET_LEADER: Duration = Duration::from_millis(250);
const QUIET_FOLLOWER: Duration = Duration::from_millis(750);
/// How often a replica that is in use is looked at, at the least.
const LOOK_PAUSE_MAX: Duration = Duration::from_secs(5);
/// With more replicas loaded, each is waited for less long. So a burst over many queues does not load them all.
const CROWD: u32 = 1000;
/// With more loaded, a queue that has been used only once is not waited for at all, however much memory there is.
const LARGE_CROWD: usize = 3000;
/// A replica that is found to have been used this often is in use, and no load waits for it to be unloaded.
const USES_MANY: u32 = 3;
/// Nor does any wait for one that has not come to rest this long after its load. It probably has no quorum.
const NEW_MAX: Duration = Duration::from_secs(30);

impl ReplicaTask {
    /// Returns once the directory lists the replica as unloaded. From then on, notes go to the next tenant.
    pub(super) async fn await_idleness(
        &self,
        group: &Group,
        slot: &mut LoadedReplicaGuard,
    ) -> (IdleReplica, Arc<Summary>) {
        if self.service.record().home.owner().is_some() {
            slot.set_in_use();
            return std::future::pending().await;
        }
        let loaded_at = Instant::now();
        let (mut last_use, mut uses) = (None, 0);
        loop {
            let used_at = self.service.used_at();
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
                self.hub.queues.unload_after.clamp(QUIET_FOLLOWER, LOOK_PAUSE_MAX)
            } else if group.lead().is_some() {
                QUIET_LEADER
            } else {
                QUIET_FOLLOWER
            };
            let before = group.idle_state();
            self.signs.noted.store(false, Ordering::Relaxed);
            sleep(pause).await;
            if group.idle_state() != before || self.service.used_at() != used_at {
                if uses == USES_MANY {
                    sleep(self.stay_left(loaded_at).min(LOOK_PAUSE_MAX)).await;
                }
                continue;
            }
            let Some(rest) = before else {
                if self.stay_left(loaded_at).is_zero() {
                    self.nudge_leader(group);
                }
                continue;
            };
            let is_yet_to_be_used = used_at.is_none() && loaded_at.elapsed() < STAY_MIN;
            if is_yet_to_be_used || self.is_needed(group) {
                continue;
            }
            if self.is_recurring || uses > 1 || self.hub.roster.len() <= LARGE_CROWD {
                self.stay(loaded_at, used_at, slot.set_idle()).await;
            }
            if self.service.used_at() == used_at
                && group.idle_state().as_ref() == Some(&rest)
                && let Some(summary) = self.summarize(group, &rest)
                && self.hub.queues.list_as_unloaded(&self.service.record(), &self.signs, &summary)
            {
                return (rest, summary);
            }
            if self.service.used_at() != used_at {
                slot.set_in_use();
            }
        }
    }

    /// Waits until an idle replica has stayed for long enough, is found to have been used, or must make room.
    async fn stay(&self, loaded_at: Instant, used_at: Option<Instant>, must_go: CancellationToken) {
        loop {
            let left = self.stay_left(loaded_at);
            if left.is_zero() || self.service.used_at() != used_at {
                return;
            }
            if timeout(left.clamp(QUIET_LEADER, LOOK_PAUSE_MAX), must_go.cancelled()).await.is_ok() {
                return;
            }
        }
    }

    /// How much longer it stays loaded, if nobody uses it or needs its room.
    fn stay_left(&self, loaded_at: Instant) -> Duration {
        let after_use = self.service.used_at().map(|at| self.patience().saturating_sub(at.elapsed()));
        STAY_MIN.saturating_sub(loaded_at.elapsed()).max(after_use.unwrap_or_default())
    }

    /// How long it stays loaded after a use.
    fn patience(&self) -> Duration {
        let NodeContext { view, node, roster, queues, .. } = &*self.hub;
        if view.borrow().member(node.id()).is_some_and(|me| me.alarm == Some(Alarm::Memory)) {
            return Duration::ZERO;
        }
        queues.unload_after / u32::try_from(roster.len()).unwrap_or(u32::MAX).max(CROWD) * CROWD
    }

    /// Whether it has work that only a loaded replica does.
    fn is_needed(&self, group: &Group) -> bool {
        let now = Timestamp(self.hub.node.now());
        let has_work = |queue: &Queue| {
            let stats = queue.stats();
            // The agenda goes by the time of day, so it cannot keep a deadline until the log says that it was set back.
            let is_near = |deadline: Timestamp| {
                queue.to_time_of_day(deadline).0 <= now.0 + 2 * HEAD_START_MS || queue.time_of_day() > now
            };
            stats.consumers + stats.unacked.messages > 0
                || !queue.outbox().is_empty()
                || queue.is_sealed()
                || queue.next_deadline().is_some_and(is_near)
        };
        self.service.look(has_work) || !group.is_light()
    }

    fn summarize(&self, group: &Group, rest: &IdleReplica) -> Option<Arc<Summary>> {
        let epoch = group.settled().filter(|_| !self.is_needed(group))?;
        let (leader, behind) = (to_machine_id(rest.leader), rest.behind.iter().copied().map(to_machine_id).collect());
        Some(Arc::new(self.service.look(|queue| Summary::new(queue, epoch, leader, behind))))
    }

    /// A follower can be left with something unfinished, as when a crash has cost it the word of the last commit.
    fn nudge_leader(&self, group: &Group) {
        if let Some(leader) = group.leader().filter(|&leader| leader != self.hub.node.id()) {
            let nudge = ToLeader::<Op>::Nudge.with(&self.hub.codec, Vec::new());
            self.hub.send(leader, GroupId(self.service.record().id.0), nudge);
            group.recheck_leader();
        }
    }
}
