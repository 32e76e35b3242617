//! The headers that the broker acts on, and what they and a message's properties ask of a queue.

use std::num::NonZeroU64;

use warren_machine::queue::{EnqueueOptions, Fingerprint};
use warren_machine::{Table, Timestamp, Value};
use warren_proto::amqp091::{self, Properties, Value as Field};

use crate::broker::Error;
use crate::broker::error_text::{lossy, type_name};
use crate::broker::topology::arguments::{Problem, TTL_MS_MAX};

pub(in crate::broker) const CC: &str = "CC";
pub(in crate::broker) const BCC: &str = "BCC";
pub(in crate::broker) const DELAY: &str = "x-delay";
const DELIVERY_TIME: &str = "x-opt-delivery-time";
const DEDUPLICATION: &str = "x-deduplication-header";

/// Found in one walk over the names, which decodes and allocates nothing.
#[derive(Default)]
pub(in crate::broker) struct Headers<'a> {
    pub(in crate::broker) cc: Option<Field<'a>>,
    pub(in crate::broker) bcc: Option<Field<'a>>,
    pub(in crate::broker) delay: Option<Field<'a>>,
    delivery_time: Option<Field<'a>>,
    deduplication: Option<Field<'a>>,
}

impl<'a> Headers<'a> {
    pub(in crate::broker) fn of(properties: &Properties<'a>) -> Self {
        let mut found = Self::default();
        for (name, field) in properties.headers.into_iter().flat_map(amqp091::Table::fields) {
            let slot = match name {
                _ if name == CC.as_bytes() => &mut found.cc,
                _ if name == BCC.as_bytes() => &mut found.bcc,
                _ if name == DELAY.as_bytes() => &mut found.delay,
                _ if name == DELIVERY_TIME.as_bytes() => &mut found.delivery_time,
                _ if name == DEDUPLICATION.as_bytes() => &mut found.deduplication,
                _ => continue,
            };
            slot.get_or_insert(field);
        }
        found
    }

    pub(in crate::broker) fn terms(
        &self,
        properties: &Properties<'_>,
        head_bytes: usize,
    ) -> Result<EnqueueOptions, Error> {
        Ok(EnqueueOptions {
            priority: properties.priority,
            ttl_ms: properties.expiration.map(ttl_ms).transpose()?,
            not_before: self.delivery_time.map(delivery_time).transpose()?.flatten(),
            delay_ms: self.delay.and_then(number).and_then(|ms| NonZeroU64::new(ms.try_into().ok()?)),
            key: self.deduplication.and_then(fingerprint),
            head_bytes: head_bytes.try_into().unwrap_or(u16::MAX),
        })
    }
}

/// The routing keys that a header lists.
pub(in crate::broker) fn keys<'a>(
    header: &'static str,
    field: Option<Field<'a>>,
) -> Result<impl Iterator<Item = &'a [u8]>, Error> {
    let array = match field {
        None => None,
        Some(Field::Array(array)) => Some(array),
        Some(other) => return Err(invalid(header, other)),
    };
    Ok(array.into_iter().flat_map(amqp091::Array::values).filter_map(Field::as_text))
}

/// An integer, the whole part of a float, or text that spells an integer.
#[expect(clippy::cast_possible_truncation, reason = "the cast drops the fraction and saturates, as is wanted")]
pub(in crate::broker) fn number(field: Field<'_>) -> Option<i64> {
    match field {
        Field::F32(number) => Some(number as i64),
        Field::F64(number) => Some(number as i64),
        Field::Decimal { scale, digits } => {
            Some(10_i64.checked_pow(scale.into()).map_or(0, |unit| i64::from(digits) / unit))
        }
        Field::Text(text) => str::from_utf8(text).ok()?.parse().ok(),
        other => other.as_integer(),
    }
}

fn invalid(header: &'static str, field: Field<'_>) -> Error {
    Error::InvalidHeader { header, found: type_name(&value(field)) }
}

fn ttl_ms(expiration: &[u8]) -> Result<u64, Error> {
    let ms = str::from_utf8(expiration).ok().and_then(|text| text.parse().ok()).ok_or(Problem::Other("no_integer"));
    ms.and_then(|ms| Problem::unless_within(ms, &(0..=TTL_MS_MAX)))
        .map_err(|problem| Error::InvalidExpiration { expiration: lossy(expiration), problem })
}

/// One that cannot be read is refused, since to pass over it would deliver the message early.
fn delivery_time(field: Field<'_>) -> Result<Option<Timestamp>, Error> {
    Ok(match field {
        Field::Void => None,
        Field::Timestamp(seconds) => Some(Timestamp(seconds.saturating_mul(1000))),
        _ => number(field).ok_or_else(|| invalid(DELIVERY_TIME, field))?.try_into().ok().map(Timestamp),
    })
}

/// Keys are equal if their types and values are. The width of an integer is the client's choice, and does not count.
fn fingerprint(field: Field<'_>) -> Option<Fingerprint> {
    (field != Field::Void).then(|| Fingerprint::of(&field.as_integer().map_or(field, Field::I64).encode()))
}

pub(in crate::broker) fn table(fields: amqp091::Table<'_>) -> Table {
    let mut table = Table::new();
    for (name, field) in fields.fields() {
        table.entry(lossy(name)).or_insert_with(|| value(field));
    }
    table
}

pub(in crate::broker) fn value(field: Field<'_>) -> Value {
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
    use super::*;

    fn terms(header: &str, field: Field<'_>) -> Result<EnqueueOptions, String> {
        let mut revision = Properties::parse(b"\0\0").unwrap().revise();
        revision.set_header(header, field);
        let bytes = revision.encode();
        let properties = Properties::parse(&bytes).unwrap();
        Headers::of(&properties).terms(&properties, 0).map_err(|error| error.to_string())
    }

    #[test]
    fn any_positive_number_is_a_delay_and_anything_else_is_none() {
        let cases = [
            (Field::U8(7), 7),
            (Field::I64(1 << 40), 1 << 40),
            (Field::F64(7.9), 7),
            (Field::Decimal { scale: 1, digits: 79 }, 7),
            (Field::Text(b"7"), 7),
            (Field::I32(0), 0),
            (Field::I32(-7), 0),
            (Field::F32(f32::NAN), 0),
            (Field::Text(b"soon"), 0),
            (Field::Bool(true), 0),
        ];
        for (field, expected) in cases {
            assert_eq!(terms(DELAY, field).unwrap().delay_ms, NonZeroU64::new(expected), "{field:?}");
        }
    }

    #[test]
    fn a_delivery_time_is_honoured_or_refused() {
        let not_before = |field| terms(DELIVERY_TIME, field).map(|terms| terms.not_before);
        assert_eq!(not_before(Field::I64(5000)), Ok(Some(Timestamp(5000))));
        assert_eq!(not_before(Field::Timestamp(5)), Ok(Some(Timestamp(5000))));
        assert_eq!(not_before(Field::I64(-1)), Ok(None));
        let refusal = "invalid message: {unacceptable_type_in_header,\"x-opt-delivery-time\",longstr}";
        assert_eq!(not_before(Field::Text(b"noon")), Err(refusal.to_owned()));
    }

    #[test]
    fn a_key_repeats_whatever_its_width_but_not_across_types() {
        let key = |field| terms(DEDUPLICATION, field).unwrap().key;
        assert_eq!(key(Field::I8(1)), key(Field::I64(1)));
        assert_ne!(key(Field::I8(1)), key(Field::Text(b"1")));
        assert_eq!(key(Field::Void), None);
    }
}
