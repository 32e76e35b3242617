//! A stage in which Warren's own writes fill the disks, by a fan-out that is larger than their free space. Consumers
//! must still be able to drain the queues, and the rest of the fan-out must then be delivered.

use std::time::Duration;

use rand::{random_bool, random_range};
use tracing::info;
use warren_raft::TestNode;

use crate::machine::{DISK_FREE_BYTES_MIN, system};
use crate::run::await_task;
use crate::simulation::Simulation;

/// Long enough to fill the disks, at the rate of hand-offs under a disk alarm.
const FILLING_TIME: Duration = Duration::from_secs(3);
/// With less free space, a log cannot start its next segment.
const FREE_BYTES_MIN: u64 = 2 * TestNode::SEGMENT_BYTES as u64;

pub(crate) fn fill_and_drain(sim: &mut Simulation) {
    info!("the disks are small from now on");
    for machine in &sim.machines {
        machine.disk.set_free_bytes(Some(DISK_FREE_BYTES_MIN + random_range(1 << 20..2 << 20)));
    }
    // Let every node learn of the others' free space.
    sim.run_for(Duration::from_millis(500));
    let clients = sim.clients.clone();
    let publishing = sim.spawn(clients.clone().publish_large());
    let end = system::now() + FILLING_TIME;
    while system::now() < end {
        sim.run_for(Duration::from_millis(20));
        for machine in &sim.machines {
            let is_full =
                machine.cluster().is_some_and(|cluster| cluster.node_stats().disk_free_bytes < FREE_BYTES_MIN);
            assert!(!is_full, "promise 10: n{} has filled its disk", machine.number);
        }
    }
    if random_bool(0.5) {
        // Never n0, which this run may spare.
        let victim = random_range(1..sim.machines.len());
        info!("n{victim} restarts");
        sim.machines[victim].kill();
        sim.machines[victim].start();
    }
    let drainer = clients.clone();
    let draining = sim.spawn(async move {
        while !publishing.is_finished() {
            drainer.clone().drain().await;
        }
        drainer.drain().await;
    });
    let failure =
        || clients.history.lock().check_all_consumed().err().unwrap_or_else(|| clients.client_network.describe_waits());
    await_task(sim, &draining, failure);
    info!("the full disks are drained");
}
