//! A message's properties. They are validated and read in place, and passed on as the bytes that the publisher sent.

use amq_protocol::protocol::basic;

use super::Table;
use super::cursor::{Cursor, Malformed};

/// The frame between a publish and its body.
#[derive(Clone, Copy, Debug)]
pub struct ContentHeader<'a> {
    /// How many bytes the body frames will bring.
    pub body_bytes: u64,
    /// The message's properties.
    pub properties: Properties<'a>,
}

impl<'a> ContentHeader<'a> {
    /// Reads the payload of a header frame.
    pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut cursor = Cursor(payload);
        let class = cursor.u16()?;
        let _weight = cursor.u16()?;
        let body_bytes = cursor.u64()?;
        if class != basic::CLASS_ID {
            return Err(Malformed::ContentClass(class));
        }
        Ok(Self { body_bytes, properties: Properties::parse(cursor.0)? })
    }
}

/// Validated properties, with the fields that a broker acts on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Properties<'a> {
    /// All properties as they were sent, starting with the property flags.
    pub bytes: &'a [u8],
    /// The application's headers.
    pub headers: Option<Table<'a>>,
    /// Higher goes first.
    pub priority: Option<u8>,
    /// Identifies the request that this message answers.
    pub correlation_id: Option<&'a [u8]>,
    /// Where an answer should go.
    pub reply_to: Option<&'a [u8]>,
    /// The time to live, in milliseconds, as text.
    pub expiration: Option<&'a [u8]>,
    /// The publisher's id for the message.
    pub message_id: Option<&'a [u8]>,
    /// Seconds since the Unix epoch, as set by the publisher.
    pub timestamp: Option<u64>,
    /// Who the publisher claims to be.
    pub user_id: Option<&'a [u8]>,
}

impl<'a> Properties<'a> {
    /// Validates all of `bytes`, which start with the property flags.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut cursor = Cursor(bytes);
        let mut fields = Flagged { flags: cursor.u16()?, cursor };
        let _content_type = fields.next(Cursor::short_string)?;
        let _content_encoding = fields.next(Cursor::short_string)?;
        let headers = fields.next(|cursor| Table::parse(cursor.long_string()?))?;
        let _delivery_mode = fields.next(Cursor::u8)?;
        let priority = fields.next(Cursor::u8)?;
        let correlation_id = fields.next(Cursor::short_string)?;
        let reply_to = fields.next(Cursor::short_string)?;
        let expiration = fields.next(Cursor::short_string)?;
        let message_id = fields.next(Cursor::short_string)?;
        let timestamp = fields.next(Cursor::u64)?;
        let _type = fields.next(Cursor::short_string)?;
        let user_id = fields.next(Cursor::short_string)?;
        let _app_id = fields.next(Cursor::short_string)?;
        let _cluster_id = fields.next(Cursor::short_string)?;
        fields.cursor.end()?;
        Ok(Self { bytes, headers, priority, correlation_id, reply_to, expiration, message_id, timestamp, user_id })
    }
}

/// Reads optional fields. Each is present only if its bit in `flags` is set, starting at the highest bit.
struct Flagged<'a> {
    flags: u16,
    cursor: Cursor<'a>,
}

impl<'a> Flagged<'a> {
    fn next<T>(&mut self, read: impl FnOnce(&mut Cursor<'a>) -> Result<T, Malformed>) -> Result<Option<T>, Malformed> {
        let present = self.flags & 0x8000 != 0;
        self.flags <<= 1;
        present.then(|| read(&mut self.cursor)).transpose()
    }
}
