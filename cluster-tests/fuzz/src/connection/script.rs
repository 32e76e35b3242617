//! What a client does, a step at a time.

use warren_proto::amqp091::{MethodId, PROTOCOL_HEADER};

use super::channel::{self, Channel, Mode};
use super::client::{self, Client, FRAME_MAX};
use super::ledger::{self, Deposit, Ledger, Standing};
use super::node::{BODY_BYTES_MAX, Node};
use crate::dice::{Choices, Throw};
use crate::speech::{self, BODY, HEADER, HEARTBEAT, METHOD, Request, frame, long, method, short};

pub(super) const VHOST: &str = "fuzzed";

const CHANNELS: u16 = 3;
const BODY_FRAME_BYTES_MAX: usize = FRAME_MAX as usize - 8;
/// The fields of a close that blames nobody.
const NO_REASON: &[u8] = &[0, 200, 0, 0, 0, 0, 0];

/// A client at work.
pub(super) struct Script<'a> {
    pub(super) client: &'a mut Client,
    pub(super) node: &'a mut Node,
    pub(super) ledger: &'a mut Ledger,
}

impl Script<'_> {
    pub(super) fn catch_up(&mut self) {
        self.client.catch_up(self.node, self.ledger);
    }

    /// The whole handshake. Only a client that `may_err` strays from it.
    pub(super) fn greet(&mut self, dice: &mut Choices<'_>, may_err: bool) {
        let capabilities = ["consumer_cancel_notify", "authentication_failure_close"]
            .map(|name| [short(name), vec![b't', dice.one_in(2).into()]].concat());
        let text = |name: &str, text: &str| [short(name), b"S".into(), long(text.as_bytes())].concat();
        let about = [text("product", dice.pick(&["", "py-amqp"])), short("capabilities"), b"F".into()].concat();
        let about = long(&[about, long(&capabilities.concat())].concat());
        let login = if dice.one_in(4) {
            [short("AMQPLAIN"), long(&[text("LOGIN", "guest"), text("PASSWORD", "guest")].concat())]
        } else {
            [short("PLAIN"), long(b"\0guest\0guest")]
        };
        let tuning = method(10, 31, &[&CHANNELS.to_be_bytes(), &FRAME_MAX.to_be_bytes(), &[0, 0]]);
        let steps = [
            (PROTOCOL_HEADER.into(), Some(10)),
            (method(10, 11, &[&about, &login.concat(), &short("en_US")]), Some(30)),
            (tuning, None),
            (method(10, 40, &[&short(VHOST), &[0, 0]]), Some(41)),
        ];
        for (step, (mut bytes, reply)) in steps.into_iter().enumerate() {
            if may_err && dice.one_in(16) {
                self.break_the_rules();
                dice.damage(&mut bytes);
            }
            self.client.send(&if step == 0 { bytes } else { frame(METHOD, 0, &bytes) });
            self.client.expect(0, reply.map(|reply| MethodId(10, reply)));
            self.pause(dice);
        }
    }

    pub(super) fn step(&mut self, dice: &mut Choices<'_>, may_err: bool) {
        let number = dice.pick(&[1, 1, 1, 1, 2, 2, CHANNELS]);
        if may_err && dice.one_in(8) {
            self.err(dice, number);
        } else if self.open(number) {
            self.act(dice, number);
        }
        self.pause(dice);
    }

    /// Tells whether the channel is open now.
    pub(super) fn open(&mut self, number: u16) -> bool {
        if !self.client.channels.contains_key(&number) && !self.client.over {
            self.client.ask(number, &method(20, 10, &[&[0]]), Some(channel::OPEN_OK));
            self.catch_up();
        }
        self.client.channels.contains_key(&number) && !self.client.over
    }

    pub(super) fn close(&mut self) {
        (1..=CHANNELS).for_each(|number| self.client.finish_message(number));
        self.client.ask(0, &method(10, 50, &[NO_REASON]), Some(client::CLOSE_OK));
        self.catch_up();
    }

    pub(super) fn select_confirms(&mut self, number: u16) {
        self.client.ask(number, &method(85, 10, &[&[0]]), Some(MethodId(85, 11)));
        self.channel(number).select(Mode::Confirm);
    }

    /// Publishes to the queue of the ledger.
    pub(super) fn deposit(&mut self, dice: &mut Choices<'_>, number: u16) {
        let standing = if self.channel(number).mode == Mode::Tx { Standing::Barred } else { Standing::Possible };
        let (deposit, body) = self.ledger.deposit(dice.pick(&[0, 0, 50, BODY_FRAME_BYTES_MAX - 8, 9000]), standing);
        let publish = method(60, 40, &[&[0, 0, 0], &short(ledger::QUEUE), &[1]]);
        self.publish(dice, number, [&publish, &[0, 0], &body], Some(deposit));
    }

    pub(super) fn get(&mut self, number: u16, queue: &str) {
        self.client.ask(number, &method(60, 70, &[&[0, 0], &short(queue), &[0]]), Some(channel::GET_OK));
    }

    /// `message` is the method, the properties and the body.
    pub(super) fn publish(
        &mut self,
        dice: &mut Choices<'_>,
        number: u16,
        message: [&[u8]; 3],
        deposit: Option<Deposit>,
    ) {
        let [publish, properties, body] = message;
        self.client.ask(number, publish, None);
        let channel = self.channel(number);
        channel.publish(deposit);
        channel.pieces.push_back(frame(HEADER, number, &speech::content_header(body.len(), properties)));
        let piece_bytes = dice.pick(&[BODY_FRAME_BYTES_MAX, body.len() / 3 + 1]).min(BODY_FRAME_BYTES_MAX);
        channel.pieces.extend(body.chunks(piece_bytes).map(|piece| frame(BODY, number, piece)));
        if !dice.one_in(5) {
            self.client.finish_message(number);
        }
    }

    pub(super) fn channel(&mut self, number: u16) -> &mut Channel {
        self.client.channels.get_mut(&number).expect("the channel is open")
    }

    /// Something that a client may do on an open channel, though the node may refuse it.
    fn act(&mut self, dice: &mut Choices<'_>, number: u16) {
        match dice.below(32) {
            0..8 => {
                let Request { payload, reply } = speech::request(dice);
                self.client.ask(number, &payload, reply);
            }
            8..14 => {
                let size = if dice.one_in(32) { BODY_BYTES_MAX + 1 } else { dice.pick(&[1, 0, 3, 100, 5000]) };
                let (publish, properties) = (speech::publish(dice), speech::properties(dice));
                self.publish(dice, number, [&publish, &properties, &vec![ledger::FILLER; size]], None);
            }
            14..18 => self.deposit(dice, number),
            18 => self.get(number, ledger::QUEUE),
            19 => {
                let consume = method(60, 20, &[&[0, 0], &short(ledger::QUEUE), &short(""), &[0], &long(&[])]);
                self.client.ask(number, &consume, Some(MethodId(60, 21)));
            }
            20..25 => self.settle(dice, number),
            25 if self.channel(number).mode != Mode::Tx || dice.one_in(8) => self.select_confirms(number),
            25..29 => self.transact(dice, number),
            29 => {
                let piece = self.channel(number).pieces.pop_front();
                self.client.send(&piece.unwrap_or_else(|| frame(HEARTBEAT, 0, &[])));
            }
            30 => self.client.ask(0, &method(10, 70, &[&long(b"new"), &short("")]), Some(MethodId(10, 71))),
            _ => {
                self.client.ask(number, &method(20, 40, &[NO_REASON]), Some(channel::CLOSE_OK));
                self.catch_up();
            }
        }
    }

    fn transact(&mut self, dice: &mut Choices<'_>, number: u16) {
        let channel = self.client.channels.get_mut(&number).expect("the channel is open");
        let usual = if channel.mode == Mode::Tx { dice.pick(&[20, 20, 30]) } else { 10 };
        let id = if dice.one_in(16) { dice.pick(&[10, 20, 30]) } else { usual };
        match id {
            10 => channel.select(Mode::Tx),
            20 => channel.commit(self.ledger),
            _ => channel.roll_back(),
        }
        self.client.ask(number, &method(90, id, &[]), Some(MethodId(90, id + 1)));
    }

    fn settle(&mut self, dice: &mut Choices<'_>, number: u16) {
        let channel = self.client.channels.get_mut(&number).expect("the channel is open");
        let tag = match channel.unanswered.len() {
            _ if dice.one_in(8) => dice.number(),
            0 => return,
            count => channel.unanswered[dice.below(count)],
        };
        let multiple = dice.one_in(3);
        let covers = |other: u64| other == tag || (multiple && (other < tag || tag == 0));
        channel.unanswered.retain(|&other| !covers(other));
        let (settlement, discards) = speech::settlement(dice, tag, multiple);
        let released = channel.delivered.iter().filter(|&&(other, _)| discards && covers(other));
        released.for_each(|&(_, deposit)| self.ledger.release(deposit));
        let is_blind = discards && (tag == 0 || tag > channel.last_tag);
        channel.is_settling_blindly = is_blind;
        self.client.ask(number, &settlement, None);
        if is_blind {
            // What is delivered after the reply to this is out of its reach.
            self.client.ask(number, &method(20, 20, &[&[1]]), Some(MethodId(20, 21)));
            self.catch_up();
            self.client.channels.entry(number).and_modify(|channel| channel.is_settling_blindly = false);
        }
    }

    /// Any frame at all, on any channel, and maybe damaged.
    fn err(&mut self, dice: &mut Choices<'_>, number: u16) {
        self.break_the_rules();
        let (kind, mut payload) = speech::anything(dice);
        if dice.one_in(3) {
            dice.damage(&mut payload);
        }
        let mut bytes = frame(kind, dice.pick(&[number, number, number, 0, CHANNELS + 1, u16::MAX]), &payload);
        if dice.one_in(8) {
            dice.damage(&mut bytes);
        }
        self.client.send(&bytes);
    }

    fn break_the_rules(&mut self) {
        (self.client.unruly, self.ledger.void) = (true, true);
    }

    /// Between two steps a client waits for its answers, or for nothing, or sends some of what it has to say.
    fn pause(&mut self, dice: &mut Choices<'_>) {
        match dice.below(4) {
            0 | 1 => self.catch_up(),
            2 => {}
            _ => {
                self.client.exchange(dice.below(256), self.ledger);
                self.node.machine.turn();
            }
        }
    }
}
