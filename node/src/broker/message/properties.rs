//! A message's properties as a table, for those who do not speak AMQP. The headers are a table within it.

use warren_machine::{Table, Value};
use warren_proto::amqp091::{ArrayBuf, NESTING_MAX, Properties, TableBuf, Value as Field};

use crate::broker::message::headers;
use crate::broker::{Envelope, Error};

/// They must fit the one frame in which a consumer gets them.
const PROPERTIES_BYTES_MAX: usize = 127 << 10;

const HEADER_NAME_BYTES_MAX: usize = u8::MAX as usize;

impl Envelope<'_> {
    /// The properties that it has, by the names that RabbitMQ gives them.
    pub fn property_table(&self) -> Result<Table, Error> {
        Self::decode_properties(self.properties)
    }

    /// The same, for properties that come without an envelope.
    pub fn decode_properties(encoded: &[u8]) -> Result<Table, Error> {
        let properties = Properties::parse(encoded).or(Err(Error::UnreadableMessage))?.revise();
        Ok(properties.all().map(|(name, field)| (name.to_owned(), headers::value(field))).collect())
    }
}

/// Encodes properties as AMQP 0-9-1 does. Like RabbitMQ, it passes over a name that is not a property's.
pub fn encode_properties(properties: &Table) -> Result<Vec<u8>, Error> {
    let mut revision = Properties::default().revise();
    for (name, value) in properties {
        let invalid = |problem| Error::Unacceptable(format!("property '{name}' {problem}"));
        with_field(value, NESTING_MAX, &mut |field| revision.set(name, field)).flatten().map_err(invalid)?;
    }
    let bytes = revision.encode();
    if bytes.len() > PROPERTIES_BYTES_MAX {
        return Err(Error::Unacceptable(format!("properties are larger than {PROPERTIES_BYTES_MAX} bytes")));
    }
    Ok(bytes)
}

/// Lends `value` to `take` in its encoded form, or tells why it has none.
fn with_field<T>(value: &Value, levels: usize, take: &mut dyn FnMut(Field<'_>) -> T) -> Result<T, &'static str> {
    let below = || levels.checked_sub(1).ok_or("is nested too deeply");
    Ok(match value {
        Value::Void => take(Field::Void),
        &Value::Bool(flag) => take(Field::Bool(flag)),
        &Value::Int(number) => take(Field::I64(number)),
        &Value::Float(number) => take(Field::F64(number.into())),
        &Value::Decimal { scale, digits } => take(Field::Decimal { scale, digits }),
        &Value::Timestamp(seconds) => take(Field::Timestamp(seconds)),
        Value::Text(text) => take(Field::Text(text)),
        Value::Binary(bytes) => take(Field::Bytes(bytes)),
        Value::Array(values) => {
            let (mut array, levels) = (ArrayBuf::default(), below()?);
            values.iter().try_for_each(|value| with_field(value, levels, &mut |field| array.push(field)))?;
            take(array.as_value())
        }
        Value::Table(values) => {
            let (mut table, levels) = (TableBuf::default(), below()?);
            for (name, value) in values {
                if name.len() > HEADER_NAME_BYTES_MAX {
                    return Err("has a name of more than 255 bytes");
                }
                with_field(value, levels, &mut |field| table.push(name, field))?;
            }
            take(table.as_value())
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::message::envelope::Past;

    fn table<const N: usize>(fields: [(&str, Value); N]) -> Table {
        fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn round_trip(properties: &Table) -> Result<Table, String> {
        let properties = &encode_properties(properties).map_err(|error| error.to_string())?;
        let envelope =
            Envelope { exchange: b"", routing_key: b"", properties, body: b"", other_keys: b"", past: Past::Published };
        Ok(envelope.property_table().unwrap())
    }

    fn nested(levels: usize) -> Value {
        (0..levels).fold(Value::Void, |inner, _| Value::Table(table([("in", inner)])))
    }

    #[test]
    fn every_property_comes_back_as_it_was() {
        let list = Value::Array(vec![1.into(), 2.5.into(), true.into(), "é".into(), Value::Void]);
        let headers = Value::Table(table([("list", list), ("deep", nested(NESTING_MAX - 1))]));
        let mut properties = table([
            ("headers", headers),
            ("delivery_mode", 2.into()),
            ("priority", 255.into()),
            ("timestamp", Value::Timestamp(5)),
        ]);
        let texts = "content_type content_encoding correlation_id reply_to expiration message_id type user_id app_id \
                     cluster_id";
        properties.extend(texts.split(' ').map(|name| (name.to_owned(), name.into())));
        assert_eq!(round_trip(&properties), Ok(properties));
    }

    #[test]
    fn what_amqp_cannot_carry_is_refused() {
        let long = "x".repeat(256);
        let header = |name: &str, value| Value::Table(table([(name, value)]));
        let cases = [
            ("priority", 256.into(), "property 'priority' must be an integer from 0 to 255"),
            ("timestamp", (-1).into(), "property 'timestamp' must be an integer from 0"),
            ("expiration", 100.into(), "property 'expiration' must be text of at most 255 bytes"),
            ("type", long.as_str().into(), "property 'type' must be text of at most 255 bytes"),
            ("headers", "a".into(), "property 'headers' must be a table"),
            ("headers", header(&long, Value::Void), "property 'headers' has a name of more than 255 bytes"),
            ("headers", nested(NESTING_MAX + 1), "property 'headers' is nested too deeply"),
            ("headers", header("a", Value::Binary(vec![0; 128 << 10])), "properties are larger than 130048 bytes"),
        ];
        for (name, value, expected) in cases {
            assert_eq!(round_trip(&table([(name, value)])), Err(expected.to_owned()));
        }
    }
}
