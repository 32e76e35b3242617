//! Encodes the frames that a server sends.
//!
//! The frequent methods are written by hand for speed. So are all methods that repeat a client's text, because
//! `amq-protocol` reads a NUL in a short string but fails to write one.

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::{AMQPClass, basic, channel, connection, gen_class, queue};
use bytes::{BufMut, BytesMut};

use super::frame::{END_MARKER, OVERHEAD_BYTES};
use super::{FrameKind, MethodId};

const SHORT_STRING_BYTES_MAX: usize = u8::MAX as usize;

/// A message as it goes to a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content<'a> {
    /// The exchange that the message was published to.
    pub exchange: &'a [u8],
    /// The routing key that the message was published with.
    pub routing_key: &'a [u8],
    /// The encoded properties, starting with the property flags.
    pub properties: &'a [u8],
    /// The whole body. The writer splits it into frames.
    pub body: &'a [u8],
}

/// Gathers frames for one write to a socket.
#[derive(Debug)]
pub struct FrameWriter {
    buffer: BytesMut,
    body_frame_bytes_max: usize,
}

impl FrameWriter {
    /// A writer for a client that takes frames of up to `frame_max` bytes.
    pub fn new(frame_max: u32) -> Self {
        assert!(frame_max as usize > OVERHEAD_BYTES, "a frame must have room for a payload");
        Self { buffer: BytesMut::new(), body_frame_bytes_max: frame_max as usize - OVERHEAD_BYTES }
    }

