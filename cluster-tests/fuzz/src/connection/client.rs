//! The client's end of a connection. It checks every frame that it receives.

use std::collections::{BTreeMap, VecDeque};

use amq_protocol::protocol::parse_class;
use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use warren_proto::amqp091::{Frame, FrameKind, MethodId, PROTOCOL_HEADER};

use super::channel::{self, Channel, WITH_CONTENT};
use super::model::QueueModel;
use super::node::Node;
use crate::generate::{METHOD, frame, method};

const CLOSE: MethodId = MethodId(10, 50);
pub(super) const CLOSE_OK: MethodId = MethodId(10, 51);

/// The reply codes for a frame that is out of order or on the wrong channel.
const PROTOCOL_ERRORS: [u16; 3] = [503, 504, 505];
const INTERNAL_ERROR: u16 = 541;

pub(super) const FRAME_MAX: u32 = 4096;

pub(super) struct Client {
    stream: DuplexStream,
    server_task: JoinHandle<()>,
    unsent: BytesMut,
    input: BytesMut,
    /// The channels that the node has opened, and not closed since.
    pub(super) channels: BTreeMap<u16, Channel>,
    /// The replies that each channel awaits, in order.
    awaited: BTreeMap<u16, VecDeque<MethodId>>,
    /// The client has broken the protocol, so it cannot know which replies will come.
    pub(super) broke_protocol: bool,
    /// The node has closed the connection, or answered the client's close.
    pub(super) is_closed: bool,
}

impl Client {
    pub(super) fn connect(node: &mut Node, buffer_bytes: usize) -> Self {
        let (stream, server_task) = node.accept(buffer_bytes);
        Self {
            stream,
            server_task,
            unsent: BytesMut::new(),
            input: BytesMut::new(),
            channels: BTreeMap::new(),
            awaited: BTreeMap::new(),
            broke_protocol: false,
            is_closed: false,
        }
    }

    pub(super) fn send(&mut self, bytes: &[u8]) {
        self.unsent.extend_from_slice(bytes);
    }

    pub(super) fn expect(&mut self, channel: u16, reply: Option<MethodId>) {
        self.awaited.entry(channel).or_default().extend(reply);
    }

    /// Sends the remaining frames of a message that is partly sent on this channel.
    pub(super) fn finish_message(&mut self, channel: u16) {
        if let Some(channel) = self.channels.get_mut(&channel) {
            for frame in channel.unsent_frames.drain(..) {
                self.unsent.extend_from_slice(&frame);
            }
        }
    }

    /// Sends a method, without waiting for its reply.
    pub(super) fn send_method(&mut self, channel: u16, payload: &[u8], reply: Option<MethodId>) {
        self.finish_message(channel);
        self.send(&frame(METHOD, channel, payload));
        self.expect(channel, reply);
    }

    /// Waits for every reply and confirm. A client that has broken the protocol waits until nothing more moves.
    pub(super) fn await_replies(&mut self, node: &mut Node, model: &mut QueueModel) {
        let mut quiet_steps = 0;
        node.executor.wait_for("replies and confirms", |_| {
            quiet_steps = if self.exchange(usize::MAX, model) { 0 } else { quiet_steps + 1 };
            let is_answered = |channel: &Channel| channel.has_all_confirms() || !channel.unsent_frames.is_empty();
            let is_served = self.awaited.values().all(VecDeque::is_empty) && self.channels.values().all(is_answered);
            self.is_closed || (self.unsent.is_empty() && if self.broke_protocol { quiet_steps > 4 } else { is_served })
        });
    }

