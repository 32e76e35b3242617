//! Chooses and injects the faults. Those that take several steps are in `scenarios.rs`.
//!
//! A run destroys data at most once: on a minority of the disks, or by restoring all of them. Every other fault may
//! happen at any time, and is ended later.

use std::ops::Range;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use tracing::info;

use crate::machine::network::Cut;
use crate::machine::{DISK_FREE_BYTES_MIN, Machine, Pause, system};
use crate::scenarios::Scenario;
use crate::simulation::Simulation;

const MACHINES_MAX: usize = 6;
/// Long enough for a node to shut down cleanly.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for a backlog to be published, and for its consumer to get going.
const LOOKAHEAD_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    /// Kills the node and starts it again, while other faults last.
    Restart,
    Stop,
    PowerCut,
    PowerCutInWrite,
    /// Cuts the power of all machines, or of all but one, at the same moment.
    PowerCutMany,
    Pause(Pause),
    Isolate,
    /// Splits the machines into two random sides.
    Partition,
    /// Cuts the machine off from one other, while the rest reach both.
    CutOneLink,
    DropIncoming,
    DropOutgoing,
    CannotDial,
    CannotAccept,
    Flap,
    Reset,
    Lag,
    SlowDisk,
    StalledDisk,
    LowDisk,
    FullDisk,
    StepClock,
    Damage,
    Wipe,
    Join,
    Remove,
    Drain,
    Rebalance,
    Restore,
    /// Restores two machines of five or more.
    RestoreMinority,
    RestoreAll,
    LoseLastWrites,
    ReloadUnderLoad,
    MoveLeadersWhileAway,
    KillSafeToStop,
}

/// Each fault, with its weight in the random choice.
const FAULTS: [(Fault, u32); 36] = [
    (Fault::Kill, 4),
    (Fault::Restart, 3),
    (Fault::Stop, 2),
    (Fault::PowerCut, 3),
    (Fault::PowerCutInWrite, 3),
    (Fault::PowerCutMany, 3),
    (Fault::Pause(Pause::Process), 3),
    (Fault::Pause(Pause::Machine), 1),
    (Fault::Isolate, 3),
    (Fault::Partition, 1),
    (Fault::CutOneLink, 2),
    (Fault::DropIncoming, 1),
    (Fault::DropOutgoing, 1),
    (Fault::CannotDial, 1),
    (Fault::CannotAccept, 1),
    (Fault::Flap, 2),
    (Fault::Reset, 3),
    (Fault::Lag, 2),
    (Fault::SlowDisk, 3),
    (Fault::StalledDisk, 1),
    (Fault::LowDisk, 1),
    (Fault::FullDisk, 2),
    (Fault::StepClock, 1),
    (Fault::Damage, 2),
    (Fault::Wipe, 3),
    (Fault::Join, 3),
    (Fault::Remove, 4),
    (Fault::Drain, 1),
    (Fault::Rebalance, 2),
    (Fault::Restore, 2),
    (Fault::RestoreMinority, 3),
    (Fault::RestoreAll, 2),
    (Fault::LoseLastWrites, 2),
    (Fault::ReloadUnderLoad, 2),
    (Fault::MoveLeadersWhileAway, 1),
    (Fault::KillSafeToStop, 2),
];

pub(crate) struct FaultInjector {
    /// Not shared with the nodes and clients, so that a seed keeps its faults when the product changes.
    rng: StdRng,
    /// [`FAULTS`] with higher weights for a few, so that in some runs rare faults coincide.
    faults: [(Fault, u32); FAULTS.len()],
    /// Faults hit one machine at a time and never n0, whose clients must then notice nothing.
    spares_n0: bool,
    /// The one machine that has lost data.
    data_lost_on: Option<usize>,
    /// The one machine whose wall clock has been set.
    clock_stepped_on: Option<usize>,
    /// The machines whose removal has been requested.
    leaving: Vec<usize>,
    pub(crate) count: usize,
}

impl FaultInjector {
    pub(crate) fn new(sim: &Simulation, mut rng: StdRng) -> Self {
        let spares_n0 = rng.random_bool(0.25);
        if spares_n0 {
            info!("n0 will be spared");
            sim.clients.history.lock().spare(0);
        }
        let faults = FAULTS.map(|(fault, weight)| (fault, if rng.random_bool(0.2) { 8 * weight } else { weight }));
        Self { rng, faults, spares_n0, data_lost_on: None, clock_stepped_on: None, leaving: Vec::new(), count: 0 }
    }

