//! Finds the queues that a message goes to, and checks that its publisher may send it there.

use std::collections::BTreeSet;

use tokio::sync::mpsc;
use warren_machine::catalog::{Catalog, QueueRecord, Resource, Vhost};
use warren_machine::queue::cost;
use warren_machine::routing::{Routable, Routes, RoutingStep};
use warren_machine::{QueueId, Table, Value};
use warren_replication::{QueueHandle, ReplyAddress};

use super::error_text::lossy;
use super::{Broker, Client, Envelope, Error, Message, replies};

/// A client, and the catalog that a batch of its publishes is routed by.
#[derive(Clone, Copy)]
pub(super) struct Router<'a> {
    pub(super) client: &'a Client,
    pub(super) catalog: &'a Catalog,
}

/// All that a message reaches.
pub(super) struct Targets<'a> {
    pub(super) queues: &'a [QueueId],
    pub(super) replies: Vec<ReplyAddress>,
}

impl Router<'_> {
    /// `routes` is scratch space, which spares each message an allocation.
    pub(super) fn route<'r>(self, routes: &'r mut Routes, message: &Message) -> Result<Targets<'r>, Error> {
        let routable = RoutableMessage::open(message)?;
        let Envelope { exchange, .. } = routable.envelope;
        let Ok(exchange) = str::from_utf8(exchange) else {
            return Err(Error::NotFound(self.client.subject(Resource::Exchange(lossy(exchange)))));
        };
        self.client.authorizer().check_publish(self.catalog, exchange)?;
        let explain = |refusal| Error::from_catalog(self.client.vhost(), refusal);
        let vhost = self.catalog.vhost(self.client.vhost()).map_err(explain)?;
        let mut replies = Vec::new();
        if exchange.is_empty() {
            replies = replies::addresses_of(&routable.envelope);
        } else {
            let record = vhost.exchange_for_publishing(exchange).map_err(explain)?;
            self.client.authorizer().check_routing_keys(vhost, record, &routable.envelope)?;
        }
        Ok(Targets { queues: routable.route(routes, vhost, exchange), replies })
    }

    pub(super) fn open(self, target: QueueId) -> QueueHandle {
        self.client.cluster().queue(self.catalog.queue_by_id(target).expect("a route ends at a queue of its catalog"))
    }
}

impl Broker {
    /// Publishes a message of the broker's own, unless a client's would have to wait. Returns whether it did.
    pub(super) fn publish_without_waiting(&self, queue: &QueueRecord, message: &Message) -> bool {
        self.alarm().is_none() && self.cluster().queue(queue).has_room() && self.publish_if_it_fits(queue, message)
    }

    /// Like [`Self::publish_without_waiting`], but ignores alarms and back-pressure. It is for rare messages only.
    pub(super) fn publish_if_it_fits(&self, queue: &QueueRecord, message: &Message) -> bool {
        let queue = self.cluster().queue(queue);
        let Some(reservation) = queue.try_reserve(copy_bytes(message)) else { return false };
        // Nobody waits for the confirm, so it goes to a mailbox whose receiver is gone.
        let (closed_mailbox, _) = mpsc::unbounded_channel();
        queue.publish(vec![message.clone()], reservation, &closed_mailbox, 0);
        true
    }
}

/// What one copy of a message counts for, in a connection's window and in the node's admission control.
pub(super) fn copy_bytes(message: &Message) -> usize {
    usize::try_from(cost(message.bytes.len() as u64)).expect("the message is in memory")
}

/// The steps that a message would take from `exchange` on, each with the exchange that it leaves. Nothing is sent.
pub fn steps_of<'a>(
    vhost: &'a Vhost,
    exchange: &'a str,
    message: &Message,
) -> Result<BTreeSet<(&'a str, RoutingStep<'a>)>, Error> {
    let routable = RoutableMessage::open(message)?;
    let mut steps = BTreeSet::new();
    let add_step = |from, step| _ = steps.insert((from, step));
    Routes::default().follow(vhost, exchange, &routable.envelope.routing_keys(), &routable, add_step);
    Ok(steps)
}

/// A message as exchanges see it.
pub(super) struct RoutableMessage<'a> {
    pub(super) envelope: Envelope<'a>,
    is_delayed: bool,
}

impl<'a> RoutableMessage<'a> {
    pub(super) fn open(message: &'a Message) -> Result<Self, Error> {
        Ok(Self { envelope: Envelope::open(&message.bytes)?, is_delayed: message.options.delay_ms.is_some() })
    }

    pub(super) fn route<'r>(&self, routes: &'r mut Routes, vhost: &Vhost, exchange: &str) -> &'r [QueueId] {
        routes.find(vhost, exchange, &self.envelope.routing_keys(), self)
    }
}

impl Routable for RoutableMessage<'_> {
    fn is_delayed(&self) -> bool {
        self.is_delayed
    }

    fn headers(&self) -> Table {
        self.envelope.headers()
    }

    fn property(&self, name: &str) -> Option<Value> {
        self.envelope.hashable_property(name)
    }
}
