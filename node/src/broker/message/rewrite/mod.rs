//! Rewrites and routes the messages that queues hand off: dead letters, messages whose delay is over, and messages
//! that an operator moves or replays.
//!
//! Queues treat a message as opaque bytes, so the replication layer calls the [`MessageRewriter`] for this work.

#[cfg(test)]
mod tests;

use warren_machine::QueueId;
use warren_machine::catalog::Vhost;
use warren_machine::queue::Reason;
use warren_machine::routing::Routes;
use warren_replication::{HandoffSource, ReplyAddress};

use super::envelope::{History, pack_keys};
use super::{Envelope, Message};
use crate::broker::routing::RoutableMessage;
use crate::broker::{Error, replies};

// The reasons for a death, as the `x-death` header spells them.
const REJECTED: &str = "rejected";
const EXPIRED: &str = "expired";
const OVERFLOW: &str = "maxlen";
const DELIVERY_LIMIT: &str = "delivery_limit";

/// The broker's part in the hand-off of a message from one queue to others.
#[derive(Clone, Copy, Debug)]
pub struct MessageRewriter;

impl warren_replication::MessageRewriter for MessageRewriter {
    fn readdress(&self, stored: &[u8], source: &HandoffSource<'_>) -> Option<Message> {
        let envelope = Envelope::open(stored).ok()?;
        let rewritten = match source.reason {
            Reason::Rejected => dead_letter(envelope, source, REJECTED),
            Reason::Expired => dead_letter(envelope, source, EXPIRED),
            Reason::Overflow => dead_letter(envelope, source, OVERFLOW),
            Reason::DeliveryLimit => dead_letter(envelope, source, DELIVERY_LIMIT),
            Reason::Due => due(envelope),
            Reason::Moved => moved(envelope),
            Reason::Replayed => replayed(envelope),
        };
        let mut message = rewritten.ok()?;
        // A message that has been in a queue before must not be dropped as a duplicate of itself.
        let enters_its_first_queue = source.reason == Reason::Due && !envelope.is_dead_letter();
        if !enters_its_first_queue {
            message.options.key = None;
        }
        Some(message)
    }

    fn route(
        &self,
        message: &Message,
        source: &HandoffSource<'_>,
        vhost: &Vhost,
        routes: &mut Routes,
    ) -> Option<Vec<QueueId>> {
        let routable = RoutableMessage::open(message).ok()?;
        let mut targets = routable.route(routes, vhost, source.exchange).to_vec();
        if targets.is_empty() {
            return None;
        }
        if source.reason != Reason::Due {
            for queue in cycle_queues(&routable.envelope).filter_map(|name| vhost.queue_id(name)) {
                targets.retain(|&target| target != queue);
            }
        }
        Some(targets)
    }

    fn reply_addresses(&self, message: &Message, source: &HandoffSource<'_>) -> Vec<ReplyAddress> {
        match Envelope::open(&message.bytes) {
            Ok(envelope) if source.exchange.is_empty() => replies::addresses_of(&envelope),
            _ => Vec::new(),
        }
    }
}

/// The queues that have dead-lettered a message since a consumer or an operator last handled it. If the message
/// entered one of them again, it would go round for ever.
fn cycle_queues<'a>(envelope: &Envelope<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let deaths = envelope.deaths().into_iter();
    let automatic = deaths.take_while(|death| [EXPIRED, OVERFLOW].contains(&death.reason) && !death.was_moved_since);
    automatic.map(|death| death.queue)
}

fn dead_letter(envelope: Envelope<'_>, source: &HandoffSource<'_>, reason: &str) -> Result<Message, Error> {
    let properties = &envelope.properties_after_death(source, reason)?;
    let exchange = source.exchange.as_bytes();
    let mut letter = Envelope { exchange, properties, history: History::DeadLettered, ..envelope };
    if let Some(key) = source.routing_key {
        letter.routing_key = key;
        letter.other_keys = &[];
    }
    letter.to_message()
}

fn due(envelope: Envelope<'_>) -> Result<Message, Error> {
    Envelope { properties: &envelope.properties_after_delay()?, ..envelope }.to_message()
}

fn moved(envelope: Envelope<'_>) -> Result<Message, Error> {
    let history = if envelope.is_dead_letter() { History::Moved } else { History::Published };
    Envelope { history, ..envelope }.to_message()
}

/// A replayed message gets back the exchange and the keys that it had before its last death, since the consumers of
/// that queue may go by them.
fn replayed(envelope: Envelope<'_>) -> Result<Message, Error> {
    let deaths = envelope.deaths();
    if let Some(last) = deaths.first()
        && let Some(exchange) = last.exchange
        && let Some((&routing_key, cc_keys)) = last.routing_keys.split_first()
    {
        // A message whose keys were not replaced still has them all, including the blind ones that its history lacks.
        let cc_keys = pack_keys(cc_keys.iter().copied());
        let other_keys = if envelope.other_keys.is_empty() { &cc_keys } else { envelope.other_keys };
        return moved(Envelope { exchange, routing_key, other_keys, ..envelope });
    }
    moved(envelope)
}
