//! Field tables, read in place. The type tags are those of RabbitMQ's errata, not of the specification.

use std::iter;
use std::ops::Range;

use super::cursor::{Cursor, Malformed};

/// How many tables and arrays may lie within each other. It bounds the stack of whoever walks them.
pub const NESTING_MAX: usize = 64;

/// A well-formed field table, less its length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

/// A well-formed field array, less its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

/// A value in a table or an array.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant is the type of its name")]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal { scale: u8, digits: u32 },
    Timestamp(u64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

impl<'a> Table<'a> {
    /// Checks `fields` to their full depth.
    pub fn parse(fields: &'a [u8]) -> Result<Self, Malformed> {
        Value::Table(Self(fields)).check(NESTING_MAX)?;
        Ok(Self(fields))
    }

    /// The fields in the order in which they were sent, duplicates included.
    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        self.spans().map(|(name, value, _)| (name, value))
    }

    /// The first field of this name, which is the one that counts in RabbitMQ.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.fields().find_map(|(other, value)| (other == name.as_bytes()).then_some(value))
    }

    /// The bytes of every field that has another name.
    pub(super) fn bytes_without(self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.spans().filter(move |(other, ..)| *other != name.as_bytes()).map(move |(.., span)| &self.0[span])
    }

    pub(super) fn len_bytes(self) -> usize {
        self.0.len()
    }

    fn spans(self) -> impl Iterator<Item = (&'a [u8], Value<'a>, Range<usize>)> {
        let mut cursor = Cursor(self.0);
        iter::from_fn(move || {
            let start = self.0.len() - cursor.0.len();
            let (name, value) = (cursor.short_string().ok()?, Value::read(&mut cursor).ok()?);
            Some((name, value, start..self.0.len() - cursor.0.len()))
        })
    }
}

impl<'a> Array<'a> {
    /// The values in order.
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        let mut cursor = Cursor(self.0);
        iter::from_fn(move || Value::read(&mut cursor).ok())
    }
}

impl<'a> Value<'a> {
    /// Reads one value, without looking inside a table or an array.
    fn read(cursor: &mut Cursor<'a>) -> Result<Self, Malformed> {
        Ok(match cursor.u8()? {
            b't' => Self::Bool(cursor.u8()? != 0),
            b'b' => Self::I8(i8::from_be_bytes(cursor.array()?)),
            b'B' => Self::U8(cursor.u8()?),
            b's' | b'U' => Self::I16(i16::from_be_bytes(cursor.array()?)),
            b'u' => Self::U16(cursor.u16()?),
            b'I' => Self::I32(i32::from_be_bytes(cursor.array()?)),
            b'i' => Self::U32(cursor.u32()?),
            b'l' | b'L' => Self::I64(i64::from_be_bytes(cursor.array()?)),
            b'f' => Self::F32(f32::from_be_bytes(cursor.array()?)),
            b'd' => Self::F64(f64::from_be_bytes(cursor.array()?)),
            b'D' => Self::Decimal { scale: cursor.u8()?, digits: cursor.u32()? },
            b'T' => Self::Timestamp(cursor.u64()?),
            b'S' => Self::Text(cursor.long_string()?),
            b'x' => Self::Bytes(cursor.long_string()?),
            b'A' => Self::Array(Array(cursor.long_string()?)),
            b'F' => Self::Table(Table(cursor.long_string()?)),
            b'V' => Self::Void,
            other => return Err(Malformed::FieldType(other)),
        })
    }

    /// Checks all that the value holds, through at most `levels` of nesting.
    fn check(self, levels: usize) -> Result<(), Malformed> {
        let (mut cursor, named) = match self {
            Self::Table(Table(fields)) => (Cursor(fields), true),
            Self::Array(Array(values)) => (Cursor(values), false),
            _ => return Ok(()),
        };
        let levels = levels.checked_sub(1).ok_or(Malformed::TooDeep)?;
        while !cursor.0.is_empty() {
            if named {
                cursor.short_string()?;
            }
            Self::read(&mut cursor)?.check(levels)?;
        }
        Ok(())
    }
}
