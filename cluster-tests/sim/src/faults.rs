//! Decides what goes wrong, and when.
//!
//! Data is destroyed once in a run at most: on a minority of the disks, or by a restore of all. All else is fair, and
//! ends.

use std::ops::Range;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use tracing::info;

use crate::machine::network::Cut;
use crate::machine::{DISK_FREE_BYTES_MIN, Machine, Pause, system};
use crate::scenarios::Scenario;
use crate::world::World;

const MACHINES_MAX: usize = 6;
/// Ample for a node to stop in good order.
const STOP_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    /// In the midst of whatever other faults there are.
    Restart,
    Stop,
    PowerCut,
    PowerCutInWrite,
    /// On most machines or all, at the same moment.
    Blackout,
    Pause(Pause),
    Isolate,
    /// Any two sides.
    Split,
    /// From one other machine only, so that the rest see both.
    Bridge,
    Deaf,
    Mute,
    CannotCall,
    CannotBeCalled,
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
    /// Two of five or more.
    RestoreMinority,
    RestoreAll,
    LoseLastWrites,
    ReloadUnderLoad,
    MoveLeadersUnseen,
    StopWhatIsSafe,
}

/// With how often each is chosen.
const FAULTS: [(Fault, u32); 36] = [
    (Fault::Kill, 4),
    (Fault::Restart, 3),
    (Fault::Stop, 2),
    (Fault::PowerCut, 3),
    (Fault::PowerCutInWrite, 3),
    (Fault::Blackout, 3),
    (Fault::Pause(Pause::Process), 3),
    (Fault::Pause(Pause::Machine), 1),
    (Fault::Isolate, 3),
    (Fault::Split, 1),
    (Fault::Bridge, 2),
    (Fault::Deaf, 1),
    (Fault::Mute, 1),
    (Fault::CannotCall, 1),
    (Fault::CannotBeCalled, 1),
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
    (Fault::MoveLeadersUnseen, 1),
    (Fault::StopWhatIsSafe, 2),
];

pub(crate) struct Nemesis {
    /// Its own, so that a seed keeps its faults when the product changes.
    dice: StdRng,
    /// A few kinds are this run's favourites, so that rare ones meet.
    faults: [(Fault, u32); FAULTS.len()],
    /// It harms one machine at a time and never the first, whose clients must then notice nothing.
    is_gentle: bool,
    /// The one machine that has lost data.
    bereft: Option<usize>,
    /// The one machine whose wall clock has been set.
    mistimed: Option<usize>,
    leaving: Vec<usize>,
    pub(crate) count: usize,
}

impl Nemesis {
    pub(crate) fn new(world: &World, mut dice: StdRng) -> Self {
        let is_gentle = dice.random_bool(0.25);
        if is_gentle {
            info!("n0 will be spared");
            world.clients.ledger.lock().spare(0);
        }
        let faults = FAULTS.map(|(fault, weight)| (fault, if dice.random_bool(0.2) { 8 * weight } else { weight }));
        Self { dice, faults, is_gentle, bereft: None, mistimed: None, leaving: Vec::new(), count: 0 }
    }

    /// Alternates faults with calm for a while, and leaves all mended.
    pub(crate) fn rage(&mut self, world: &mut World) {
        let end = system::now() + self.millis(4000..9000) * if world.clients.rhythm.has_breaks() { 2 } else { 1 };
        world.run_for(self.millis(0..600));
        while system::now() < end {
            let mut victim = self.victim(world);
            // Other clients' doing, in memory and on the network, is part of the workload, and goes by its dice.
            if rand::random_bool(0.2) {
                world.machines[victim].crowd();
            }
            if rand::random_bool(0.3) {
                let bytes_per_s = 16_000 << rand::random_range(0..7);
                info!("the links of n{victim} carry {bytes_per_s} bytes a second");
                world.network.set_capacity(victim, bytes_per_s);
            }
            for _ in 0..self.dice.random_range(1..=4) {
                victim = if self.is_gentle { victim } else { self.victim(world) };
                self.strike(world, victim);
                // Some come in the midst of the remedy for the last.
                let gap = if self.dice.random_bool(0.4) { 0..40 } else { 0..900 };
                world.run_for(self.millis(gap));
            }
            // Some outlast a lease, some a node's absence, and some a client's patience.
            let lengths = [(0..700, 24), (700..3000, 12), (10_000..12_000, 3), (21_000..23_000, 1)];
            let (length, _) = lengths.choose_weighted(&mut self.dice, |it| it.1).expect("the weights are valid");
            world.run_for(self.millis(length.clone()));
            info!("all is mended");
            world.mend();
            world.run_for(if self.is_gentle { self.millis(2000..3000) } else { self.millis(0..1000) });
        }
    }

    fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.dice.random_range(range))
    }

    fn victim(&mut self, world: &World) -> usize {
        let any = self.dice.random_range(usize::from(self.is_gentle)..world.machines.len());
        // While one machine makes up for its loss, harm to another would take the quorum.
        self.bereft.filter(|_| self.is_gentle).unwrap_or(any)
    }

    fn is_fair(&self, fault: Fault, world: &World, victim: usize) -> bool {
        let is_whole = self.bereft.is_none() && self.leaving.is_empty();
        match fault {
            Fault::Blackout | Fault::Split | Fault::StopWhatIsSafe => !self.is_gentle,
            Fault::Restore | Fault::LoseLastWrites => is_whole,
            Fault::RestoreMinority => is_whole && !self.is_gentle && world.machines.len() >= 5,
            // Terms go by the clock, and tell what came after a restore only if that has not been set back since.
            Fault::RestoreAll => is_whole && !self.is_gentle && self.mistimed.is_none(),
            Fault::MoveLeadersUnseen => is_whole && !self.is_gentle && world.machines.len() == 3,
            Fault::StepClock => self.mistimed.is_none_or(|machine| machine == victim),
            Fault::Damage | Fault::Wipe => self.bereft.is_none() && !self.leaving.contains(&victim),
            Fault::Join => world.machines.len() < MACHINES_MAX,
            Fault::Remove => world.machines.len() - self.leaving.len() > 3 && !self.leaving.contains(&victim),
            Fault::Drain => !self.leaving.contains(&victim),
            _ => true,
        }
    }

    fn strike(&mut self, world: &mut World, victim: usize) {
        let fair: Vec<_> =
            self.faults.iter().copied().filter(|&(fault, _)| self.is_fair(fault, world, victim)).collect();
        let fault = fair.choose_weighted(&mut self.dice, |it| it.1).expect("some are always fair").0;
        info!("FAULT {fault:?}, n{victim}");
        self.count += 1;
        let (count, network) = (world.machines.len(), world.network.clone());
        let others = (0..count).filter(move |&other| other != victim);
        let isolation = others.clone().flat_map(|other| both_ways(victim, other));
        let machine = &mut world.machines[victim];
        match fault {
            Fault::Kill => machine.kill(),
            Fault::Restart => {
                machine.kill();
                machine.start();
            }
            Fault::Stop => stop(world, victim),
            Fault::PowerCut => machine.cut_power(),
            Fault::PowerCutInWrite => machine.doom(),
            Fault::Blackout => {
                let survivor = self.dice.random_bool(0.5).then_some(victim);
                world.machines.iter_mut().filter(|it| Some(it.number) != survivor).for_each(Machine::cut_power);
            }
            Fault::Pause(pause) => machine.set_pause(Some(pause)),
            Fault::Isolate => network.cut(isolation),
            Fault::Split => {
                let (left, right): (Vec<_>, Vec<_>) = (0..count).partition(|_| self.dice.random());
                network.cut(left.iter().flat_map(|&one| right.iter().flat_map(move |&other| both_ways(one, other))));
            }
            Fault::Bridge => network.cut(both_ways(victim, others.choose(&mut self.dice).expect("there are others"))),
            Fault::Deaf => network.cut(others.map(|other| Cut::Bytes(other, victim))),
            Fault::Mute => network.cut(others.map(|other| Cut::Bytes(victim, other))),
            Fault::CannotCall => network.cut(others.map(|other| Cut::Calls(victim, other))),
            Fault::CannotBeCalled => network.cut(others.map(|other| Cut::Calls(other, victim))),
            Fault::Flap => (0..self.dice.random_range(2..6)).for_each(|_| {
                network.cut(isolation.clone());
                world.run_for(self.millis(300..1000));
                network.mend();
                world.run_for(self.millis(10..500));
            }),
            Fault::Reset => network.reset_some(victim),
            Fault::Lag => network.set_lag(victim, self.millis(20..800)),
            Fault::SlowDisk => machine.sync_max = self.millis(50..3000),
            Fault::StalledDisk => machine.stalled_until = Duration::MAX,
            Fault::LowDisk => machine.disk.set_free_bytes(Some(self.dice.random_range(0..DISK_FREE_BYTES_MIN))),
            Fault::FullDisk => machine.disk.set_free_bytes(Some(0)),
            Fault::StepClock => {
                self.mistimed = Some(victim);
                machine.wall = machine.wall.saturating_sub(Duration::from_hours(1)) + self.millis(0..7_200_000);
            }
            Fault::Damage => {
                // Damage to the last write before a crash passes for a torn write, and no promise covers that.
                self.bereft = Some(victim);
                machine.mend();
                stop(world, victim);
                world.machines.get(victim).filter(|it| !it.is_running()).inspect(|it| it.disk.damage());
            }
            Fault::Wipe => {
                self.bereft = Some(victim);
                machine.wipe();
            }
            Fault::Join => world.add_machine(),
            Fault::Remove | Fault::Drain | Fault::Rebalance => {
                self.leaving.extend((fault == Fault::Remove).then_some(victim));
                world.machines[self.dice.random_range(0..count)].operate(|cluster| operate(cluster, fault, victim));
            }
            Fault::Restore
            | Fault::RestoreMinority
            | Fault::RestoreAll
            | Fault::LoseLastWrites
            | Fault::ReloadUnderLoad
            | Fault::MoveLeadersUnseen
            | Fault::StopWhatIsSafe => self.play(fault, world, victim),
        }
    }

    fn play(&mut self, fault: Fault, world: &mut World, victim: usize) {
        if matches!(fault, Fault::Restore | Fault::RestoreMinority | Fault::RestoreAll | Fault::LoseLastWrites) {
            self.bereft = Some(victim);
        }
        let neighbour = (victim + 1) % world.machines.len();
        let mut scenario = Scenario { world, dice: &mut self.dice };
        match fault {
            Fault::Restore => scenario.restore_some(&[victim]),
            Fault::RestoreMinority => scenario.restore_some(&[victim, neighbour]),
            Fault::RestoreAll => scenario.restore_all(),
            Fault::LoseLastWrites => scenario.lose_last_writes(victim),
            Fault::ReloadUnderLoad => scenario.reload_under_load(victim, self.is_gentle),
            Fault::MoveLeadersUnseen => scenario.move_leaders_unseen(victim),
            Fault::StopWhatIsSafe => scenario.stop_what_is_safe(victim),
            _ => unreachable!("{fault:?} takes one step"),
        }
    }
}

/// An operator's request may be refused, or be lost with the node that took it.
async fn operate(cluster: warren_replication::Cluster, fault: Fault, victim: usize) {
    let nodes = [format!("n{victim}")];
    let outcome = match fault {
        Fault::Remove => cluster.remove(&nodes).await,
        Fault::Drain => cluster.drain(&nodes, true).await,
        _ => cluster.rebalance().await,
    };
    info!("the operator hears {outcome:?}");
}

pub(crate) fn stop(world: &mut World, victim: usize) {
    let end = system::now() + STOP_LIMIT;
    world.machines[victim].ask_to_stop();
    while world.machines[victim].is_running() && system::now() < end {
        world.run_for(Duration::from_millis(10));
    }
    if world.machines[victim].is_running() {
        world.machines[victim].kill();
    }
}

fn both_ways(one: usize, other: usize) -> [Cut; 2] {
    [Cut::Bytes(one, other), Cut::Bytes(other, one)]
}
