//! Splits a byte stream into frames.

/// What a client sends first, and what a server answers to a version that it does not speak.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";

/// The header of AMQP 0-9, which some 0-9-1 clients still send.
const LEGACY_PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";

const HEAD_BYTES: usize = 7;
pub(super) const END_MARKER: u8 = 0xCE;
pub(super) const OVERHEAD_BYTES: usize = HEAD_BYTES + 1;

/// Whether a client that opens with `header` speaks AMQP 0-9-1.
pub fn is_supported_header(header: [u8; 8]) -> bool {
    header == PROTOCOL_HEADER || header == LEGACY_PROTOCOL_HEADER
}

/// What a frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    /// A method.
    Method = 1,
    /// The size and the properties of a message.
    Header = 2,
    /// A piece of a message's body.
    Body = 3,
    /// A heartbeat.
    Heartbeat = 8,
}

/// One frame, borrowed from the buffer that it was read into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The frame's type.
    pub kind: FrameKind,
    /// Its channel, or 0 for the connection itself.
    pub channel: u16,
    /// The bytes between the frame's head and its end marker.
    pub payload: &'a [u8],
}

/// Why the input is not a valid frame. The connection cannot continue after this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// No frame starts with this byte.
    #[error("unknown frame type {0}")]
    UnknownKind(u8),
    /// A frame is larger than the agreed `frame_max`.
    #[error("frame_too_large: {size} bytes exceed the agreed {max}")]
    TooLarge {
        /// The announced size of its payload.
        size: u32,
        /// The agreed `frame_max`.
        max: u32,
    },
    /// A frame ends in this byte instead of the end marker.
    #[error("invalid frame end marker {0}")]
    BadEnd(u8),
}

impl<'a> Frame<'a> {
    /// Takes the first frame off `input`, or returns `None` if the frame is incomplete. An oversized frame is refused
    /// as soon as its head has arrived.
    ///
    /// By the specification, `frame_max` includes a frame's 8 bytes of overhead. Some clients forget them, and RabbitMQ
    /// allows that, so only the payload is checked.
    pub fn split_off(input: &mut &'a [u8], frame_max: u32) -> Result<Option<Self>, FrameError> {
        let Some((&[kind, c0, c1, size @ ..], rest)) = input.split_first_chunk::<HEAD_BYTES>() else {
            return Ok(None);
        };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(FrameError::UnknownKind(other)),
        };
        let size = u32::from_be_bytes(size);
        if size > frame_max {
            return Err(FrameError::TooLarge { size, max: frame_max });
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [END_MARKER, rest @ ..])) => {
                *input = rest;
                Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload }))
            }
            Some((_, &[other, ..])) => Err(FrameError::BadEnd(other)),
            _ => Ok(None),
        }
    }
}
