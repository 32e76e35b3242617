//! Whole nodes in one process, on simulated disks and real loopback links.

mod cable;
mod catch_up;
mod damage;
mod disks;
mod failover;
mod links;
mod liveness;
mod moves;
mod rest;
mod restores;
mod roster;
mod slow_links;
mod stale_leaders;
mod syncs;
mod waking;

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

use self::cable::{Cable, Cuts, Traffic};
use crate::fs::simulated::SimulatedDisk;
use crate::log::Sizes;
use crate::{
    Block, Commit, Group, GroupId, Machine, MachineImage, Node, Note, Peering, Proposer, Settings, StartError,
};

const SIZES: Sizes = Sizes { segment_bytes: 256 << 10, cache_bytes_max: 64 << 10, unsynced_bytes_max: 1 << 20 };
const DISK_FREE_MIN: u64 = 4 << 20;
const GROUP: GroupId = GroupId(7);

/// Keeps the bodies that come with the command `keep`, and no others.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    kept: Arc<Mutex<BTreeMap<u64, u32>>>,
    /// A checkpoint is not encoded while a test holds this.
    encoder: Arc<tokio::sync::Mutex<()>>,
    was_frozen: Arc<AtomicBool>,
}

impl Machine for Journal {
    fn apply(&mut self, _: u64, entry: &Block) -> io::Result<()> {
        self.kept.lock().extend(entry.ids().zip(entry.sizes()).filter(|_| entry.command() == b"keep"));
        Ok(())
    }

