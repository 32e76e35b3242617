//! A simulated computer: its clocks, its disk, and the node that runs on it.
//!
//! A [`Machine`] runs the `program` on an `executor` of its own, with a `disk` and a place on the `network`. Before any
//! of its code runs, it puts its clocks into `system`, from which all code reads the time. `backup` copies and restores
//! its disk.

mod backup;
pub(crate) mod disk;
pub(crate) mod executor;
pub(crate) mod network;
mod program;
pub(crate) mod system;

use std::io;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use rand::random_range;
use tokio::task::JoinHandle;
use tracing::info;
use warren_raft::{FileSystem, Peering, REMOVED_FILE, Settings, TestNode};
use warren_replication::{Cluster, MemoryStore, StopCause};
use warrenmq::broker::{Broker, Share};

pub(crate) use self::backup::Backup;
use self::disk::Disk;
use self::executor::Executor;
use self::network::Network;
use self::program::{NodeHandles, Program};
use crate::clients::ClientNetwork;
use crate::logging;

/// Roughly what the wall clocks show when a run begins.
pub(crate) const EPOCH: Duration = Duration::from_hours(500_000);
pub(crate) const DISK_FREE_BYTES_MIN: usize = 4 << 20;
const USUAL_SYNC_MAX: Duration = Duration::from_millis(6);

pub(crate) struct Machine {
    pub(crate) number: usize,
    /// How many machines bootstrap the cluster. Every node lists those as its peers.
    initial_members: usize,
    network: Network,
    client_network: ClientNetwork,
    pub(crate) disk: Disk,
    store: MemoryStore,
    monotonic: Duration,
    pub(crate) wall: Duration,
    /// The rate of both clocks, relative to true time.
    speed: f64,
    /// The longest that a write and its sync take.
    pub(crate) sync_max: Duration,
    /// All disk work waits until this true time.
    pub(crate) stalled_until: Duration,
    process: Option<Process>,
}

struct Process {
    executor: Executor,
    main: JoinHandle<anyhow::Result<()>>,
    handles: Arc<NodeHandles>,
    /// When the log's write that is in flight will have been synced.
    synced_at: Duration,
    pause: Option<Pause>,
    /// The power is cut when the disk reaches this step.
    power_cut_step: Option<u64>,
    /// Delivery memory that is held as if by other clients.
    held_memory: Vec<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pause {
    /// The process is stopped, as by `SIGSTOP`, while its clocks run on.
    Process,
    /// The virtual machine is suspended, so its monotonic clock stands still too.
    Machine,
}

impl Machine {
    pub(crate) fn new(number: usize, initial_members: usize, network: Network, client_network: ClientNetwork) -> Self {
        let disk = Disk::default();
        Self {
            number,
            initial_members,
            network,
            client_network,
            disk,
            store: MemoryStore::default(),
            monotonic: Duration::ZERO,
            wall: EPOCH + system::now() + Duration::from_millis(random_range(0..50)),
            speed: random_range(0.996..1.004),
            sync_max: USUAL_SYNC_MAX,
            stalled_until: Duration::ZERO,
            process: None,
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Whether the machine is known to have been a member. One that was added later counts only while its node serves.
    pub(crate) fn has_joined(&self) -> bool {
        self.number < self.initial_members || self.cluster().is_some()
    }

    /// Whether the node knows that it has been removed from the cluster.
    pub(crate) fn is_removed(&self) -> bool {
        self.disk.files.open(REMOVED_FILE).is_ok()
    }

    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        self.process.as_ref()?.handles.broker.get().map(Broker::cluster)
    }

    pub(crate) fn with_test_node<T>(&self, inspect: impl FnOnce(&TestNode) -> T) -> Option<T> {
        self.process.as_ref()?.handles.test_node.lock().as_ref().map(inspect)
    }

    /// Spawns a task on the node's runtime. Does nothing if the node has not started.
    pub(crate) fn spawn_in_node<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce(Cluster) -> F) {
        if let Some((process, cluster)) = self.process.as_ref().zip(self.cluster()) {
            process.executor.spawn(task(cluster.clone()));
        }
    }

    /// Ends every fault of this machine, and starts its node if that is not running.
    pub(crate) fn end_faults(&mut self) {
        self.end_transient_faults();
        self.stalled_until = Duration::ZERO;
        if let Some(process) = &mut self.process {
            process.held_memory.clear();
        }
        self.set_pause(None);
        self.start();
    }

    /// Ends the faults whose effect may begin or end at any moment: a slow or full disk, and a pending power cut.
    pub(crate) fn end_transient_faults(&mut self) {
        self.sync_max = USUAL_SYNC_MAX;
        self.disk.set_free_bytes(None);
        if self.has_power_cut_pending() {
            self.cut_power();
        }
    }

    /// Starts the node unless it runs or has been removed. Other faults go on.
    pub(crate) fn start(&mut self) {
        if !self.is_running() && !self.is_removed() {
            self.boot();
        }
    }

