//! A client's end of a connection, which checks every frame that it is sent.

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

/// The codes that blame a client for what it sent when, and the one with which the node blames itself.
const PROTOCOL_ERRORS: [u16; 3] = [503, 504, 505];
const INTERNAL_ERROR: u16 = 541;

pub(super) const FRAME_MAX: u32 = 4096;

pub(super) struct Client {
    stream: DuplexStream,
    server_task: JoinHandle<()>,
    unsent: BytesMut,
    input: BytesMut,
    /// Those that the node has opened, and not closed since.
    pub(super) channels: BTreeMap<u16, Channel>,
    /// The replies that each channel is owed, in order.
    awaited: BTreeMap<u16, VecDeque<MethodId>>,
    /// It has broken the protocol, and cannot tell what it is owed.
    pub(super) broke_protocol: bool,
    /// The node has closed the connection, or agreed to.
    pub(super) is_closed: bool,
}

impl Client {
    pub(super) fn connect(node: &mut Node, buffer_bytes: usize) -> Self {
        let (stream, server_task) = node.accept(buffer_bytes);
        let (unsent, input, channels, awaited, broke_protocol, is_closed) = Default::default();
        Self { stream, server_task, unsent, input, channels, awaited, broke_protocol, is_closed }
    }

    pub(super) fn send(&mut self, bytes: &[u8]) {
        self.unsent.extend_from_slice(bytes);
    }

    pub(super) fn expect(&mut self, channel: u16, reply: Option<MethodId>) {
        self.awaited.entry(channel).or_default().extend(reply);
    }

    /// Sends the rest of the message that a channel is in the midst of.
    pub(super) fn finish_message(&mut self, channel: u16) {
        let unsent_frames =
            self.channels.get_mut(&channel).into_iter().flat_map(|channel| channel.unsent_frames.drain(..));
        unsent_frames.for_each(|piece| self.unsent.extend_from_slice(&piece));
    }

    /// Sends a method, without waiting for its reply.
    pub(super) fn send_method(&mut self, channel: u16, payload: &[u8], reply: Option<MethodId>) {
        self.finish_message(channel);
        self.send(&frame(METHOD, channel, payload));
        self.expect(channel, reply);
    }

    /// Waits for every reply and every confirm. An unruly client waits until the node has nothing to do.
    pub(super) fn await_replies(&mut self, node: &mut Node, model: &mut QueueModel) {
        let mut quiet_steps = 0;
        node.executor.wait_for("replies and confirms", |_| {
            quiet_steps = if self.exchange(usize::MAX, model) { 0 } else { quiet_steps + 1 };
            let is_answered = |channel: &Channel| channel.has_all_confirms() || !channel.unsent_frames.is_empty();
            let is_served = self.awaited.values().all(VecDeque::is_empty) && self.channels.values().all(is_answered);
            self.is_closed || (self.unsent.is_empty() && if self.broke_protocol { quiet_steps > 4 } else { is_served })
        });
    }

    /// Writes at most so much, and reads all that has come. Tells whether anything has moved.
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
            assert!(self.is_closed || self.broke_protocol, "the node hangs up without a word");
            self.is_closed = true;
        }
        written > 0 || read > Some(0)
    }

    /// Closes its end of the stream, and waits until the node is done with it.
    pub(super) fn disconnect(self, node: &mut Node) {
        drop(self.stream);
        node.executor.wait_for("the end of a connection", |_| self.server_task.is_finished());
    }

    fn receive(&mut self, frame: Frame<'_>, model: &mut QueueModel) {
        // Properties cannot be split, so they alone may outgrow a frame.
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
                return self.answer_close(number);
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
                self.channels.remove(&number).into_iter().for_each(|it| it.closed_cleanly(model));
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
            return self.send(&frame(METHOD, 0, &method(10, 51, &[])));
        }
        assert!(self.channels.remove(&number).is_some(), "channel {number} is closed twice");
        // If two closes cross, each side answers the other's.
        self.awaited.entry(number).or_default().retain(|&reply| reply == channel::CLOSE_OK);
        self.send(&frame(METHOD, number, &method(20, 41, &[])));
    }
}
