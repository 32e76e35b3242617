//! Publishes and settlements that wait for a commit.
//!
//! Each queue takes its part in one step, or not at all. Across queues there is only an order: those that just gain
//! messages go first, and those that just have deliveries settled go last. A commit that breaks off may thus repeat
//! work, but it acknowledges no input while the output to a queue of the first kind is missing.
//!
//! A message is routed when it is published, as in RabbitMQ. If one of its queues is deleted before the commit, it is
//! routed once more, and so reaches a queue that has taken the place of that one. A mandatory message that ends up in
//! no queue is returned.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures_util::future::join_all;
use warren_machine::catalog::Catalog;
use warren_machine::queue::{Refusal, Settlement};
use warren_machine::routing::Routes;
use warren_machine::{DeliveryId, QueueId};
use warren_replication::{QueueError, QueueHandle, ReplyAddress};

use super::backpressure::{Obstacle, RouteResult};
use super::tx_limit::TxLimit;
use crate::broker::routing::{Router, copy_bytes};
use crate::broker::{Client, Error, Message};

/// Dropping a transaction rolls it back.
pub(super) struct Transaction {
    client: Client,
    routes: Routes,
    /// In the order in which they were published.
    publishes: Vec<Publish>,
    parts: BTreeMap<QueueId, Part>,
    replies: Vec<(ReplyAddress, Bytes)>,
    limit: TxLimit,
}

struct Publish {
    message: Message,
    /// Whether the message is mandatory, and nothing has taken it so far.
    must_be_returned: bool,
}

/// What one queue gets of a transaction.
struct Part {
    queue: QueueHandle,
    /// The places of the queue's messages among the transaction's publishes, rising.
    places: Vec<usize>,
    settlements: Vec<(DeliveryId, Settlement)>,
}

