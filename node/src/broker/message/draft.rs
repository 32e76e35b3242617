//! A message on its way in from a publisher, and on its way out to a consumer.

use std::borrow::Cow;

use warren_machine::queue::EnqueueOptions;
use warren_proto::amqp091::{Properties, Value};

use crate::broker::error_text::lossy;
use crate::broker::message::envelope::{Past, pack_keys};
use crate::broker::message::headers::{BCC, CC, Headers, keys};
use crate::broker::replies::DIRECT_REPLY_TO;
use crate::broker::{Envelope, Error, Limits, User};

pub use warren_replication::Message;

/// How much memory a publisher gets for a body that it has only announced.
const BODY_RESERVE_BYTES_MAX: usize = 128 << 10;

/// A valid message whose body is still arriving. It has an allocation of its own, and so pins no socket's buffer.
#[derive(Debug)]
pub struct Draft {
    bytes: Vec<u8>,
    /// How long `bytes` will be.
    final_bytes: usize,
    terms: EnqueueOptions,
    wants_direct_reply: bool,
}

impl Draft {
    /// Checks all that can be known of a message before its body.
    pub fn new(
        publisher: &User,
        limits: Limits,
        (exchange, routing_key): (&[u8], &[u8]),
        properties: &Properties<'_>,
        body_bytes: u64,
    ) -> Result<Self, Error> {
        let max = limits.body_bytes_max;
        let body_bytes = (usize::try_from(body_bytes).ok().filter(|&size| size <= max))
            .ok_or(Error::BodyTooLarge { size: body_bytes, max })?;
        if let Some(claimed) = properties.user_id.filter(|&claimed| !publisher.may_sign_as(claimed)) {
            return Err(Error::ForgedUser { claimed: lossy(claimed), user: publisher.name().to_owned() });
        }

        let headers = Headers::of(properties);
        let other_keys = &pack_keys(keys(CC, headers.cc)?.chain(keys(BCC, headers.bcc)?));
        let mut visible = Cow::from(properties.bytes);
        if headers.bcc.is_some() {
            let mut revision = properties.revise();
            revision.remove_header(BCC);
            visible = revision.encode().into();
        }
        let head =
            Envelope { exchange, routing_key, other_keys, properties: &visible, body: &[], past: Past::Published };
        let terms = headers.terms(properties, head.head_bytes())?;
        let bytes = head.seal(body_bytes.min(BODY_RESERVE_BYTES_MAX));
        Ok(Self {
            final_bytes: bytes.len() + body_bytes,
            bytes,
            terms,
            wants_direct_reply: properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()),
        })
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

    /// How much memory it will have taken when it is whole.
    pub fn final_bytes(&self) -> usize {
        self.final_bytes
    }

    /// How much memory it has taken.
    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    /// Whether it must pass through [`Consumer::address_request`](crate::broker::Consumer::address_request).
    pub fn wants_direct_reply(&self) -> bool {
        self.wants_direct_reply
    }

    /// The message, with the body that has arrived.
    pub fn finish(self) -> Message {
        Message { bytes: self.bytes.into_boxed_slice().into(), terms: self.terms }
    }
}

impl Envelope<'_> {
    /// Its properties, with a header that tells how often it has come back from consumers.
    pub fn properties_with_delivery_count(&self, count: u32) -> Result<Vec<u8>, Error> {
        let mut revision = self.read_properties()?.revise();
        revision.set_header("x-delivery-count", Value::I64(count.into()));
        Ok(revision.encode())
    }

    /// A new message, on the terms that its properties ask for.
    pub(in crate::broker) fn to_message(self) -> Result<Message, Error> {
        let properties = self.read_properties()?;
        let terms = Headers::of(&properties).terms(&properties, self.head_bytes())?;
        Ok(Message { bytes: self.seal(0).into(), terms })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(properties: &[u8], body_bytes: u64) -> Result<Draft, String> {
        let guest = User::named("guest");
        let properties = Properties::parse(properties).unwrap();
        Draft::new(&guest, Limits::default(), (b"x", b"key"), &properties, body_bytes).map_err(|e| e.to_string())
    }

    #[test]
    fn the_stored_form_does_not_change() {
        let mut draft = draft(b"\x10\x00\x02", 4).unwrap();
        draft.append(b"body");
        let stored = b"\x01\0\0\0\x01x\0\0\0\x07\0\0\0\x03key\0\0\0\x03\x10\x00\x02body";
        assert_eq!(draft.memory_bytes(), stored.len());
        assert_eq!(draft.finish().bytes, stored.as_slice());
        let Envelope { exchange, routing_key, properties, body, .. } = Envelope::open(stored).unwrap();
        assert_eq!([exchange, routing_key, properties, body], [b"x".as_slice(), b"key", b"\x10\x00\x02", b"body"]);
    }

    #[test]
    fn another_version_is_not_guessed_at() {
        let mut stored = draft(b"\0\0", 0).unwrap().finish().bytes.to_vec();
        stored[0] = 4;
        assert!(matches!(Envelope::open(&stored), Err(Error::UnreadableMessage)));
    }

    #[test]
    fn cc_and_bcc_add_keys_and_bcc_is_hidden() {
        let properties = b"\x20\x00\0\0\0\x1d\x03BCCA\0\0\0\x06S\0\0\0\x01b\x02CCA\0\0\0\x06S\0\0\0\x01c";
        let message = draft(properties, 0).unwrap().finish();
        let envelope = Envelope::open(&message.bytes).unwrap();
        assert_eq!(*envelope.routing_keys(), [b"key".as_slice(), b"c", b"b"]);
        assert_eq!(envelope.properties, b"\x20\x00\0\0\0\x0e\x02CCA\0\0\0\x06S\0\0\0\x01c");
    }

    #[test]
    fn priority_and_expiration_become_terms() {
        let terms = draft(b"\x09\x00\x07\x03250", 0).unwrap().finish().terms;
        assert_eq!((terms.priority, terms.ttl_ms), (Some(7), Some(250)));
    }

    #[test]
    fn an_announced_body_takes_little_memory() {
        assert!(draft(b"\0\0", 16 << 20).unwrap().memory_bytes() < 2 * BODY_RESERVE_BYTES_MAX);
    }

    #[test]
    fn an_invalid_message_is_refused_before_its_body() {
        let cases: [(&[u8], u64, &str); 6] = [
            (b"\0\0", (16 << 20) + 1, "message size 16777217 is larger than configured max size 16777216"),
            (b"\x00\x10\x03eve", 0, "user_id property set to 'eve' but authenticated user was 'guest'"),
            (b"\x01\x00\x04soon", 0, "invalid expiration 'soon': no_integer"),
            (b"\x01\x00\x02-1", 0, "invalid expiration '-1': {value_negative,-1}"),
            (b"\x01\x00\x0c315360000001", 0, "invalid expiration '315360000001': {value_too_large,315360000001}"),
            (b"\x20\x00\0\0\0\x04\x02CCV", 0, "invalid message: {unacceptable_type_in_header,\"CC\",void}"),
        ];
        for (properties, body_bytes, expected) in cases {
            assert_eq!(draft(properties, body_bytes).unwrap_err(), expected);
        }
    }
}
