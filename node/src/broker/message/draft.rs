//! A message on its way in from a publisher.

use warren_machine::Table;
use warren_machine::queue::EnqueueOptions;

use super::{Envelope, Message, amqp091};
use crate::broker::{Error, Limits, User};

/// How much memory a publisher gets for a body that it has only announced.
const BODY_RESERVE_BYTES_MAX: usize = 128 << 10;

/// Where a message is published to. The names need not be UTF-8.
#[derive(Clone, Copy, Debug)]
pub struct Address<'a> {
    /// Empty for the default exchange.
    pub exchange: &'a [u8],
    /// What the exchange routes the message by.
    pub routing_key: &'a [u8],
}

/// A valid message whose body is still arriving. It has an allocation of its own, and so pins no socket's buffer.
///
/// Each wire format has a constructor, which checks all that can be known of a message before its body.
#[derive(Debug)]
pub struct Draft {
    bytes: Vec<u8>,
    /// How long `bytes` will be.
    final_bytes: usize,
    options: EnqueueOptions,
    wants_direct_reply: bool,
}

impl Draft {
    /// Begins a message whose properties are a table, as [`Envelope::property_table`] returns it.
    pub fn from_table(
        publisher: &User,
        limits: Limits,
        address: Address<'_>,
        properties: &Table,
        body_bytes: u64,
    ) -> Result<Self, Error> {
        let encoded = amqp091::encode_properties(properties)?;
        Self::from_amqp091(publisher, limits, address, &amqp091::parse(&encoded)?, body_bytes)
    }

    /// Begins a message with `head`, which has been checked and has an empty body.
    pub(super) fn new(
        head: &Envelope<'_>,
        options: EnqueueOptions,
        body_bytes: usize,
        wants_direct_reply: bool,
    ) -> Self {
        let bytes = head.encode(body_bytes.min(BODY_RESERVE_BYTES_MAX));
        Self { final_bytes: bytes.len() + body_bytes, bytes, options, wants_direct_reply }
    }

    /// Adds to the body.
    pub fn append(&mut self, piece: &[u8]) {
        let needed_bytes = self.bytes.len() + piece.len();
        if needed_bytes > self.bytes.capacity() {
            // Left to itself, the vector would end up twice as large as a body whose size is a power of two.
            self.bytes.reserve_exact((2 * needed_bytes).min(self.final_bytes) - self.bytes.len());
        }
        self.bytes.extend_from_slice(piece);
    }

    /// How much memory the message will take when it is whole.
    pub fn final_bytes(&self) -> usize {
        self.final_bytes
    }

    /// How much memory the message takes now.
    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    /// What to pass as [`PublishOptions::wants_direct_reply`](crate::broker::PublishOptions::wants_direct_reply).
    pub fn wants_direct_reply(&self) -> bool {
        self.wants_direct_reply
    }

    /// The message, with the body that has arrived.
    pub fn finish(self) -> Message {
        Message { bytes: self.bytes.into_boxed_slice().into(), options: self.options }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_announced_body_takes_little_memory() {
        let address = Address { exchange: b"x", routing_key: b"key" };
        let draft = Draft::from_table(&User::named("guest"), Limits::default(), address, &Table::new(), 16 << 20);
        assert!(draft.unwrap().memory_bytes() < 2 * BODY_RESERVE_BYTES_MAX);
    }
}
