//! The bytes of a stored message. This layout is part of the data format. Lengths are big-endian.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 1 | Its [`WireFormat`] and its [`History`]: 1 to 3 are AMQP 0-9-1, and other numbers are free for other formats |
//! | 4 + n | The exchange that it was published to |
//! | 4 + n | Its routing keys, each as 4 + n: the one it was published with, then those of `CC` and `BCC` |
//! | 4 + n | Its properties in its wire format: as published, less the `BCC` header |
//! | the rest | Its body |

use std::borrow::Cow;
use std::{iter, slice};

use crate::broker::Error;

const LENGTH_BYTES: usize = size_of::<u32>();

/// The protocol in whose encoding a message's properties are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireFormat {
    /// The property flags and the property list of an AMQP 0-9-1 content header.
    Amqp091,
}

/// What has happened to a message since it was published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum History {
    /// It has never been dead-lettered. An `x-death` header is its publisher's, and means nothing to the broker.
    Published,
    /// It has been dead-lettered, and its `x-death` header is the broker's record of that.
    DeadLettered,
    /// It has been dead-lettered, and an operator has moved it since the last time.
    Moved,
}

/// A view of a stored message, in any wire format. It borrows the bytes, and decodes only what it is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// How the properties are encoded.
    pub format: WireFormat,
    /// The exchange that the message was published to.
    pub exchange: &'a [u8],
    /// The routing key that the message was published with.
    pub routing_key: &'a [u8],
    /// The body, as published.
    pub body: &'a [u8],
    /// Only the module of `format` may decode these.
    pub(in crate::broker) properties: &'a [u8],
    /// The keys of `CC` and `BCC`, as [`pack_keys`] encodes them.
    pub(super) other_keys: &'a [u8],
    pub(super) history: History,
}

impl<'a> Envelope<'a> {
    /// Reads the bytes of a [`Message`](super::Message) or of a delivery.
    pub fn open(bytes: &'a [u8]) -> Result<Self, Error> {
        Self::parse(bytes).ok_or(Error::UnreadableMessage)
    }

    fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let (format, history) = decode_first_byte(*bytes.split_off_first()?)?;
        let exchange = take_field(&mut bytes)?;
        let mut keys = take_field(&mut bytes)?;
        let routing_key = take_field(&mut keys)?;
        let properties = take_field(&mut bytes)?;
        Some(Self { format, exchange, routing_key, body: bytes, properties, other_keys: keys, history })
    }

    /// The stored form, in a vector that has room for `spare_bytes` more of the body.
    pub(super) fn encode(&self, spare_bytes: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.head_bytes() + self.body.len() + spare_bytes);
        bytes.push(encode_first_byte(self.format, self.history));
        put_field(&mut bytes, self.exchange);
        put_length(&mut bytes, LENGTH_BYTES + self.routing_key.len() + self.other_keys.len());
        put_field(&mut bytes, self.routing_key);
        bytes.extend_from_slice(self.other_keys);
        put_field(&mut bytes, self.properties);
        bytes.extend_from_slice(self.body);
        bytes
    }

    /// How much of the stored form comes before the body.
    pub(in crate::broker) fn head_bytes(&self) -> usize {
        let fields = [self.exchange, self.routing_key, self.other_keys, self.properties];
        1 + fields.iter().map(|field| LENGTH_BYTES + field.len()).sum::<usize>()
    }

    /// Every key that the message is routed by. This allocates only if there are several.
    pub(in crate::broker) fn routing_keys(&self) -> Cow<'_, [&'a [u8]]> {
        let mut others = self.other_keys;
        if others.is_empty() {
            return Cow::Borrowed(slice::from_ref(&self.routing_key));
        }
        iter::once(self.routing_key).chain(iter::from_fn(|| take_field(&mut others))).collect()
    }

    /// Whether the message has ever been dead-lettered.
    pub(in crate::broker) fn is_dead_letter(&self) -> bool {
        self.history != History::Published
    }
}

/// Encodes routing keys for [`Envelope::other_keys`].
pub(super) fn pack_keys<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for key in keys {
        put_field(&mut bytes, key);
    }
    bytes
}

fn encode_first_byte(format: WireFormat, history: History) -> u8 {
    match (format, history) {
        (WireFormat::Amqp091, History::Published) => 1,
        (WireFormat::Amqp091, History::DeadLettered) => 2,
        (WireFormat::Amqp091, History::Moved) => 3,
    }
}

fn decode_first_byte(byte: u8) -> Option<(WireFormat, History)> {
    match byte {
        1 => Some((WireFormat::Amqp091, History::Published)),
        2 => Some((WireFormat::Amqp091, History::DeadLettered)),
        3 => Some((WireFormat::Amqp091, History::Moved)),
        _ => None,
    }
}

fn put_length(bytes: &mut Vec<u8>, length: usize) {
    bytes.extend(u32::try_from(length).expect("a message's head comes from a few frames").to_be_bytes());
}

fn put_field(bytes: &mut Vec<u8>, field: &[u8]) {
    put_length(bytes, field.len());
    bytes.extend_from_slice(field);
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    bytes.split_off(..u32::from_be_bytes(*length) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored_with(first_byte: u8) -> Vec<u8> {
        [&[first_byte], b"\0\0\0\x01x\0\0\0\x07\0\0\0\x03key\0\0\0\x02\0\0body".as_slice()].concat()
    }

    #[test]
    fn the_first_bytes_1_to_3_mean_amqp_0_9_1() {
        for (first_byte, history) in [(1, History::Published), (2, History::DeadLettered), (3, History::Moved)] {
            let stored = stored_with(first_byte);
            let envelope = Envelope::open(&stored).unwrap();
            assert_eq!((envelope.format, envelope.history), (WireFormat::Amqp091, history));
            assert_eq!(envelope.encode(0), stored);
        }
    }

    #[test]
    fn an_unknown_format_is_not_guessed_at() {
        for first_byte in [0, 4] {
            assert!(matches!(Envelope::open(&stored_with(first_byte)), Err(Error::UnreadableMessage)));
        }
    }
}
