//! Readdresses the messages that queues pass on by themselves: dead letters, and those whose delay is over.

mod deaths;
#[cfg(test)]
mod tests;

use warren_machine::QueueId;
use warren_machine::catalog::Vhost;
use warren_machine::queue::Reason;
use warren_machine::routing::Routes;
use warren_proto::amqp::Value;
use warren_replication::Departure;

use super::envelope::Past;
use super::headers::{self, DELAY, Headers};
use super::routing::Letter;
use super::{Envelope, Error, Message};

/// The broker's part in the hand-off of a message from one queue to others.
#[derive(Clone, Copy, Debug)]
pub struct Postmaster;

impl warren_replication::Postmaster for Postmaster {
    fn readdress(&self, stored: &[u8], departure: &Departure<'_>) -> Option<Message> {
        let envelope = Envelope::open(stored).ok()?;
        let cause = deaths::cause(departure.reason);
        let mut message = match cause {
            Some(cause) => dead_letter(envelope, departure, cause).ok()?,
            None => release(envelope).ok()?,
        };
        if cause.is_some() || envelope.past == Past::Died {
            message.terms.key = None;
        }
        Some(message)
    }

    fn route(
        &self,
        message: &Message,
        departure: &Departure<'_>,
        vhost: &Vhost,
        routes: &mut Routes,
    ) -> Option<Vec<QueueId>> {
        let letter = Letter::open(message).ok()?;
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
fn dead_letter(envelope: Envelope<'_>, departure: &Departure<'_>, cause: &str) -> Result<Message, Error> {
    let mut revision = deaths::record(&envelope, departure, cause)?;
    revision.remove_expiration();
    let properties = &revision.encode();
    let mut letter = Envelope { exchange: departure.exchange.as_bytes(), properties, past: Past::Died, ..envelope };
    if let Some(key) = departure.routing_key {
        (letter.routing_key, letter.other_keys) = (key, &[]);
    }
    letter.to_message()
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
