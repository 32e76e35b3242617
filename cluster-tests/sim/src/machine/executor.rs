//! A tokio runtime that runs only when it is told to.
//!
//! The runtime has one thread for `spawn_blocking`. That thread waits at its start until [`Executor::run_blocking`]
//! releases it, runs what is queued while the simulation waits, and ends. So no two threads ever run at once.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, yield_now};

pub(crate) struct Executor {
    runtime: Runtime,
    gate: Arc<WorkerGate>,
}

/// Makes the simulation's thread and the blocking thread take turns.
#[derive(Default)]
struct WorkerGate {
    worker: Mutex<Worker>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Worker {
    #[default]
    Absent,
    Waiting,
    Working,
}

impl WorkerGate {
    fn set(&self, worker: Worker) {
        *self.worker.lock() = worker;
        self.changed.notify_all();
    }

    fn wait_for(&self, wanted: Worker) {
        self.changed.wait_while(&mut self.worker.lock(), |worker| *worker != wanted);
    }

    /// If a blocking thread is waiting, releases it and waits until it has ended.
    fn run_worker(&self) {
        if *self.worker.lock() == Worker::Waiting {
            self.set(Worker::Working);
            self.wait_for(Worker::Absent);
        }
    }
}

impl Executor {
    pub(crate) fn new() -> Self {
        let gate = Arc::new(WorkerGate::default());
        let on_spawn = gate.clone();
        let on_start = gate.clone();
        let on_stop = gate.clone();
        let runtime = Builder::new_current_thread()
            .enable_time()
            // Tasks that keep waking each other must not stop the clock.
            .event_interval(10_000)
            .max_blocking_threads(1)
            .thread_keep_alive(Duration::ZERO)
            // This is the only hook that runs on the spawning thread, before the new thread exists.
            .thread_name_fn(move || {
                on_spawn.set(Worker::Waiting);
                "blocking".to_owned()
            })
            .on_thread_start(move || on_start.wait_for(Worker::Working))
            .on_thread_stop(move || on_stop.set(Worker::Absent))
            .build();
        Self { runtime: runtime.expect("a runtime without I/O needs nothing of the system"), gate }
    }

    pub(crate) fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runtime.spawn(task)
    }

    /// Runs the tasks until all wait, and then fires the timers that are due.
    pub(crate) fn run_tasks(&self) {
        self.runtime.block_on(yield_now());
    }

    /// Runs what has been given to `spawn_blocking`.
    pub(crate) fn run_blocking(&self) {
        self.gate.run_worker();
    }

    /// Drops all tasks without running them further.
    pub(crate) fn end(self) {
        self.runtime.shutdown_background();
        self.gate.run_worker();
    }
}
