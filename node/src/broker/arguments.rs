//! Reads the arguments of a request, one type at a time, and refuses an invalid one in RabbitMQ's words.
//!
//! An argument that RabbitMQ would act on is honoured or refused, never ignored. Any other is kept.

use std::ops::RangeInclusive;

use warren_machine::{Table, Value};

use super::Error;
use super::wording::{Subject, lossy, text, type_name};

/// Ten years, as in RabbitMQ.
pub(super) const TTL_MS_MAX: i64 = 315_360_000_000;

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
    #[error("{0}")]
    Other(&'static str),
}

impl Problem {
    /// Checks a number against a range that starts at 0 or 1.
    pub(super) fn unless_within(number: i128, range: &RangeInclusive<i64>) -> Result<u64, Self> {
        match u64::try_from(number) {
            _ if number < 0 => Err(Self::Negative(number)),
            Ok(0) if *range.start() > 0 => Err(Self::Zero),
            Ok(within) if number <= (*range.end()).into() => Ok(within),
            _ => Err(Self::TooLarge(number)),
        }
    }
}

/// The arguments of one request. Each method returns `None` for one that is absent.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a> {
    pub(super) table: &'a Table,
    pub(super) subject: &'a Subject,
}

type Read<T> = Result<Option<T>, Error>;

impl<'a> Arguments<'a> {
    pub(super) fn read<T>(self, name: &'static str, read: impl FnOnce(&'a Value) -> Result<T, Problem>) -> Read<T> {
        self.table.get(name).map(read).transpose().map_err(|problem| self.refusal(name, problem))
    }

    pub(super) fn refusal(self, name: &'static str, problem: Problem) -> Error {
        Error::InvalidArgument { subject: self.subject.clone(), name, problem }
    }

    pub(super) fn integer(self, name: &'static str) -> Read<i64> {
        self.read(name, integer)
    }

    pub(super) fn amount(self, name: &'static str, range: RangeInclusive<i64>) -> Read<u64> {
        self.read(name, |value| Problem::unless_within(integer(value)?.into(), &range))
    }

    pub(super) fn flag(self, name: &'static str) -> Read<bool> {
        self.read(name, |value| match value {
            Value::Bool(flag) => Ok(*flag),
            other => Err(Problem::Type(type_name(other))),
        })
    }

    /// Text that has to fit where the protocol carries a name or a routing key.
    pub(super) fn short_text(self, name: &'static str) -> Read<&'a [u8]> {
        self.read(name, |value| match bytes(value)? {
            long if u8::try_from(long.len()).is_err() => Err(Problem::Other("longer than 255 bytes")),
            short => Ok(short),
        })
    }

    /// What one of some words stands for. Any other word is `otherwise`.
    pub(super) fn choice<T: Copy>(self, name: &'static str, words: &[(&str, T)], otherwise: &'static str) -> Read<T> {
        self.read(name, |value| {
            let given = bytes(value)?;
            words.iter().find(|(word, _)| word.as_bytes() == given).map(|it| it.1).ok_or(Problem::Other(otherwise))
        })
    }

    /// One of some words. `what` is how an error speaks of any other.
    pub(super) fn word(self, name: &'static str, words: &[&str], what: &'static str) -> Read<&'a str> {
        self.read(name, |value| {
            let given = bytes(value)?;
            let known = value.as_str().filter(|word| words.contains(word));
            known.ok_or_else(|| Problem::Unknown { what, value: lossy(given) })
        })
    }

    /// Refuses the first of these that is present.
    pub(super) fn refuse_streams(self, names: &[&'static str]) -> Result<(), Error> {
        match names.iter().find(|name| self.table.contains_key(**name)) {
            Some(name) => {
                Err(self.refusal(name, Problem::Other("streams are not supported by this version of Warren")))
            }
            None => Ok(()),
        }
    }
}

pub(super) fn unknown(what: &'static str, value: &Value) -> Problem {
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
