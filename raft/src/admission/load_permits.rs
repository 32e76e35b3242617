//! Hands out the permits that [`LoadControl`] grants, and takes each back when it is dropped.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task;
use tokio_util::sync::CancellationToken;

use super::loads::{LoadControl, LoadKind, Stage};

/// A client is a tokio task. Each connection has one, so the requests of different connections take turns.
type Control = LoadControl<Option<task::Id>, oneshot::Sender<LoadPermit>, CancellationToken>;

/// A node's admission control for loads and elections.
#[derive(Clone)]
pub struct Loads(Arc<Mutex<Control>>);

/// A permit for one piece of work of some [`LoadKind`]. It is released when it is dropped.
pub struct LoadPermit {
    loads: Loads,
    /// `None` if the permit has been released already.
    work: Option<LoadKind>,
}

/// Counts a replica as loaded, until it is dropped.
pub struct LoadedReplicaGuard {
    loads: Loads,
    stage: Stage,
}

impl Loads {
    pub(crate) fn new(memory_bytes_max: Option<u64>) -> Self {
        Self(Arc::new(Mutex::new(Control::new(memory_bytes_max))))
    }

    /// A permit, if one can be had without waiting.
    pub fn try_acquire(&self, work: LoadKind) -> Option<LoadPermit> {
        let is_admitted = self.0.lock().try_start(work);
        is_admitted.then(|| LoadPermit { loads: self.clone(), work: Some(work) })
    }

    /// Joins the wait queue now, on behalf of the calling task. The future waits for the permit.
    pub fn acquire(&self, work: LoadKind) -> impl Future<Output = LoadPermit> + use<> {
        let (waiter, permit) = oneshot::channel();
        self.change(|control| control.enqueue(work, task::try_id(), waiter));
        let loads = self.clone();
        async move {
            let _keeps_the_queue = loads;
            permit.await.expect("a waiter stays queued until it has its permit")
        }
    }

    /// Whether the calling task is in the wait queue for such work.
    pub fn is_caller_waiting(&self, work: LoadKind) -> bool {
        self.0.lock().is_waiting(work, task::try_id())
    }

    /// Whether this node may cause more replicas to be loaded.
    pub fn has_room(&self) -> bool {
        self.0.lock().has_room()
    }

    /// Whether other nodes' requests load replicas here faster than they can be unloaded.
    pub fn is_over_limit(&self) -> bool {
        self.0.lock().is_over_limit()
    }

    /// Counts a replica that is about to be loaded.
    pub fn add_replica(&self) -> LoadedReplicaGuard {
        LoadedReplicaGuard { loads: self.clone(), stage: self.change(Control::add_replica) }
    }

    /// Makes a change, and then wakes the waiters that may start and the replicas that must be unloaded. That only
    /// wakes tasks, so the caller may hold locks.
    fn change<T>(&self, change: impl FnOnce(&mut Control) -> T) -> T {
        let mut control = self.0.lock();
        let outcome = change(&mut control);
        while let Some(replica) = control.next_to_unload() {
            replica.cancel();
        }
        while let Some((work, waiter)) = control.start_next() {
            // The lock is released for the send: a waiter that gives up drops its permit, which takes the lock.
            drop(control);
            let refused = waiter.send(LoadPermit { loads: self.clone(), work: Some(work) }).err();
            control = self.0.lock();
            if let Some(mut permit) = refused {
                permit.work = None;
                control.finish(work);
            }
        }
        outcome
    }
}

impl Drop for LoadPermit {
    fn drop(&mut self) {
        if let Some(work) = self.work {
            self.loads.change(|control| control.finish(work));
        }
    }
}

impl LoadedReplicaGuard {
    /// Says that the replica cannot be unloaded for now.
    pub fn set_in_use(&mut self) {
        if self.stage != Stage::InUse {
            self.stage = self.loads.change(|control| control.set_in_use(self.stage));
        }
    }

    /// Says that the replica can be unloaded. The token is cancelled once it should be, to make room.
    pub fn set_idle(&mut self) -> CancellationToken {
        let unload_signal = CancellationToken::new();
        self.stage = self.loads.change(|control| control.set_idle(self.stage, unload_signal.clone()));
        unload_signal
    }
}

impl Drop for LoadedReplicaGuard {
    fn drop(&mut self) {
        self.loads.change(|control| control.remove_replica(self.stage));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn those_who_have_given_up_waiting_use_up_no_permits() {
        let loads = Loads::new(None);
        let mut held: Vec<_> = std::iter::from_fn(|| loads.try_acquire(LoadKind::Open)).collect();
        (0..100_000).for_each(|_| drop(loads.acquire(LoadKind::Open)));
        let mut last = loads.acquire(LoadKind::Open).boxed();
        assert!((&mut last).now_or_never().is_none());
        held.pop();
        assert!(last.now_or_never().is_some());
    }
}
