//! What a host needs to know about the machine that it serves.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use warren_machine::queue::Held;
use warren_machine::session::Entry;
use warren_machine::{DeliveryId, Origin, Timestamp, Version};
use warren_raft::View;

use crate::context::NodeContext;
use crate::leader::{LeaderHandle, Reading};
use crate::protocol::Report;

/// Anything that travels in a note.
pub(crate) trait Wire: Clone + Serialize + DeserializeOwned + Send + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + Send + 'static> Wire for T {}

/// A handle on one replica's applied state.
pub(crate) trait GroupMachine: Clone + Send + Sync + 'static {
    type Op: Wire;
    type Outcome: Wire;
    type LeaderOp: Wire;

    fn report(&self, origin: Origin) -> Report<Self::Outcome>;

    /// Changes whenever the report has news. It is asked for after every entry, and a report can be long.
    fn report_mark(&self, origin: Origin) -> ReportMark {
        let Report { progress, evicted_below, timed_out } = self.report(origin);
        ReportMark { next: progress.next, evicted_below, timed_out: timed_out.len() }
    }

    /// The sessions that expect to hear from a new leader without asking.
    fn listeners(&self) -> Vec<Origin>;

    /// The next unsettled deliveries to a session, up to about `bytes_max`.
    fn deliveries(&self, origin: Origin, after: DeliveryId, bytes_max: u64) -> Vec<(DeliveryId, Held)>;

    /// What the leader should do of its own accord, given who is up. The view is borrowed after the state is locked.
    fn chores(&self, view: &watch::Receiver<View>) -> Vec<Cleanup>;

    fn begin(&self, chore: Cleanup, hub: &Arc<NodeContext>);

    /// Whether nobody waits for an operation, unless the machine [`Self::needs_acks_now`].
    fn can_wait(_op: &Self::Op) -> bool {
        false
    }

    /// Whether it might do more if it had the operations that can wait.
    fn needs_acks_now(&self) -> bool {
        false
    }

    /// The last stamp that was applied, if the machine goes by the time.
    fn last_stamp(&self) -> Timestamp {
        Timestamp::default()
    }

    /// How much time has surely passed since the last stamp, if that was ahead of the time of day.
    fn elapsed(&self, _time_of_day: Timestamp) -> Duration {
        Duration::ZERO
    }

    /// The stamp at which an entry is needed even if nobody submits anything.
    fn next_deadline(&self, _hub: &NodeContext, _now: Reading) -> Option<Timestamp> {
        None
    }

    /// The same as a time of day, for what waits for one.
    fn next_delivery_time(&self) -> Option<Timestamp> {
        None
    }

    /// What must come before an entry of this version that is stamped now. `is_applied` says that no entry is in flight.
    fn preamble(
        &self,
        _hub: &NodeContext,
        _version: Version,
        _now: Reading,
        _is_applied: bool,
    ) -> Prerequisites<Self::Op, Self::LeaderOp> {
        Prerequisites::Steps(Vec::new())
    }

    /// A step that the machine lacks, and that must come before whatever else is proposed from now on.
    fn pending_settings(&self) -> Option<Self::LeaderOp> {
        None
    }

    /// Waits for a change outside the log that may call for an amendment or an errand. Cancel safe.
    fn changed(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// Whether [`Self::run_errand`] should be running beside the leader. Once begun, it lasts for the leadership.
    fn has_errand(&self) -> bool {
        false
    }

    fn run_errand(self, _helm: LeaderHandle<Self::LeaderOp>) -> impl Future<Output = ()> + Send + 'static {
        async {}
    }
}

/// The numbers in a [`Report`] that tell it from the one before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ReportMark {
    pub(crate) next: u64,
    pub(crate) evicted_below: u64,
    /// How many consumers have.
    pub(crate) timed_out: usize,
}

/// What a machine must be told before time passes for it.
pub(crate) enum Prerequisites<Op, LeaderOp> {
    /// The first steps of the entry.
    Steps(Vec<LeaderOp>),
    /// Entries to propose ahead of it.
    Entries(Vec<Entry<Op, LeaderOp>>),
    /// No entry can be proposed for the moment.
    Wait,
}

/// Something that a leader sees to. Each is begun once in a leadership, and is harmless if it is repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cleanup {
    /// Clean up after a node that has restarted or is out of reach, whose session stands at `next`.
    ClearUp { origin: Origin, next: u64 },
    /// Let go of a node that is not a member, if that is because it has been removed.
    Forget(warren_machine::NodeId),
    /// Take a sealed queue out of the catalog.
    Delete,
}

/// A node as Raft names it.
pub(crate) fn to_raft_id(node: warren_machine::NodeId) -> warren_raft::NodeId {
    warren_raft::NodeId(node.0)
}

/// A node as the machines name it.
pub(crate) fn to_machine_id(node: warren_raft::NodeId) -> warren_machine::NodeId {
    warren_machine::NodeId(node.0)
}
