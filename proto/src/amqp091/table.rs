//! Field tables, read in place and written field by field.
//!
//! The type tags are those of RabbitMQ's errata, not of the specification.

use std::iter;
use std::ops::Range;

use super::cursor::{Cursor, Malformed};
use super::writer::{put_long_string, put_short_string};

/// How deep tables and arrays may be nested. It bounds the stack of any code that walks them.
pub const NESTING_MAX: usize = 64;

/// A validated field table, without its length prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table<'a>(pub(super) &'a [u8]);

/// A validated field array, without its length prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

/// A field table that is being written.
#[derive(Debug, Default)]
pub struct TableBuf(pub(super) Vec<u8>);

/// A field array that is being written.
#[derive(Debug, Default)]
pub struct ArrayBuf(Vec<u8>);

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
    /// Validates `fields`, including every nested table and array.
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

    fn spans(self) -> impl Iterator<Item = (&'a [u8], Value<'a>, Range<usize>)> {
        let mut cursor = Cursor(self.0);
        iter::from_fn(move || {
            let start = self.0.len() - cursor.0.len();
            let name = cursor.short_string().ok()?;
            let value = Value::read(&mut cursor).ok()?;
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

impl TableBuf {
    /// A copy of `table` without the fields of this name.
    pub fn without(table: Table<'_>, name: &str) -> Self {
        let kept = table.spans().filter(|(other, ..)| *other != name.as_bytes());
        Self(kept.flat_map(|(.., span)| &table.0[span]).copied().collect())
    }

    /// Adds a field. Its name must fit a short string.
    pub fn push(&mut self, name: &str, value: Value<'_>) {
        put_short_string(&mut self.0, name);
        value.write(&mut self.0);
    }

    /// The table so far.
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }

    /// The table so far, as a field's value.
    pub fn as_value(&self) -> Value<'_> {
        Value::Table(self.as_table())
    }
}

impl ArrayBuf {
    /// Adds a value.
    pub fn push(&mut self, value: Value<'_>) {
        value.write(&mut self.0);
    }

    /// The array so far, as a field's value.
    pub fn as_value(&self) -> Value<'_> {
        Value::Array(Array(&self.0))
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut bytes = Vec::new();
        for value in values {
            value.write(&mut bytes);
        }
        Self(bytes)
    }
}

impl<'a> Value<'a> {
    /// The number, if this is an integer of any width.
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::I8(number) => Some(number.into()),
            Self::U8(number) => Some(number.into()),
            Self::I16(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::I64(number) => Some(number),
            _ => None,
        }
    }

    /// The bytes, if this is text.
    pub fn as_text(self) -> Option<&'a [u8]> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The value's type tag, followed by its bytes.
    pub fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        bytes
    }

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

    fn write(self, out: &mut Vec<u8>) {
        let fixed = |out: &mut Vec<u8>, tag, bytes: &[u8]| out.extend(iter::once(tag).chain(bytes.iter().copied()));
        let long = |out: &mut Vec<u8>, tag, bytes| {
            out.push(tag);
            put_long_string(out, bytes);
        };
        match self {
            Self::Bool(flag) => fixed(out, b't', &[flag.into()]),
            Self::I8(number) => fixed(out, b'b', &number.to_be_bytes()),
            Self::U8(number) => fixed(out, b'B', &[number]),
            Self::I16(number) => fixed(out, b's', &number.to_be_bytes()),
            Self::U16(number) => fixed(out, b'u', &number.to_be_bytes()),
            Self::I32(number) => fixed(out, b'I', &number.to_be_bytes()),
            Self::U32(number) => fixed(out, b'i', &number.to_be_bytes()),
            Self::I64(number) => fixed(out, b'l', &number.to_be_bytes()),
            Self::F32(number) => fixed(out, b'f', &number.to_be_bytes()),
            Self::F64(number) => fixed(out, b'd', &number.to_be_bytes()),
            Self::Decimal { scale, digits } => out.extend([b'D', scale].into_iter().chain(digits.to_be_bytes())),
            Self::Timestamp(seconds) => fixed(out, b'T', &seconds.to_be_bytes()),
            Self::Text(text) => long(out, b'S', text),
            Self::Bytes(bytes) => long(out, b'x', bytes),
            Self::Array(Array(values)) => long(out, b'A', values),
            Self::Table(Table(fields)) => long(out, b'F', fields),
            Self::Void => out.push(b'V'),
        }
    }

    /// Validates the contents of a table or an array, which may be nested at most `levels` deep.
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
