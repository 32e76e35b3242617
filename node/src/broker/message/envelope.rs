//! A message as queues store it. The layout is part of the data format; lengths are big-endian.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 1 | Its [`Past`], which also names this layout: another would use other numbers |
//! | 4 + n | The exchange that it was published to |
//! | 4 + n | Its routing keys, each as 4 + n: the one it was published with, then those of `CC` and `BCC` |
//! | 4 + n | Its properties as AMQP 0-9-1 encodes them: as published, less the `BCC` header |
//! | the rest | Its body |

use std::borrow::Cow;
use std::iter;

use warren_proto::amqp091::Properties;

use crate::broker::Error;

const LENGTH_BYTES: usize = size_of::<u32>();

/// What has happened to a message since it was published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(in crate::broker) enum Past {
    /// It has not died. If it has an `x-death` header, that is its publisher's and means nothing to the broker.
    Published = 1,
    /// It has been dead-lettered, and its `x-death` header is the broker's record of that.
    Died = 2,
    /// The same, and an operator has moved it since it last died.
    Moved = 3,
}

/// A view into a stored message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// Where it was published.
    pub exchange: &'a [u8],
    /// What it was published with.
    pub routing_key: &'a [u8],
    /// As AMQP 0-9-1 encodes them.
    pub properties: &'a [u8],
    /// As published.
    pub body: &'a [u8],
    /// As [`pack_keys`] leaves them.
    pub(in crate::broker) other_keys: &'a [u8],
    pub(in crate::broker) past: Past,
}

impl<'a> Envelope<'a> {
    /// Reads the bytes of a [`Message`](crate::broker::Message) or of a delivery.
    pub fn open(mut bytes: &'a [u8]) -> Result<Self, Error> {
        let mut read = || {
            let first = *bytes.split_off_first()?;
            let past = [Past::Published, Past::Died, Past::Moved].into_iter().find(|&past| past as u8 == first)?;
            let (exchange, mut keys) = (take_field(&mut bytes)?, take_field(&mut bytes)?);
            let (routing_key, properties) = (take_field(&mut keys)?, take_field(&mut bytes)?);
            Some(Self { exchange, routing_key, properties, body: bytes, other_keys: keys, past })
        };
        read().ok_or(Error::UnreadableMessage)
    }

    /// The stored form, with room for this much more of its body.
    pub(in crate::broker) fn seal(&self, spare_bytes: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.head_bytes() + self.body.len() + spare_bytes);
        bytes.push(self.past as u8);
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

    /// Every key that it is routed by. This allocates only if there are several.
    pub(in crate::broker) fn routing_keys(&self) -> Cow<'_, [&'a [u8]]> {
        let mut others = self.other_keys;
        if others.is_empty() {
            return Cow::Borrowed(std::slice::from_ref(&self.routing_key));
        }
        iter::once(self.routing_key).chain(iter::from_fn(|| take_field(&mut others))).collect()
    }

    pub(in crate::broker) fn read_properties(&self) -> Result<Properties<'a>, Error> {
        Properties::parse(self.properties).or(Err(Error::UnreadableMessage))
    }
}

pub(in crate::broker) fn pack_keys<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    keys.for_each(|key| put_field(&mut bytes, key));
    bytes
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
