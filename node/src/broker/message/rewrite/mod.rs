//! Readdresses the messages that queues pass on: dead letters, those whose delay is over, and those that are moved.

mod deaths;
#[cfg(test)]
mod tests;

use warren_machine::QueueId;
use warren_machine::catalog::Vhost;
use warren_machine::queue::Reason;
use warren_machine::routing::Routes;
use warren_proto::amqp091::Value;
use warren_replication::HandoffSource;

use crate::broker::message::envelope::{Past, pack_keys};
use crate::broker::message::headers::{self, DELAY, Headers};
use crate::broker::routing::RoutableMessage;
use crate::broker::{Envelope, Error, Message};

/// The broker's part in the hand-off of a message from one queue to others.
#[derive(Clone, Copy, Debug)]
pub struct MessageRewriter;

impl warren_replication::MessageRewriter for MessageRewriter {
    fn readdress(&self, stored: &[u8], departure: &HandoffSource<'_>) -> Option<Message> {
        let envelope = Envelope::open(stored).ok()?;
        let mut message = match (deaths::cause(departure.reason), departure.reason) {
            (Some(cause), _) => dead_letter(envelope, departure, cause).ok()?,
            (None, Reason::Due) => release(envelope).ok()?,
            (None, Reason::Replayed) => replayed(envelope).ok()?,
            (None, _) => moved(envelope).ok()?,
        };
        if departure.reason != Reason::Due || envelope.past != Past::Published {
            message.terms.key = None;
        }
        Some(message)
    }

    fn route(
        &self,
        message: &Message,
        departure: &HandoffSource<'_>,
        vhost: &Vhost,
        routes: &mut Routes,
    ) -> Option<Vec<QueueId>> {
        let letter = RoutableMessage::open(message).ok()?;
        let mut targets = letter.route(routes, vhost, departure.exchange).to_vec();
        if targets.is_empty() {
            return None;
        }
        if departure.reason != Reason::Due {
            for queue in deaths::unattended_since(&letter.envelope).filter_map(|name| vhost.queue_id(name)) {
                targets.retain(|&target| target != queue);
            }
        }
        Some(targets)
    }
}

/// It loses its expiration, or it would expire again wherever it goes.
fn dead_letter(envelope: Envelope<'_>, departure: &HandoffSource<'_>, cause: &str) -> Result<Message, Error> {
    let mut revision = deaths::record(&envelope, departure, cause)?;
    revision.remove_expiration();
    let properties = &revision.encode();
    let mut letter = Envelope { exchange: departure.exchange.as_bytes(), properties, past: Past::Died, ..envelope };
    if let Some(key) = departure.routing_key {
        (letter.routing_key, letter.other_keys) = (key, &[]);
    }
    letter.to_message()
}

fn moved(envelope: Envelope<'_>) -> Result<Message, Error> {
    let past = if envelope.past == Past::Published { Past::Published } else { Past::Moved };
    Envelope { past, ..envelope }.to_message()
}

/// It gets back the exchange and the keys that it had where it died, which that queue's consumers may go by.
fn replayed(envelope: Envelope<'_>) -> Result<Message, Error> {
    let Some((exchange, keys)) = deaths::last_address(&envelope) else { return moved(envelope) };
    let Some((&routing_key, copies)) = keys.split_first() else { return moved(envelope) };
    // If its keys were not replaced, it still has them all, and the history lacks the blind ones.
    let copies = pack_keys(copies.iter().copied());
    let other_keys = if envelope.other_keys.is_empty() { &copies } else { envelope.other_keys };
    moved(Envelope { exchange, routing_key, other_keys, ..envelope })
}

/// A negative delay tells the consumer how long it was, and keeps the next delayed exchange from repeating it.
fn release(envelope: Envelope<'_>) -> Result<Message, Error> {
    let properties = envelope.read_properties()?;
    let mut revision = properties.revise();
    let field = Headers::of(&properties).delay;
    if let Some(delay_ms @ 1..) = field.and_then(headers::number) {
        // Typed clients cast the header to what they sent.
        let narrow = i32::try_from(-delay_ms).ok().filter(|_| !matches!(field, Some(Value::I64(_))));
        revision.set_header(DELAY, narrow.map_or(Value::I64(-delay_ms), Value::I32));
    }
    Envelope { properties: &revision.encode(), ..envelope }.to_message()
}
