//! What the clients of a run share: its clock, its results, and the signals to publish and to finish.

use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::load::Load;
use super::results::RunResults;
use super::schedule::Schedule;

pub(super) struct RunState {
    pub(super) began: Instant,
    /// Each client takes this lock once for a batch.
    pub(super) results: Mutex<RunResults>,
    /// The clients close when this is cancelled. A client that ends before that has failed.
    pub(super) finished: CancellationToken,
    /// One for each publisher.
    wakers: Vec<Notify>,
}

impl RunState {
    pub(super) fn new(load: &Load) -> Self {
        Self {
            began: Instant::now(),
            results: Mutex::new(RunResults::new(load)),
            finished: CancellationToken::new(),
            wakers: (0..load.publishers).map(|_| Notify::new()).collect(),
        }
    }

    /// The time since the run began.
    pub(super) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Waits until a message of this publisher is due.
    pub(super) async fn wait_until_due(&self, publisher: usize) {
        self.wakers[publisher].notified().await;
    }

    /// Wakes each publisher when its messages are due, until `stop_waking`. This needs a thread of its own, because
    /// tokio's timers are up to a millisecond late, which would count toward the broker's latency.
    pub(super) fn wake_publishers(&self, schedule: Schedule, stop_waking: &CancellationToken) {
        let mut next = 0;
        while !stop_waking.is_cancelled() {
            thread::sleep(schedule.due(next).saturating_sub(self.now()));
            let slots = schedule.slots_before(self.now());
            for slot in (next..slots).take(self.wakers.len()) {
                self.wakers[schedule.publisher_of(slot)].notify_one();
            }
            next = slots;
        }
    }
}
