//! Admits message bodies, whatever their source, on the node that sends them to a group.
//!
//! Every copy of a body needs a [`Reservation`] of disk and memory, which it keeps until its group has applied it.
//! Operations without bodies need none, so acks, purges and deletes never wait for a body that does not fit.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;
use warren_proto::peer::DiskRoom;

use super::disk::{DiskLedger, Shortage};
use super::memory::{self, POOLS, Pool, Pools};
use crate::log::disk_cost;
use crate::{NodeId, View};

/// How often a task that waits for disk space checks the nodes' reports.
const DISK_PAUSE: Duration = Duration::from_millis(100);

/// Where bodies come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A client.
    Publish,
    /// Another queue, which frees its own copy afterwards: dead letters, delayed messages and moves.
    HandOff,
}

/// The group that bodies are for.
pub trait Target {
    /// The nodes that will store the bodies, or `None` once the group is gone.
    fn replicas(&self) -> Option<Arc<[NodeId]>>;

    /// Whether a majority of those nodes is up and fit.
    fn can_commit(&self) -> bool;
}

/// A node's admission control for message bodies.
pub struct Admission {
    budget_bytes: u32,
    pools: Pools,
    disk: Mutex<DiskLedger>,
    segment_bytes: u32,
    view: watch::Receiver<View>,
}

/// A permit to send some bodies to one group. Drop it once the bodies are stored, or never will be.
pub struct Reservation {
    admission: Arc<Admission>,
    disk_bytes: u64,
    /// Indexed by [`Pool`].
    memory_bytes: [u32; POOLS],
}

impl Admission {
    pub(crate) fn new(memory_bytes_max: Option<u64>, segment_bytes: u32, view: watch::Receiver<View>) -> Arc<Self> {
        let budget_bytes = memory::budget_bytes(memory_bytes_max);
        let pools = Pools::new(budget_bytes);
        Arc::new(Self { budget_bytes, pools, disk: Mutex::default(), segment_bytes, view })
    }

    /// An eighth of the memory limit, at least 16 MiB and at most 256 MiB. Every bound on memory is a multiple of this.
    pub fn budget_bytes(&self) -> u32 {
        self.budget_bytes
    }

    /// Records the disk report in another node's pong.
    pub(crate) fn on_report(&self, node: NodeId, room: DiskRoom, unstored_bytes: u64) {
        self.disk.lock().on_report(node, room, unstored_bytes);
    }

    /// Records this node's own disk room, and which nodes are up.
    pub(crate) fn refresh(&self, me: NodeId, room: DiskRoom) {
        let view = self.view.borrow();
        let mut disk = self.disk.lock();
        disk.follow(&view);
        disk.on_report(me, room, 0);
    }

    /// Whether a node's disk is above its reserve, by its last report.
    pub(crate) fn has_disk_room(&self, node: NodeId) -> bool {
        self.disk.lock().has_room(node)
    }

    /// The bytes that this node has admitted and its groups have not yet stored, for its pongs.
    pub(crate) fn unstored_bytes(&self) -> u64 {
        self.disk.lock().unstored()
    }

    /// Waits until this many bytes may go to `target`, however long that takes. Cancel safe.
    pub async fn reserve(self: &Arc<Self>, source: Source, bytes: usize, target: &impl Target) -> Reservation {
        let mut reservation = Reservation::empty(self);
        // The disk is reserved first: that wait can be long, and must not keep memory from other senders.
        while !reservation.try_add_disk(source, bytes, target) {
            sleep(DISK_PAUSE).await;
        }
        let pool = Pool::of(bytes, target.can_commit());
        reservation.memory_bytes[pool as usize] = self.pools.take(pool, bytes).await;
        reservation
    }

    /// Whether this many bytes cannot go to `target` until room is freed on its disks.
    pub fn lacks_disk(&self, source: Source, bytes: usize, target: &impl Target) -> bool {
        let Some(replicas) = target.replicas() else { return false };
        let view = self.view.borrow();
        self.disk.lock().check(source, self.disk_cost(bytes), &replicas, &view) == Err(Shortage::Full)
    }

    /// Waits until [`Self::lacks_disk`] is over.
    pub async fn await_disk(&self, source: Source, bytes: usize, target: &impl Target) {
        while self.lacks_disk(source, bytes, target) {
            sleep(DISK_PAUSE).await;
        }
    }

    fn disk_cost(&self, bytes: usize) -> u64 {
        disk_cost(bytes as u64, self.segment_bytes)
    }

