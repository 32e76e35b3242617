//! A message as queues store it. The layout is part of the data format; lengths are big-endian.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 1 | The version of this layout |
//! | 4 + n | The exchange that it was published to |
//! | 4 + n | Its routing keys, each as 4 + n: the one it was published with, then those of `CC` and `BCC` |
//! | 4 + n | Its properties as AMQP 0-9-1 encodes them: as published, less the `BCC` header |
//! | the rest | Its body |

use std::borrow::Cow;
use std::iter;

use warren_machine::queue::Terms;
use warren_machine::{Table, Value};
use warren_proto::amqp::{self, Properties};

use super::queues::{DIRECT_REPLY_TO, direct_reply_to_refusal};
use super::wording::{lossy, type_name};
use super::{Error, Limits, User};

pub use warren_replication::Message;

const VERSION: u8 = 1;
const LENGTH_BYTES: usize = size_of::<u32>();

/// How much memory a publisher gets for a body that it has only announced.
const BODY_RESERVE_BYTES_MAX: usize = 128 << 10;

/// Ten years, as in RabbitMQ.
const TTL_MS_MAX: u64 = 315_360_000_000;

/// A valid message whose body is still arriving. It has an allocation of its own, and so pins no socket's buffer.
#[derive(Debug)]
pub struct Draft {
    bytes: Vec<u8>,
    terms: Terms,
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
        if let Some(claimed) = properties.user_id.filter(|&claimed| claimed != publisher.name().as_bytes()) {
            return Err(Error::ForgedUser { claimed: lossy(claimed), user: publisher.name().to_owned() });
        }
        if properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
            return Err(direct_reply_to_refusal());
        }
        let terms = Terms {
            priority: properties.priority,
            ttl_ms: properties.expiration.map(ttl_ms).transpose()?,
            ..Terms::default()
        };

        let (cc, bcc) = (routing_header(properties, "CC")?, routing_header(properties, "BCC")?);
        let keys = || iter::once(routing_key).chain([cc, bcc].into_iter().flatten().flat_map(texts));
        let keys_bytes = keys().map(|key| LENGTH_BYTES + key.len()).sum();
        let visible = if bcc.is_some() {
            let mut revision = properties.revise();
            revision.remove_header("BCC");
            revision.encode().into()
        } else {
            Cow::from(properties.bytes)
        };

        let head_bytes = 1 + 3 * LENGTH_BYTES + exchange.len() + keys_bytes + visible.len();
        let mut bytes = Vec::with_capacity(head_bytes + body_bytes.min(BODY_RESERVE_BYTES_MAX));
        bytes.push(VERSION);
        put_field(&mut bytes, exchange);
        put_length(&mut bytes, keys_bytes);
        keys().for_each(|key| put_field(&mut bytes, key));
        put_field(&mut bytes, &visible);
        Ok(Self { bytes, terms })
    }

    /// Adds to the body.
    pub fn append(&mut self, piece: &[u8]) {
        self.bytes.extend_from_slice(piece);
    }

    /// How much memory it has taken.
    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    /// The message, with the body that has arrived.
    pub fn finish(self) -> Message {
        Message { bytes: self.bytes.into_boxed_slice().into(), terms: self.terms }
    }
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
    other_keys: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Reads the bytes of a [`Message`] or of a delivery.
    pub fn open(bytes: &'a [u8]) -> Result<Self, Error> {
        let read = || {
            let mut rest = bytes.strip_prefix(&[VERSION])?;
            let (exchange, mut keys) = (take_field(&mut rest)?, take_field(&mut rest)?);
            let (routing_key, properties) = (take_field(&mut keys)?, take_field(&mut rest)?);
            Some(Self { exchange, routing_key, properties, body: rest, other_keys: keys })
        };
        read().ok_or(Error::UnreadableMessage)
    }

    /// Every key that it is routed by. This allocates only if there are several.
    pub(super) fn routing_keys(&self) -> Cow<'_, [&'a [u8]]> {
        let mut others = self.other_keys;
        if others.is_empty() {
            return Cow::Borrowed(std::slice::from_ref(&self.routing_key));
        }
        iter::once(self.routing_key).chain(iter::from_fn(|| take_field(&mut others))).collect()
    }

    pub(super) fn headers(&self) -> Table {
        Properties::parse(self.properties).ok().and_then(|properties| properties.headers).map(table).unwrap_or_default()
    }
}

