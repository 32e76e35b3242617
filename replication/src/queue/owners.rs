//! Whether the client that has exclusive use of a queue is still there.
//!
//! A client whose node has failed reconnects to another, and asks for its exclusive queue or consumer again. To refuse
//! it because of its own earlier connection would end most clients for good. So a refusal stands only once the owner's
//! node has answered a question that was asked after the request came. Until then the request waits, for that answer or
//! for the node to be given up.
//!
//! A leader gives a node up by its own view. If it reaches a node that this one cannot, that counts as an answer too.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_machine::{Boot, NodeId, Origin, QueueId};
use warren_raft::{Group, GroupId};

use super::QueueHandle;
use crate::context::{NodeContext, TICK};
use crate::group_machine::{to_machine_id, to_raft_id};
use crate::quorum_timeout::with_quorum_timeout;
use crate::{Cluster, QueueError, Rpc, RpcError, Unavailable};

/// Asks a node which of its boots is running.
#[derive(Serialize, Deserialize)]
struct CurrentBoot;

impl Rpc for CurrentBoot {
    const TOPIC: &'static str = "current-boot";
    type Answer = Boot;
}

/// Asks a node whether this boot of another answers it.
#[derive(Serialize, Deserialize)]
struct Reaches(Origin);

impl Rpc for Reaches {
    const TOPIC: &'static str = "reaches";
    /// Longer than the question that it leads to.
    const LIMIT: Duration = Duration::from_secs(3);
    type Answer = bool;
}

/// Asks a queue's leader for the nodes whose consumers keep a new one out.
#[derive(Serialize, Deserialize)]
struct ConflictingConsumers {
    queue: QueueId,
    exclusive: bool,
}

impl Rpc for ConflictingConsumers {
    const TOPIC: &'static str = "conflicting-consumers";
    type Answer = Vec<Origin>;
}

/// How a wait for the consumers that keep a new one out has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    /// One of them is on a node that answers.
    Stands,
    /// There are none any more.
    Over,
}

/// Has this node answer the questions of this module.
pub(crate) fn serve(hub: &Arc<NodeContext>) {
    let boot = hub.origin.boot;
    hub.answer(move |CurrentBoot| ready(boot));

    let weak = Arc::downgrade(hub);
    hub.answer(move |Reaches(origin)| {
        let hub = weak.upgrade();
        async move {
            match hub {
                Some(hub) => reaches(&hub, origin).await,
                None => false,
            }
        }
    });

    let weak = Arc::downgrade(hub);
    hub.answer(move |ConflictingConsumers { queue, exclusive }| {
        // A queue with consumers is never unloaded.
        let replica = weak.upgrade().and_then(|hub| hub.roster.loaded(queue));
        let origins = replica.map(|replica| replica.service.look(|queue| queue.conflicting_consumers(exclusive)));
        ready(origins.unwrap_or_default())
    });
}

/// Whether this boot of a node answers now.
async fn reaches(hub: &Arc<NodeContext>, origin: Origin) -> bool {
    match hub.ask(origin.node, &CurrentBoot).await {
        Ok(boot) => boot == origin.boot,
        // A node of an older release, or a busy one, has at least shown that it runs.
        Err(RpcError::NotUnderstood | RpcError::Busy) => {
            hub.view.borrow().member(to_raft_id(origin.node)).is_some_and(|member| member.boot == origin.boot.0)
        }
        Err(RpcError::Down | RpcError::Late | RpcError::TooLarge) => false,
    }
}

/// Whether this boot of a node answers this node, or the `leader` that would give it up.
async fn is_alive(hub: &Arc<NodeContext>, origin: Origin, leader: Option<NodeId>) -> bool {
    if reaches(hub, origin).await {
        return true;
    }
    match leader {
        Some(leader) if leader != hub.origin.node => hub.ask(leader, &Reaches(origin)).await == Ok(true),
        _ => false,
    }
}

impl Cluster {
    /// Waits until the `owner` of an exclusive queue has answered, or this node's catalog no longer has the queue.
    pub async fn await_owner(&self, queue: QueueId, owner: Origin) -> Result<(), Unavailable> {
        let hub = &self.hub;
        let answered = async {
            loop {
                let leader = hub.node.group(GroupId::ROOT).as_ref().and_then(Group::leader).map(to_machine_id);
                if is_alive(hub, owner, leader).await {
                    return;
                }
                sleep(TICK).await;
            }
        };
        let deleted = async {
            let mut changes = self.catalog_changes();
            while self.last_known_catalog().queue_by_id(queue).is_some() && changes.changed().await.is_ok() {}
        };
        let decided = async {
            tokio::select! {
                () = answered => {}
                () = deleted => {}
            }
        };
        let unavailable = |_| Unavailable::new("an exclusive queue", &[to_raft_id(owner.node)], &hub.view.borrow());
        with_quorum_timeout(decided).await.map_err(unavailable)
    }
}

impl QueueHandle {
    /// Waits until it is decided whether other consumers keep out a new one, which is `exclusive` or not.
    pub async fn await_conflict(&self, exclusive: bool) -> Result<Conflict, Unavailable> {
        let decided = async {
            loop {
                if let Some(conflict) = self.check_conflict(exclusive).await {
                    return conflict;
                }
                sleep(TICK).await;
            }
        };
        with_quorum_timeout(decided).await.map_err(|_| self.0.unavailable())
    }

    /// `None` while that is undecided.
    async fn check_conflict(&self, exclusive: bool) -> Option<Conflict> {
        let hub = &self.0.hub;
        let leader = to_machine_id(self.0.leader());
        let origins = match hub.ask(leader, &ConflictingConsumers { queue: self.id(), exclusive }).await {
            Ok(origins) => origins,
            // A leader of an older release cannot tell whose the consumers are.
            Err(RpcError::NotUnderstood) => return Some(Conflict::Stands),
            // The leader may have failed too. Any operation makes the session find the next one.
            Err(_) => {
                let is_gone = matches!(self.inspect().await, Err(QueueError::Refused(_)));
                return is_gone.then_some(Conflict::Over);
            }
        };
        if origins.is_empty() {
            return Some(Conflict::Over);
        }
        let mut answers: FuturesUnordered<_> =
            origins.into_iter().map(|origin| is_alive(hub, origin, Some(leader))).collect();
        while let Some(is_alive) = answers.next().await {
            if is_alive {
                return Some(Conflict::Stands);
            }
        }
        None
    }
}
