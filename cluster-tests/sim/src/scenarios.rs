//! Faults that take several steps. Most first wait for a healthy cluster. Each returns before the cluster has recovered
//! from its last step, so that other faults can hit during the recovery.

use std::ops::Range;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use tracing::info;
use warren_replication::ClusterStatus;

use crate::checks::availability;
use crate::faults::stop;
use crate::machine::network::Cut;
use crate::machine::{Backup, system};
use crate::simulation::Simulation;

/// A scenario is skipped if the cluster takes longer than this to be ready for it.
const READY_TIMEOUT: Duration = Duration::from_secs(8);
/// Time for all nodes to connect, and to learn how far each other's disks have been written.
const WATERMARK_TIME: Duration = Duration::from_millis(300);
/// Time for the others to notice that a node is down, to store what they know of it, and to elect new leaders.
const FAILOVER_TIME: Duration = Duration::from_millis(2500);

pub(crate) struct Scenario<'a> {
    pub(crate) sim: &'a mut Simulation,
    pub(crate) rng: &'a mut StdRng,
}

impl Scenario<'_> {
    fn wait(&mut self, millis: Range<u64>) {
        self.sim.run_for(Duration::from_millis(self.rng.random_range(millis)));
    }

    /// Runs until the status of node `asked` is as wanted. Returns false if it times out.
    fn await_status(&mut self, asked: usize, is_wanted: impl Fn(&ClusterStatus) -> bool) -> bool {
        let end = system::now() + READY_TIMEOUT;
        while !availability::status(self.sim, asked).is_some_and(|status| is_wanted(&status)) {
            if system::now() >= end {
                info!("the scenario is skipped");
                return false;
            }
            self.sim.run_for(Duration::from_millis(100));
        }
        true
    }

    /// Ends all faults, and waits until every node runs and every replica is current. Returns false if it times out.
    fn await_healthy(&mut self, asked: usize) -> bool {
        self.sim.end_faults();
        let machines = self.sim.machines.len();
        let is_healthy = |status: &ClusterStatus| {
            status.nodes.len() == machines
                && status.nodes.iter().all(|node| node.safe_to_stop && node.state == warren_replication::State::Up)
                && status.queues.under_replicated + status.queues.moving == 0
        };
        let has_become_healthy = self.await_status(asked, is_healthy);
        self.sim.run_for(WATERMARK_TIME);
        has_become_healthy
    }

    /// Backs up a machine, half of the time after stopping its node.
    fn back_up(&mut self, machine: usize) -> Backup {
        if self.rng.random_bool(0.5) {
            stop(self.sim, machine);
        }
        let backup = self.sim.machines[machine].back_up();
        self.sim.machines[machine].start();
        backup
    }

    /// Restores fewer than half of the machines from copies that are seconds old.
    pub(crate) fn restore_some(&mut self, victims: &[usize]) {
        let unharmed = (0..self.sim.machines.len()).find(|machine| !victims.contains(machine)).expect("a minority");
        if !self.await_healthy(unharmed) {
            return;
        }
        let backups: Vec<_> = victims.iter().map(|&victim| self.back_up(victim)).collect();
        self.wait(0..2000);
        if self.rng.random_bool(0.3) {
            self.sim.machines[victims[0]].kill();
        }
        if !self.await_healthy(unharmed) {
            return;
        }
        // One after the other, so that a queue with two replicas among them has everything on its third.
        for (&victim, backup) in victims.iter().zip(backups) {
            self.sim.machines[victim].restore(backup);
            self.sim.run_for(FAILOVER_TIME);
        }
        for &victim in victims {
            self.sim.machines[victim].start();
        }
        if !self.sim.clients.history.lock().spares_a_node() && self.rng.random_bool(0.5) {
            availability::kill_a_node_that_is_safe_to_stop(self.sim, unharmed, victims, READY_TIMEOUT);
        }
    }

    /// A disk that only claimed to sync loses its last writes in a power cut.
    pub(crate) fn lose_last_writes(&mut self, victim: usize) {
        if !self.await_healthy(victim) {
            return;
        }
        let backup = self.sim.machines[victim].back_up();
        self.wait(2..200);
        self.sim.machines[victim].restore(backup);
        self.sim.run_for(FAILOVER_TIME);
        self.sim.machines[victim].start();
        self.sim.run_for(WATERMARK_TIME);
    }

    /// Restores every machine, each from a copy of a different age, and starts them in random order with random gaps.
    pub(crate) fn restore_all(&mut self) {
        if !self.await_healthy(0) {
            return;
        }
        let mut machines: Vec<_> = (0..self.sim.machines.len()).collect();
        machines.shuffle(self.rng);
        let oldest = system::now();
        let mut backups = Vec::new();
        for &machine in &machines {
            backups.push(self.back_up(machine));
            let gap = if self.rng.random_bool(0.3) { 0..10 } else { 0..1500 };
            self.wait(gap);
        }
        for (&machine, backup) in machines.iter().zip(backups) {
            self.sim.machines[machine].restore(backup);
        }
        // Let the clients read what the nodes had already sent them.
        self.wait(1000..1500);
        self.sim.clients.history.lock().restored_to(oldest);
        self.sim.replicas.allow_divergence();
        machines.shuffle(self.rng);
        for machine in machines {
            self.sim.machines[machine].start();
            let gap = if self.rng.random_bool(0.5) { 0..50 } else { 0..3000 };
            self.wait(gap);
        }
        // No other fault may hit until each node with a diverged log has found that out.
        self.await_healthy(0);
    }

    /// Replicas are unloaded and loaded again with writes in flight, while a confirm needs this machine's slow disk.
    pub(crate) fn reload_under_load(&mut self, victim: usize, spares_n0: bool) {
        let machines = self.sim.machines.len();
        if !spares_n0 {
            let absent = (victim + self.rng.random_range(1..machines)) % machines;
            let cuts = (0..machines).flat_map(|other| [Cut::Bytes(absent, other), Cut::Bytes(other, absent)]);
            self.sim.network.cut(cuts);
        }
        self.sim.machines[victim].sync_max = Duration::from_millis(self.rng.random_range(50..1000));
        for _ in 0..self.rng.random_range(1..6) {
            self.wait(20..400);
            self.sim.machines[victim].spawn_in_node(|cluster| async move { cluster.reload_replicas() });
        }
    }

    /// While one of three nodes is away, queues move to a new node, so what the absent node knows of their leaders is
    /// stale. It returns just after another node is killed, and the queues need it for their majority.
    pub(crate) fn move_leaders_while_away(&mut self, away: usize) {
        let survivor = (away + 1) % 3;
        let victim = (away + 2) % 3;
        if !self.await_healthy(survivor) {
            return;
        }
        let name = format!("n{away}");
        self.sim.machines[survivor].spawn_in_node(|cluster| async move { _ = cluster.drain(&[name], true).await });
        self.wait(300..600);
        stop(self.sim, away);
        self.sim.add_machine();
        let has_moved = |status: &ClusterStatus| {
            let has_its_share = status.nodes.iter().any(|it| it.name == "n3" && it.catalog_voter && it.replicas > 0);
            has_its_share && status.queues.moving == 0
        };
        // A move may take up to twice the usual timeout.
        if self.await_status(survivor, has_moved) || self.await_status(survivor, has_moved) {
            self.sim.machines[victim].kill();
            self.sim.machines[away].start();
            assert!(
                availability::all_queues_serve(self.sim),
                "promise 9: a queue has no leader, with most replicas up"
            );
        }
    }

    /// Kills a node that the status calls safe to stop. Faults whose effect does not vary over time go on meanwhile.
    pub(crate) fn kill_safe_to_stop(&mut self, asked: usize) {
        self.sim.network.end_slow_links();
        for machine in &mut self.sim.machines {
            machine.end_transient_faults();
        }
        // A cut takes seconds to be noticed, and a stalled disk is noticed only after a write.
        if availability::all_queues_serve(self.sim) {
            self.wait(3500..4000);
            availability::kill_a_node_that_is_safe_to_stop(self.sim, asked, &[asked], Duration::ZERO);
        }
    }
}
