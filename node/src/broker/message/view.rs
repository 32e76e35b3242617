//! Reads and changes the properties of a stored message, whatever its wire format.
//!
//! Each method has one arm for each format, so the compiler lists all that a new format must provide.

use std::borrow::Cow;

use warren_machine::{Table, Value};
use warren_replication::HandoffSource;

use super::amqp091::{self, deaths};
use super::envelope::History;
use super::{Address, Envelope, Message, WireFormat};
use crate::broker::Error;

/// The properties that a consistent-hash exchange can be told to hash.
pub(in crate::broker) const HASHABLE_PROPERTIES: [&str; 3] = ["correlation_id", "message_id", "timestamp"];

/// One entry in the history of a dead letter: all the times that one queue dead-lettered it for one reason.
pub(super) struct Death<'a> {
    pub(super) queue: &'a str,
    /// As the `x-death` header spells it.
    pub(super) reason: &'a str,
    /// The exchange that the message had before this death.
    pub(super) exchange: Option<&'a [u8]>,
    /// The routing keys that the message had before this death, without the blind ones.
    pub(super) routing_keys: Vec<&'a [u8]>,
    /// Whether an operator has moved the message since.
    pub(super) was_moved_since: bool,
}

impl<'a> Envelope<'a> {
    /// All properties, by the names that RabbitMQ gives them. The headers are a table within that table.
    pub fn property_table(&self) -> Result<Table, Error> {
        match self.format {
            WireFormat::Amqp091 => amqp091::decode_properties(self.properties),
        }
    }

    /// Like [`Self::property_table`], for AMQP 0-9-1 properties that come without an envelope.
    pub fn decode_properties(encoded: &[u8]) -> Result<Table, Error> {
        amqp091::decode_properties(encoded)
    }

    /// The properties as an AMQP 0-9-1 consumer gets them, with an `x-delivery-count` header if a count is given.
    pub fn amqp091_properties(&self, delivery_count: Option<u32>) -> Result<Cow<'a, [u8]>, Error> {
        match (self.format, delivery_count) {
            (WireFormat::Amqp091, None) => Ok(Cow::Borrowed(self.properties)),
            (WireFormat::Amqp091, Some(count)) => amqp091::with_delivery_count(self.properties, count).map(Cow::Owned),
        }
    }

    /// The queue that last dead-lettered the message. What a publisher has written into `x-death` does not count.
    pub fn died_in(&self) -> Option<&'a str> {
        self.deaths().first().map(|death| death.queue)
    }

    /// Fails if the properties cannot be decoded.
    pub(in crate::broker) fn check_properties(&self) -> Result<(), Error> {
        match self.format {
            WireFormat::Amqp091 => amqp091::parse(self.properties).map(drop),
        }
    }

    /// The headers that an exchange routes by. Properties that cannot be decoded have none.
    pub(in crate::broker) fn headers(&self) -> Table {
        match self.format {
            WireFormat::Amqp091 => amqp091::header_table(self.properties).unwrap_or_default(),
        }
    }

    /// One of the [`HASHABLE_PROPERTIES`], if the message has it.
    pub(in crate::broker) fn hashable_property(&self, name: &str) -> Option<Value> {
        match self.format {
            WireFormat::Amqp091 => amqp091::hashable_property(self.properties, name),
        }
    }

    /// The exchange that the publisher sent the message to, even if it has been dead-lettered since. After a move by an
    /// operator, this is the exchange that it has now.
    pub(in crate::broker) fn original_exchange(&self) -> Result<&'a [u8], Error> {
        let before_first_death = match self.format {
            WireFormat::Amqp091 => deaths::first_exchange(self)?,
        };
        Ok(before_first_death.unwrap_or(self.exchange))
    }

    /// A copy of the message that asks for replies at `address`.
    pub(in crate::broker) fn with_reply_to(self, address: &str) -> Result<Message, Error> {
        let properties = match self.format {
            WireFormat::Amqp091 => amqp091::with_reply_to(self.properties, address)?,
        };
        Envelope { properties: &properties, ..self }.to_message()
    }

    /// The broker's record of the message's deaths, the latest first.
    pub(super) fn deaths(&self) -> Vec<Death<'a>> {
        match self.format {
            WireFormat::Amqp091 => deaths::read(self),
        }
    }

    /// The properties with one more death on record, and without the expiration, which would expire the dead letter
    /// again wherever it goes.
    pub(super) fn properties_after_death(&self, source: &HandoffSource<'_>, reason: &str) -> Result<Vec<u8>, Error> {
        match self.format {
            WireFormat::Amqp091 => deaths::record(self, source, reason),
        }
    }

    /// The properties of a message whose delay is over.
    pub(super) fn properties_after_delay(&self) -> Result<Vec<u8>, Error> {
        match self.format {
            WireFormat::Amqp091 => amqp091::with_negated_delay(self.properties),
        }
    }

    /// Encodes a new message, with the options that its properties ask for.
    pub(super) fn to_message(self) -> Result<Message, Error> {
        let options = match self.format {
            WireFormat::Amqp091 => amqp091::enqueue_options(self.properties, self.head_bytes())?,
        };
        Ok(Message { bytes: self.encode(0).into(), options })
    }
}

/// A message that the broker itself publishes. The table is as [`Envelope::property_table`] returns it.
pub(in crate::broker) fn message_from_table(
    address: Address<'_>,
    properties: &Table,
    body: &[u8],
) -> Result<Message, Error> {
    let envelope = Envelope {
        format: WireFormat::Amqp091,
        exchange: address.exchange,
        routing_key: address.routing_key,
        body,
        properties: &amqp091::encode_properties(properties)?,
        other_keys: &[],
        history: History::Published,
    };
    envelope.to_message()
}
