//! Whole nodes in one process, on simulated disks and real loopback links.
//!
//! This file has [`TestCluster`], which starts nodes, writes to one group and cuts the power. `network` cuts and slows
//! its links. Each other file tests one kind of fault or change.

mod catch_up;
mod damage;
mod disks;
mod failover;
mod idle;
mod links;
mod liveness;
mod membership;
mod moves;
mod network;
mod read_leases;
mod restores;
mod resume;
mod slow_links;
mod stale_leaders;
mod syncs;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::network::{Cuts, TestNetwork, Traffic};
use crate::log::Sizes;
use crate::testing::SimulatedDisk;
use crate::{
    AppliedFuture, Block, Group, GroupId, Machine, MachineImage, Node, PeerMessage, Peering, Proposer, Settings,
    StartError,
};

const SIZES: Sizes = Sizes { segment_bytes: 256 << 10, cache_bytes_max: 64 << 10, unsynced_bytes_max: 1 << 20 };
const DISK_FREE_MIN: u64 = 4 << 20;
const GROUP: GroupId = GroupId(7);

/// Keeps the bodies that come with the command `keep`, and no others.
#[derive(Clone, Default)]
pub(crate) struct TestMachine {
    kept: Arc<Mutex<BTreeMap<u64, u32>>>,
    /// A checkpoint is not encoded while a test holds this lock.
    encoder: Arc<tokio::sync::Mutex<()>>,
    was_frozen: Arc<AtomicBool>,
}

impl Machine for TestMachine {
    fn apply(&mut self, _: u64, entry: &Block) -> io::Result<()> {
        self.kept.lock().extend(entry.ids().zip(entry.sizes()).filter(|_| entry.command() == b"keep"));
        Ok(())
    }

    fn live_bytes(&self) -> u64 {
        self.kept.lock().values().copied().map(u64::from).sum()
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> MachineImage + Send> {
        let kept = self.kept.lock().clone();
        let encoder = self.encoder.clone();
        self.was_frozen.store(true, Ordering::Relaxed);
        Box::new(move || {
            drop(encoder.blocking_lock());
            MachineImage { state: postcard::to_stdvec(&kept).unwrap(), live: kept.into_iter().collect() }
        })
    }

    fn reset(&mut self) {
        self.kept.lock().clear();
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        *self.kept.lock() = postcard::from_bytes(state).map_err(io::Error::other)?;
        Ok(())
    }
}

pub(crate) async fn lone_node() -> Node {
    lone_node_on(&SimulatedDisk::default()).await
}

async fn lone_node_on(fs: &SimulatedDisk) -> Node {
    let settings = Settings {
        name: "alone".to_owned(),
        zone: None,
        fs: Arc::new(fs.clone()),
        peering: None,
        disk_free_bytes_min: 0,
        memory_bytes_max: None,
    };
    Node::start_with(settings, SIZES).await.unwrap()
}

/// The disk and the port of one node, which stay while the node is down.
struct TestSlot {
    name: String,
    /// The slots whose addresses the node lists as its peers.
    peers: Vec<usize>,
    fs: SimulatedDisk,
    port: std::net::TcpListener,
    running: Option<Running>,
}

struct Running {
    node: Node,
    root: Group,
    group: Group,
    machine: TestMachine,
    proposer: Option<Proposer>,
    messages: Arc<Mutex<Vec<PeerMessage>>>,
}

/// The initial members, usually three, and any nodes that join them.
struct TestCluster {
    /// Different in each cluster. Tests run side by side, and one may be given a port that the nodes of another still
    /// call.
    secret: String,
    slots: Vec<TestSlot>,
    rng: StdRng,
    kept: Vec<Bytes>,
    cuts: watch::Sender<Cuts>,
    traffic: Arc<Mutex<Traffic>>,
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), wait).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}

fn new_port() -> std::net::TcpListener {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    port.set_nonblocking(true).unwrap();
    port
}

impl TestCluster {
    async fn new() -> Self {
        Self::of(3).await
    }

    async fn of(initial_members: usize) -> Self {
        let mut cluster = Self {
            secret: format!("{:032x}", rand::random::<u128>()),
            slots: Vec::new(),
            rng: StdRng::seed_from_u64(1),
            kept: Vec::new(),
            cuts: watch::Sender::default(),
            traffic: Arc::default(),
        };
        let initial_members: Vec<_> = (0..initial_members).collect();
        for _ in &initial_members {
            cluster.add(&initial_members);
        }
        cluster.start(&initial_members).await;
        cluster
    }

    fn add(&mut self, peers: &[usize]) -> usize {
        let name = format!("n{}", self.slots.len());
        let peers = peers.to_vec();
        self.slots.push(TestSlot { name, peers, fs: SimulatedDisk::default(), port: new_port(), running: None });
        self.slots.len() - 1
    }

    /// Adds a node that knows only the first node, and waits until it is linked with all that run.
    async fn join(&mut self) -> usize {
        let number = self.add(&[0]);
        self.start(&[number]).await;
        self.await_links().await;
        number
    }

    async fn start(&mut self, numbers: &[usize]) {
        let started = join_all(numbers.iter().map(|&number| self.try_start(number)));
        let started = tokio::time::timeout(Duration::from_mins(1), started).await.expect("the nodes start");
        for (&number, running) in numbers.iter().zip(started) {
            self.slots[number].running = Some(running.unwrap());
        }
    }

