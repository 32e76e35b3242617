//! The properties of AMQP 0-9-1. No other part of the broker decodes them.
//!
//! This file checks a publisher's properties and changes single ones. `headers` finds the headers that the broker acts
//! on, `deaths` keeps the history of a dead letter, and `table` converts to and from the broker's own [`Table`].

pub(super) mod deaths;
mod headers;
mod table;

use std::borrow::Cow;

use warren_machine::queue::EnqueueOptions;
use warren_machine::{Table, Value};
use warren_proto::amqp091::{Properties, Value as Field};

use self::headers::{BCC, CC, DELAY, KnownHeaders};
pub use self::table::table_from_amqp091;
pub(super) use self::table::{decode_properties, encode_properties};
use super::envelope::{History, pack_keys};
use super::{Address, Draft, Envelope, WireFormat};
use crate::broker::error_text::lossy;
use crate::broker::{DIRECT_REPLY_TO, Error, Limits, User};

impl Draft {
    /// Begins a message from the parts of `basic.publish` and of its content header.
    pub fn from_amqp091(
        publisher: &User,
        limits: Limits,
        address: Address<'_>,
        properties: &Properties<'_>,
        body_bytes: u64,
    ) -> Result<Self, Error> {
        let body_bytes = limits.check_body(body_bytes)?;
        if let Some(claimed) = properties.user_id
            && !publisher.may_sign_as(claimed)
        {
            return Err(Error::ForgedUser { claimed: lossy(claimed), user: publisher.name().to_owned() });
        }

        let known = KnownHeaders::find(properties);
        let cc_keys = headers::routing_keys(CC, known.cc)?;
        let bcc_keys = headers::routing_keys(BCC, known.bcc)?;
        let mut without_bcc = Cow::from(properties.bytes);
        if known.bcc.is_some() {
            let mut revision = properties.revise();
            revision.remove_header(BCC);
            without_bcc = revision.encode().into();
        }
        let head = Envelope {
            format: WireFormat::Amqp091,
            exchange: address.exchange,
            routing_key: address.routing_key,
            body: &[],
            properties: &without_bcc,
            other_keys: &pack_keys(cc_keys.chain(bcc_keys)),
            history: History::Published,
        };
        let options = known.enqueue_options(properties, head.head_bytes())?;
        let wants_direct_reply = properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes());
        Ok(Self::new(&head, options, body_bytes, wants_direct_reply))
    }
}

pub(super) fn parse(encoded: &[u8]) -> Result<Properties<'_>, Error> {
    Properties::parse(encoded).map_err(|_| Error::UnreadableMessage)
}

pub(super) fn enqueue_options(encoded: &[u8], head_bytes: usize) -> Result<EnqueueOptions, Error> {
    let properties = parse(encoded)?;
    KnownHeaders::find(&properties).enqueue_options(&properties, head_bytes)
}

pub(super) fn header_table(encoded: &[u8]) -> Option<Table> {
    parse(encoded).ok()?.headers.map(table::table_from_amqp091)
}

pub(super) fn hashable_property(encoded: &[u8], name: &str) -> Option<Value> {
    let properties = parse(encoded).ok()?;
    let text = |text: &[u8]| Value::Text(text.to_vec());
    match name {
        "correlation_id" => properties.correlation_id.map(text),
        "message_id" => properties.message_id.map(text),
        "timestamp" => properties.timestamp.map(Value::Timestamp),
        _ => None,
    }
}

pub(super) fn with_delivery_count(encoded: &[u8], count: u32) -> Result<Vec<u8>, Error> {
    let mut revision = parse(encoded)?.revise();
    revision.set_header("x-delivery-count", Field::I64(count.into()));
    Ok(revision.encode())
}

pub(super) fn with_reply_to(encoded: &[u8], address: &str) -> Result<Vec<u8>, Error> {
    let mut revision = parse(encoded)?.revise();
    revision.set_reply_to(address.as_bytes());
    Ok(revision.encode())
}

/// A negative `x-delay` tells the consumer how long the delay was, and keeps the next delayed exchange from repeating
/// it.
pub(super) fn with_negated_delay(encoded: &[u8]) -> Result<Vec<u8>, Error> {
    let properties = parse(encoded)?;
    let mut revision = properties.revise();
    if let Some(delay) = KnownHeaders::find(&properties).delay
        && let Some(delay_ms @ 1..) = headers::number(delay)
    {
        // Typed clients cast the header to the type that they sent.
        let negated = match i32::try_from(-delay_ms) {
            Ok(narrow) if !matches!(delay, Field::I64(_)) => Field::I32(narrow),
            _ => Field::I64(-delay_ms),
        };
        revision.set_header(DELAY, negated);
    }
    Ok(revision.encode())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(properties: &[u8], body_bytes: u64) -> Result<Draft, String> {
        let address = Address { exchange: b"x", routing_key: b"key" };
        let properties = parse(properties).unwrap();
        Draft::from_amqp091(&User::named("guest"), Limits::default(), address, &properties, body_bytes)
            .map_err(|error| error.to_string())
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
    fn cc_and_bcc_add_keys_and_bcc_is_hidden() {
        let properties = b"\x20\x00\0\0\0\x1d\x03BCCA\0\0\0\x06S\0\0\0\x01b\x02CCA\0\0\0\x06S\0\0\0\x01c";
        let message = draft(properties, 0).unwrap().finish();
        let envelope = Envelope::open(&message.bytes).unwrap();
        assert_eq!(*envelope.routing_keys(), [b"key".as_slice(), b"c", b"b"]);
        assert_eq!(envelope.properties, b"\x20\x00\0\0\0\x0e\x02CCA\0\0\0\x06S\0\0\0\x01c");
    }

    #[test]
    fn priority_and_expiration_become_enqueue_options() {
        let options = draft(b"\x09\x00\x07\x03250", 0).unwrap().finish().options;
        assert_eq!((options.priority, options.ttl_ms), (Some(7), Some(250)));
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
