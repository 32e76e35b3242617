//! The values of arguments and headers, free of any protocol's encoding.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Named values. The order in which a client wrote them makes no difference.
pub type Table = BTreeMap<String, Value>;

/// The value of an argument or a header. Code that decodes one from a client must limit its nesting.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Value {
    /// Present, but without a value.
    Void,
    /// True or false.
    Bool(bool),
    /// An integer of any width: clients differ in which one they pick for the same number.
    Int(i64),
    /// A floating-point number of any width.
    Float(Float),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        /// How many digits follow the point.
        scale: u8,
        /// The number without its point.
        digits: u32,
    },
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    /// A string, which need not be UTF-8.
    Text(Vec<u8>),
    /// Bytes that are not meant to be read as text.
    Binary(Vec<u8>),
    /// A list.
    Array(#[serde(deserialize_with = "crate::nesting::in_value")] Vec<Value>),
    /// A nested table.
    Table(#[serde(deserialize_with = "crate::nesting::in_value")] Table),
}

impl Value {
    /// The text, if this is text and is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => str::from_utf8(text).ok(),
            _ => None,
        }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Float(Float(number.to_bits()))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// A float kept as its bits, so that even a NaN equals itself and is stored alike on every replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Float(u64);

impl From<Float> for f64 {
    fn from(float: Float) -> Self {
        Self::from_bits(float.0)
    }
}
