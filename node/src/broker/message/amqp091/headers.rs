//! The headers that the broker acts on, and what they and a message's properties ask of a queue.

use std::num::NonZeroU64;

use warren_machine::Timestamp;
use warren_machine::arguments::{Problem, TTL_MS_MAX};
use warren_machine::queue::{EnqueueOptions, Fingerprint};
use warren_proto::amqp091::{self, Properties, Value as Field};

use super::table::to_value;
use crate::broker::Error;
use crate::broker::error_text::{lossy, type_name};

pub(super) const CC: &str = "CC";
pub(super) const BCC: &str = "BCC";
pub(super) const DELAY: &str = "x-delay";
const DELIVERY_TIME: &str = "x-opt-delivery-time";
const DEDUPLICATION: &str = "x-deduplication-header";

/// The first occurrence of each header that the broker acts on.
#[derive(Default)]
pub(super) struct KnownHeaders<'a> {
    pub(super) cc: Option<Field<'a>>,
    pub(super) bcc: Option<Field<'a>>,
    pub(super) delay: Option<Field<'a>>,
    delivery_time: Option<Field<'a>>,
    deduplication: Option<Field<'a>>,
}

impl<'a> KnownHeaders<'a> {
    /// Walks over the headers once, and allocates nothing: every publish passes here.
    pub(super) fn find(properties: &Properties<'a>) -> Self {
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

    pub(super) fn enqueue_options(
        &self,
        properties: &Properties<'_>,
        head_bytes: usize,
    ) -> Result<EnqueueOptions, Error> {
        Ok(EnqueueOptions {
            priority: properties.priority,
            ttl_ms: properties.expiration.map(ttl_ms).transpose()?,
            not_before: delivery_time(self.delivery_time)?,
            delay_ms: self.delay.and_then(delay_ms),
            key: self.deduplication.and_then(fingerprint),
            head_bytes: head_bytes.try_into().unwrap_or(u16::MAX),
        })
    }
}

/// The routing keys that a `CC` or `BCC` header lists.
pub(super) fn routing_keys<'a>(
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
pub(super) fn number(field: Field<'_>) -> Option<i64> {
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
    Error::InvalidHeader { header, found: type_name(&to_value(field)) }
}

fn ttl_ms(expiration: &[u8]) -> Result<u64, Error> {
    let checked = match str::from_utf8(expiration).ok().and_then(|text| text.parse().ok()) {
        Some(ms) => Problem::check_range(ms, &(0..=TTL_MS_MAX)),
        None => Err(Problem::Other("no_integer")),
    };
    checked.map_err(|problem| Error::InvalidExpiration { expiration: lossy(expiration), problem })
}

/// Anything but a positive number means no delay.
fn delay_ms(field: Field<'_>) -> Option<NonZeroU64> {
    NonZeroU64::new(number(field)?.try_into().ok()?)
}

/// A time that cannot be read is refused, since ignoring it would deliver the message early.
fn delivery_time(field: Option<Field<'_>>) -> Result<Option<Timestamp>, Error> {
    match field {
        None | Some(Field::Void) => Ok(None),
        Some(Field::Timestamp(seconds)) => Ok(Some(Timestamp(seconds.saturating_mul(1000)))),
        Some(other) => {
            let ms = number(other).ok_or_else(|| invalid(DELIVERY_TIME, other))?;
            Ok(u64::try_from(ms).ok().map(Timestamp))
        }
    }
}

/// De-duplication keys are equal if their types and values are. The width of an integer is the client's choice, and
/// does not count.
fn fingerprint(field: Field<'_>) -> Option<Fingerprint> {
    if field == Field::Void {
        return None;
    }
    let widened = field.as_integer().map_or(field, Field::I64);
    Some(Fingerprint::of(&widened.encode()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(header: &str, field: Field<'_>) -> Result<EnqueueOptions, String> {
        let mut revision = Properties::default().revise();
        revision.set_header(header, field);
        super::super::enqueue_options(&revision.encode(), 0).map_err(|error| error.to_string())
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
            assert_eq!(options(DELAY, field).unwrap().delay_ms, NonZeroU64::new(expected), "{field:?}");
        }
    }

    #[test]
    fn a_delivery_time_is_honoured_or_refused() {
        let not_before = |field| options(DELIVERY_TIME, field).map(|options| options.not_before);
        assert_eq!(not_before(Field::I64(5000)), Ok(Some(Timestamp(5000))));
        assert_eq!(not_before(Field::Timestamp(5)), Ok(Some(Timestamp(5000))));
        assert_eq!(not_before(Field::I64(-1)), Ok(None));
        let refusal = "invalid message: {unacceptable_type_in_header,\"x-opt-delivery-time\",longstr}";
        assert_eq!(not_before(Field::Text(b"noon")), Err(refusal.to_owned()));
    }

    #[test]
    fn a_key_repeats_whatever_its_width_but_not_across_types() {
        let key = |field| options(DEDUPLICATION, field).unwrap().key;
        assert_eq!(key(Field::I8(1)), key(Field::I64(1)));
        assert_ne!(key(Field::I8(1)), key(Field::Text(b"1")));
        assert_eq!(key(Field::Void), None);
    }
}