    fn live_bytes(&self) -> u64 {
        self.kept.lock().values().copied().map(u64::from).sum()
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> MachineImage + Send> {
        let (kept, encoder) = (self.kept.lock().clone(), self.encoder.clone());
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

/// A place for a node. It keeps its port while the node is down.
struct Seat {
    name: String,
    /// The seats whose addresses it lists.
    peers: Vec<usize>,
    fs: SimulatedDisk,
    port: std::net::TcpListener,
    running: Option<Running>,
}

struct Running {
    node: Node,
    root: Group,
    group: Group,
    journal: Journal,
    proposer: Option<Proposer>,
    notes: Arc<Mutex<Vec<Note>>>,
}

/// Three founders, and any that join them.
struct Trio {
    seats: Vec<Seat>,
    dice: StdRng,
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

impl Trio {
    async fn new() -> Self {
        Self::of(3).await
    }

    async fn of(founders: usize) -> Self {
        let (seats, kept, cuts, traffic) = Default::default();
        let mut trio = Self { seats, dice: StdRng::seed_from_u64(1), kept, cuts, traffic };
        let founders: Vec<_> = (0..founders).collect();
        for _ in &founders {
            trio.add(&founders);
        }
        trio.start(&founders).await;
        trio
    }

    fn add(&mut self, peers: &[usize]) -> usize {
        let (name, peers) = (format!("n{}", self.seats.len()), peers.to_vec());
        self.seats.push(Seat { name, peers, fs: SimulatedDisk::default(), port: new_port(), running: None });
        self.seats.len() - 1
    }

    /// Adds a node that knows only the first founder, and waits until it is linked with all that run.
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
            self.seats[number].running = Some(running.unwrap());
        }
    }

    async fn try_start(&self, number: usize) -> Result<Running, StartError> {
        let seat = &self.seats[number];
        let peers = seat.peers.iter().map(|&peer| self.seats[peer].port.local_addr().unwrap().to_string()).collect();
        let listener = TcpListener::from_std(seat.port.try_clone().unwrap()).unwrap();
        let network = Arc::new(Cable { listener, cuts: self.cuts.subscribe(), traffic: self.traffic.clone() });
        let settings = Settings {
            name: seat.name.clone(),
            zone: None,
            fs: Arc::new(seat.fs.clone()),
            peering: Some(Peering { network, peers, expect: None, secret: "s".repeat(24) }),
            disk_free_bytes_min: DISK_FREE_MIN,
            memory_bytes_max: None,
        };
        let (node, journal) = (Node::start_with(settings, SIZES).await?, Journal::default());
        let founders = node.core().identity.lock().founders.clone();
        let root = node.open_root(Box::new(Journal::default())).await?;
        let group = node.open(GROUP, &founders, Box::new(journal.clone())).await?;
        let notes = Arc::<Mutex<Vec<_>>>::default();
        node.serve(Inbox(notes.clone()));
        node.expect_replicas([GROUP].into_iter());
        node.groups_known_up_to(GROUP).await;
        Ok(Running { node, root, group, journal, proposer: None, notes })
    }

    fn all_running(&self) -> impl Iterator<Item = &Running> {
        self.seats.iter().filter_map(|seat| seat.running.as_ref())
    }

    async fn await_links(&self) {
        let sees_all = |one: &Running| self.all_running().all(|other| one.node.view().borrow().is_up(other.node.id()));
        eventually("links between all", async || self.all_running().all(sees_all)).await;
    }

    fn cut_power(&mut self, numbers: &[usize]) {
        for &number in numbers {
            self.seats[number].fs.fail_from_step(0);
        }
        for &number in numbers {
            let seat = &mut self.seats[number];
            (seat.fs, seat.running) = (seat.fs.after_power_cut(&mut self.dice), None);
        }
    }

    fn running(&self, number: usize) -> &Running {
        self.seats[number].running.as_ref().unwrap()
    }

    /// Leaves a node that runs out of some steps, because it may believe that it leads.
    async fn without<T>(&mut self, number: usize, steps: impl AsyncFnOnce(&mut Self) -> T) -> T {
        let ignored = self.seats[number].running.take();
        let outcome = steps(self).await;
        self.seats[number].running = ignored;
        outcome
    }

    async fn leader(&mut self) -> usize {
        let mut leader = None;
        let leads = |seat: &mut Seat| {
            seat.running.as_mut().is_some_and(|it| {
                it.group.request_leader();
                it.proposer = it.proposer.take().filter(Proposer::is_current).or_else(|| it.group.lead());
                it.proposer.is_some()
            })
        };
        eventually("a leader", async || {
            leader = self.seats.iter_mut().position(leads);
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    /// Waits until every running founder has a checkpoint of all so far, and has purged and synced its log.
    async fn checkpoint(&self) {
        for number in (0..3).filter(|&number| self.seats[number].running.is_some()) {
            self.expect_whole(number).await;
            let core = self.running(number).node.core();
            let purged = async || {
                core.replica(GROUP).unwrap().raft.trigger().snapshot().await.unwrap();
                core.log.inspect(GROUP, |stored| stored.entries.is_empty()).unwrap()
            };
            eventually("a purge", purged).await;
            // The second frame shows that the first was not torn.
            core.log.flush().await.unwrap();
            core.log.flush().await.unwrap();
        }
    }

    /// Has a node that was found to lead propose a body to keep.
    async fn propose(&mut self, leader: usize, body: impl Into<Bytes>) -> Commit {
        let proposer = self.seats[leader].running.as_mut().unwrap().proposer.as_mut().unwrap();
        proposer.propose(b"keep", vec![body.into()]).await
    }

    /// Commits `rounds` bodies to keep, each with `waste` bytes that are not kept.
    async fn write(&mut self, rounds: usize, waste: usize) {
        for _ in 0..rounds {
            let (leader, body) = (self.leader().await, Bytes::from(format!("body {}", self.kept.len()).repeat(50)));
            let proposer = self.seats[leader].running.as_mut().unwrap().proposer.as_mut().unwrap();
            drop(proposer.propose(b"waste", vec![vec![0; waste].into()]).await);
            assert!(proposer.propose(b"keep", vec![body.clone()]).await.await);
            self.kept.push(body);
        }
    }

    async fn expect_whole(&self, number: usize) {
        let Running { journal, group, .. } = self.running(number);
        eventually("catching up", async || journal.kept.lock().len() == self.kept.len()).await;
        let ids: Vec<_> = journal.kept.lock().keys().copied().collect();
        assert!(group.bodies().read(&ids).await.unwrap().iter().flatten().eq(&self.kept));
    }
}

/// Keeps the notes that it is given. No group is ever unloaded.
#[derive(Default)]
struct Inbox(Arc<Mutex<Vec<Note>>>);

impl crate::GroupOwner for Inbox {
    fn receive(&self, _: crate::NodeId, _: GroupId, note: Note) {
        self.0.lock().push(note);
    }

    fn load(&self, _: GroupId) -> Option<tokio_util::sync::CancellationToken> {
        None
    }
}
