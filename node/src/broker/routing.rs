//! Where a message goes, and whether it can go there now.

use std::collections::BTreeSet;

use warren_machine::catalog::{Catalog, Resource, Role, Vhost};
use warren_machine::routing::{Routable, Routes, RoutingStep};
use warren_machine::{QueueId, Table, Value};
use warren_replication::{QueueHandle, ReplyAddress};

use super::error_text::lossy;
use super::message::headers;
use super::{Client, Envelope, Error, Message, Obstacle, replies};

/// The properties that a consistent-hash exchange can be told to hash.
pub(super) const HASHABLE_PROPERTIES: [&str; 3] = ["correlation_id", "message_id", "timestamp"];

/// What came of offering a message.
pub enum Routing {
    /// It is on its way to this many queues: to none, if it is only a direct reply.
    Copies(usize),
    /// Nothing matches it.
    Unroutable,
    /// It has gone nowhere, and should be offered again.
    Held(Obstacle),
}

/// A client, and the catalog that a batch of its publishes is routed by.
#[derive(Clone, Copy)]
pub struct Router<'a> {
    /// Who publishes.
    pub client: &'a Client,
    /// From [`Client::admit_publishes`].
    pub catalog: &'a Catalog,
}

/// All that a message reaches.
pub(super) struct Targets<'a> {
    pub(super) queues: &'a [QueueId],
    pub(super) replies: Vec<ReplyAddress>,
}

impl Targets<'_> {
    pub(super) fn routing(&self) -> Routing {
        if self.queues.is_empty() && self.replies.is_empty() {
            Routing::Unroutable
        } else {
            Routing::Copies(self.queues.len())
        }
    }
}

impl Router<'_> {
    pub(super) fn route<'r>(self, routes: &'r mut Routes, message: &Message) -> Result<Targets<'r>, Error> {
        let letter = RoutableMessage::open(message)?;
        let Envelope { exchange, .. } = letter.envelope;
        let Ok(exchange) = str::from_utf8(exchange) else {
            return Err(Error::NotFound(self.client.subject(Resource::Exchange(lossy(exchange)))));
        };
        self.client.authorizer().check_publish(self.catalog, exchange)?;
        let explain = |refusal| Error::from_catalog(self.client.vhost(), refusal);
        let vhost = self.catalog.vhost(self.client.vhost()).map_err(explain)?;
        let mut replies = Vec::new();
        if exchange.is_empty() {
            replies.extend(letter.envelope.routing_keys().iter().filter_map(|key| replies::address(key)));
        } else {
            let record = vhost.exchange_for_publishing(exchange).map_err(explain)?;
            self.client.authorizer().check_routing_keys(vhost, record, &letter.envelope)?;
        }
        Ok(Targets { queues: letter.route(routes, vhost, exchange), replies })
    }

    pub(super) fn open(self, target: QueueId) -> QueueHandle {
        self.client.cluster().queue(self.catalog.queue_by_id(target).expect("a route ends at a queue of its catalog"))
    }

    /// What keeps a target from taking more, if anything does.
    pub(super) fn obstacle_at(self, target: &QueueHandle) -> Option<Obstacle> {
        if target.has_room() {
            return None;
        }
        let record = self.catalog.queue_by_id(target.id())?;
        let resource = match record.role {
            Role::Named => Resource::Queue(record.name.clone()),
            Role::Delay => Resource::Exchange(record.name.clone()),
        };
        Some(Obstacle::Queue(target.clone(), self.client.subject(resource)))
    }
}

/// The steps that a message would take from `exchange` on, each with the exchange that it leaves. Nothing is sent.
pub fn steps_of<'a>(
    vhost: &'a Vhost,
    exchange: &'a str,
    message: &Message,
) -> Result<BTreeSet<(&'a str, RoutingStep<'a>)>, Error> {
    let (letter, mut steps) = (RoutableMessage::open(message)?, BTreeSet::new());
    let note = |from, step| _ = steps.insert((from, step));
    Routes::default().follow(vhost, exchange, &letter.envelope.routing_keys(), &letter, note);
    Ok(steps)
}

/// A message as exchanges see it.
pub(super) struct RoutableMessage<'a> {
    pub(super) envelope: Envelope<'a>,
    delayed: bool,
}

impl<'a> RoutableMessage<'a> {
    pub(super) fn open(message: &'a Message) -> Result<Self, Error> {
        Ok(Self { envelope: Envelope::open(&message.bytes)?, delayed: message.terms.delay_ms.is_some() })
    }

    pub(super) fn route<'r>(&self, routes: &'r mut Routes, vhost: &Vhost, exchange: &str) -> &'r [QueueId] {
        routes.find(vhost, exchange, &self.envelope.routing_keys(), self)
    }
}

impl Routable for RoutableMessage<'_> {
    fn is_delayed(&self) -> bool {
        self.delayed
    }

    fn headers(&self) -> Table {
        let properties = self.envelope.read_properties().ok();
        properties.and_then(|properties| properties.headers).map(headers::table).unwrap_or_default()
    }

    fn property(&self, name: &str) -> Option<Value> {
        let properties = self.envelope.read_properties().ok()?;
        let text = |text: &[u8]| Value::Text(text.to_vec());
        match name {
            "correlation_id" => properties.correlation_id.map(text),
            "message_id" => properties.message_id.map(text),
            "timestamp" => properties.timestamp.map(Value::Timestamp),
            _ => None,
        }
    }
}
