//! Reads AMQP's primitive types off the front of a slice.

use super::NESTING_MAX;

/// Why a frame's payload cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// A field runs past the end.
    #[error("a field is cut short")]
    Truncated,
    /// Bytes are left after the last field.
    #[error("bytes follow the last field")]
    Trailing,
    /// A table or an array holds a value with this tag.
    #[error("unknown field type {0:#04x}")]
    FieldType(u8),
    /// Tables and arrays are nested beyond [`NESTING_MAX`].
    #[error("tables are nested more than {NESTING_MAX} deep")]
    TooDeep,
    /// A content header is for a class that has no content.
    #[error("class {0} has no content")]
    ContentClass(u16),
}

/// The bytes that are still to be read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl<'a> Cursor<'a> {
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    pub(super) fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub(super) fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    pub(super) fn short_string(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u8()?;
        self.0.split_off(..usize::from(len)).ok_or(Malformed::Truncated)
    }

    pub(super) fn long_string(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u32()?;
        self.0.split_off(..len as usize).ok_or(Malformed::Truncated)
    }

    /// Checks that nothing is left.
    pub(super) fn end(self) -> Result<(), Malformed> {
        if self.0.is_empty() { Ok(()) } else { Err(Malformed::Trailing) }
    }
}