impl warren_machine::routing::Routable for Envelope<'_> {
    fn is_delayed(&self) -> bool {
        false
    }

    fn headers(&self) -> Table {
        Envelope::headers(self)
    }

    fn property(&self, _: &str) -> Option<Value> {
        None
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

fn ttl_ms(expiration: &[u8]) -> Result<u64, Error> {
    let problem = match str::from_utf8(expiration).ok().and_then(|text| text.parse::<i128>().ok()) {
        None => "no_integer".to_owned(),
        Some(ms) => match u64::try_from(ms) {
            Ok(ms @ ..=TTL_MS_MAX) => return Ok(ms),
            _ if ms < 0 => format!("{{value_negative,{ms}}}"),
            _ => format!("{{value_too_large,{ms}}}"),
        },
    };
    Err(Error::InvalidExpiration { expiration: lossy(expiration), problem })
}

/// A header that lists more routing keys.
fn routing_header<'a>(properties: &Properties<'a>, header: &'static str) -> Result<Option<amqp::Array<'a>>, Error> {
    match properties.headers.and_then(|headers| headers.get(header)) {
        None => Ok(None),
        Some(amqp::Value::Array(keys)) => Ok(Some(keys)),
        Some(other) => Err(Error::InvalidRoutingHeader { header, found: type_name(&value(other)) }),
    }
}

fn texts(array: amqp::Array<'_>) -> impl Iterator<Item = &[u8]> {
    array.values().filter_map(|value| if let amqp::Value::Text(text) = value { Some(text) } else { None })
}

fn table(fields: amqp::Table<'_>) -> Table {
    let mut table = Table::new();
    for (name, field) in fields.fields() {
        table.entry(lossy(name)).or_insert_with(|| value(field));
    }
    table
}

fn value(field: amqp::Value<'_>) -> Value {
    use amqp::Value as Field;
    match field {
        Field::Bool(flag) => flag.into(),
        Field::I8(number) => Value::Int(number.into()),
        Field::U8(number) => Value::Int(number.into()),
        Field::I16(number) => Value::Int(number.into()),
        Field::U16(number) => Value::Int(number.into()),
        Field::I32(number) => Value::Int(number.into()),
        Field::U32(number) => Value::Int(number.into()),
        Field::I64(number) => Value::Int(number),
        Field::F32(number) => f64::from(number).into(),
        Field::F64(number) => number.into(),
        Field::Decimal { scale, digits } => Value::Decimal { scale, digits },
        Field::Timestamp(seconds) => Value::Timestamp(seconds),
        Field::Text(text) => Value::Text(text.to_vec()),
        Field::Bytes(bytes) => Value::Binary(bytes.to_vec()),
        Field::Array(array) => Value::Array(array.values().map(value).collect()),
        Field::Table(fields) => Value::Table(table(fields)),
        Field::Void => Value::Void,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn draft(properties: &[u8], body_bytes: u64) -> Result<Draft, String> {
        let guest = User::log_in(b"guest", b"guest", Ipv4Addr::LOCALHOST.into()).unwrap();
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
        stored[0] += 1;
        assert!(matches!(Envelope::open(&stored), Err(Error::UnreadableMessage)));
    }

    #[test]
    fn cc_and_bcc_add_keys_and_bcc_is_hidden() {
        let properties = b"\x20\x00\0\0\0\x1d\x03BCCA\0\0\0\x06S\0\0\0\x01b\x02CCA\0\0\0\x06S\0\0\0\x01c";
        let message = draft(properties, 0).unwrap().finish();
        let envelope = Envelope::open(&message.bytes).unwrap();
        assert_eq!(*envelope.routing_keys(), [b"key".as_slice(), b"c", b"b"]);
        assert_eq!(envelope.headers(), Table::from([("CC".into(), Value::Array(vec!["c".into()]))]));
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