    async fn try_start(&self, number: usize) -> Result<Running, StartError> {
        let slot = &self.slots[number];
        let peers = slot.peers.iter().map(|&peer| self.slots[peer].port.local_addr().unwrap().to_string()).collect();
        let listener = TcpListener::from_std(slot.port.try_clone().unwrap()).unwrap();
        let network = Arc::new(TestNetwork { listener, cuts: self.cuts.subscribe(), traffic: self.traffic.clone() });
        let settings = Settings {
            name: slot.name.clone(),
            zone: None,
            fs: Arc::new(slot.fs.clone()),
            peering: Some(Peering { network, peers, expect: None, secret: self.secret.clone() }),
            disk_free_bytes_min: DISK_FREE_MIN,
            memory_bytes_max: None,
        };
        let node = Node::start_with(settings, SIZES).await?;
        let machine = TestMachine::default();
        let initial_members = node.context().identity.lock().initial_members.clone();
        let root = node.open_root(Box::new(TestMachine::default())).await?;
        let group = node.open(GROUP, &initial_members, Box::new(machine.clone())).await?;
        let messages = Arc::<Mutex<Vec<_>>>::default();
        node.serve(Inbox(messages.clone()));
        node.expect_replicas([GROUP].into_iter());
        node.groups_known_up_to(GROUP).await;
        Ok(Running { node, root, group, machine, proposer: None, messages })
    }

    fn all_running(&self) -> impl Iterator<Item = &Running> {
        self.slots.iter().filter_map(|slot| slot.running.as_ref())
    }

    async fn await_links(&self) {
        let sees_all = |one: &Running| self.all_running().all(|other| one.node.view().borrow().is_up(other.node.id()));
        eventually("links between all", async || self.all_running().all(sees_all)).await;
    }

    fn cut_power(&mut self, numbers: &[usize]) {
        for &number in numbers {
            self.slots[number].fs.fail_from_step(0);
        }
        for &number in numbers {
            let slot = &mut self.slots[number];
            slot.fs = slot.fs.after_power_cut(&mut self.rng);
            slot.running = None;
        }
    }

    fn running(&self, number: usize) -> &Running {
        self.slots[number].running.as_ref().unwrap()
    }

    /// Runs `steps` while ignoring one running node, because that node may believe that it leads.
    async fn without<T>(&mut self, number: usize, steps: impl AsyncFnOnce(&mut Self) -> T) -> T {
        let ignored = self.slots[number].running.take();
        let outcome = steps(self).await;
        self.slots[number].running = ignored;
        outcome
    }

    async fn leader(&mut self) -> usize {
        let mut leader = None;
        let leads = |slot: &mut TestSlot| {
            slot.running.as_mut().is_some_and(|running| {
                running.group.request_leader();
                running.proposer =
                    running.proposer.take().filter(Proposer::is_current).or_else(|| running.group.lead());
                running.proposer.is_some()
            })
        };
        eventually("a leader", async || {
            leader = self.slots.iter_mut().position(leads);
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    /// Waits until every running initial member has a checkpoint of all so far, and has purged and synced its log.
    async fn checkpoint(&self) {
        for number in (0..3).filter(|&number| self.slots[number].running.is_some()) {
            self.expect_whole(number).await;
            let context = self.running(number).node.context();
            let purged = async || {
                context.replica(GROUP).unwrap().raft.trigger().snapshot().await.unwrap();
                context.log.inspect(GROUP, |stored| stored.entries.is_empty()).unwrap()
            };
            eventually("a purge", purged).await;
            // The second frame shows that the first was not torn.
            context.log.flush().await.unwrap();
            context.log.flush().await.unwrap();
        }
    }

    /// Has a node that was found to lead propose a body to keep.
    async fn propose(&mut self, leader: usize, body: impl Into<Bytes>) -> AppliedFuture {
        let proposer = self.slots[leader].running.as_mut().unwrap().proposer.as_mut().unwrap();
        proposer.propose(b"keep", vec![body.into()]).await
    }

    /// Commits `rounds` bodies to keep, each with `waste` bytes that are not kept.
    async fn write(&mut self, rounds: usize, waste: usize) {
        for _ in 0..rounds {
            let leader = self.leader().await;
            let body = Bytes::from(format!("body {}", self.kept.len()).repeat(50));
            let proposer = self.slots[leader].running.as_mut().unwrap().proposer.as_mut().unwrap();
            drop(proposer.propose(b"waste", vec![vec![0; waste].into()]).await);
            assert!(proposer.propose(b"keep", vec![body.clone()]).await.await);
            self.kept.push(body);
        }
    }

    async fn expect_whole(&self, number: usize) {
        let Running { machine, group, .. } = self.running(number);
        eventually("catching up", async || machine.kept.lock().len() == self.kept.len()).await;
        let ids: Vec<_> = machine.kept.lock().keys().copied().collect();
        assert!(group.bodies().read(&ids).await.unwrap().iter().flatten().eq(&self.kept));
    }
}

/// Keeps the peer messages that it is given. No group is ever unloaded.
#[derive(Default)]
struct Inbox(Arc<Mutex<Vec<PeerMessage>>>);

impl crate::GroupOwner for Inbox {
    fn receive(&self, _: crate::NodeId, _: GroupId, message: PeerMessage) {
        self.0.lock().push(message);
    }

    fn load(&self, _: GroupId) -> Option<tokio_util::sync::CancellationToken> {
        None
    }
}
