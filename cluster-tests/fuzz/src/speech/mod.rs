//! What a client might say, encoded without Warren's codec. It is well formed, apart from nesting that is now and then
//! too deep and names that are not text. Names are few, so that methods meet each other's queues and exchanges.

mod methods;
mod tables;

pub(crate) use self::methods::{Request, request, topology};
pub(crate) use self::tables::{HEADERS, fields, table};
use crate::dice::{Choices, Throw};

pub(crate) const METHOD: u8 = 1;
pub(crate) const HEADER: u8 = 2;
pub(crate) const BODY: u8 = 3;
pub(crate) const HEARTBEAT: u8 = 8;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";
const QUEUES: &[&str] = &["a", "a", "a", "b", "b", "", REPLY_TO];
const EXCHANGES: &[&str] = &["", "", "x", "x", "y", "amq.fanout", "amq.topic", "amq.headers"];
const KEYS: &[&str] = &["a", "a", "b", "", "a.b", "#", "*.b", "1"];

/// No name of more bytes than this is ever made up, other than one of the greatest length.
pub(crate) const ODD_NAME_BYTES_MAX: usize = 8;

pub(crate) fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &long(payload), &[0xCE]].concat()
}

pub(crate) fn method(class: u16, method: u16, fields: &[&[u8]]) -> Vec<u8> {
    [&class.to_be_bytes()[..], &method.to_be_bytes(), &fields.concat()].concat()
}

pub(crate) fn short(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&[text.as_ref().len().try_into().expect("the text is short")], text.as_ref()].concat()
}

pub(crate) fn long(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).expect("nothing here is that long").to_be_bytes(), bytes].concat()
}

/// Nearly always one of the usual ones.
fn name(dice: &mut Choices<'_>, usual: &[&str]) -> Vec<u8> {
    match dice.byte() {
        ..250 => dice.pick(usual).into(),
        250..254 => dice.pick(&["\0", "a\n", "é", "amq.a"]).into(),
        254 => vec![b'n'; u8::MAX.into()],
        255 => dice.bytes(ODD_NAME_BYTES_MAX).into(),
    }
}

pub(crate) fn publish(dice: &mut Choices<'_>) -> Vec<u8> {
    let flags = if dice.one_in(128) { dice.byte() } else { dice.byte() & 1 };
    method(60, 40, &[&[0, 0], &short(name(dice, EXCHANGES)), &short(name(dice, KEYS)), &[flags]])
}

/// An ack, a reject or a nack, and whether it may take messages off their queue.
pub(crate) fn settlement(dice: &mut Choices<'_>, tag: u64, multiple: bool) -> (Vec<u8>, bool) {
    let requeue = dice.one_in(2);
    let (id, flags, discards) = match dice.below(3) {
        0 => (80, multiple.into(), true),
        1 if !multiple => (90, requeue.into(), !requeue),
        _ => (120, u8::from(multiple) | u8::from(requeue) << 1, !requeue),
    };
    (method(60, id, &[&tag.to_be_bytes(), &[flags]]), discards)
}

pub(crate) fn content_header(body_bytes: usize, properties: &[u8]) -> Vec<u8> {
    [&[0, 60, 0, 0][..], &(body_bytes as u64).to_be_bytes(), properties].concat()
}

pub(crate) fn properties(dice: &mut Choices<'_>) -> Vec<u8> {
    let (mut flags, mut fields) = (0_u16, Vec::new());
    for place in 0..14 {
        if dice.one_in(if place == 2 { 2 } else { 6 }) {
            flags |= 0x8000 >> place;
            fields.extend(match place {
                2 => table(dice, HEADERS),
                3 | 4 => vec![dice.byte()],
                6 => short(name(dice, &["b", "b", "b", REPLY_TO])),
                7 => short(name(dice, &["0", "1", "60000"])),
                9 => dice.number().to_be_bytes().into(),
                _ => short(name(dice, &["guest"])),
            });
        }
    }
    [&flags.to_be_bytes()[..], &fields].concat()
}

/// The payload of any frame, and its type.
pub(crate) fn anything(dice: &mut Choices<'_>) -> (u8, Vec<u8>) {
    match dice.below(8) {
        0 => (METHOD, request(dice).payload),
        1 => (METHOD, publish(dice)),
        2 => {
            let (tag, multiple) = (dice.number(), dice.one_in(2));
            (METHOD, settlement(dice, tag, multiple).0)
        }
        3 => {
            let (class, id) =
                (dice.pick(&[10, 20, 40, 50, 60, 85, 90]), dice.pick(&[10, 11, 20, 30, 31, 40, 41, 50, 51]));
            (METHOD, method(class, id, &[&vec![0; dice.pick(&[0, 1, 7, 8])]]))
        }
        4 => (HEADER, content_header(dice.below(4), &properties(dice))),
        5 => (BODY, dice.bytes(4).into()),
        6 => (HEARTBEAT, Vec::new()),
        _ => (dice.pick(&[METHOD, HEADER]), dice.bytes(255).into()),
    }
}