    /// Alternates faults with fault-free time for several seconds. No fault is left when this returns.
    pub(crate) fn inject_faults(&mut self, sim: &mut Simulation) {
        let end =
            system::now() + self.millis(4000..9000) * if sim.clients.idle_schedule.has_idle_periods() { 2 } else { 1 };
        sim.run_for(self.millis(0..600));
        while system::now() < end {
            let mut victim = self.victim(sim);
            // The next two faults model the load of other clients, so they draw from the workload's generator.
            if rand::random_bool(0.2) {
                sim.machines[victim].exhaust_delivery_memory();
            }
            if rand::random_bool(0.3) {
                let bytes_per_s = 16_000 << rand::random_range(0..7);
                info!("the links of n{victim} carry {bytes_per_s} bytes a second");
                sim.network.set_capacity(victim, bytes_per_s);
            }
            if !self.spares_n0 && sim.clients.has_backlog() {
                self.inject_during_lookahead(sim);
            }
            for _ in 0..self.rng.random_range(1..=4) {
                victim = if self.spares_n0 { victim } else { self.victim(sim) };
                self.inject_one(sim, victim);
                // After a short gap, the next fault hits while the cluster is still reacting to this one.
                let gap = if self.rng.random_bool(0.4) { 0..40 } else { 0..900 };
                sim.run_for(self.millis(gap));
            }
            // Some faults outlast a lease, some the time until a node counts as down, and some the quorum timeout.
            let lengths = [(0..700, 24), (700..3000, 12), (10_000..12_000, 3), (21_000..23_000, 1)];
            let (length, _) = lengths.choose_weighted(&mut self.rng, |it| it.1).expect("the weights are valid");
            sim.run_for(self.millis(length.clone()));
            info!("all faults end");
            sim.end_faults();
            sim.run_for(if self.spares_n0 { self.millis(2000..3000) } else { self.millis(0..1000) });
        }
    }

    fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.random_range(range))
    }

    fn victim(&mut self, sim: &Simulation) -> usize {
        let any = self.rng.random_range(usize::from(self.spares_n0)..sim.machines.len());
        // While one machine recovers its lost data, a fault on another would take n0's quorum.
        self.data_lost_on.filter(|_| self.spares_n0).unwrap_or(any)
    }

    fn is_allowed(&self, fault: Fault, sim: &Simulation, victim: usize) -> bool {
        let has_all_data = self.data_lost_on.is_none() && self.leaving.is_empty();
        match fault {
            Fault::PowerCutMany | Fault::Partition | Fault::KillSafeToStop => !self.spares_n0,
            Fault::Restore | Fault::LoseLastWrites => has_all_data,
            Fault::RestoreMinority => has_all_data && !self.spares_n0 && sim.machines.len() >= 5,
            // Terms follow the wall clock, and tell what came after a restore only if no clock has been set back.
            Fault::RestoreAll => has_all_data && !self.spares_n0 && self.clock_stepped_on.is_none(),
            Fault::MoveLeadersWhileAway => has_all_data && !self.spares_n0 && sim.machines.len() == 3,
            Fault::StepClock => self.clock_stepped_on.is_none_or(|machine| machine == victim),
            Fault::Damage | Fault::Wipe => self.data_lost_on.is_none() && !self.leaving.contains(&victim),
            Fault::Join => sim.machines.len() < MACHINES_MAX,
            // A machine that has yet to join does not count. Two members could not afford to lose a disk.
            Fault::Remove => {
                let stay = |machine: &&Machine| machine.number != victim && !self.leaving.contains(&machine.number);
                let members = sim.machines.iter().filter(stay).filter(|machine| machine.has_joined());
                members.count() >= 3 && !self.leaving.contains(&victim)
            }
            Fault::Drain => !self.leaving.contains(&victim),
            _ => true,
        }
    }

    fn inject_one(&mut self, sim: &mut Simulation, victim: usize) {
        let allowed: Vec<_> =
            self.faults.iter().copied().filter(|&(fault, _)| self.is_allowed(fault, sim, victim)).collect();
        let fault = allowed.choose_weighted(&mut self.rng, |it| it.1).expect("some faults are always allowed").0;
        self.inject(sim, fault, victim);
    }

    /// A lookahead lasts only moments, so few faults would hit one by chance. This one depends on the workload, and so
    /// draws from the workload's generator.
    fn inject_during_lookahead(&mut self, sim: &mut Simulation) {
        let Some(victim) = sim.await_quick_consumer(LOOKAHEAD_WAIT) else { return };
        let faults = [Fault::Restart, Fault::PowerCut, Fault::Pause(Pause::Process), Fault::Isolate];
        self.inject(sim, *faults.choose(&mut rand::rng()).expect("there are some"), victim);
    }

    fn inject(&mut self, sim: &mut Simulation, fault: Fault, victim: usize) {
        info!("FAULT {fault:?}, n{victim}");
        self.count += 1;
        let count = sim.machines.len();
        let network = sim.network.clone();
        let others = (0..count).filter(move |&other| other != victim);
        let isolation = others.clone().flat_map(|other| both_ways(victim, other));
        let machine = &mut sim.machines[victim];
        match fault {
            Fault::Kill => machine.kill(),
            Fault::Restart => {
                machine.kill();
                machine.start();
            }
            Fault::Stop => stop(sim, victim),
            Fault::PowerCut => machine.cut_power(),
            Fault::PowerCutInWrite => machine.cut_power_in_a_write(),
            Fault::PowerCutMany => {
                let victim_survives = self.rng.random_bool(0.5);
                for machine in &mut sim.machines {
                    if !victim_survives || machine.number != victim {
                        machine.cut_power();
                    }
                }
            }
            Fault::Pause(pause) => machine.set_pause(Some(pause)),
            Fault::Isolate => network.cut(isolation),
            Fault::Partition => {
                let (left, right): (Vec<_>, Vec<_>) = (0..count).partition(|_| self.rng.random());
                network.cut(left.iter().flat_map(|&one| right.iter().flat_map(move |&other| both_ways(one, other))));
            }
            Fault::CutOneLink => {
                network.cut(both_ways(victim, others.choose(&mut self.rng).expect("there are others")));
            }
            Fault::DropIncoming => network.cut(others.map(|other| Cut::Bytes(other, victim))),
            Fault::DropOutgoing => network.cut(others.map(|other| Cut::Bytes(victim, other))),
            Fault::CannotDial => network.cut(others.map(|other| Cut::Dialed(victim, other))),
            Fault::CannotAccept => network.cut(others.map(|other| Cut::Dialed(other, victim))),
            Fault::Flap => {
                for _ in 0..self.rng.random_range(2..6) {
                    network.cut(isolation.clone());
                    sim.run_for(self.millis(300..1000));
                    network.end_faults();
                    sim.run_for(self.millis(10..500));
                }
            }
            Fault::Reset => network.reset_some(victim),
            Fault::Lag => network.set_lag(victim, self.millis(20..800)),
            Fault::SlowDisk => machine.sync_max = self.millis(50..3000),
            Fault::StalledDisk => machine.stalled_until = Duration::MAX,
            Fault::LowDisk => machine.disk.set_free_bytes(Some(self.rng.random_range(0..DISK_FREE_BYTES_MIN))),
            Fault::FullDisk => machine.disk.set_free_bytes(Some(0)),
            Fault::StepClock => {
                self.clock_stepped_on = Some(victim);
                machine.wall = machine.wall.saturating_sub(Duration::from_hours(1)) + self.millis(0..7_200_000);
            }
            Fault::Damage => {
                // Stop cleanly first: damage to the last write before a crash looks like a torn write, and no promise
                // covers that.
                self.data_lost_on = Some(victim);
                machine.end_faults();
                stop(sim, victim);
                if !sim.machines[victim].is_running() {
                    sim.machines[victim].disk.damage();
                }
            }
            Fault::Wipe => {
                self.data_lost_on = Some(victim);
                machine.wipe();
            }
            Fault::Join => sim.add_machine(),
            Fault::Remove | Fault::Drain | Fault::Rebalance => {
                if fault == Fault::Remove {
                    self.leaving.push(victim);
                }
                sim.machines[self.rng.random_range(0..count)]
                    .spawn_in_node(|cluster| operator_request(cluster, fault, victim));
            }
            Fault::Restore
            | Fault::RestoreMinority
            | Fault::RestoreAll
            | Fault::LoseLastWrites
            | Fault::ReloadUnderLoad
            | Fault::MoveLeadersWhileAway
            | Fault::KillSafeToStop => self.run_scenario(fault, sim, victim),
        }
    }

    fn run_scenario(&mut self, fault: Fault, sim: &mut Simulation, victim: usize) {
        if matches!(fault, Fault::Restore | Fault::RestoreMinority | Fault::RestoreAll | Fault::LoseLastWrites) {
            self.data_lost_on = Some(victim);
        }
        let neighbour = (victim + 1) % sim.machines.len();
        let mut scenario = Scenario { sim, rng: &mut self.rng };
        match fault {
            Fault::Restore => scenario.restore_some(&[victim]),
            Fault::RestoreMinority => scenario.restore_some(&[victim, neighbour]),
            Fault::RestoreAll => scenario.restore_all(),
            Fault::LoseLastWrites => scenario.lose_last_writes(victim),
            Fault::ReloadUnderLoad => scenario.reload_under_load(victim, self.spares_n0),
            Fault::MoveLeadersWhileAway => scenario.move_leaders_while_away(victim),
            Fault::KillSafeToStop => scenario.kill_safe_to_stop(victim),
            _ => unreachable!("{fault:?} takes one step"),
        }
    }
}

/// Asks to remove, drain or rebalance. The request may be refused, or be lost with the node that took it.
async fn operator_request(cluster: warren_replication::Cluster, fault: Fault, victim: usize) {
    let nodes = [format!("n{victim}")];
    let outcome = match fault {
        Fault::Remove => cluster.remove(&nodes).await,
        Fault::Drain => cluster.drain(&nodes, true).await,
        _ => cluster.rebalance().await,
    };
    info!("the operator's request ends with {outcome:?}");
}

/// Asks a node to shut down, and kills it if that takes longer than [`STOP_TIMEOUT`].
pub(crate) fn stop(sim: &mut Simulation, victim: usize) {
    let end = system::now() + STOP_TIMEOUT;
    sim.machines[victim].ask_to_stop();
    while sim.machines[victim].is_running() && system::now() < end {
        sim.run_for(Duration::from_millis(10));
    }
    if sim.machines[victim].is_running() {
        sim.machines[victim].kill();
    }
}

fn both_ways(one: usize, other: usize) -> [Cut; 2] {
    [Cut::Bytes(one, other), Cut::Bytes(other, one)]
}
