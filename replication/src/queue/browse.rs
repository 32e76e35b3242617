//! Reads a queue's messages without taking them, by asking its leader. Nothing is written, and the queue does not count
//! as used.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_machine::queue::{Listed, Location, Part, Position, Queue, Refusal, Stored, cost};
use warren_machine::{MessageId, QueueId};
use warren_raft::{BodyReader, Group, StorageError};

use super::forwarder::budget::Account;
use super::forwarder::delay::HandoffDelay;
use super::{QueueHandle, QueueMachine};
use crate::error::QueueError;
use crate::ids::to_machine_id;
use crate::quorum_timeout::{QUORUM_TIMEOUT, timeout_while};
use crate::rpc::Rpc;

/// A page ends early once its messages come to this much, however little of them is wanted.
const READ_BYTES_MAX: u64 = 8 << 20;
/// While no replica leads, all are asked again this often.
const ASK_PAUSE: Duration = Duration::from_millis(50);

/// Which page is wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    /// The part of the queue to list.
    pub part: Part,
    /// Where the page starts.
    pub from: Position,
    /// The most messages that the page may have.
    pub count: usize,
    /// Leaves out the messages that arrived after this one.
    pub newest: Option<MessageId>,
    /// Leaves out all but these ready messages.
    pub only: Option<Vec<MessageId>>,
    /// How much of each body is wanted, after its properties. With `None`, no message is read at all.
    pub body_bytes_max: Option<usize>,
}

/// Consecutive messages of one part of a queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    /// The messages. They may be fewer than were asked for, even if more follow.
    pub previews: Vec<Preview>,
    /// Where the next page starts, if there is one.
    pub next: Option<Position>,
    /// How many messages the whole part has.
    pub total: u64,
    /// The newest message so far. Pass it in the next [`Query`] to leave out later arrivals.
    pub newest: MessageId,
}

/// One message of a [`Page`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    /// Which message it is, and where in the queue.
    pub listed: Listed,
    /// The start of its stored form, with at least as much as was wanted.
    pub bytes: Bytes,
    /// The name of the queue that it is on its way to, unless that has been deleted.
    pub target: Option<String>,
    /// What keeps it in the outbox, if anything does.
    pub handoff_delay: Option<HandoffDelay>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Browse(pub(crate) QueueId, pub(crate) Query);

impl Rpc for Browse {
    const TOPIC: &str = "browse";
    const LIMIT: Duration = Duration::from_secs(10);
    const HAS_LARGE_ANSWER: bool = true;
    /// Only the leader answers with a page.
    type Answer = Option<Page>;
}

impl QueueHandle {
    /// One page of its messages. It shows all that any client has been told before the call.
    pub async fn browse(&self, query: Query) -> Result<Page, QueueError> {
        let services = self.services();
        let request = Browse(self.id(), query);
        let ask_replicas = async {
            while services.catalog.read().queue_by_id(self.id()).is_some() {
                let replicas = self.session().to.replicas();
                let mut answers: FuturesUnordered<_> =
                    replicas.iter().map(|&it| services.rpc.ask(to_machine_id(it), &request)).collect();
                while let Some(answer) = answers.next().await {
                    if let Ok(Some(page)) = answer {
                        return Ok(page);
                    }
                }
                sleep(ASK_PAUSE).await;
            }
            Err(Refusal::Gone.into())
        };
        let is_in_transit = || self.session().to.replicas().iter().any(|&node| services.rpc.is_in_transit(node));
        let (page, _) = timeout_while(QUORUM_TIMEOUT, ask_replicas, is_in_transit).await;
        page.map_err(|_| self.session().unavailable())?
    }
}

/// Reads one page from this node's replica. Returns `None` unless that replica leads.
pub(crate) async fn read_page(machine: &QueueMachine, group: &Group, query: &Query) -> Option<Page> {
    if group.lead().is_none() {
        group.request_leader();
        return None;
    }
    let mut page = machine.read(|queue| list(queue, query));
    if let Some(body_bytes_max) = query.body_bytes_max {
        let bytes = page.previews.iter().map(|preview| cost(preview.listed.message.stored.size.into())).sum();
        let _permit = Account::new(&machine.services.read_budget).acquire(bytes).await;
        if let Err(error) = read_bodies(group.bodies(), &mut page.previews).await {
            machine.services.context.node.fatal().stop_node(error);
            return None;
        }
        for preview in &mut page.previews {
            preview.explain(machine);
            preview.bytes.truncate(wanted_bytes(preview.listed.message.stored, body_bytes_max));
        }
    }
    Some(page)
}

fn list(queue: &Queue, query: &Query) -> Page {
    let rest: Box<dyn Iterator<Item = Listed>> = match &query.only {
        Some(ids) => Box::new(queue.find_ready(ids).into_iter().filter(|it| it.position() >= query.from)),
        None => Box::new(queue.list(query.part, query.from, query.newest.unwrap_or(queue.newest()))),
    };
    let mut rest = rest.peekable();
    let mut previews = Vec::new();
    let mut bytes = 0;
    while let Some(listed) = rest.next_if(|_| previews.len() < query.count && bytes < READ_BYTES_MAX) {
        bytes += query.body_bytes_max.map_or(0, |_| cost(listed.message.stored.size.into()));
        previews.push(Preview { listed, bytes: Bytes::new(), target: None, handoff_delay: None });
    }
    let next = rest.peek().map(Listed::position);
    let total = queue.load_of(query.part).messages;
    Page { previews, next, total, newest: queue.newest() }
}

/// Reads the body of each preview, and drops the previews whose messages have left the queue meanwhile.
async fn read_bodies(mut reader: BodyReader, previews: &mut Vec<Preview>) -> Result<(), StorageError> {
    let id = |preview: &Preview| preview.listed.message.stored.id.0;
    let mut ids: Vec<_> = previews.iter().map(id).collect();
    ids.sort_unstable();
    ids.dedup();
    let bodies = reader.read(&ids).await?;
    previews.retain_mut(|preview| {
        let body = &bodies[ids.partition_point(|&other| other < id(preview))];
        if let Some(bytes) = body {
            preview.bytes = bytes.clone();
        }
        body.is_some()
    });
    Ok(())
}

fn wanted_bytes(stored: Stored, body_bytes_max: usize) -> usize {
    stored.head_bytes().map_or(usize::MAX, |head| body_bytes_max.saturating_add(head.into()))
}

impl Preview {
    fn explain(&mut self, source: &QueueMachine) {
        match self.listed.place {
            Location::Waiting(item, None) => self.handoff_delay = HandoffDelay::of_unrouted(source, item, &self.bytes),
            Location::Waiting(_, Some(target)) => {
                let Some(record) = source.services.catalog.read().latest_queue(target).cloned() else { return };
                self.handoff_delay = HandoffDelay::of_routed(source, &record);
                self.target = Some(record.name);
            }
            Location::Ready | Location::Unacked(..) | Location::Delayed(_) => {}
        }
    }
}
