//! The machines, network and clients of a run, and the loop that advances them.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use warren_replication::Cluster;

use crate::checks::Replicas;
use crate::clients::Clients;
use crate::logging;
use crate::machine::executor::Executor;
use crate::machine::network::Network;
use crate::machine::{EPOCH, Machine, system};

/// Time advances in these steps. Within a step, code takes no time.
const TICK: Duration = Duration::from_millis(2);
/// How often the replicas' states are compared.
const COMPARISON_PERIOD: Duration = Duration::from_millis(250);

pub(crate) struct Simulation {
    pub(crate) machines: Vec<Machine>,
    pub(crate) network: Network,
    pub(crate) clients: Clients,
    pub(crate) replicas: Replicas,
    initial_members: usize,
    /// Runs the clients, which read the true time and never crash.
    executor: Executor,
    compared_at: Duration,
}

impl Simulation {
    pub(crate) fn new(initial_members: usize) -> Self {
        let mut sim = Self {
            machines: Vec::new(),
            network: Network::default(),
            clients: Clients::default(),
            replicas: Replicas::default(),
            initial_members,
            executor: Executor::new(),
            compared_at: Duration::ZERO,
        };
        for _ in 0..initial_members {
            sim.add_machine();
        }
        sim
    }

    pub(crate) fn add_machine(&mut self) {
        let number = self.machines.len();
        let client_network = self.clients.client_network.clone();
        let mut machine = Machine::new(number, self.initial_members, self.network.clone(), client_network);
        self.clients.history.lock().add_disk(machine.disk.clone());
        machine.end_faults();
        self.machines.push(machine);
    }

    pub(crate) fn spawn(&self, client: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.executor.spawn(client)
    }

    /// Ends every fault, and starts every node.
    pub(crate) fn end_faults(&mut self) {
        self.network.end_faults();
        self.machines.iter_mut().for_each(Machine::end_faults);
    }

    /// Spawns a task on each of these nodes, once that node has started. Returns the first result, or `None` after
    /// `limit`.
    pub(crate) fn first_answer<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        machines: &[usize],
        limit: Duration,
        task: impl Fn(Cluster) -> F,
    ) -> Option<T> {
        let (answer, mut answers) = mpsc::channel(1);
        let mut unasked = machines.to_vec();
        let end = system::now() + limit;
        while answers.is_empty() && system::now() < end {
            for machine in unasked.extract_if(.., |&mut machine| self.machines[machine].cluster().is_some()) {
                self.machines[machine].spawn_in_node(|cluster| send_outcome(task(cluster), answer.clone()));
            }
            self.step();
        }
        answers.try_recv().ok()
    }

    /// Runs until a consumer that is quick enough for a lookahead gets a message. Returns its machine, or `None` after
    /// `limit`.
    pub(crate) fn await_quick_consumer(&mut self, limit: Duration) -> Option<usize> {
        let end = system::now() + limit;
        *self.clients.quick_consumer_on.lock() = None;
        while self.clients.quick_consumer_on.lock().is_none() && system::now() < end {
            self.step();
        }
        *self.clients.quick_consumer_on.lock()
    }

    fn step(&mut self) {
        system::advance(TICK);
        for link in self.network.deliver_due() {
            self.clients.client_network.record_saturated(link, TICK);
        }
        for machine in &mut self.machines {
            machine.step(TICK);
        }
        logging::set_current_machine(None);
        system::set_clocks(system::now(), EPOCH + system::now());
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

/// Runs `task` and sends its result, but drops the task once the receiver is gone.
async fn send_outcome<T>(task: impl Future<Output = T>, answer: mpsc::Sender<T>) {
    tokio::select! {
        outcome = task => drop(answer.try_send(outcome)),
        () = answer.closed() => {}
    }
}
