//! What a client does, one step at a time.

use warren_proto::amqp091::{MethodId, PROTOCOL_HEADER};

use super::channel::{self, Channel, Mode};
use super::client::{self, Client, FRAME_MAX};
use super::model::{self, QueueModel, Status, Tracked};
use super::node::{BODY_BYTES_MAX, Node};
use crate::choices::{Choices, Choose};
use crate::generate::{self, BODY, HEADER, HEARTBEAT, METHOD, Request, frame, long, method, short};

pub(super) const VHOST: &str = "fuzzed";

const CHANNELS: u16 = 3;
const BODY_FRAME_BYTES_MAX: usize = FRAME_MAX as usize - 8;
/// The fields of a normal close: code 200, and no text.
const NO_REASON: &[u8] = &[0, 200, 0, 0, 0, 0, 0];

/// A client, with the node and the model that its steps need.
pub(super) struct Script<'a> {
    pub(super) client: &'a mut Client,
    pub(super) node: &'a mut Node,
    pub(super) model: &'a mut QueueModel,
}

impl Script<'_> {
    pub(super) fn await_replies(&mut self) {
        self.client.await_replies(self.node, self.model);
    }

    /// Sends the whole handshake. With `may_break_protocol`, some of its frames may be damaged.
    pub(super) fn handshake(&mut self, choices: &mut Choices<'_>, may_break_protocol: bool) {
        let capabilities = ["consumer_cancel_notify", "authentication_failure_close"]
            .map(|name| [short(name), vec![b't', choices.one_in(2).into()]].concat());
        let text = |name: &str, text: &str| [short(name), b"S".into(), long(text.as_bytes())].concat();
        let client_properties =
            [text("product", choices.pick(&["", "a client"])), short("capabilities"), b"F".into()].concat();
        let client_properties = long(&[client_properties, long(&capabilities.concat())].concat());
        let login = if choices.one_in(4) {
            [short("AMQPLAIN"), long(&[text("LOGIN", "guest"), text("PASSWORD", "guest")].concat())]
        } else {
            [short("PLAIN"), long(b"\0guest\0guest")]
        };
        let tuning = method(10, 31, &[&CHANNELS.to_be_bytes(), &FRAME_MAX.to_be_bytes(), &[0, 0]]);
        let steps = [
            (PROTOCOL_HEADER.into(), Some(10)),
            (method(10, 11, &[&client_properties, &login.concat(), &short("en_US")]), Some(30)),
            (tuning, None),
            (method(10, 40, &[&short(VHOST), &[0, 0]]), Some(41)),
        ];
        for (step, (mut bytes, reply)) in steps.into_iter().enumerate() {
            if may_break_protocol && choices.one_in(16) {
                self.break_protocol();
                choices.damage(&mut bytes);
            }
            self.client.send(&if step == 0 { bytes } else { frame(METHOD, 0, &bytes) });
            self.client.expect(0, reply.map(|reply| MethodId(10, reply)));
            self.pause(choices);
        }
    }

    pub(super) fn step(&mut self, choices: &mut Choices<'_>, may_break_protocol: bool) {
        let number = choices.pick(&[1, 1, 1, 1, 2, 2, CHANNELS]);
        if may_break_protocol && choices.one_in(8) {
            self.send_any_frame(choices, number);
        } else if self.open(number) {
            self.send_valid_method(choices, number);
        }
        self.pause(choices);
    }

    /// Opens a channel unless it is open. Returns whether it is open now.
    pub(super) fn open(&mut self, number: u16) -> bool {
        if !self.client.channels.contains_key(&number) && !self.client.is_closed {
            self.client.send_method(number, &method(20, 10, &[&[0]]), Some(channel::OPEN_OK));
            self.await_replies();
        }
        self.client.channels.contains_key(&number) && !self.client.is_closed
    }

    pub(super) fn close(&mut self) {
        for number in 1..=CHANNELS {
            self.client.finish_message(number);
        }
        self.client.send_method(0, &method(10, 50, &[NO_REASON]), Some(client::CLOSE_OK));
        self.await_replies();
    }

    pub(super) fn select_confirms(&mut self, number: u16) {
        self.client.send_method(number, &method(85, 10, &[&[0]]), Some(MethodId(85, 11)));
        self.channel(number).select(Mode::Confirm);
    }

    /// Publishes to the modelled queue.
    pub(super) fn publish_tracked(&mut self, choices: &mut Choices<'_>, number: u16) {
        let status = if self.channel(number).mode == Mode::Tx { Status::Uncommitted } else { Status::MayBeQueued };
        let (tracked, body) = self.model.add(choices.pick(&[0, 0, 50, BODY_FRAME_BYTES_MAX - 8, 9000]), status);
        let publish = method(60, 40, &[&[0, 0, 0], &short(model::QUEUE), &[1]]);
        self.publish(choices, number, [&publish, &[0, 0], &body], Some(tracked));
    }

    pub(super) fn get(&mut self, number: u16, queue: &str) {
        self.client.send_method(number, &method(60, 70, &[&[0, 0], &short(queue), &[0]]), Some(channel::GET_OK));
    }

    /// `message` is the method, the properties and the body.
    pub(super) fn publish(
        &mut self,
        choices: &mut Choices<'_>,
        number: u16,
        message: [&[u8]; 3],
        tracked: Option<Tracked>,
    ) {
        let [publish, properties, body] = message;
        self.client.send_method(number, publish, None);
        let channel = self.channel(number);
        channel.publish(tracked);
        channel.unsent_frames.push_back(frame(HEADER, number, &generate::content_header(body.len(), properties)));
        let piece_bytes = choices.pick(&[BODY_FRAME_BYTES_MAX, body.len() / 3 + 1]).min(BODY_FRAME_BYTES_MAX);
        channel.unsent_frames.extend(body.chunks(piece_bytes).map(|piece| frame(BODY, number, piece)));
        if !choices.one_in(5) {
            self.client.finish_message(number);
        }
    }

    pub(super) fn channel(&mut self, number: u16) -> &mut Channel {
        self.client.channels.get_mut(&number).expect("the channel is open")
    }

    /// Does something that the protocol allows on an open channel, though the node may refuse it.
    fn send_valid_method(&mut self, choices: &mut Choices<'_>, number: u16) {
        match choices.below(32) {
            0..8 => {
                let Request { payload, reply } = generate::request(choices);
                self.client.send_method(number, &payload, reply);
            }
            8..14 => {
                let size = if choices.one_in(32) { BODY_BYTES_MAX + 1 } else { choices.pick(&[1, 0, 3, 100, 5000]) };
                let publish = generate::publish(choices);
                let properties = generate::properties(choices);
                self.publish(choices, number, [&publish, &properties, &vec![model::FILLER; size]], None);
            }
            14..18 => self.publish_tracked(choices, number),
            18 => self.get(number, model::QUEUE),
            19 => {
                let consume = method(60, 20, &[&[0, 0], &short(model::QUEUE), &short(""), &[0], &long(&[])]);
                self.client.send_method(number, &consume, Some(MethodId(60, 21)));
            }
            20..25 => self.settle(choices, number),
            25 if self.channel(number).mode != Mode::Tx || choices.one_in(8) => self.select_confirms(number),
            25..29 => self.transact(choices, number),
            29 => {
                let piece = self.channel(number).unsent_frames.pop_front();
                self.client.send(&piece.unwrap_or_else(|| frame(HEARTBEAT, 0, &[])));
            }
            30 => self.client.send_method(0, &method(10, 70, &[&long(b"new"), &short("")]), Some(MethodId(10, 71))),
            _ => {
                self.client.send_method(number, &method(20, 40, &[NO_REASON]), Some(channel::CLOSE_OK));
                self.await_replies();
            }
        }
    }

    fn transact(&mut self, choices: &mut Choices<'_>, number: u16) {
        let channel = self.client.channels.get_mut(&number).expect("the channel is open");
        let usual = if channel.mode == Mode::Tx { choices.pick(&[20, 20, 30]) } else { 10 };
        let id = if choices.one_in(16) { choices.pick(&[10, 20, 30]) } else { usual };
        match id {
            10 => channel.select(Mode::Tx),
            20 => channel.commit(self.model),
            _ => channel.roll_back(),
        }
        self.client.send_method(number, &method(90, id, &[]), Some(MethodId(90, id + 1)));
    }

    fn settle(&mut self, choices: &mut Choices<'_>, number: u16) {
        let channel = self.client.channels.get_mut(&number).expect("the channel is open");
        let tag = match channel.unanswered.len() {
            _ if choices.one_in(8) => choices.number(),
            0 => return,
            count => channel.unanswered[choices.below(count)],
        };
        let multiple = choices.one_in(3);
        let covers = |other: u64| other == tag || (multiple && (other < tag || tag == 0));
        channel.unanswered.retain(|&other| !covers(other));
        let (settlement, discards) = generate::settlement(choices, tag, multiple);
        for &(other, tracked) in &channel.delivered {
            if discards && covers(other) {
                self.model.allow_removal(tracked);
            }
        }
        let is_ahead = discards && (tag == 0 || tag > channel.last_tag);
        channel.is_settling_ahead = is_ahead;
        self.client.send_method(number, &settlement, None);
        if is_ahead {
            // Make a round trip: the settlement cannot cover what is delivered after the reply to this `channel.flow`.
            self.client.send_method(number, &method(20, 20, &[&[1]]), Some(MethodId(20, 21)));
            self.await_replies();
            self.client.channels.entry(number).and_modify(|channel| channel.is_settling_ahead = false);
        }
    }

    /// Sends any frame at all, on any channel, and perhaps damaged.
    fn send_any_frame(&mut self, choices: &mut Choices<'_>, number: u16) {
        self.break_protocol();
        let (kind, mut payload) = generate::any_frame(choices);
        if choices.one_in(3) {
            choices.damage(&mut payload);
        }
        let mut bytes = frame(kind, choices.pick(&[number, number, number, 0, CHANNELS + 1, u16::MAX]), &payload);
        if choices.one_in(8) {
            choices.damage(&mut bytes);
        }
        self.client.send(&bytes);
    }

    fn break_protocol(&mut self) {
        self.client.broke_protocol = true;
        self.model.is_disabled = true;
    }

    /// Between two steps, a client waits for its replies, or goes straight on, or writes part of what it has buffered.
    fn pause(&mut self, choices: &mut Choices<'_>) {
        match choices.below(4) {
            0 | 1 => self.await_replies(),
            2 => {}
            _ => {
                self.client.exchange(choices.below(256), self.model);
                self.node.executor.step();
            }
        }
    }
}
