//! Decodes the methods that a client sends.

use amq_protocol::protocol::{AMQPClass, basic, parse_class};

use super::cursor::{Cursor, Malformed};

/// The numbers of a class and of one of its methods, by which an error names its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MethodId(pub u16, pub u16);

impl MethodId {
    /// Stands in where no method is to blame.
    pub const NONE: Self = Self(0, 0);
    /// `basic.publish`
    pub const PUBLISH: Self = Self::basic(basic::Publish::METHOD_ID);

    pub(super) const ACK: Self = Self::basic(basic::Ack::METHOD_ID);
    pub(super) const NACK: Self = Self::basic(basic::Nack::METHOD_ID);
    const QOS: Self = Self::basic(basic::Qos::METHOD_ID);
    const REJECT: Self = Self::basic(basic::Reject::METHOD_ID);

    pub(super) const fn basic(method: u16) -> Self {
        Self(basic::CLASS_ID, method)
    }
}

/// A method from a client.
#[derive(Clone, Debug, PartialEq)]
pub enum Method<'a> {
    /// `basic.publish`
    Publish(Publish<'a>),
    /// `basic.ack`, `basic.nack` or `basic.reject`
    Settle(Settle),
    /// `basic.qos` with a limit in bytes, a field that `amq-protocol` drops.
    QosInBytes(u32),
    /// Any other.
    Other(AMQPClass),
}

/// The start of a message. Its names need not be UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// Where it goes first.
    pub exchange: &'a [u8],
    /// What the exchange routes it by.
    pub routing_key: &'a [u8],
    /// Whether it comes back if it reaches no queue.
    pub mandatory: bool,
    /// Whether it comes back if no consumer takes it at once.
    pub immediate: bool,
}

/// A client's answer to deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settle {
    /// The delivery.
    pub tag: u64,
    /// Whether all earlier ones are meant too. With tag 0, all are.
    pub multiple: bool,
    /// What should become of them.
    pub verdict: Verdict,
}

/// What a client wants done with a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It was handled.
    Ack,
    /// It should be delivered again: `basic.nack` with `requeue`.
    Requeue,
    /// The same by `basic.reject`, which RabbitMQ takes to mean that an attempt has failed.
    Fail,
    /// It should not be delivered again.
    Discard,
}

/// A method frame that holds no known method, or a malformed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot decode method {}.{}", .0.0, .0.1)]
pub struct MethodError(pub MethodId);

impl<'a> Method<'a> {
    /// How much larger than its frame a decoded method can be. A table within a table takes six bytes on the wire, and
    /// a whole node of a B-tree in memory.
    pub const GROWTH_MAX: usize = 128;

    /// Reads the payload of a method frame.
    pub fn parse(payload: &'a [u8]) -> Result<(MethodId, Self), MethodError> {
        let mut cursor = Cursor(payload);
        let (Ok(class), Ok(method)) = (cursor.u16(), cursor.u16()) else { return Err(MethodError(MethodId::NONE)) };
        let id = MethodId(class, method);
        let method = match id {
            MethodId::PUBLISH => publish(cursor).ok().map(Self::Publish),
            MethodId::ACK | MethodId::NACK | MethodId::REJECT => settle(id, cursor).ok().map(Self::Settle),
            MethodId::QOS if let Ok(bytes @ 1..) = cursor.u32() => Some(Self::QosInBytes(bytes)),
            _ => parse_class(payload).ok().and_then(|(rest, method)| rest.is_empty().then_some(Self::Other(method))),
        };
        Ok((id, method.ok_or(MethodError(id))?))
    }
}

fn publish(mut cursor: Cursor<'_>) -> Result<Publish<'_>, Malformed> {
    let _ticket = cursor.u16()?;
    let (exchange, routing_key) = (cursor.short_string()?, cursor.short_string()?);
    let [mandatory, immediate] = last_bits(cursor)?;
    Ok(Publish { exchange, routing_key, mandatory, immediate })
}

fn settle(id: MethodId, mut cursor: Cursor<'_>) -> Result<Settle, Malformed> {
    let tag = cursor.u64()?;
    let refusal = |requeue, again| if requeue { again } else { Verdict::Discard };
    let (multiple, verdict) = match (id, last_bits(cursor)?) {
        (MethodId::ACK, [multiple, _]) => (multiple, Verdict::Ack),
        (MethodId::NACK, [multiple, requeue]) => (multiple, refusal(requeue, Verdict::Requeue)),
        (_, [requeue, _]) => (false, refusal(requeue, Verdict::Fail)),
    };
    Ok(Settle { tag, multiple, verdict })
}

/// Reads the octet of flags that ends a method.
fn last_bits(mut cursor: Cursor<'_>) -> Result<[bool; 2], Malformed> {
    let bits = cursor.u8()?;
    cursor.end()?;
    Ok([bits & 1 != 0, bits & 2 != 0])
}
