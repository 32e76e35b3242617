//! Faults that take several steps, and a cluster that is otherwise sound as they begin. Each leaves its last step
//! unmended, so that other faults strike while the cluster makes up for it.

use std::ops::Range;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use tracing::info;
use warren_replication::ClusterStatus;

use crate::checks::service;
use crate::faults::stop;
use crate::machine::network::Cut;
use crate::machine::{Backup, system};
use crate::world::World;

/// A scenario is called off if the cluster takes longer than this to be ready for it.
const READY_LIMIT: Duration = Duration::from_secs(8);
/// Time for all nodes to link up, and to hear how far each other's disks have come.
const WATERMARK_TIME: Duration = Duration::from_millis(300);
/// Time for the others to miss a node, to store what they know of it, and to replace it as a leader.
const FAILOVER_TIME: Duration = Duration::from_millis(2500);

pub(crate) struct Scenario<'a> {
    pub(crate) world: &'a mut World,
    pub(crate) dice: &'a mut StdRng,
}

impl Scenario<'_> {
    fn wait(&mut self, millis: Range<u64>) {
        self.world.run_for(Duration::from_millis(self.dice.random_range(millis)));
    }

    /// Runs until a node's status is as wanted, and tells whether it became so.
    fn await_status(&mut self, asked: usize, is_wanted: impl Fn(&ClusterStatus) -> bool) -> bool {
        let end = system::now() + READY_LIMIT;
        while !service::status(self.world, asked).is_some_and(|status| is_wanted(&status)) {
            if system::now() >= end {
                info!("the scenario is called off");
                return false;
            }
            self.world.run_for(Duration::from_millis(100));
        }
        true
    }

    /// Mends all, and waits until every node runs and every replica is current.
    fn become_sound(&mut self, asked: usize) -> bool {
        self.world.mend();
        let machines = self.world.machines.len();
        let is_sound = |status: &ClusterStatus| {
            status.nodes.len() == machines
                && status.nodes.iter().all(|node| node.safe_to_stop && node.state == warren_replication::State::Up)
                && status.queues.under_replicated + status.queues.moving == 0
        };
        let has_become_sound = self.await_status(asked, is_sound);
        self.world.run_for(WATERMARK_TIME);
        has_become_sound
    }

    /// Of a running node, or of one that is stopped for it.
    fn back_up(&mut self, machine: usize) -> Backup {
        if self.dice.random_bool(0.5) {
            stop(self.world, machine);
        }
        let backup = self.world.machines[machine].back_up();
        self.world.machines[machine].start();
        backup
    }

    /// Restores fewer than half of the machines from copies that are seconds old.
    pub(crate) fn restore_some(&mut self, victims: &[usize]) {
        let witness = (0..self.world.machines.len()).find(|machine| !victims.contains(machine)).expect("a minority");
        if !self.become_sound(witness) {
            return;
        }
        let backups: Vec<_> = victims.iter().map(|&victim| self.back_up(victim)).collect();
        self.wait(0..2000);
        if self.dice.random_bool(0.3) {
            self.world.machines[victims[0]].kill();
        }
        if !self.become_sound(witness) {
            return;
        }
        // One after the other, so that a queue with two replicas among them has everything on its third.
        for (&victim, backup) in victims.iter().zip(backups) {
            self.world.machines[victim].restore(backup);
            self.world.run_for(FAILOVER_TIME);
        }
        for &victim in victims {
            self.world.machines[victim].start();
        }
        if !self.world.clients.ledger.lock().spares_a_node() && self.dice.random_bool(0.5) {
            service::kill_a_node_that_is_safe_to_stop(self.world, witness, victims, READY_LIMIT);
        }
    }

    /// A disk loses what it synced in its last moments, as a power cut catches it out in a lie.
    pub(crate) fn lose_last_writes(&mut self, victim: usize) {
        if !self.become_sound(victim) {
            return;
        }
        let backup = self.world.machines[victim].back_up();
        self.wait(2..200);
        self.world.machines[victim].restore(backup);
        self.world.run_for(FAILOVER_TIME);
        self.world.machines[victim].start();
        self.world.run_for(WATERMARK_TIME);
    }

    /// Restores every machine from a copy of its own age, and starts them in any order and at any pace.
    pub(crate) fn restore_all(&mut self) {
        if !self.become_sound(0) {
            return;
        }
        let mut machines: Vec<_> = (0..self.world.machines.len()).collect();
        machines.shuffle(self.dice);
        let oldest = system::now();
        let mut backups = Vec::new();
        for &machine in &machines {
            backups.push(self.back_up(machine));
            let gap = if self.dice.random_bool(0.3) { 0..10 } else { 0..1500 };
            self.wait(gap);
        }
        for (&machine, backup) in machines.iter().zip(backups) {
            self.world.machines[machine].restore(backup);
        }
        // The clients first read what the nodes had sent them.
        self.wait(1000..1500);
        self.world.clients.ledger.lock().go_back_to(oldest);
        self.world.replicas.allow_divergence();
        machines.shuffle(self.dice);
        for machine in machines {
            self.world.machines[machine].start();
            let gap = if self.dice.random_bool(0.5) { 0..50 } else { 0..3000 };
            self.wait(gap);
        }
        // Nothing else may strike while a late node with a diverged log has yet to find that out.
        self.become_sound(0);
    }

    /// Replicas are unloaded and loaded again with writes in flight, while a confirm needs this machine's slow disk.
    pub(crate) fn reload_under_load(&mut self, victim: usize, is_gentle: bool) {
        let machines = self.world.machines.len();
        if !is_gentle {
            let absent = (victim + self.dice.random_range(1..machines)) % machines;
            self.world
                .network
                .cut((0..machines).flat_map(|other| [Cut::Bytes(absent, other), Cut::Bytes(other, absent)]));
        }
        self.world.machines[victim].sync_max = Duration::from_millis(self.dice.random_range(50..1000));
        for _ in 0..self.dice.random_range(1..6) {
            self.wait(20..400);
            self.world.machines[victim].operate(|cluster| async move { cluster.reload_replicas() });
        }
    }

    /// While one of three nodes is away, queues that it knows another to lead move to a new node. It returns when the
    /// third has just been killed, and is needed for their majority.
    pub(crate) fn move_leaders_unseen(&mut self, away: usize) {
        let (stays, dies) = ((away + 1) % 3, (away + 2) % 3);
        if !self.become_sound(stays) {
            return;
        }
        let name = format!("n{away}");
        self.world.machines[stays].operate(|cluster| async move { _ = cluster.drain(&[name], true).await });
        self.wait(300..600);
        stop(self.world, away);
        self.world.add_machine();
        let has_moved = |status: &ClusterStatus| {
            let has_its_share = status.nodes.iter().any(|it| it.name == "n3" && it.catalog_voter && it.replicas > 0);
            has_its_share && status.queues.moving == 0
        };
        if self.await_status(stays, has_moved) || self.await_status(stays, has_moved) {
            self.world.machines[dies].kill();
            self.world.machines[away].start();
            assert!(service::all_queues_serve(self.world), "promise 9: a queue has no leader, with most replicas up");
        }
    }

    /// Takes the status at its word, amid whatever faults there are that do not change by themselves.
    pub(crate) fn stop_what_is_safe(&mut self, asked: usize) {
        self.world.network.mend_lags();
        for machine in &mut self.world.machines {
            machine.mend_passing_faults();
        }
        // A cut takes seconds to be noticed, and a stalled disk takes a write too.
        if service::all_queues_serve(self.world) {
            self.wait(3500..4000);
            service::kill_a_node_that_is_safe_to_stop(self.world, asked, &[asked], Duration::ZERO);
        }
    }
}