impl Transaction {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            routes: Routes::default(),
            publishes: Vec::new(),
            parts: BTreeMap::new(),
            replies: Vec::new(),
            limit: TxLimit::for_client(client),
        }
    }

    pub(super) fn publish_count(&self) -> usize {
        self.publishes.len()
    }

    /// Routes a message, and keeps it. Even an unroutable one counts towards the limit, since it may have to be
    /// returned.
    pub(super) fn publish(
        &mut self,
        router: Router<'_>,
        message: &Message,
        mandatory: bool,
    ) -> Result<RouteResult, Error> {
        let targets = router.route(&mut self.routes, message)?;
        for &id in targets.queues {
            let part = self.parts.entry(id).or_insert_with(|| Part::new(router.open(id)));
            if let Some(obstacle) = Obstacle::at_queue(router, &part.queue) {
                return Ok(RouteResult::Held(obstacle));
            }
        }
        let copies = 1 + targets.queues.len() + targets.replies.len();
        self.limit.take(message.bytes.len() + copies * size_of::<Message>())?;
        for id in targets.queues {
            self.parts.get_mut(id).expect("each target got a part above").places.push(self.publishes.len());
        }
        let must_be_returned = mandatory && targets.replies.is_empty();
        self.publishes.push(Publish { message: message.clone(), must_be_returned });
        self.replies.extend(targets.replies.iter().map(|&address| (address, message.bytes.clone())));
        Ok(RouteResult::taken_for(&targets))
    }

    /// Notes a settlement. The delivery stays held unless the commit succeeds.
    pub(super) fn settle(&mut self, queue: &QueueHandle, delivery: DeliveryId, how: Settlement) {
        self.parts.entry(queue.id()).or_insert_with(|| Part::new(queue.clone())).settlements.push((delivery, how));
    }

    /// Succeeds once every part is committed. Returns the mandatory messages that no queue has taken.
    pub(super) async fn commit(mut self) -> Result<Vec<Message>, Error> {
        let client = self.client.clone();
        // A deletion that this node has yet to hear of shows in the queue's answer instead.
        self.refuse_recovered_settlements(&client.cluster().last_known_catalog())?;
        if self.has_lost_a_queue(&client.cluster().last_known_catalog()) {
            client.broker().read(|catalog| self.route_again(Router { client: &client, catalog })).await?;
        }
        let Self { mut publishes, parts, replies, limit: _until_committed, .. } = self;
        let mut publishing = Vec::new();
        let mut mixed = Vec::new();
        let mut settling = Vec::new();
        for part in parts.into_values() {
            match (part.places.is_empty(), part.settlements.is_empty()) {
                (false, true) => publishing.push(part),
                (false, false) => mixed.push(part),
                (true, false) => settling.push(part),
                (true, true) => {}
            }
        }
        for round in [publishing, mixed, settling] {
            let mut commits = Vec::new();
            for part in round {
                commits.push(part.submit(&client, &publishes).await?);
            }
            for taken in join_all(commits).await {
                for place in taken? {
                    publishes[place].must_be_returned = false;
                }
            }
        }
        for (address, reply) in replies {
            client.cluster().reply(address, reply);
        }
        Ok(publishes.into_iter().filter(|publish| publish.must_be_returned).map(|publish| publish.message).collect())
    }

    /// Fails if the transaction settles deliveries of a queue that has been recovered, and so has taken them all back.
    fn refuse_recovered_settlements(&self, catalog: &Catalog) -> Result<(), Error> {
        let mut settling = self.parts.iter().filter(|(_, part)| !part.settlements.is_empty());
        match settling.find(|&(&id, _)| catalog.recovery_of(id).is_some()) {
            Some((_, part)) => Err(Error::StaleCommit(part.queue.description().to_owned())),
            None => Ok(()),
        }
    }

    fn has_lost_a_queue(&self, catalog: &Catalog) -> bool {
        self.parts.iter().any(|(&id, part)| !part.places.is_empty() && catalog.queue_by_id(id).is_none())
    }

    /// Gives the messages of deleted queues to the queues that they are routed to now, unless those have them already.
    fn route_again(&mut self, router: Router<'_>) {
        let deleted = self.parts.extract_if(.., |&id, _| router.catalog.queue_by_id(id).is_none());
        let places: BTreeSet<usize> = deleted.flat_map(|(_, part)| part.places).collect();
        for place in places {
            // The exchange may have gone with the queue, or the permission since. The message then has no new route.
            let Ok(targets) = router.route(&mut self.routes, &self.publishes[place].message) else { continue };
            for &id in targets.queues {
                self.parts.entry(id).or_insert_with(|| Part::new(router.open(id))).places.push(place);
            }
        }
        for part in self.parts.values_mut() {
            part.places.sort_unstable();
            part.places.dedup();
        }
    }
}

impl Part {
    fn new(queue: QueueHandle) -> Self {
        Self { queue, places: Vec::new(), settlements: Vec::new() }
    }

    /// Waits for admission, and gives the part to its queue. The future that this returns yields the places of the
    /// messages that the queue has taken: all of them, or none if it is gone.
    async fn submit(
        self,
        client: &Client,
        publishes: &[Publish],
    ) -> Result<impl Future<Output = Result<Vec<usize>, Error>> + use<>, Error> {
        let Self { queue, places, settlements } = self;
        let messages: Vec<_> = places.iter().map(|&place| publishes[place].message.clone()).collect();
        let bytes = messages.iter().map(copy_bytes).sum();
        let reservation = queue.reserve_with_timeout(bytes).await;
        let reservation = reservation.ok_or_else(|| Obstacle::at_admission(&queue, bytes).to_error(client))?;
        let answer = queue.commit(settlements, messages, reservation);
        Ok(async move {
            match answer.await {
                Ok(()) => Ok(places),
                Err(QueueError::Refused(Refusal::Gone)) => Ok(Vec::new()),
                Err(QueueError::Refused(Refusal::Stale)) => Err(Error::StaleCommit(queue.description().to_owned())),
                Err(QueueError::Refused(_)) => Err(Error::PartialCommit),
                Err(QueueError::Unavailable(unavailable)) => Err(unavailable.into()),
            }
        })
    }
}
