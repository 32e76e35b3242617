//! Generates tables of arguments and headers.

use warren_proto::amqp091::NESTING_MAX;

use self::ValueKind::{Flag, Keys, Number, Text};
use super::{EXCHANGES, KEYS, long, name, short};
use crate::choices::{Choices, Choose};

/// What a field holds, most of the time.
#[derive(Clone, Copy)]
pub(crate) enum ValueKind {
    Flag,
    Number,
    Text(&'static [&'static str]),
    Keys,
}

pub(crate) type KnownKeys = &'static [(&'static str, ValueKind)];

pub(super) const QUEUE: KnownKeys = &[
    ("x-dead-letter-exchange", Text(EXCHANGES)),
    ("x-dead-letter-exchange", Text(&[""])),
    ("x-dead-letter-routing-key", Text(KEYS)),
    ("x-dead-letter-strategy", Text(&["at-least-once"])),
    ("x-message-ttl", Number),
    ("x-expires", Number),
    ("x-max-length", Number),
    ("x-max-length-bytes", Number),
    ("x-overflow", Text(&["reject-publish", "reject-publish-dlx"])),
    ("x-max-priority", Number),
    ("x-delivery-limit", Number),
    ("x-delayed-retry-type", Text(&["all", "failed", "returned"])),
    ("x-delayed-retry-min", Number),
    ("x-delayed-retry-multiplier", Number),
    ("x-consumer-timeout", Number),
    ("x-message-deduplication", Flag),
    ("x-cache-size", Number),
    ("x-single-active-consumer", Flag),
    ("x-queue-type", Text(&["quorum", "classic", "stream"])),
    ("x-quorum-initial-group-size", Number),
];

pub(super) const EXCHANGE: KnownKeys = &[
    ("x-delayed-type", Text(&["direct", "fanout", "topic", "headers", "x-consistent-hash"])),
    ("alternate-exchange", Text(EXCHANGES)),
    ("hash-header", Text(&["k"])),
    ("hash-property", Text(&["message_id", "correlation_id", "timestamp"])),
];

pub(super) const BINDING: KnownKeys = &[("x-match", Text(&["all", "any", "all-with-x", "any-with-x"])), ("k", Number)];

pub(super) const CONSUMER: KnownKeys = &[("x-priority", Number), ("x-consumer-timeout", Number)];

pub(crate) const HEADERS: KnownKeys = &[
    ("k", Number),
    ("CC", Keys),
    ("BCC", Keys),
    ("x-delay", Number),
    ("x-opt-delivery-time", Number),
    ("x-deduplication-header", Number),
    ("x-death", Keys),
];

pub(crate) fn table(choices: &mut Choices<'_>, known_keys: KnownKeys) -> Vec<u8> {
    long(&fields(choices, known_keys))
}

/// The fields of a table, without its length prefix. A name may occur twice.
pub(crate) fn fields(choices: &mut Choices<'_>, known_keys: KnownKeys) -> Vec<u8> {
    let mut fields = Vec::new();
    for _ in 0..choices.pick(&[0, 0, 1, 1, 2, 3, 5]) {
        let (key, kind) = choices.pick(known_keys);
        fields.extend(short(name(choices, &[key])));
        fields.extend(match kind {
            _ if choices.one_in(6) => value(choices, 3),
            Flag => vec![b't', 1],
            Number => [b"l".as_slice(), &choices.number().to_be_bytes()].concat(),
            Text(texts) => sized(b'S', &name(choices, texts)),
            Keys => sized(b'A', &[(); 2].map(|()| sized(b'S', &name(choices, KEYS))).concat()),
        });
    }
    fields
}

fn sized(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [vec![tag], long(bytes)].concat()
}

/// A value of any type, nested at most `levels` deep, or now and then about as deep as the codec allows.
fn value(choices: &mut Choices<'_>, levels: usize) -> Vec<u8> {
    let tag = choices.pick(b"VtbBsUuIifDlLdTSxAF");
    let mut fixed = |width: usize| [&[tag], &choices.number().to_be_bytes()[8 - width..]].concat();
    match tag {
        b't' | b'b' | b'B' => fixed(1),
        b's' | b'U' | b'u' => fixed(2),
        b'I' | b'i' | b'f' => fixed(4),
        b'D' => fixed(5),
        b'l' | b'L' | b'd' | b'T' => fixed(8),
        b'S' | b'x' => sized(tag, &name(choices, KEYS)),
        b'A' | b'F' if levels > 0 => {
            let key = if tag == b'F' { short(name(choices, &["", "queue", "count"])) } else { Vec::new() };
            let wrap = |value: Vec<u8>| [key.clone(), value].concat();
            if choices.one_in(8) {
                return (0..NESTING_MAX - choices.below(4)).fold(vec![b'V'], |inner, _| sized(tag, &wrap(inner)));
            }
            sized(tag, &(0..choices.below(4)).flat_map(|_| wrap(value(choices, levels - 1))).collect::<Vec<_>>())
        }
        _ => vec![b'V'],
    }
}
