//! One group on one node, and the adapters that fit it to openraft.

mod applier;
mod housekeeping;
mod local;
mod network;
mod replica;
mod state_machine;
mod store;
mod transfer;
pub(crate) mod types;
mod wire;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use self::applier::Applier;
pub(crate) use self::housekeeping::keep_house;
pub(crate) use self::local::Local;
pub(crate) use self::replica::{Replica, Status};
pub(crate) use self::transfer::receive as receive_snapshot;
use self::types::LeaderId;
use crate::log::record::Change;
use crate::node::Core;
use crate::{Block, BodyReader, GroupId, Live, NodeId, View, election};

/// What a group replicates.
pub trait Machine: Send + 'static {
    /// Applies a committed entry. It must not read the bodies: only their numbers and sizes are at hand.
    /// An error stops the node.
    fn apply(&mut self, index: u64, entry: &Block) -> io::Result<()>;
    /// The total size of the bodies that it still needs.
    fn live_bytes(&self) -> u64;
    /// Takes a quick copy of the state. The closure encodes it later, on another thread.
    fn freeze(&self) -> Box<dyn FnOnce() -> Image + Send>;
    /// Replaces the state with an [`Image::state`].
    fn restore(&mut self, state: &[u8]) -> io::Result<()>;
    /// Goes back to before the first entry, because the replica is about to be rebuilt.
    fn reset(&mut self);
}

/// A machine's state, for a checkpoint.
pub struct Image {
    /// All that [`Machine::restore`] needs.
    pub state: Vec<u8>,
    /// The bodies that this state still needs. All others so far can be deleted.
    pub live: Live,
}

/// This node's part in a group.
#[derive(Clone)]
pub struct Group(Engine);

#[derive(Clone)]
enum Engine {
    Replicated(Arc<Replica>),
    Local(Arc<Local>),
}

impl From<Arc<Replica>> for Group {
    fn from(replica: Arc<Replica>) -> Self {
        Self(Engine::Replicated(replica))
    }
}

impl From<Arc<Local>> for Group {
    fn from(local: Arc<Local>) -> Self {
        Self(Engine::Local(local))
    }
}

impl Group {
    /// The leader, if this node knows of one and can reach it.
    pub fn leader(&self) -> Option<NodeId> {
        match &self.0 {
            Engine::Replicated(replica) => election::working_leader(replica),
            Engine::Local(local) => Some(local.core.id),
        }
    }

    /// Says that somebody is waiting: if the group has no leader, it gets one ahead of the idle groups.
    pub fn seek_leader(&self) {
        if let Engine::Replicated(replica) = &self.0 {
            election::seek_leader(replica);
        }
    }

    /// The right to write, if this node leads and has applied all that earlier leaders committed.
    /// Use only one at a time.
    pub fn lead(&self) -> Option<Proposer> {
        match &self.0 {
            Engine::Replicated(replica) => {
                let leadership = replica.status.borrow().leadership(replica.id)?;
                Some(Proposer { group: self.clone(), leadership })
            }
            Engine::Local(_) => Some(Proposer { group: self.clone(), leadership: types::NOBODY }),
        }
    }

    /// Tells when [`Self::leader`] or [`Self::lead`] may have changed.
    pub fn watch(&self) -> LeaderWatch {
        match &self.0 {
            Engine::Replicated(replica) => LeaderWatch(Some(replica.status.subscribe()), replica.core.peers.view()),
            Engine::Local(local) => LeaderWatch(None, local.core.peers.view()),
        }
    }

    /// Reads the bodies of applied entries.
    pub fn bodies(&self) -> BodyReader {
        match &self.0 {
            Engine::Replicated(replica) => BodyReader::new(replica.core.log.clone(), replica.group),
            Engine::Local(local) => BodyReader::new(local.core.log.clone(), local.group),
        }
    }
}

/// Watches a group's votes, and the health of the nodes.
pub struct LeaderWatch(Option<watch::Receiver<Status>>, watch::Receiver<View>);

impl LeaderWatch {
    /// Waits for a change since the last call. Cancel safe.
    pub async fn changed(&mut self) {
        let status = async { self.0.as_mut()?.changed().await.ok() };
        tokio::select! {
            Some(()) = status => {}
            Ok(()) = self.1.changed() => {}
            else => std::future::pending().await,
        }
    }
}

/// Resolves to true once an entry is applied here. False means unknown: it may still be committed by another leader.
pub type Commit = BoxFuture<'static, bool>;

/// A group's only writer, for one leadership.
pub struct Proposer {
    group: Group,
    leadership: LeaderId,
}

impl Proposer {
    /// Whether its leadership lasts, as far as this node knows.
    pub fn is_current(&self) -> bool {
        match &self.group.0 {
            Engine::Replicated(replica) => replica.status.borrow().leadership(replica.id) == Some(self.leadership),
            Engine::Local(_) => true,
        }
    }

    /// Appends an entry. Entries keep their order, but one may be lost while a later one is committed.
    pub async fn propose(&mut self, command: &[u8], bodies: Vec<Bytes>) -> Commit {
        let block = |applier: &Applier| Block::entry(applier.number_bodies(bodies.len()), command, bodies);
        match &self.group.0 {
            Engine::Replicated(replica) => replica.propose(self.leadership, block(&replica.applier)).await,
            Engine::Local(local) => std::future::ready(local.commit(&block(&local.applier)).await).boxed(),
        }
    }
}

pub(crate) async fn remove(core: &Core, group: GroupId) {
    core.locals.lock().remove(&group);
    let replica = core.replicas.write().remove(&group);
    if let Some(replica) = replica {
        replica.close().await;
    }
    core.log.add(group, Change::Drop, Bytes::new());
}
