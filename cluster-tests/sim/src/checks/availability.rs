//! Checks that queues keep serving during faults, and that the status is right about which nodes are safe to stop.

use std::time::Duration;

use futures_util::future::join_all;
use tracing::info;
use warren_replication::{Cluster, ClusterStatus};

use crate::machine::system;
use crate::simulation::Simulation;

/// Long enough to detect a lost node and to hold a few elections.
const AVAILABLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A node gives the others two seconds to answer.
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);

/// The cluster's status as one node reports it, or `None` if that node does not run or does not answer.
pub(crate) fn status(sim: &mut Simulation, machine: usize) -> Option<ClusterStatus> {
    sim.first_answer(&[machine], STATUS_TIMEOUT, |cluster| async move { cluster.status().await })
}

/// Whether some node gets an entry committed in every replicated queue.
pub(crate) fn all_queues_serve(sim: &mut Simulation) -> bool {
    let machines: Vec<_> = (0..sim.machines.len()).collect();
    sim.first_answer(&machines, AVAILABLE_TIMEOUT, use_every_queue).is_some()
}

async fn use_every_queue(cluster: Cluster) {
    while cluster.await_catalog().await.is_err() {}
    let catalog = cluster.last_known_catalog().clone();
    let replicated = catalog.queues().filter(|record| record.home.owner().is_none());
    join_all(replicated.map(|record| cluster.queue(record).inspect())).await;
}

/// Polls the status of node `asked` until it calls a node outside `spared` safe to stop. Then kills that node, and
/// checks that every queue still serves.
pub(crate) fn kill_a_node_that_is_safe_to_stop(
    sim: &mut Simulation,
    asked: usize,
    spared: &[usize],
    timeout: Duration,
) {
    let end = system::now() + timeout;
    loop {
        let nodes = status(sim, asked).map(|status| status.nodes).unwrap_or_default();
        let is_safe = |&machine: &usize| {
            let named = nodes.iter().filter(|node| node.name == format!("n{machine}"));
            let answers: Vec<_> = named.map(|node| node.safe_to_stop).collect();
            sim.machines[machine].is_running() && !answers.is_empty() && !answers.contains(&false)
        };
        if let Some(victim) = (0..sim.machines.len()).filter(|machine| !spared.contains(machine)).find(is_safe) {
            info!("n{asked} calls n{victim} safe to stop, so it is killed");
            sim.machines[victim].kill();
            assert!(all_queues_serve(sim), "status: n{asked} called n{victim} safe to stop, but it was needed");
            return;
        }
        if system::now() >= end {
            return;
        }
        sim.run_for(Duration::from_millis(10));
    }
}
