//! Generates what a client might send, encoded without Warren's codec: frames and publishes here, other requests in
//! `methods`, and their arguments in `tables`.
//!
//! All of it is well formed, except that nesting is sometimes too deep and a name is sometimes not UTF-8. The names are
//! few, so that methods often use each other's queues and exchanges.

mod methods;
mod tables;

pub(crate) use self::methods::{Request, request, topology};
pub(crate) use self::tables::{HEADERS, fields, table};
use crate::choices::{Choices, Choose};

pub(crate) const METHOD: u8 = 1;
pub(crate) const HEADER: u8 = 2;
pub(crate) const BODY: u8 = 3;
pub(crate) const HEARTBEAT: u8 = 8;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";
const QUEUES: &[&str] = &["a", "a", "a", "b", "b", "", REPLY_TO];
const EXCHANGES: &[&str] = &["", "", "x", "x", "y", "amq.fanout", "amq.topic", "amq.headers"];
const KEYS: &[&str] = &["a", "a", "b", "", "a.b", "#", "*.b", "1"];

/// No random name is longer than this, except for one of the maximum length.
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

/// Nearly always one of `usual`, and otherwise an odd name.
fn name(choices: &mut Choices<'_>, usual: &[&str]) -> Vec<u8> {
    match choices.byte() {
        ..250 => choices.pick(usual).into(),
        250..254 => choices.pick(&["\0", "a\n", "é", "amq.a"]).into(),
        254 => vec![b'n'; u8::MAX.into()],
        255 => choices.bytes(ODD_NAME_BYTES_MAX).into(),
    }
}

pub(crate) fn publish(choices: &mut Choices<'_>) -> Vec<u8> {
    let flags = if choices.one_in(128) { choices.byte() } else { choices.byte() & 1 };
    method(60, 40, &[&[0, 0], &short(name(choices, EXCHANGES)), &short(name(choices, KEYS)), &[flags]])
}

/// An ack, a reject or a nack, and whether it may take messages off their queue.
pub(crate) fn settlement(choices: &mut Choices<'_>, tag: u64, multiple: bool) -> (Vec<u8>, bool) {
    let requeue = choices.one_in(2);
    let (id, flags, discards) = match choices.below(3) {
        0 => (80, multiple.into(), true),
        1 if !multiple => (90, requeue.into(), !requeue),
        _ => (120, u8::from(multiple) | u8::from(requeue) << 1, !requeue),
    };
    (method(60, id, &[&tag.to_be_bytes(), &[flags]]), discards)
}

pub(crate) fn content_header(body_bytes: usize, properties: &[u8]) -> Vec<u8> {
    [&[0, 60, 0, 0][..], &(body_bytes as u64).to_be_bytes(), properties].concat()
}

pub(crate) fn properties(choices: &mut Choices<'_>) -> Vec<u8> {
    let mut flags = 0_u16;
    let mut fields = Vec::new();
    for property in 0..14 {
        if choices.one_in(if property == 2 { 2 } else { 6 }) {
            flags |= 0x8000 >> property;
            fields.extend(match property {
                2 => table(choices, HEADERS),
                3 | 4 => vec![choices.byte()],
                6 => short(name(choices, &["b", "b", "b", REPLY_TO])),
                7 => short(name(choices, &["0", "1", "60000"])),
                9 => choices.number().to_be_bytes().into(),
                _ => short(name(choices, &["guest"])),
            });
        }
    }
    [&flags.to_be_bytes()[..], &fields].concat()
}

/// The type and the payload of any frame.
pub(crate) fn any_frame(choices: &mut Choices<'_>) -> (u8, Vec<u8>) {
    match choices.below(8) {
        0 => (METHOD, request(choices).payload),
        1 => (METHOD, publish(choices)),
        2 => {
            let tag = choices.number();
            let multiple = choices.one_in(2);
            (METHOD, settlement(choices, tag, multiple).0)
        }
        3 => {
            let class = choices.pick(&[10, 20, 40, 50, 60, 85, 90]);
            let id = choices.pick(&[10, 11, 20, 30, 31, 40, 41, 50, 51]);
            (METHOD, method(class, id, &[&vec![0; choices.pick(&[0, 1, 7, 8])]]))
        }
        4 => (HEADER, content_header(choices.below(4), &properties(choices))),
        5 => (BODY, choices.bytes(4).into()),
        6 => (HEARTBEAT, Vec::new()),
        _ => (choices.pick(&[METHOD, HEADER]), choices.bytes(255).into()),
    }
}
