//! Reads the arguments of a request by type, and refuses an invalid one with RabbitMQ's error text.
//!
//! An argument that RabbitMQ would act on is honoured or refused, never ignored. Unknown arguments are stored as given.
//! The list of queue arguments is in `catalog/queue_settings.rs`.

use std::ops::RangeInclusive;

use crate::{Table, Value};

/// Ten years, as in RabbitMQ.
pub const TTL_MS_MAX: i64 = 315_360_000_000;

/// What is wrong with an argument or a property.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it means")]
pub enum Problem {
    #[error("{{unacceptable_type,{0}}}")]
    Type(&'static str),
    #[error("\"expected integer, got {0}\"")]
    NotInteger(&'static str),
    #[error("{{value_negative,{0}}}")]
    Negative(i128),
    #[error("{{value_zero,0}}")]
    Zero,
    #[error("{{value_too_large,{0}}}")]
    TooLarge(i128),
    #[error("{{max_value_exceeded,{0}}}")]
    AboveMax(u64),
    #[error("\"unsupported {what} '{value}'\"")]
    Unknown { what: &'static str, value: String },
    #[error("streams are not supported by this version of Warren")]
    Streams,
    #[error("invalid type '{0}'")]
    NotAName(&'static str),
    #[error("{0}")]
    Other(&'static str),
}

impl Problem {
    /// Checks a number against a range that starts at 0 or 1.
    pub fn check_range(number: i128, range: &RangeInclusive<i64>) -> Result<u64, Self> {
        match u64::try_from(number) {
            _ if number < 0 => Err(Self::Negative(number)),
            Ok(0) if *range.start() > 0 => Err(Self::Zero),
            Ok(within) if number <= (*range.end()).into() => Ok(within),
            _ => Err(Self::TooLarge(number)),
        }
    }
}

/// An argument that is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// The argument's name.
    pub name: &'static str,
    /// Why its value is refused.
    pub problem: Problem,
}

/// The arguments of one request. Each reader returns `None` if the argument is absent.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a Table);

type Read<T> = Result<Option<T>, Invalid>;

impl<'a> Arguments<'a> {
    pub(crate) fn read<T>(self, name: &'static str, read: impl FnOnce(&'a Value) -> Result<T, Problem>) -> Read<T> {
        self.0.get(name).map(read).transpose().map_err(|problem| Invalid { name, problem })
    }

    /// Any integer.
    pub fn integer(self, name: &'static str) -> Read<i64> {
        self.read(name, integer)
    }

    /// An integer within a range that starts at 0 or 1.
    pub fn amount(self, name: &'static str, range: RangeInclusive<i64>) -> Read<u64> {
        self.read(name, |value| Problem::check_range(integer(value)?.into(), &range))
    }

    pub(crate) fn flag(self, name: &'static str) -> Read<bool> {
        self.read(name, |value| match value {
            Value::Bool(flag) => Ok(*flag),
            other => Err(Problem::Type(type_name(other))),
        })
    }

    /// Text that has to fit where the protocol carries a name or a routing key.
    pub fn short_text(self, name: &'static str) -> Read<&'a [u8]> {
        self.read(name, |value| match bytes(value)? {
            long if u8::try_from(long.len()).is_err() => Err(Problem::Other("longer than 255 bytes")),
            short => Ok(short),
        })
    }

    /// The value that `words` gives for the argument's text. Any other text is refused with the message `otherwise`.
    pub(crate) fn choice<T: Copy>(self, name: &'static str, words: &[(&str, T)], otherwise: &'static str) -> Read<T> {
        self.read(name, |value| {
            let given = bytes(value)?;
            words.iter().find(|(word, _)| word.as_bytes() == given).map(|it| it.1).ok_or(Problem::Other(otherwise))
        })
    }

    /// The argument's text, if it is among `words`. Any other text is refused as an unsupported `what`.
    pub(crate) fn word(self, name: &'static str, words: &[&str], what: &'static str) -> Read<&'a str> {
        self.read(name, |value| {
            let given = bytes(value)?;
            let known = value.as_str().filter(|word| words.contains(word));
            known.ok_or_else(|| Problem::Unknown { what, value: lossy(given) })
        })
    }

    /// Refuses the first of `names` that is present, as an argument that only streams have.
    pub fn refuse_streams(self, names: &[&'static str]) -> Result<(), Invalid> {
        match names.iter().find(|name| self.0.contains_key(**name)) {
            Some(name) => Err(Invalid { name, problem: Problem::Streams }),
            None => Ok(()),
        }
    }
}

pub(crate) fn unknown(what: &'static str, value: &Value) -> Problem {
    Problem::Unknown { what, value: text(value) }
}

fn integer(value: &Value) -> Result<i64, Problem> {
    match value {
        Value::Int(number) => Ok(*number),
        other => Err(Problem::NotInteger(type_name(other))),
    }
}

fn bytes(value: &Value) -> Result<&[u8], Problem> {
    match value {
        Value::Text(bytes) => Ok(bytes),
        other => Err(Problem::Type(type_name(other))),
    }
}

/// What RabbitMQ's errors call the type of a value.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Void => "void",
        Value::Bool(_) => "bool",
        Value::Int(number) if i32::try_from(*number).is_ok() => "signedint",
        Value::Int(_) => "long",
        Value::Float(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::Timestamp(_) => "timestamp",
        Value::Text(_) => "longstr",
        Value::Binary(_) => "binary",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
    }
}

/// A value as an error shows it.
pub fn text(value: &Value) -> String {
    match value {
        Value::Void => "undefined".to_owned(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => f64::from(*number).to_string(),
        Value::Decimal { scale, digits } => format!("{digits}e-{scale}"),
        Value::Timestamp(seconds) => seconds.to_string(),
        Value::Text(bytes) | Value::Binary(bytes) => lossy(bytes),
        Value::Array(_) | Value::Table(_) => "...".to_owned(),
    }
}

/// Bytes as an error shows them.
pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
