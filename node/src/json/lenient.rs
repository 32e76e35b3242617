//! Fields that RabbitMQ's versions and tools write in more than one way.

use serde::Deserialize;
use serde_json::Value as Json;
use warren_machine::{Table, Value};
use warren_proto::amqp091::NESTING_MAX;

use super::from_json;

/// Any JSON value that nests no deeper than AMQP allows, so that whatever is exported can be imported again.
pub(super) struct Nested(pub(super) Value);

impl TryFrom<Json> for Nested {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        if depth(&json) > NESTING_MAX {
            return Err(format!("nested more than {NESTING_MAX} deep"));
        }
        Ok(Self(from_json(json)))
    }
}

/// A table. Old versions, and PHP, write an empty one as `[]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Json")]
pub struct Arguments(pub Table);

impl TryFrom<Json> for Arguments {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        match Nested::try_from(json)?.0 {
            Value::Table(table) => Ok(Self(table)),
            Value::Void => Ok(Self::default()),
            Value::Array(values) if values.is_empty() => Ok(Self::default()),
            _ => Err("expected an object".to_owned()),
        }
    }
}

impl Arguments {
    /// For the arguments of queues, the keys of policies, and limits. Some languages write every number like `1.0`.
    /// Only the multiplier of a retry may have a fraction.
    pub(super) fn with_whole_numbers(self) -> Table {
        let convert = |(name, value): (String, Value)| match value {
            Value::Float(number) if !name.ends_with("-multiplier") => {
                (name, whole(number.into()).map_or(value, Value::Int))
            }
            _ => (name, value),
        };
        self.0.into_iter().map(convert).collect()
    }
}

/// A whole number, which may be written like `1.0`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "Json")]
pub struct Whole(pub i64);

impl TryFrom<Json> for Whole {
    type Error = &'static str;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        json.as_i64().or_else(|| whole(json.as_f64()?)).map(Self).ok_or("expected a whole number")
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the number is checked first")]
fn whole(number: f64) -> Option<i64> {
    /// Beyond this, a float may not be the number that was written.
    const EXACT_MAX: f64 = 9_007_199_254_740_992.0;
    (number.fract() == 0.0 && number.abs() <= EXACT_MAX).then_some(number as i64)
}

fn depth(json: &Json) -> usize {
    match json {
        Json::Array(values) => 1 + values.iter().map(depth).max().unwrap_or_default(),
        Json::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or_default(),
        _ => 0,
    }
}

/// True or false, which may be in quotes.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "Json")]
pub struct Flag(pub bool);

impl TryFrom<Json> for Flag {
    type Error = &'static str;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        json.as_bool().or_else(|| json.as_str()?.parse().ok()).map(Self).ok_or("expected true or false")
    }
}

/// A list of words, or one string with commas between them.
#[derive(Deserialize)]
#[serde(try_from = "Json")]
pub(super) struct Tags(pub(super) Vec<String>);

impl TryFrom<Json> for Tags {
    type Error = &'static str;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        let tags: Option<Vec<_>> = match &json {
            Json::String(tags) => Some(tags.split(',').collect()),
            Json::Array(tags) => tags.iter().map(Json::as_str).collect(),
            _ => None,
        };
        let tags = tags.ok_or("expected a list of strings, or one string with commas")?;
        Ok(Self(tags.into_iter().map(str::trim).filter(|tag| !tag.is_empty()).map(str::to_owned).collect()))
    }
}

/// A string that no error may quote, even if it was given as something else.
#[derive(Deserialize)]
#[serde(try_from = "Json")]
pub(super) struct Secret(pub(super) String);

impl TryFrom<Json> for Secret {
    type Error = &'static str;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        json.as_str().map(|text| Self(text.to_owned())).ok_or("expected a string")
    }
}
