//! One run, from the founding of its cluster to the deletion of its queues.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::task::JoinHandle;
use tracing::info;

use crate::faults::Nemesis;
use crate::machine::{Machine, system};
use crate::world::World;
use crate::{checks, flood};

/// For each stage that follows the faults. The slowest honest remedy is a time-out of twenty seconds.
const RECOVERY_LIMIT: Duration = Duration::from_secs(45);
/// Many times what a run's messages come to. More than this means that something is resent in a loop.
const BYTES_CARRIED_MAX: usize = 40 << 20;
/// The same for a run with a wide fan-out, whose flood alone comes to 25 MiB.
const WIDE_BYTES_CARRIED_MAX: usize = 160 << 20;

pub(crate) fn tell(seed: u64) {
    let mut dice = StdRng::seed_from_u64(seed);
    let mut world = World::new(if dice.random_bool(0.2) { 5 } else { 3 });
    let clients = world.clients.clone();
    let declaring = world.spawn(clients.clone().declare());
    finish(&mut world, &declaring, || "the queues are not declared".to_owned());

    let mut nemesis = Nemesis::new(&world, dice);
    let working = world.spawn(clients.clone().work());
    nemesis.rage(&mut world);

    info!("the faults are over");
    clients.closing_time.cancel();
    let waits = || clients.doors.describe_waits();
    finish(&mut world, &working, waits);
    if clients.rhythm.has_breaks() {
        expect_soon(&mut world, checks::all_are_unloaded);
    }
    let draining = world.spawn(clients.clone().drain());
    finish(&mut world, &draining, || clients.ledger.lock().is_settled().err().unwrap_or_else(waits));
    info!("the queues are drained");
    expect_soon(&mut world, checks::all_are_replicated);
    if clients.is_wide() {
        flood::fill_and_drain(&mut world);
    }
    let deleting = world.spawn(clients.clone().delete());
    finish(&mut world, &deleting, waits);
    info!("the queues are deleted");
    expect_soon(&mut world, checks::disks_are_free);

    let (tally, compared, carried) =
        (clients.ledger.lock().tally(), world.replicas.agreements, world.network.bytes_carried());
    let carried_max = if clients.is_wide() { WIDE_BYTES_CARRIED_MAX } else { BYTES_CARRIED_MAX };
    assert!(carried < carried_max, "promise 10: the nodes have sent each other {carried} bytes");
    info!("passed: {} faults, {tally}, {compared} states compared, {carried} bytes between nodes", nemesis.count);
    // Nodes and clients are still running, and nothing is gained by winding them down.
    std::mem::forget(world);
}

/// Runs without faults until `check` has no complaint, and fails with its last if that takes too long.
fn expect_soon(world: &mut World, check: impl Fn(&[Machine]) -> Result<(), String>) {
    let end = system::now() + RECOVERY_LIMIT;
    while let Err(complaint) = check(&world.machines) {
        assert!(system::now() < end, "after {RECOVERY_LIMIT:?} without faults: {complaint}");
        world.run_for(Duration::from_millis(100));
    }
}

pub(crate) fn finish(world: &mut World, task: &JoinHandle<()>, complaint: impl Fn() -> String) {
    expect_soon(world, |_| if task.is_finished() { Ok(()) } else { Err(complaint()) });
}
