//! The methods that leave a channel's mode and its numbering of publishes as they are.

use warren_proto::amqp091::MethodId;

use self::Field::{Arguments, Flags, Name, Prefetch, Ticket};
use super::tables::{BINDING, CONSUMER, EXCHANGE, QUEUE, Vocabulary, table};
use super::{EXCHANGES, KEYS, QUEUES, method, name, short};
use crate::dice::{Choices, Throw};

/// A method, and the one that must answer it.
pub(crate) struct Request {
    pub(crate) payload: Vec<u8>,
    pub(crate) reply: Option<MethodId>,
}

#[derive(Clone, Copy)]
enum Field {
    Ticket,
    Prefetch,
    Name(&'static [&'static str]),
    /// Nearly always, the bits of `set` and any of `free`.
    Flags {
        set: u8,
        free: u8,
        nowait: u8,
    },
    Arguments(Vocabulary),
}

const KINDS: &[&str] = &["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-delayed-message"];
const CONSUMERS: &[&str] = &["", "", "", "c", "d"];

const fn flags(free: u8, nowait: u8) -> Field {
    Flags { set: 0, free, nowait }
}

const ON: Field = Flags { set: 1, free: 0, nowait: 0 };

/// Its class, its number, that of its reply, and its fields.
type Form = (u16, u16, Option<u16>, &'static [Field]);

const DECLARE: Form = (50, 10, Some(11), &[Ticket, Name(QUEUES), flags(0b1_1110, 0b1_0000), Arguments(QUEUE)]);
const BIND: Form =
    (50, 20, Some(21), &[Ticket, Name(QUEUES), Name(EXCHANGES), Name(KEYS), flags(1, 1), Arguments(BINDING)]);
const CONSUME: Form =
    (60, 20, Some(21), &[Ticket, Name(QUEUES), Name(CONSUMERS), flags(0b1011, 0b1000), Arguments(CONSUMER)]);
const EXCHANGE_DECLARE: Form =
    (40, 10, Some(11), &[Ticket, Name(&["x", "y"]), Name(KINDS), flags(0b1_0110, 0b1_0000), Arguments(EXCHANGE)]);
const EXCHANGE_BINDING: &[Field] =
    &[Ticket, Name(EXCHANGES), Name(EXCHANGES), Name(KEYS), flags(1, 1), Arguments(BINDING)];

/// Those that build something up come more than once.
const FORMS: &[Form] = &[
    DECLARE,
    DECLARE,
    DECLARE,
    DECLARE,
    BIND,
    BIND,
    CONSUME,
    CONSUME,
    EXCHANGE_DECLARE,
    EXCHANGE_DECLARE,
    (20, 20, Some(21), &[ON]),
    (30, 10, Some(11), &[Name(KEYS), flags(0, 0)]),
    (40, 20, Some(21), &[Ticket, Name(EXCHANGES), flags(0b11, 0b10)]),
    (40, 30, Some(31), EXCHANGE_BINDING),
    (40, 40, Some(51), EXCHANGE_BINDING),
    (50, 30, Some(31), &[Ticket, Name(QUEUES), flags(1, 1)]),
    (50, 40, Some(41), &[Ticket, Name(QUEUES), flags(0b111, 0b100)]),
    (50, 50, Some(51), &[Ticket, Name(QUEUES), Name(EXCHANGES), Name(KEYS), Arguments(BINDING)]),
    (60, 10, Some(11), &[Prefetch, flags(1, 0)]),
    (60, 30, Some(31), &[Name(CONSUMERS), flags(1, 1)]),
    (60, 70, Some(71), &[Ticket, Name(QUEUES), flags(1, 0)]),
    (60, 100, None, &[ON]),
    (60, 110, Some(111), &[ON]),
];

pub(crate) fn request(dice: &mut Choices<'_>) -> Request {
    let form = dice.pick(FORMS);
    fill_in(dice, form)
}

/// What a client begins with, so that the rest has something to work on.
pub(crate) fn topology(dice: &mut Choices<'_>) -> Vec<Request> {
    let forms = [DECLARE, DECLARE, EXCHANGE_DECLARE, BIND, CONSUME, BIND];
    forms[..dice.below(forms.len() + 1)].iter().map(|&form| fill_in(dice, form)).collect()
}

fn fill_in(dice: &mut Choices<'_>, (class, id, mut reply, fields): Form) -> Request {
    let encode = |&field| match field {
        Ticket => vec![0, 0],
        Prefetch => vec![0, 0, 0, dice.one_in(32).into(), 0, dice.byte() % 4],
        Name(usual) => short(name(dice, usual)),
        Flags { set, free, nowait } => {
            let bits = if dice.one_in(12) { dice.byte() } else { set | dice.byte() & free };
            reply.take_if(|_| bits & nowait != 0);
            vec![bits]
        }
        Arguments(vocabulary) => table(dice, vocabulary),
    };
    let payload = method(class, id, &[&fields.iter().flat_map(encode).collect::<Vec<_>>()]);
    Request { payload, reply: reply.map(|reply| MethodId(class, reply)) }
}
