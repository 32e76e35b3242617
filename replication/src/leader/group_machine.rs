//! What a leader needs to know about the state machine that it serves.

use std::time::Duration;

use warren_machine::queue::{Counts, LookaheadStatus, UnackedDelivery};
use warren_machine::session::Entry;
use warren_machine::{DeliveryId, NodeId, Origin, Timestamp, Version};

use crate::protocol::{Report, Wire};

use super::background::LeaderHandle;
use super::clock::Reading;

/// A handle on one replica's applied state.
pub(crate) trait GroupMachine: Clone + Send + Sync + 'static {
    type Op: Wire;
    type Outcome: Wire;
    type LeaderOp: Wire;

    fn report(&self, origin: Origin) -> Report<Self::Outcome>;

    /// A cheap value that changes whenever the report does. It is asked for after every entry, and a report can be
    /// long.
    fn report_mark(&self, origin: Origin) -> ReportMark {
        let Report { progress, evicted_below, timed_out, lookahead } = self.report(origin);
        ReportMark { next: progress.next, evicted_below, timed_out: timed_out.len(), lookahead }
    }

    /// The sessions that a new leader announces itself to.
    fn sessions(&self) -> Vec<Origin>;

    /// The next unsettled deliveries to a session, up to about `bytes_max`.
    fn deliveries(&self, origin: Origin, after: DeliveryId, bytes_max: u64) -> Vec<(DeliveryId, UnackedDelivery)>;

    /// The cleanups that are due, given which nodes are up.
    fn cleanups(&self) -> Vec<Cleanup>;

    fn start_cleanup(&self, cleanup: Cleanup);

    /// Called when this node may have gained or lost the lead, or has applied an entry as the leader.
    fn mark_changed(&self) {}

    /// True for an operation that nobody waits for, such as an ack. It is held back to share an entry, unless
    /// [`Self::needs_acks_now`].
    fn can_wait(&self, _op: &Self::Op) -> bool {
        false
    }

    /// True while consumers wait for ready messages. Acks are then proposed at once, as each may free a consumer.
    fn needs_acks_now(&self) -> bool {
        false
    }

    /// The counts for a session of `node`, unless asking for them takes an entry.
    fn counts_without_entry(&self, _node: NodeId, _now: Reading) -> Option<Counts> {
        None
    }

    /// The stamp of the last applied entry, if the machine keeps time.
    fn last_stamp(&self) -> Timestamp {
        Timestamp::default()
    }

    /// How much time has surely passed since the last stamp, if that was ahead of the time of day.
    fn elapsed(&self, _time_of_day: Timestamp) -> Duration {
        Duration::ZERO
    }

    /// The stamp at which an entry is needed even if nobody submits anything.
    fn next_deadline(&self, _now: Reading) -> Option<Timestamp> {
        None
    }

    /// The time of day at which the next delayed message is due.
    fn next_delivery_time(&self) -> Option<Timestamp> {
        None
    }

    /// What must come before an entry of this version that is stamped now. `is_idle` says that no entry is in flight.
    fn prerequisites(
        &self,

        _version: Version,
        _now: Reading,
        _is_idle: bool,
    ) -> Prerequisites<Self::Op, Self::LeaderOp> {
        Prerequisites::LeaderOps(Vec::new())
    }

    /// The operation that gives the machine its latest settings, if it lacks them. It goes first in the next entry.
    fn pending_settings(&self, _version: Version) -> Option<Self::LeaderOp> {
        None
    }

    /// Waits for a change outside the log that may call for new settings or for the background task. Cancel safe.
    fn changed(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// Whether [`Self::run_background_task`] should run beside the leader. Once started, it lasts for the leadership.
    fn needs_background_task(&self) -> bool {
        false
    }

    fn run_background_task(self, _leader: LeaderHandle<Self::LeaderOp>) -> impl Future<Output = ()> + Send + 'static {
        async {}
    }
}

/// The numbers in a [`Report`] that tell it from the one before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ReportMark {
    pub(crate) next: u64,
    pub(crate) evicted_below: u64,
    /// How many consumers have timed out.
    pub(crate) timed_out: usize,
    pub(crate) lookahead: LookaheadStatus,
}

/// What a machine must be told before time passes for it.
pub(crate) enum Prerequisites<Op, LeaderOp> {
    /// The first operations of the entry.
    LeaderOps(Vec<LeaderOp>),
    /// Entries to propose ahead of it.
    Entries(Vec<Entry<Op, LeaderOp>>),
    /// No entry can be proposed for the moment.
    Wait,
}

/// Something that a leader does unasked. Each is started once in a leadership, and is harmless if it is repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cleanup {
    /// Remove the consumers or exclusive queues of a node that has restarted or timed out. Its session stands at
    /// `next`.
    Evict { origin: Origin, next: u64 },
    /// Drop the session of a node that is not a member, if that is because it has been removed.
    Forget(NodeId),
    /// Take a sealed queue out of the catalog.
    Delete,
}