    fn boot(&mut self) {
        self.make_current();
        info!("starts");
        let peering = Peering {
            network: Arc::new(self.network.attach(self.number)),
            peers: (0..self.initial_members).map(network::host_and_port).collect(),
            expect: None,
            secret: "the secret of a simulated cluster".to_owned(),
        };
        let settings = Settings {
            name: format!("n{}", self.number),
            zone: None,
            fs: Arc::new(self.disk.clone()),
            peering: Some(peering),
            disk_free_bytes_min: DISK_FREE_BYTES_MIN as u64,
            memory_bytes_max: None,
        };
        let executor = Executor::new();
        let handles = Arc::<NodeHandles>::default();
        let clients = self.client_network.listen(self.number);
        let program =
            Program { machine: self.number, settings, store: self.store.clone(), clients, handles: handles.clone() };
        let main = executor.spawn(program.run());
        self.process = Some(Process {
            executor,
            main,
            handles,
            synced_at: Duration::ZERO,
            pause: None,
            power_cut_step: None,
            held_memory: Vec::new(),
        });
        logging::set_current_machine(None);
    }

    pub(crate) fn set_pause(&mut self, pause: Option<Pause>) {
        if let Some(process) = self.process.as_mut().filter(|process| process.pause != pause) {
            process.pause = pause;
            self.client_network.set_paused(self.number, pause.is_some());
        }
    }

    /// Acts as if one client held all the memory for deliveries, and another were first in line for more.
    pub(crate) fn exhaust_delivery_memory(&mut self) {
        info!("n{} is short of memory for deliveries", self.number);
        let Some(Process { handles, held_memory, .. }) = &mut self.process else { return };
        let Some(broker) = handles.broker.get() else { return };
        for mut share in [broker.capacity().output.share(), broker.capacity().output.share()] {
            share.hold(1 << 30, &Context::from_waker(Waker::noop()));
            held_memory.push(share);
        }
    }

    /// Asks the node to shut down, as `SIGTERM` does.
    pub(crate) fn ask_to_stop(&self) {
        if let Some(process) = &self.process {
            process.handles.shutdown.cancel();
        }
    }

    /// Ends the node as `SIGKILL` does: what was written stays, synced or not.
    pub(crate) fn kill(&mut self) {
        if self.has_power_cut_pending() { self.cut_power() } else { self.end_process(true) }
    }

    pub(crate) fn cut_power(&mut self) {
        self.disk.lose_power();
        self.end_process(false);
    }

    /// Arranges for the power to be cut in the middle of one of the next writes.
    pub(crate) fn cut_power_in_a_write(&mut self) {
        if let Some(process) = &mut self.process {
            let step = self.disk.files.steps() + random_range(1..12);
            process.power_cut_step = Some(step);
            self.disk.files.fail_from_step(step);
        }
    }

    fn has_power_cut_pending(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.power_cut_step.is_some())
    }

    pub(crate) fn wipe(&mut self) {
        self.cut_power();
        self.disk.wipe();
        self.store = MemoryStore::default();
    }

    fn end_process(&mut self, has_power: bool) {
        self.make_current();
        self.network.detach(self.number, has_power);
        self.client_network.close(self.number);
        if let Some(process) = self.process.take() {
            process.executor.end();
        }
        logging::set_current_machine(None);
    }

    /// Makes the code that runs next read this machine's clocks, and log under its name.
    fn make_current(&self) {
        system::set_clocks(self.monotonic, self.wall);
        logging::set_current_machine(Some(self.number));
    }

    /// Advances the clocks by one tick of true time, and runs the node until it has nothing to do.
    pub(crate) fn step(&mut self, tick: Duration) {
        let tick = tick.mul_f64(self.speed);
        let pause = self.process.as_ref().and_then(|process| process.pause);
        self.wall += tick;
        self.monotonic += if pause == Some(Pause::Machine) { Duration::ZERO } else { tick };
        self.make_current();
        let Some(process) = self.process.as_mut().filter(|_| pause.is_none()) else { return };
        process.executor.run_tasks();
        let disk_result = if system::now() < self.stalled_until { Ok(()) } else { process.use_disk(self.sync_max) };
        if process.power_cut_step.is_some_and(|step| self.disk.files.steps() >= step) {
            info!("the power is cut in the middle of a write");
            self.cut_power();
            return;
        }
        disk_result.expect("the log fails on a disk that has no fault");
        if process.main.is_finished() {
            self.exit();
        }
    }

    /// Handles a program that has ended, which is allowed only on request, to restart, or after the node's removal.
    fn exit(&mut self) {
        let process = self.process.as_mut().expect("the node was running");
        let test_node = process.handles.test_node.lock().take();
        let has_power_cut_pending = process.power_cut_step.is_some();
        match (&mut process.main).now_or_never().expect("the task has finished").expect("the task is never aborted") {
            Ok(()) => assert!(
                test_node.is_some_and(|test_node| test_node.close().is_ok()) || has_power_cut_pending,
                "the log fails as it closes"
            ),
            Err(error) if error.downcast_ref::<StopCause>().is_some_and(|cause| cause.wants_restart) => {
                info!("restarts itself: {error}");
                self.kill();
                self.start();
                return;
            }
            Err(error) => assert!(self.is_removed(), "the node has stopped by itself: {error}"),
        }
        info!("has stopped");
        self.kill();
    }
}

impl Process {
    fn use_disk(&mut self, sync_max: Duration) -> io::Result<()> {
        self.executor.run_blocking();
        let mut test_node = self.handles.test_node.lock();
        let Some(test_node) = test_node.as_mut() else { return Ok(()) };
        if system::now() >= self.synced_at && test_node.write()? {
            self.synced_at = system::now() + random_range(Duration::ZERO..=sync_max);
        }
        test_node.reclaim()
    }
}
