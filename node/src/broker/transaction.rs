//! Publishes and settlements that wait for a commit.
//!
//! Each queue takes its part in one step, or not at all. Across queues there is only an order: those that just gain
//! messages go first, and those that just have deliveries settled go last. A commit that breaks off may thus repeat
//! work, but it acknowledges no input while the output to a queue of the first kind is missing.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::join_all;
use warren_machine::queue::{Refusal, Settlement};
use warren_machine::routing::Routes;
use warren_machine::{DeliveryId, QueueId};
use warren_replication::{QueueError, QueueHandle, ReplyAddress};

use super::allowance::Allowance;
use super::{Client, Error, Message, Router, Routing};

/// The uncommitted messages of one client may take this much, plus the largest body.
const UNCOMMITTED_BYTES_MAX: usize = 32 << 20;

/// To drop it is to roll it back.
pub struct Transaction {
    client: Client,
    routes: Routes,
    parts: BTreeMap<QueueId, Part>,
    replies: Vec<(ReplyAddress, Bytes)>,
    allowance: Allowance,
}

struct Part {
    queue: QueueHandle,
    messages: Vec<Message>,
    settlements: Vec<(DeliveryId, Settlement)>,
}

impl Transaction {
    /// An empty one.
    pub fn new(client: &Client) -> Self {
        let max = UNCOMMITTED_BYTES_MAX + client.broker().limits().body_bytes_max;
        let (routes, allowance) = (Routes::default(), client.allowance(max));
        Self { client: client.clone(), routes, parts: BTreeMap::new(), replies: Vec::new(), allowance }
    }

    /// Routes a message now, as RabbitMQ does, and keeps it. Even an unroutable one counts towards the limit, since a
    /// front end may keep it in order to return it.
    pub fn publish(&mut self, router: Router<'_>, message: &Message) -> Result<Routing, Error> {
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
            self.parts.get_mut(id).expect("it was entered above").messages.push(message.clone());
        }
        self.replies.extend(targets.replies.iter().map(|&address| (address, message.bytes.clone())));
        Ok(targets.routing())
    }

    /// Notes a settlement. The delivery stays held unless the commit succeeds.
    pub fn settle(&mut self, queue: &QueueHandle, delivery: DeliveryId, how: Settlement) {
        self.parts.entry(queue.id()).or_insert_with(|| Part::new(queue.clone())).settlements.push((delivery, how));
    }

    /// Succeeds once every part is committed.
    pub async fn commit(self) -> Result<(), Error> {
        let Self { client, parts, replies, allowance: _until_committed, .. } = self;
        let mut rounds = [const { Vec::new() }; 3];
        for part in parts.into_values() {
            match (part.messages.is_empty(), part.settlements.is_empty()) {
                (false, true) => rounds[0].push(part),
                (false, false) => rounds[1].push(part),
                (true, false) => rounds[2].push(part),
                (true, true) => {}
            }
        }
        for round in rounds {
            join_all(round.into_iter().map(Part::commit)).await.into_iter().collect::<Result<(), _>>()?;
        }
        for (address, reply) in replies {
            client.cluster().reply(address, reply);
        }
        Ok(())
    }
}

impl Part {
    fn new(queue: QueueHandle) -> Self {
        Self { queue, messages: Vec::new(), settlements: Vec::new() }
    }

    async fn commit(self) -> Result<(), Error> {
        match self.queue.commit(self.settlements, self.messages).await {
            Ok(()) | Err(QueueError::Refused(Refusal::Gone)) => Ok(()),
            Err(QueueError::Refused(_)) => Err(Error::PartialCommit),
            Err(QueueError::Unavailable(unavailable)) => Err(unavailable.into()),
        }
    }
}
