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

use crate::broker::connection::batcher::copy_bytes;
use crate::broker::connection::tx_limit::TxLimit;
use crate::broker::{Client, Error, Message, Obstacle, Router, Routing};

/// The uncommitted messages of one client may take this much, plus the largest body.
const UNCOMMITTED_BYTES_MAX: usize = 32 << 20;

/// To drop it is to roll it back.
pub struct Transaction {
    client: Client,
    routes: Routes,
    /// In the order of their publishing.
    publishes: Vec<Publish>,
    parts: BTreeMap<QueueId, Part>,
    replies: Vec<(ReplyAddress, Bytes)>,
    allowance: TxLimit,
}

struct Publish {
    message: Message,
    /// Whether it is mandatory, and nothing has taken it so far.
    is_owed_a_return: bool,
}

/// One queue's share.
struct Part {
    queue: QueueHandle,
    /// The places of its messages among the transaction's publishes, rising.
    places: Vec<usize>,
    settlements: Vec<(DeliveryId, Settlement)>,
}

impl Transaction {
    /// An empty one.
    pub fn new(client: &Client) -> Self {
        let max = UNCOMMITTED_BYTES_MAX + client.broker().limits().body_bytes_max;
        let (routes, allowance) = (Routes::default(), client.allowance(max));
        Self {
            client: client.clone(),
            routes,
            publishes: Vec::new(),
            parts: BTreeMap::new(),
            replies: Vec::new(),
            allowance,
        }
    }

    /// Routes a message, and keeps it. Even an unroutable one counts towards the limit, since it may have to be returned.
    pub fn publish(&mut self, router: Router<'_>, message: &Message, mandatory: bool) -> Result<Routing, Error> {
        let targets = router.route(&mut self.routes, message)?;
        for &id in targets.queues {
            let part = self.parts.entry(id).or_insert_with(|| Part::new(router.open(id)));
            if let Some(obstacle) = router.obstacle_at(&part.queue) {
                return Ok(Routing::Held(obstacle));
            }
        }
        let copies = 1 + targets.queues.len() + targets.replies.len();
        self.allowance.take(message.bytes.len() + copies * size_of::<Message>())?;
        for id in targets.queues {
            self.parts.get_mut(id).expect("it was entered above").places.push(self.publishes.len());
        }
        let is_owed_a_return = mandatory && targets.replies.is_empty();
        self.publishes.push(Publish { message: message.clone(), is_owed_a_return });
        self.replies.extend(targets.replies.iter().map(|&address| (address, message.bytes.clone())));
        Ok(targets.routing())
    }

    /// Notes a settlement. The delivery stays held unless the commit succeeds.
    pub fn settle(&mut self, queue: &QueueHandle, delivery: DeliveryId, how: Settlement) {
        self.parts.entry(queue.id()).or_insert_with(|| Part::new(queue.clone())).settlements.push((delivery, how));
    }

    /// Succeeds once every part is committed. Returns the mandatory messages that no queue has taken.
    pub async fn commit(mut self) -> Result<Vec<Message>, Error> {
        let client = self.client.clone();
        // A deletion that this node has yet to hear of shows in the queue's answer instead.
        self.refuse_recovered_settlements(&client.cluster().last_known_catalog())?;
        if self.has_lost_a_queue(&client.cluster().last_known_catalog()) {
            client.broker().read(|catalog| self.route_again(Router { client: &client, catalog })).await?;
        }
        let Self { mut publishes, parts, replies, allowance: _until_committed, .. } = self;
        let mut rounds = [const { Vec::new() }; 3];
        for part in parts.into_values() {
            match (part.places.is_empty(), part.settlements.is_empty()) {
                (false, true) => rounds[0].push(part),
                (false, false) => rounds[1].push(part),
                (true, false) => rounds[2].push(part),
                (true, true) => {}
            }
        }
        for round in rounds {
            let mut commits = Vec::new();
            for part in round {
                commits.push(part.submit(&client, &publishes).await?);
            }
            for taken in join_all(commits).await {
                for place in taken? {
                    publishes[place].is_owed_a_return = false;
                }
            }
        }
        for (address, reply) in replies {
            client.cluster().reply(address, reply);
        }
        Ok(publishes.into_iter().filter(|publish| publish.is_owed_a_return).map(|publish| publish.message).collect())
    }

    /// A queue that has been recovered has taken back all that it had delivered.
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

    /// Hands it to its queue, once it is admitted. The future that this gives yields the places of the messages that
    /// the queue has taken: all of them, or none if it is gone.
    async fn submit(
        self,
        client: &Client,
        publishes: &[Publish],
    ) -> Result<impl Future<Output = Result<Vec<usize>, Error>> + use<>, Error> {
        let Self { queue, places, settlements } = self;
        let messages: Vec<_> = places.iter().map(|&place| publishes[place].message.clone()).collect();
        let bytes = messages.iter().map(copy_bytes).sum();
        let reservation = queue.reserve_with_timeout(bytes).await;
        let reservation = reservation.ok_or_else(|| Obstacle::to_admission(&queue, bytes).to_error(client))?;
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
