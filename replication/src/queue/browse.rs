//! Looks at a queue's messages, by asking its leader. Nothing is written, and the queue does not count as used.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use warren_machine::queue::{Listed, Location, Part, Position, Queue, Refusal, Stored, cost};
use warren_machine::{MessageId, QueueId};
use warren_raft::{BodyReader, StorageError};

use super::forwarder::budget::Account;
use super::forwarder::delay::HandoffDelay;
use super::{QueueHandle, QueueMachine};
use crate::context::NodeContext;
use crate::group_machine::to_machine_id;
use crate::{QUORUM_TIMEOUT, QueueError, Rpc};

/// A page ends early once its messages come to this much, however little of them is wanted.
const READ_BYTES_MAX: u64 = 8 << 20;
/// While no replica leads, they are asked again this often.
const ASK_PAUSE: Duration = Duration::from_millis(50);

/// Which page is wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    /// Of which part.
    pub part: Part,
    /// Where it starts.
    pub from: Position,
    /// How many messages it may have.
    pub count: usize,
    /// Leaves out those that came in after this one.
    pub newest: Option<MessageId>,
    /// Leaves out all but these ready messages.
    pub only: Option<Vec<MessageId>>,
    /// How much of each body is wanted, after its properties. With `None`, no message is read at all.
    pub body_bytes_max: Option<usize>,
}

/// Consecutive messages of one part of a queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    /// They may be fewer than were asked for, though more follow.
    pub glimpses: Vec<Preview>,
    /// Where the next page starts, if there is one.
    pub next: Option<Position>,
    /// How many messages the whole part has.
    pub total: u64,
    /// What keeps later pages to the messages that the queue had by now.
    pub newest: MessageId,
}

/// One message of a [`Page`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    /// Which it is, and where.
    pub listed: Listed,
    /// The start of its stored form, with at least as much as was wanted.
    pub bytes: Bytes,
    /// The name of the queue that it is on its way to, unless that has been deleted.
    pub target: Option<String>,
    /// What keeps it in the outbox, if anything does.
    pub hold_up: Option<HandoffDelay>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Browse(QueueId, Query);

impl Rpc for Browse {
    const TOPIC: &str = "browse";
    const LIMIT: Duration = Duration::from_secs(10);
    /// Only the leader has one.
    type Answer = Option<Page>;
}

impl QueueHandle {
    /// One page of its messages. It shows all that any client has been told before the call.
    pub async fn browse(&self, query: Query) -> Result<Page, QueueError> {
        let (hub, question) = (&self.0.hub, Browse(self.id(), query));
        let ask_until_led = async {
            while hub.catalog_replica().read().queue_by_id(self.id()).is_some() {
                let replicas = self.0.to.replicas();
                let mut answers: FuturesUnordered<_> =
                    replicas.iter().map(|&it| hub.ask(to_machine_id(it), &question)).collect();
                while let Some(answer) = answers.next().await {
                    if let Ok(Some(page)) = answer {
                        return Ok(page);
                    }
                }
                sleep(ASK_PAUSE).await;
            }
            Err(Refusal::Gone.into())
        };
        timeout(QUORUM_TIMEOUT, ask_until_led).await.map_err(|_| self.0.unavailable())?
    }
}

/// Has this node answer for the queues that it leads.
pub(crate) fn serve(hub: &Arc<NodeContext>) {
    let answerer = hub.clone();
    hub.answer(move |question| answer(answerer.clone(), question));
}

async fn answer(hub: Arc<NodeContext>, Browse(id, query): Browse) -> Option<Page> {
    hub.queues.load(&hub, id, None)?.cancelled().await;
    let replica = hub.roster.loaded(id)?;
    if replica.group.lead().is_none() {
        replica.group.request_leader();
        return None;
    }
    let mut page = replica.service.look(|queue| list(queue, &query));
    if let Some(body_bytes_max) = query.body_bytes_max {
        let weight = page.glimpses.iter().map(|it| cost(it.listed.message.stored.size.into())).sum();
        let _grant = Account::with(&hub.hand_offs).draw(weight).await;
        read(replica.group.bodies(), &mut page.glimpses)
            .await
            .map_err(|error| hub.node.fatal().stop_node(error))
            .ok()?;
        for glimpse in &mut page.glimpses {
            glimpse.explain(&hub, &replica.service);
            glimpse.bytes.truncate(wanted_bytes(glimpse.listed.message.stored, body_bytes_max));
        }
    }
    Some(page)
}

fn list(queue: &Queue, query: &Query) -> Page {
    let rest: Box<dyn Iterator<Item = Listed>> = match &query.only {
        Some(ids) => Box::new(queue.find_ready(ids).into_iter().filter(|it| it.position() >= query.from)),
        None => Box::new(queue.list(query.part, query.from, query.newest.unwrap_or(queue.newest()))),
    };
    let (mut rest, mut glimpses, mut bytes) = (rest.peekable(), Vec::new(), 0);
    while let Some(listed) = rest.next_if(|_| glimpses.len() < query.count && bytes < READ_BYTES_MAX) {
        bytes += query.body_bytes_max.map_or(0, |_| cost(listed.message.stored.size.into()));
        glimpses.push(Preview { listed, bytes: Bytes::new(), target: None, hold_up: None });
    }
    let (next, total) = (rest.peek().map(Listed::position), queue.load_of(query.part).messages);
    Page { glimpses, next, total, newest: queue.newest() }
}

/// Gives each its bytes, and leaves out those that have left the queue meanwhile.
async fn read(mut reader: BodyReader, glimpses: &mut Vec<Preview>) -> Result<(), StorageError> {
    let id = |glimpse: &Preview| glimpse.listed.message.stored.id.0;
    let mut ids: Vec<_> = glimpses.iter().map(id).collect();
    ids.sort_unstable();
    ids.dedup();
    let bodies = reader.read(&ids).await?;
    glimpses.retain_mut(|glimpse| {
        let body = &bodies[ids.partition_point(|&other| other < id(glimpse))];
        body.clone().map(|bytes| glimpse.bytes = bytes).is_some()
    });
    Ok(())
}

fn wanted_bytes(stored: Stored, body_bytes_max: usize) -> usize {
    stored.head_bytes().map_or(usize::MAX, |head| body_bytes_max.saturating_add(head.into()))
}

impl Preview {
    fn explain(&mut self, hub: &Arc<NodeContext>, source: &QueueMachine) {
        match self.listed.place {
            Location::Waiting(item, None) => self.hold_up = HandoffDelay::of_unrouted(hub, source, item, &self.bytes),
            Location::Waiting(_, Some(target)) => {
                let Some(record) = hub.catalog_replica().read().latest_queue(target).cloned() else { return };
                (self.hold_up, self.target) = (HandoffDelay::of_lane(hub, source, &record), Some(record.name));
            }
            Location::Ready | Location::Unacked(..) | Location::Delayed(_) => {}
        }
    }
}