    /// How many bytes wait to be sent.
    pub fn pending_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// The bytes that wait to be sent. The caller removes those that it has sent from the front.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.buffer
    }

    /// A heartbeat.
    pub fn heartbeat(&mut self) {
        self.frame(FrameKind::Heartbeat, 0, |_| {});
    }

    /// Any method that holds no text from a client.
    pub fn method(&mut self, channel: u16, method: &AMQPClass) {
        let encoded = gen_class(method)(WriteContext::from(Vec::new())).expect("the server's own text has no NUL");
        self.frame(FrameKind::Method, channel, |out| out.put_slice(&encoded.write));
    }

    /// `connection.close` on channel 0, and `channel.close` on any other. A long text is cut between characters.
    pub fn close(&mut self, channel: u16, code: u16, text: &str, cause: MethodId) {
        let id = match channel {
            0 => MethodId(connection::CLASS_ID, connection::Close::METHOD_ID),
            _ => MethodId(channel::CLASS_ID, channel::Close::METHOD_ID),
        };
        self.method_frame(channel, id, |out| {
            out.put_u16(code);
            put_short_string(out, &text[..text.floor_char_boundary(SHORT_STRING_BYTES_MAX)]);
            put_id(out, cause);
        });
    }

    /// `queue.declare-ok`
    pub fn queue_declare_ok(&mut self, channel: u16, name: &str, messages: u32, consumers: u32) {
        self.method_frame(channel, MethodId(queue::CLASS_ID, queue::DeclareOk::METHOD_ID), |out| {
            put_short_string(out, name);
            out.put_u32(messages);
            out.put_u32(consumers);
        });
    }

    /// `basic.consume-ok`
    pub fn consume_ok(&mut self, channel: u16, consumer: &str) {
        self.method_frame(channel, MethodId::basic(basic::ConsumeOk::METHOD_ID), |out| put_short_string(out, consumer));
    }

    /// `basic.cancel-ok`
    pub fn cancel_ok(&mut self, channel: u16, consumer: &str) {
        self.method_frame(channel, MethodId::basic(basic::CancelOk::METHOD_ID), |out| put_short_string(out, consumer));
    }

    /// `basic.cancel` with `no-wait`.
    pub fn cancel(&mut self, channel: u16, consumer: &str) {
        self.method_frame(channel, MethodId::basic(basic::Cancel::METHOD_ID), |out| {
            put_short_string(out, consumer);
            out.put_u8(true.into());
        });
    }

    /// `basic.ack`, which confirms publishes.
    pub fn ack(&mut self, channel: u16, tag: u64, multiple: bool) {
        self.method_frame(channel, MethodId::ACK, |out| {
            out.put_u64(tag);
            out.put_u8(multiple.into());
        });
    }

    /// `basic.nack`, which tells that publishes were refused.
    pub fn nack(&mut self, channel: u16, tag: u64, multiple: bool) {
        self.method_frame(channel, MethodId::NACK, |out| {
            out.put_u64(tag);
            out.put_u8(multiple.into());
        });
    }

    /// `basic.deliver` and its message.
    pub fn deliver(&mut self, channel: u16, consumer: &str, tag: u64, redelivered: bool, content: &Content<'_>) {
        self.method_frame(channel, MethodId::basic(basic::Deliver::METHOD_ID), |out| {
            put_short_string(out, consumer);
            out.put_u64(tag);
            out.put_u8(redelivered.into());
            put_address(out, content);
        });
        self.content(channel, content);
    }

    /// `basic.get-ok` and its message.
    pub fn get_ok(&mut self, channel: u16, tag: u64, redelivered: bool, remaining: u32, content: &Content<'_>) {
        self.method_frame(channel, MethodId::basic(basic::GetOk::METHOD_ID), |out| {
            out.put_u64(tag);
            out.put_u8(redelivered.into());
            put_address(out, content);
            out.put_u32(remaining);
        });
        self.content(channel, content);
    }

    /// `basic.return` and its message, which reached no queue.
    pub fn return_unroutable(&mut self, channel: u16, content: &Content<'_>) {
        self.method_frame(channel, MethodId::basic(basic::Return::METHOD_ID), |out| {
            out.put_u16(312);
            put_short_string(out, "NO_ROUTE");
            put_address(out, content);
        });
        self.content(channel, content);
    }

    fn content(&mut self, channel: u16, content: &Content<'_>) {
        self.frame(FrameKind::Header, channel, |out| {
            out.put_u16(basic::CLASS_ID);
            out.put_u16(0);
            out.put_u64(content.body.len() as u64);
            out.put_slice(content.properties);
        });
        for piece in content.body.chunks(self.body_frame_bytes_max) {
            self.frame(FrameKind::Body, channel, |out| out.put_slice(piece));
        }
    }

    fn method_frame(&mut self, channel: u16, id: MethodId, put_fields: impl FnOnce(&mut BytesMut)) {
        self.frame(FrameKind::Method, channel, |out| {
            put_id(out, id);
            put_fields(out);
        });
    }

    fn frame(&mut self, kind: FrameKind, channel: u16, put_payload: impl FnOnce(&mut BytesMut)) {
        let [c0, c1] = channel.to_be_bytes();
        self.buffer.put_slice(&[kind as u8, c0, c1, 0, 0, 0, 0]);
        let start = self.buffer.len();
        put_payload(&mut self.buffer);
        let size = u32::try_from(self.buffer.len() - start).expect("no payload comes near 4 GiB");
        self.buffer[start - size_of::<u32>()..start].copy_from_slice(&size.to_be_bytes());
        self.buffer.put_u8(END_MARKER);
    }
}

fn put_id(out: &mut BytesMut, MethodId(class, method): MethodId) {
    out.put_u16(class);
    out.put_u16(method);
}

fn put_address(out: &mut BytesMut, content: &Content<'_>) {
    put_short_string(out, content.exchange);
    put_short_string(out, content.routing_key);
}

pub(super) fn put_long_string(out: &mut impl BufMut, bytes: &[u8]) {
    out.put_u32(bytes.len().try_into().expect("no field comes near 4 GiB"));
    out.put_slice(bytes);
}

pub(super) fn put_short_string(out: &mut impl BufMut, text: impl AsRef<[u8]>) {
    let text = text.as_ref();
    let len = u8::try_from(text.len()).unwrap_or(u8::MAX);
    out.put_u8(len);
    out.put_slice(&text[..len.into()]);
}
