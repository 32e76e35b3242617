//! The stages of one run: bootstrap, workload with faults, drain, deletion, and the checks between them.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::task::JoinHandle;
use tracing::info;

use crate::faults::FaultInjector;
use crate::machine::{Machine, system};
use crate::simulation::Simulation;
use crate::{checks, full_disks};

/// The time allowed for each stage after the faults. The slowest correct recovery is a timeout of twenty seconds.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(45);
/// Many times what a run's messages come to. More than this means that something is resent in a loop.
const BYTES_CARRIED_MAX: usize = 40 << 20;
/// The same for a run with a wide fan-out, whose large messages alone come to 25 MiB.
const WIDE_BYTES_CARRIED_MAX: usize = 160 << 20;

pub(crate) fn run_seed(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut sim = Simulation::new(if rng.random_bool(0.2) { 5 } else { 3 });
    let clients = sim.clients.clone();
    let declaring = sim.spawn(clients.clone().declare());
    await_task(&mut sim, &declaring, || "the queues are not declared".to_owned());

    let mut injector = FaultInjector::new(&sim, rng);
    let working = sim.spawn(clients.clone().work());
    injector.inject_faults(&mut sim);

    info!("the faults are over");
    clients.stopping.cancel();
    let waits = || clients.client_network.describe_waits();
    await_task(&mut sim, &working, waits);
    if clients.idle_schedule.has_idle_periods() {
        await_check(&mut sim, checks::all_are_unloaded);
    }
    let draining = sim.spawn(clients.clone().drain());
    await_task(&mut sim, &draining, || clients.history.lock().check_all_consumed().err().unwrap_or_else(waits));
    info!("the queues are drained");
    await_check(&mut sim, checks::all_are_replicated);
    if clients.is_wide() {
        full_disks::fill_and_drain(&mut sim);
    }
    let deleting = sim.spawn(clients.clone().delete());
    await_task(&mut sim, &deleting, waits);
    info!("the queues are deleted");
    await_check(&mut sim, checks::disks_are_free);

    let summary = clients.history.lock().summary();
    let compared = sim.replicas.agreements;
    let carried = sim.network.bytes_carried();
    let carried_max = if clients.is_wide() { WIDE_BYTES_CARRIED_MAX } else { BYTES_CARRIED_MAX };
    assert!(carried < carried_max, "promise 10: the nodes have sent each other {carried} bytes");
    info!("passed: {} faults, {summary}, {compared} states compared, {carried} bytes between nodes", injector.count);
    // Nodes and clients are still running, and the process is about to end, so skip their shutdown.
    std::mem::forget(sim);
}

/// Runs without faults until `check` passes. Fails with its last error after [`RECOVERY_TIMEOUT`].
fn await_check(sim: &mut Simulation, check: impl Fn(&[Machine]) -> Result<(), String>) {
    let end = system::now() + RECOVERY_TIMEOUT;
    while let Err(failure) = check(&sim.machines) {
        assert!(system::now() < end, "after {RECOVERY_TIMEOUT:?} without faults: {failure}");
        sim.run_for(Duration::from_millis(100));
    }
}

/// Runs without faults until a task has ended. Fails with the text from `failure` after [`RECOVERY_TIMEOUT`].
pub(crate) fn await_task(sim: &mut Simulation, task: &JoinHandle<()>, failure: impl Fn() -> String) {
    await_check(sim, |_| if task.is_finished() { Ok(()) } else { Err(failure()) });
}
