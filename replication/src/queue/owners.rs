//! Decides whether the client that has exclusive use of a queue is still there.
//!
//! A client whose node has failed reconnects to another, and asks for its exclusive queue or consumer again. To refuse
//! it because of its own earlier connection would end most clients for good. So a refusal stands only once the owner's
//! node has answered an RPC that was sent after the request came. Until then the request waits, for that answer or for
//! the node to be timed out.
//!
//! A leader times a node out by its own view. So if it reaches a node that this one cannot, that counts as an answer
//! too.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_machine::catalog::Command;
use warren_machine::{Boot, NodeId, Origin, QueueId, Version};
use warren_raft::{Group, GroupId};

use super::{QueueHandle, QueueServices};
use crate::context::TICK;
use crate::error::{QueueError, Unavailable};
use crate::ids::{to_machine_id, to_raft_id};
use crate::quorum_timeout::with_quorum_timeout;
use crate::rpc::{Rpc, RpcError};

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
    /// Longer than the limit of the [`CurrentBoot`] that it leads to.
    const LIMIT: Duration = Duration::from_secs(3);
    type Answer = bool;
}

/// Asks a queue's leader for the nodes whose consumers keep a new one out.
#[derive(Serialize, Deserialize)]
pub(crate) struct ConflictingConsumers {
    pub(crate) queue: QueueId,
    pub(crate) exclusive: bool,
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

/// Registers the RPCs about nodes. The table of replicas answers [`ConflictingConsumers`].
pub(crate) fn serve(services: &Arc<QueueServices>) {
    let boot = services.context.origin.boot;
    services.rpc.answer(move |CurrentBoot| ready(boot));
    services
        .rpc
        .answer_with(services.clone(), |services, Reaches(origin)| async move { reaches(&services, origin).await });
}

/// Whether this boot of a node answers now.
async fn reaches(services: &QueueServices, origin: Origin) -> bool {
    match services.rpc.ask(origin.node, &CurrentBoot).await {
        Ok(boot) => boot == origin.boot,
        // A node of an older release, or a busy one, has at least shown that it runs.
        Err(RpcError::NotUnderstood | RpcError::Busy) => services
            .context
            .view
            .borrow()
            .member(to_raft_id(origin.node))
            .is_some_and(|member| member.boot == origin.boot.0),
        Err(RpcError::Down | RpcError::Late | RpcError::TooLarge) => false,
    }
}

/// Whether this boot of a node answers this node, or the `leader` that would time it out.
async fn is_alive(services: &QueueServices, origin: Origin, leader: Option<NodeId>) -> bool {
    if reaches(services, origin).await {
        return true;
    }
    match leader {
        Some(leader) if leader != services.context.origin.node => {
            services.rpc.ask(leader, &Reaches(origin)).await == Ok(true)
        }
        _ => false,
    }
}

/// Waits until the `owner` of an exclusive queue has answered, or this node's catalog no longer has the queue.
pub(crate) async fn await_owner(services: &QueueServices, queue: QueueId, owner: Origin) -> Result<(), Unavailable> {
    let context = &services.context;
    let answered = async {
        loop {
            let leader = context.node.group(GroupId::ROOT).as_ref().and_then(Group::leader).map(to_machine_id);
            if is_alive(services, owner, leader).await {
                return;
            }
            sleep(TICK).await;
        }
    };
    let deleted = services.catalog.wait_until(|catalog| catalog.queue_by_id(queue).is_none());
    let decided = async {
        tokio::select! {
            () = answered => {}
            () = deleted => {}
        }
    };
    let unavailable = |_| Unavailable::new("an exclusive queue", &[to_raft_id(owner.node)], &context.view.borrow());
    with_quorum_timeout(decided).await.map_err(unavailable)
}

impl QueueHandle {
    /// Whether messages wait for an exclusive queue whose node has been silent to this one for as long as it takes to
    /// time a node out. If only their link is cut, no other node times it out, so this one must delete the queue.
    pub(crate) fn waits_for_absent_owner(&self) -> bool {
        let session = self.session();
        let is_absent = |&node: &_| session.context.view.borrow().member(node).is_some_and(|member| member.absent);
        session.to.is_exclusive && session.to.replicas().iter().all(is_absent) && session.has_pending_bodies()
    }

    /// Deletes an exclusive queue whose owner is out of reach, and releases the publishers that wait for it.
    pub(crate) fn abandon(&self) {
        let services = self.services();
        let command = if services.context.codec.version() >= Version::V2 {
            Command::AbandonQueue(self.id())
        } else {
            Command::DeleteQueue(self.id())
        };
        services.catalog.session().tell(command);
        self.session().end();
    }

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
        with_quorum_timeout(decided).await.map_err(|_| self.session().unavailable())
    }

    /// Returns `None` while the conflict is undecided.
    async fn check_conflict(&self, exclusive: bool) -> Option<Conflict> {
        let services = self.services();
        let leader = to_machine_id(self.session().leader());
        let origins = match services.rpc.ask(leader, &ConflictingConsumers { queue: self.id(), exclusive }).await {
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
            origins.into_iter().map(|origin| is_alive(services, origin, Some(leader))).collect();
        while let Some(is_alive) = answers.next().await {
            if is_alive {
                return Some(Conflict::Stands);
            }
        }
        None
    }
}