    fn try_reserve_disk(&self, source: Source, cost: u64, target: &impl Target) -> bool {
        let mut disk = self.disk.lock();
        if disk.fits_everywhere(cost) {
            disk.reserve(cost);
            return true;
        }
        // The ledger is always locked last, so it is released before the target and the view take their locks.
        drop(disk);
        let replicas = target.replicas();
        let view = self.view.borrow();
        let mut disk = self.disk.lock();
        let fits = replicas.is_none_or(|replicas| disk.check(source, cost, &replicas, &view).is_ok());
        if fits {
            disk.reserve(cost);
        }
        fits
    }
}

impl Reservation {
    /// A reservation that covers nothing so far.
    pub fn empty(admission: &Arc<Admission>) -> Self {
        Self { admission: admission.clone(), disk_bytes: 0, memory_bytes: [0; POOLS] }
    }

    /// Extends the reservation by `bytes`, and returns false if that would take waiting.
    pub fn try_add(&mut self, source: Source, bytes: usize, target: &impl Target) -> bool {
        let pool = Pool::of(bytes, target.can_commit());
        let Some(charge) = self.admission.pools.try_take(pool, bytes) else { return false };
        if self.try_add_disk(source, bytes, target) {
            self.memory_bytes[pool as usize] += charge;
            true
        } else {
            self.admission.pools.give_back(pool, charge);
            false
        }
    }

    fn try_add_disk(&mut self, source: Source, bytes: usize, target: &impl Target) -> bool {
        let cost = self.admission.disk_cost(bytes);
        let fits = self.admission.try_reserve_disk(source, cost, target);
        if fits {
            self.disk_bytes += cost;
        }
        fits
    }

    /// Says that the group can no longer commit. Gives back the memory that other groups may be waiting for.
    pub fn mark_stalled(&mut self) {
        for pool in Pool::FLOWING {
            self.give_back(pool);
        }
    }

    fn give_back(&mut self, pool: Pool) {
        let charge = mem::take(&mut self.memory_bytes[pool as usize]);
        self.admission.pools.give_back(pool, charge);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.mark_stalled();
        self.give_back(Pool::Stalled);
        self.admission.disk.lock().release(self.disk_bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    struct Queue {
        can_commit: bool,
    }

    impl Target for Queue {
        fn replicas(&self) -> Option<Arc<[NodeId]>> {
            Some([NodeId(1)].into())
        }

        fn can_commit(&self) -> bool {
            self.can_commit
        }
    }

    /// Each pool has 4 MiB.
    fn admission() -> Arc<Admission> {
        Admission::new(Some(0), 32 << 20, watch::channel(View::default()).1)
    }

    fn reserve_now(admission: &Arc<Admission>, bytes: usize, can_commit: bool) -> Option<Reservation> {
        let mut reservation = Reservation::empty(admission);
        reservation.try_add(Source::Publish, bytes, &Queue { can_commit }).then_some(reservation)
    }

    #[test]
    fn large_copies_take_turns_and_small_ones_pass_them() {
        let admission = admission();
        let queue = Queue { can_commit: true };
        let first = reserve_now(&admission, 2 * MIB, true).unwrap();
        let mut huge = pin!(admission.reserve(Source::Publish, 100 * MIB, &queue));
        assert!(huge.as_mut().now_or_never().is_none());
        assert!(reserve_now(&admission, 2 * MIB, true).is_none(), "it would pass the one that waits");
        assert!(reserve_now(&admission, MIB, true).is_some() && reserve_now(&admission, 10, true).is_some());
        drop(first);
        assert!(huge.now_or_never().is_some());
    }

    #[test]
    fn a_queue_that_cannot_commit_holds_up_only_others_like_it() {
        let admission = admission();
        let mut sent_before = reserve_now(&admission, 16 * MIB, true).unwrap();
        assert!(reserve_now(&admission, 16 * MIB, true).is_none());
        sent_before.mark_stalled();
        let _sent_after = reserve_now(&admission, 16 * MIB, false).unwrap();
        assert!(reserve_now(&admission, 10, false).is_none());
        assert!(reserve_now(&admission, 16 * MIB, true).is_some());
    }

    #[test]
    fn a_copy_that_finds_no_disk_takes_no_memory() {
        let admission = admission();
        let queue = Queue { can_commit: true };
        admission.on_report(NodeId(1), DiskRoom { publishes: 5 << 20, hand_offs: 5 << 20 }, 0);
        assert!(admission.lacks_disk(Source::Publish, 3 * MIB, &queue));
        assert!(reserve_now(&admission, 3 * MIB, true).is_none());
        assert!(reserve_now(&admission, 2 * MIB, true).is_some());
    }
}
