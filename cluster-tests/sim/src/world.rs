//! Everything that exists in a run, and the loop that moves it on.

use std::time::Duration;

use tokio::task::JoinHandle;

use crate::checks::Replicas;
use crate::clients::Clients;
use crate::journal;
use crate::machine::executor::Executor;
use crate::machine::network::Network;
use crate::machine::{EPOCH, Machine, system};

/// Time moves in these steps. Within one, code takes no time.
const TICK: Duration = Duration::from_millis(2);
/// How often the replicas' states are compared.
const COMPARISON_PERIOD: Duration = Duration::from_millis(250);

pub(crate) struct World {
    pub(crate) machines: Vec<Machine>,
    pub(crate) network: Network,
    pub(crate) clients: Clients,
    pub(crate) replicas: Replicas,
    founders: usize,
    /// Runs the clients, whose clocks are true and who never fail.
    executor: Executor,
    compared_at: Duration,
}

impl World {
    pub(crate) fn new(founders: usize) -> Self {
        let (machines, network, clients, replicas, compared_at) = Default::default();
        let mut world = Self { machines, network, clients, replicas, founders, executor: Executor::new(), compared_at };
        (0..founders).for_each(|_| world.add_machine());
        world
    }

    pub(crate) fn add_machine(&mut self) {
        let (number, doors) = (self.machines.len(), self.clients.doors.clone());
        let mut machine = Machine::new(number, self.founders, self.network.clone(), doors);
        self.clients.ledger.lock().add_witness(machine.disk.clone());
        machine.mend();
        self.machines.push(machine);
    }

    pub(crate) fn spawn(&self, client: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.executor.spawn(client)
    }

    fn step(&mut self) {
        system::advance(TICK);
        self.network.carry();
        self.machines.iter_mut().for_each(|machine| machine.step(TICK));
        journal::set_speaker(None);
        system::show(system::now(), EPOCH + system::now());
        self.executor.run_tasks();
        if system::now() >= self.compared_at + COMPARISON_PERIOD {
            self.compared_at = system::now();
            self.replicas.compare(&self.machines);
        }
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        let end = system::now() + time;
        while system::now() < end {
            self.step();
        }
    }
}
