//! Decodes a broker's frames. Anything that would make the measurements meaningless is an error.

use warren_proto::amqp091::protocol::{AMQPClass, basic, channel, connection};
use warren_proto::amqp091::{ContentHeader, Frame, FrameKind, Method, MethodId, Settle, Verdict};

use crate::cli::exit::Exit;
use crate::cli::messages::refusal;

#[derive(Debug, PartialEq)]
pub(super) enum Incoming<'a> {
    Confirm {
        tag: u64,
        multiple: bool,
    },
    Deliver {
        tag: u64,
    },
    Header {
        body_bytes: u64,
    },
    Body(&'a [u8]),
    /// Why the broker has blocked publishing, or `None` when it has unblocked it.
    Blocked(Option<String>),
    Heartbeat,
    Answer(Box<AMQPClass>),
}

impl<'a> Incoming<'a> {
    pub(super) fn decode(Frame { kind, payload, .. }: Frame<'a>) -> anyhow::Result<Self> {
        match kind {
            FrameKind::Method => match delivery_tag(payload) {
                Some(tag) => Ok(Self::Deliver { tag }),
                None => Self::of_method(Method::parse(payload).map_err(protocol_error)?.1),
            },
            FrameKind::Header => {
                Ok(Self::Header { body_bytes: ContentHeader::parse(payload).map_err(protocol_error)?.body_bytes })
            }
            FrameKind::Body => Ok(Self::Body(payload)),
            FrameKind::Heartbeat => Ok(Self::Heartbeat),
        }
    }

    fn of_method(method: Method<'_>) -> anyhow::Result<Self> {
        match method {
            Method::Settle(Settle { tag, multiple, verdict: Verdict::Ack }) => Ok(Self::Confirm { tag, multiple }),
            Method::Settle(_) => Err(Exit::TempFail.because("a queue has refused a message; a policy may limit it")),
            Method::Other(method) => Self::of_rare_method(method),
            Method::Publish(_) | Method::QosInBytes(_) | Method::WithTable(..) => {
                Err(protocol_error("a method that only clients send"))
            }
        }
    }

    fn of_rare_method(method: AMQPClass) -> anyhow::Result<Self> {
        use connection::AMQPMethod::{Blocked, Close, Unblocked};
        match method {
            AMQPClass::Connection(Close(close)) => Err(refusal(close.reply_code, &close.reply_text)),
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => Err(refusal(close.reply_code, &close.reply_text)),
            AMQPClass::Basic(basic::AMQPMethod::Cancel(_)) => {
                Err(Exit::Unavailable.because("the broker has cancelled a consumer; its queue may be gone"))
            }
            AMQPClass::Connection(Blocked(blocked)) => Ok(Self::Blocked(Some(blocked.reason.into()))),
            AMQPClass::Connection(Unblocked(_)) => Ok(Self::Blocked(None)),
            answer => Ok(Self::Answer(Box::new(answer))),
        }
    }
}

/// The delivery tag, if the payload is a `basic.deliver`. Decoding the whole method would allocate.
fn delivery_tag(payload: &[u8]) -> Option<u64> {
    const DELIVER: MethodId = MethodId(basic::CLASS_ID, basic::Deliver::METHOD_ID);
    let (&[c0, c1, m0, m1, consumer_bytes], rest) = payload.split_first_chunk()?;
    let id = MethodId(u16::from_be_bytes([c0, c1]), u16::from_be_bytes([m0, m1]));
    let tag = rest.get(consumer_bytes.into()..)?.first_chunk()?;
    (id == DELIVER).then(|| u64::from_be_bytes(*tag))
}

/// The error for bytes that are not what a broker should send.
pub(super) fn protocol_error(what: impl std::fmt::Display) -> anyhow::Error {
    Exit::Unavailable.because(format_args!("the answer is not AMQP 0-9-1 ({what}); check the port and the scheme"))
}

#[cfg(test)]
mod tests {
    use warren_proto::amqp091::{Content, FrameWriter};

    use super::*;

    #[test]
    fn a_delivery_gives_its_tag_and_what_spoils_a_run_is_an_error() {
        let mut out = FrameWriter::new(4096);
        out.deliver(
            1,
            "consumer",
            77,
            true,
            &Content { exchange: b"", routing_key: b"q", properties: &[0, 0], body: b"x" },
        );
        out.ack(1, 5, true);
        out.nack(1, 6, false);
        out.cancel(1, "consumer");
        out.close(1, 403, "ACCESS_REFUSED", MethodId::NONE);
        let mut input = &out.buffer()[..];
        let frames = std::iter::from_fn(|| Frame::split_off(&mut input, 4096).unwrap());
        let decoded: Vec<_> = frames.map(|frame| Incoming::decode(frame).map_err(|error| Exit::of(&error))).collect();
        let expected = [
            Ok(Incoming::Deliver { tag: 77 }),
            Ok(Incoming::Header { body_bytes: 1 }),
            Ok(Incoming::Body(b"x")),
            Ok(Incoming::Confirm { tag: 5, multiple: true }),
            Err(Exit::TempFail),
            Err(Exit::Unavailable),
            Err(Exit::NoPermission),
        ];
        assert_eq!(decoded, expected);
    }
}
