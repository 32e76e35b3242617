//! The JSON that RabbitMQ's management API and its definitions files have in common.
//!
//! [`form`] reads what is sent to create an object, using the types in `lenient` for fields that tools write in several
//! ways. [`show`] writes what exists. Routes and definitions files share both, so they accept and give the same JSON.

pub mod form;
mod lenient;
pub mod show;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;
use warren_machine::{Table, Value};

pub use self::lenient::{Arguments, Flag, Whole};

/// A value as JSON. What JSON has no type for becomes a number or a string.
pub fn to_json(value: &Value) -> Json {
    match value {
        Value::Void => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) => f64::from(*number).into(),
        Value::Decimal { scale, digits } => (f64::from(*digits) / 10_f64.powi((*scale).into())).into(),
        Value::Timestamp(seconds) => (*seconds).into(),
        Value::Text(bytes) | Value::Binary(bytes) => match str::from_utf8(bytes) {
            Ok(text) => text.into(),
            // This is RabbitMQ's wording. A message that is fetched over HTTP must not lose these bytes.
            Err(_) => format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)).into(),
        },
        Value::Array(values) => values.iter().map(to_json).collect(),
        Value::Table(table) => table_to_json(table),
    }
}

/// A table as a JSON object.
pub fn table_to_json(table: &Table) -> Json {
    table.iter().map(|(name, value)| (name.as_str(), to_json(value))).collect()
}

/// Arguments as RabbitMQ's API shows them. A definitions file keeps `null`, so that a void value is imported as one.
pub fn arguments_to_json(arguments: &Table) -> Json {
    let show = |value: &Value| if *value == Value::Void { "undefined".into() } else { to_json(value) };
    arguments.iter().map(|(name, value)| (name.as_str(), show(value))).collect()
}

/// Converts JSON to a value. The JSON parser has already bounded the nesting.
pub fn from_json(json: Json) -> Value {
    match json {
        Json::Null => Value::Void,
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Value::Int),
        Json::String(text) => Value::Text(text.into_bytes()),
        Json::Array(values) => Value::Array(values.into_iter().map(from_json).collect()),
        Json::Object(fields) => Value::Table(fields.into_iter().map(|(name, it)| (name, from_json(it))).collect()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bytes_that_are_not_text_are_given_in_base64() {
        assert_eq!(to_json(&Value::Binary(vec![0xff, 0])), "Not UTF-8, base64 is: /wA=");
    }

    #[test]
    fn json_comes_back_from_a_value_as_it_was() {
        let json = json!({ "a": [1, -1.5, null, "é", { "b": true }], "large": i64::MAX });
        assert_eq!(to_json(&from_json(json.clone())), json);
    }
}
