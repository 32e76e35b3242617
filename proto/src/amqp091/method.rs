//! Decodes the methods that a client sends.

use amq_protocol::protocol::{AMQPClass, basic, connection, exchange, parse_class, queue};

use super::Table;
use super::cursor::{Cursor, Malformed};

/// A class id and a method id. An error uses it to name the method that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MethodId(pub u16, pub u16);

impl MethodId {
    /// For an error that no method caused.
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
    /// A client's method that has a table. The table is read as headers are, and is left empty in the method.
    WithTable(AMQPClass, Table<'a>),
    /// Any other method, as `amq-protocol` decodes it.
    Other(AMQPClass),
}

/// The fields of `basic.publish`. The exchange and the routing key need not be UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// The exchange that the message is published to.
    pub exchange: &'a [u8],
    /// The message's routing key.
    pub routing_key: &'a [u8],
    /// Whether the message is returned if it reaches no queue.
    pub mandatory: bool,
    /// Whether the message is returned if no consumer takes it at once.
    pub immediate: bool,
}

/// A client's answer to deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settle {
    /// The delivery tag.
    pub tag: u64,
    /// Whether all earlier deliveries are settled too. With tag 0, that means all deliveries.
    pub multiple: bool,
    /// What the client wants done with the deliveries.
    pub verdict: Verdict,
}

/// What a client wants done with a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It was handled.
    Ack,
    /// It should be delivered again: `basic.nack` with `requeue`.
    Requeue,
    /// It should be delivered again: `basic.reject` with `requeue`, which RabbitMQ counts as a failed attempt.
    Fail,
    /// It should not be delivered again.
    Discard,
}

/// A method frame that holds no known method, or a malformed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot decode method {}.{}", .0.0, .0.1)]
pub struct MethodError(pub MethodId);

impl<'a> Method<'a> {
    /// How many times larger than its frame a decoded method can be. A nested table takes six bytes on the wire, but a
    /// whole B-tree node in memory.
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
            _ if let Some(fields) = fields_before_table(id) => with_table(payload, fields).ok().flatten(),
            _ => decode(payload).map(Self::Other),
        };
        Ok((id, method.ok_or(MethodError(id))?))
    }
}

fn decode(payload: &[u8]) -> Option<AMQPClass> {
    parse_class(payload).ok().and_then(|(rest, method)| rest.is_empty().then_some(method))
}

#[derive(Clone, Copy)]
enum Field {
    Ticket,
    Name,
    Bits,
}

/// `None` for a method that has no table, or that no client sends.
fn fields_before_table(MethodId(class, method): MethodId) -> Option<&'static [Field]> {
    use Field::{Bits, Name, Ticket};
    Some(match (class, method) {
        (connection::CLASS_ID, connection::StartOk::METHOD_ID) => &[],
        (queue::CLASS_ID, queue::Declare::METHOD_ID) => &[Ticket, Name, Bits],
        (exchange::CLASS_ID, exchange::Declare::METHOD_ID) | (basic::CLASS_ID, basic::Consume::METHOD_ID) => {
            &[Ticket, Name, Name, Bits]
        }
        (exchange::CLASS_ID, exchange::Bind::METHOD_ID | exchange::Unbind::METHOD_ID)
        | (queue::CLASS_ID, queue::Bind::METHOD_ID) => &[Ticket, Name, Name, Name, Bits],
        (queue::CLASS_ID, queue::Unbind::METHOD_ID) => &[Ticket, Name, Name, Name],
        _ => return None,
    })
}

fn with_table<'a>(payload: &'a [u8], fields_before: &[Field]) -> Result<Option<Method<'a>>, Malformed> {
    let mut cursor = Cursor(payload);
    let _id = cursor.u32()?;
    for field in fields_before {
        match field {
            Field::Ticket => _ = cursor.u16()?,
            Field::Name => _ = cursor.short_string()?,
            Field::Bits => _ = cursor.u8()?,
        }
    }
    let before = &payload[..payload.len() - cursor.0.len()];
    let table = Table::parse(cursor.long_string()?)?;
    let empty_table = &0_u32.to_be_bytes();
    Ok(decode(&[before, empty_table, cursor.0].concat()).map(|method| Method::WithTable(method, table)))
}

fn publish(mut cursor: Cursor<'_>) -> Result<Publish<'_>, Malformed> {
    let _ticket = cursor.u16()?;
    let exchange = cursor.short_string()?;
    let routing_key = cursor.short_string()?;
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