    /// Writes at most `bytes_max`, and reads all that has arrived. Returns whether any byte has moved.
    pub(super) fn exchange(&mut self, bytes_max: usize, model: &mut QueueModel) -> bool {
        let written = self.stream.write(&self.unsent[..bytes_max.min(self.unsent.len())]).now_or_never();
        let written = written.and_then(Result::ok).unwrap_or_default();
        self.unsent.advance(written);
        self.input.reserve(64 << 10);
        let read = self.stream.read_buf(&mut self.input).now_or_never().map(Result::unwrap_or_default);
        let mut input = self.input.split();
        let mut rest = &input[..];
        while rest != PROTOCOL_HEADER
            && let Some(frame) = Frame::split_off(&mut rest, 128 << 10).expect("the node sends frames")
        {
            self.receive(frame, model);
        }
        input.advance(input.len() - rest.len());
        self.input = input;
        if read == Some(0) {
            assert!(self.is_closed || self.broke_protocol, "the node disconnects without `connection.close`");
            self.is_closed = true;
        }
        written > 0 || read > Some(0)
    }

    /// Drops the stream, and waits until the node's task for it has ended.
    pub(super) fn disconnect(self, node: &mut Node) {
        drop(self.stream);
        node.executor.wait_for("the end of a connection", |_| self.server_task.is_finished());
    }

    fn receive(&mut self, frame: Frame<'_>, model: &mut QueueModel) {
        // Properties cannot be split, so only a header frame may exceed the agreed size.
        let fits = frame.payload.len() + 8 <= FRAME_MAX as usize || frame.kind == FrameKind::Header;
        assert!(fits || self.broke_protocol, "a frame has {} bytes", frame.payload.len());
        match frame.kind {
            FrameKind::Heartbeat => assert!(frame.channel == 0 && frame.payload.is_empty()),
            FrameKind::Method => self.receive_method(frame.channel, frame.payload, model),
            FrameKind::Header | FrameKind::Body => {
                self.channels.get_mut(&frame.channel).expect("content needs a channel").receive_content(frame, model);
            }
        }
    }

    fn receive_method(&mut self, number: u16, payload: &[u8], model: &mut QueueModel) {
        let mut fields = payload;
        let id = MethodId(fields.get_u16(), fields.get_u16());
        let method_read = parse_class(payload).ok().filter(|(rest, _)| rest.is_empty());
        assert!(method_read.is_some() || WITH_CONTENT.contains(&id), "the library cannot read {payload:?}");
        assert!(!self.is_closed || id == CLOSE_OK, "{method_read:?} comes after the end");
        assert_eq!(number == 0, id.0 == 10, "{method_read:?} is on the wrong channel");
        let reply = match id {
            CLOSE | channel::CLOSE => {
                let code = fields.get_u16();
                assert!(
                    code != INTERNAL_ERROR && (self.broke_protocol || !PROTOCOL_ERRORS.contains(&code)),
                    "{method_read:?}"
                );
                self.answer_close(number);
                return;
            }
            CLOSE_OK => {
                self.is_closed = true;
                for channel in std::mem::take(&mut self.channels).into_values() {
                    channel.closed_cleanly(model);
                }
                Some(id)
            }
            _ if number == 0 => Some(id),
            channel::OPEN_OK => {
                assert!(self.channels.insert(number, Channel::default()).is_none(), "channel {number} opens twice");
                Some(id)
            }
            channel::CLOSE_OK => {
                if let Some(channel) = self.channels.remove(&number) {
                    channel.closed_cleanly(model);
                }
                Some(id)
            }
            _ => {
                let channel = self.channels.get_mut(&number).expect("a closed channel is silent");
                channel.broke_protocol = self.broke_protocol;
                channel.receive(id, fields, model)
            }
        };
        if reply.is_some() && !self.broke_protocol {
            assert_eq!(reply, self.awaited.entry(number).or_default().pop_front(), "on channel {number}");
        }
    }

    fn answer_close(&mut self, number: u16) {
        if number == 0 {
            self.is_closed = true;
            self.send(&frame(METHOD, 0, &method(10, 51, &[])));
            return;
        }
        assert!(self.channels.remove(&number).is_some(), "channel {number} is closed twice");
        // If two closes cross, each side answers the other's.
        self.awaited.entry(number).or_default().retain(|&reply| reply == channel::CLOSE_OK);
        self.send(&frame(METHOD, number, &method(20, 41, &[])));
    }
}
