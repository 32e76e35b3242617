//! Generates the methods that change neither a channel's mode nor its numbering of publishes.

use warren_proto::amqp091::MethodId;

use self::Field::{Arguments, Flags, Name, Prefetch, Reserved};
use super::tables::{BINDING, CONSUMER, EXCHANGE, KnownKeys, QUEUE, table};
use super::{EXCHANGES, KEYS, QUEUES, method, name, short};
use crate::choices::{Choices, Choose};

/// A method, and the one that must answer it.
pub(crate) struct Request {
    pub(crate) payload: Vec<u8>,
    pub(crate) reply: Option<MethodId>,
}

#[derive(Clone, Copy)]
enum Field {
    Reserved,
    Prefetch,
    Name(&'static [&'static str]),
    /// Nearly always the bits of `set` and any of `free`. If the `nowait` bit is on, no reply comes.
    Flags {
        set: u8,
        free: u8,
        nowait: u8,
    },
    Arguments(KnownKeys),
}

const KINDS: &[&str] = &["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-delayed-message"];
const CONSUMERS: &[&str] = &["", "", "", "c", "d"];

const fn flags(free: u8, nowait: u8) -> Field {
    Flags { set: 0, free, nowait }
}

const ON: Field = Flags { set: 1, free: 0, nowait: 0 };

/// A method's class id, its method id, the method id of its reply, and its fields.
type Template = (u16, u16, Option<u16>, &'static [Field]);

const DECLARE: Template = (50, 10, Some(11), &[Reserved, Name(QUEUES), flags(0b1_1110, 0b1_0000), Arguments(QUEUE)]);
const BIND: Template =
    (50, 20, Some(21), &[Reserved, Name(QUEUES), Name(EXCHANGES), Name(KEYS), flags(1, 1), Arguments(BINDING)]);
const CONSUME: Template =
    (60, 20, Some(21), &[Reserved, Name(QUEUES), Name(CONSUMERS), flags(0b1011, 0b1000), Arguments(CONSUMER)]);
const EXCHANGE_DECLARE: Template =
    (40, 10, Some(11), &[Reserved, Name(&["x", "y"]), Name(KINDS), flags(0b1_0110, 0b1_0000), Arguments(EXCHANGE)]);
const EXCHANGE_BINDING: &[Field] =
    &[Reserved, Name(EXCHANGES), Name(EXCHANGES), Name(KEYS), flags(1, 1), Arguments(BINDING)];

/// Methods that create something are listed more than once, so that they are chosen more often.
const TEMPLATES: &[Template] = &[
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
    (40, 20, Some(21), &[Reserved, Name(EXCHANGES), flags(0b11, 0b10)]),
    (40, 30, Some(31), EXCHANGE_BINDING),
    (40, 40, Some(51), EXCHANGE_BINDING),
    (50, 30, Some(31), &[Reserved, Name(QUEUES), flags(1, 1)]),
    (50, 40, Some(41), &[Reserved, Name(QUEUES), flags(0b111, 0b100)]),
    (50, 50, Some(51), &[Reserved, Name(QUEUES), Name(EXCHANGES), Name(KEYS), Arguments(BINDING)]),
    (60, 10, Some(11), &[Prefetch, flags(1, 0)]),
    (60, 30, Some(31), &[Name(CONSUMERS), flags(1, 1)]),
    (60, 70, Some(71), &[Reserved, Name(QUEUES), flags(1, 0)]),
    (60, 100, None, &[ON]),
    (60, 110, Some(111), &[ON]),
];

pub(crate) fn request(choices: &mut Choices<'_>) -> Request {
    let template = choices.pick(TEMPLATES);
    fill_in(choices, template)
}

/// A client's first requests, which declare something for the later ones to work on.
pub(crate) fn topology(choices: &mut Choices<'_>) -> Vec<Request> {
    let templates = [DECLARE, DECLARE, EXCHANGE_DECLARE, BIND, CONSUME, BIND];
    templates[..choices.below(templates.len() + 1)].iter().map(|&template| fill_in(choices, template)).collect()
}

fn fill_in(choices: &mut Choices<'_>, (class, id, mut reply, fields): Template) -> Request {
    let encode = |&field| match field {
        Reserved => vec![0, 0],
        Prefetch => vec![0, 0, 0, choices.one_in(32).into(), 0, choices.byte() % 4],
        Name(usual) => short(name(choices, usual)),
        Flags { set, free, nowait } => {
            let bits = if choices.one_in(12) { choices.byte() } else { set | choices.byte() & free };
            reply.take_if(|_| bits & nowait != 0);
            vec![bits]
        }
        Arguments(known_keys) => table(choices, known_keys),
    };
    let payload = method(class, id, &[&fields.iter().flat_map(encode).collect::<Vec<_>>()]);
    Request { payload, reply: reply.map(|reply| MethodId(class, reply)) }
}
