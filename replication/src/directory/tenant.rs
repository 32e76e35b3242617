//! The task of one loaded replica: it opens it, serves it, and in the end deletes or unloads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use warren_machine::Timestamp;
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::{Op, Queue};
use warren_raft::{Alarm, Group, GroupId, Rest};

use super::describe;
use super::summary::Summary;
use super::watchman::HEAD_START_MS;
use crate::host::{self, Notes};
use crate::hub::Hub;
use crate::note::ToHost;
use crate::placement::steward;
use crate::queue::QueueService;
use crate::recovery::survivor;
use crate::service::{member, peer};

/// Whoever had a replica loaded tries again within a second, and must find it still there.
const STAY_MIN: Duration = Duration::from_secs(2);
/// Nothing may happen for this long before a leader is unloaded. Its followers wait longer, or it would load them again.
const QUIET_LEADER: Duration = Duration::from_millis(250);
const QUIET_FOLLOWER: Duration = Duration::from_millis(750);
/// How often a replica that is in use is looked at, at the least.
const LOOK_PAUSE_MAX: Duration = Duration::from_secs(5);
/// With more replicas loaded, each is waited for less long. So a burst over many queues does not load them all.
const CROWD: u32 = 1000;
/// A replica that is still loaded after this long is in use, or has no quorum, and holds up no other.
const TURN_MAX: Duration = Duration::from_secs(10);

/// What a tenant shares with the directory.
#[derive(Default)]
pub(super) struct Signs {
    /// Set once the replica runs.
    pub(super) opened: CancellationToken,
    /// Set by each note for it.
    pub(super) noted: AtomicBool,
    /// Set if another tenant will take the replica over.
    pub(super) is_replaced: AtomicBool,
}

pub(super) struct Tenant {
    pub(super) hub: Arc<Hub>,
    pub(super) record: watch::Receiver<Arc<QueueRecord>>,
    pub(super) service: QueueService,
    pub(super) signs: Arc<Signs>,
}

impl Tenant {
    /// Runs until the inbox is dropped, or the replica is idle. `turn` is held meanwhile.
    pub(super) async fn run(self, notes: Notes, turn: Option<OwnedSemaphorePermit>) {
        let (hub, id) = (&self.hub, self.record.borrow().id);
        let opened = self.signs.opened.clone().drop_guard();
        let group = Box::pin(self.open()).await;
        self.service.forget_use();
        let enrolment = hub.roster.enrol(&self.service, &group);
        drop(opened);
        let give_way = async {
            let _turn = turn?;
            sleep(TURN_MAX).await;
            // After a restore every replica is on the agenda, and none can be unloaded until it is verified.
            while hub.node.is_unverified(GroupId(id.0)) {
                sleep(TURN_MAX).await;
            }
            None
        };
        let idle = tokio::select! {
            biased;
            idle = self.await_idleness(&group) => Some(idle),
            () = steward::tend(hub, &group, self.record.clone()) => None,
            () = host::run(hub.clone(), GroupId(id.0), group.clone(), self.service.clone(), notes) => None,
            Some(()) = give_way => None,
        };
        drop(enrolment);
        match idle {
            None if self.signs.is_replaced.load(Ordering::Relaxed) => Box::pin(group.stop()).await,
            None => survivor::remove_replica(hub, id).await,
            Some((rest, summary)) if Box::pin(group.unload(&rest, summary.encode(&hub.codec))).await => {}
            Some(_) => _ = hub.queues.load(hub, id, None),
        }
    }

    async fn open(&self) -> Group {
        let (hub, record) = (&self.hub, self.service.record());
        let (id, machine) = (GroupId(record.id.0), Box::new(self.service.clone()));
        if record.home.owner().is_some() {
            return hub.node.open_local(id, machine);
        }
        let founders: Vec<_> = record.founders_for(hub.origin.node).iter().copied().map(peer).collect();
        survivor::await_copy(hub, record.id).await;
        let _turn = hub.queues.opening.acquire().await;
        match hub.node.open(id, &founders, machine).await {
            Ok(group) => group,
            Err(error) => {
                hub.node.fuse().blow(format_args!("cannot open {:?}: {error}", describe(&record)));
                std::future::pending().await
            }
        }
    }

    /// Returns once the directory lists the replica as unloaded. From then on, notes go to the next tenant.
    async fn await_idleness(&self, group: &Group) -> (Rest, Arc<Summary>) {
        if self.service.record().home.owner().is_some() {
            return std::future::pending().await;
        }
        sleep(STAY_MIN).await;
        loop {
            let (used_at, before) = (self.service.used_at(), group.rest());
            if let Some(left) = used_at.and_then(|at| self.patience().checked_sub(at.elapsed())) {
                sleep(left.clamp(QUIET_LEADER, LOOK_PAUSE_MAX)).await;
                continue;
            }
            let pause = match group.lead() {
                _ if self.is_needed(group) => self.hub.queues.unload_after.clamp(QUIET_FOLLOWER, LOOK_PAUSE_MAX),
                Some(_) => QUIET_LEADER,
                None => QUIET_FOLLOWER,
            };
            self.signs.noted.store(false, Ordering::Relaxed);
            sleep(pause).await;
            match group.rest() {
                after if after != before || self.service.used_at() != used_at => {}
                None => self.nudge_leader(group),
                Some(rest) => {
                    if let Some(summary) = self.summarize(group, &rest)
                        && self.hub.queues.list_as_unloaded(&self.service.record(), &self.signs, &summary)
                    {
                        return (rest, summary);
                    }
                }
            }
        }
    }

    /// How long it stays loaded after a use.
    fn patience(&self) -> Duration {
        let Hub { view, node, roster, queues, .. } = &*self.hub;
        if view.borrow().member(node.id()).is_some_and(|me| me.alarm == Some(Alarm::Memory)) {
            return Duration::ZERO;
        }
        queues.unload_after / u32::try_from(roster.len()).unwrap_or(u32::MAX).max(CROWD) * CROWD
    }

    /// Whether it has work that only a loaded replica does.
    fn is_needed(&self, group: &Group) -> bool {
        let now = Timestamp(self.hub.node.now());
        let has_work = |queue: &Queue| {
            let figures = queue.figures();
            // The agenda goes by the time of day, so it cannot keep a deadline until the log says that it was set back.
            let is_near = |deadline: Timestamp| {
                queue.to_time_of_day(deadline).0 <= now.0 + 2 * HEAD_START_MS || queue.time_of_day() > now
            };
            figures.consumers + figures.unacked.messages > 0
                || !queue.outbox().is_empty()
                || queue.is_sealed()
                || queue.next_deadline().is_some_and(is_near)
        };
        self.service.look(has_work) || !group.is_light()
    }

    fn summarize(&self, group: &Group, rest: &Rest) -> Option<Arc<Summary>> {
        let epoch = group.settled().filter(|_| !self.is_needed(group))?;
        let (leader, behind) = (member(rest.leader), rest.behind.iter().copied().map(member).collect());
        Some(Arc::new(self.service.look(|queue| Summary::new(queue, epoch, leader, behind))))
    }

    /// A follower can be left with something unfinished, as when a crash has cost it the word of the last commit.
    fn nudge_leader(&self, group: &Group) {
        if let Some(leader) = group.leader().filter(|&leader| leader != self.hub.node.id()) {
            let nudge = ToHost::<Op>::Nudge.with(&self.hub.codec, Vec::new());
            self.hub.send(leader, GroupId(self.service.record().id.0), nudge);
            group.doubt_leader();
        }
    }
}
