//! Turns one channel's frames into whole commands.

use std::mem;

use warren_machine::Table;
use warren_proto::amqp091::protocol::AMQPClass;
use warren_proto::amqp091::{ContentHeader, Frame, FrameKind, Method, MethodId, Settle};

use super::error::{AmqpError, Failure};
use crate::broker::{Address, Draft, Limits, Message, User, table_from_amqp091};

/// Something for a channel to do, in its turn.
#[derive(Debug)]
pub(super) enum Command {
    Publish(Publish),
    Settle(MethodId, Settle),
    /// Any other method.
    Method(MethodId, Box<Call>),
    /// An error that waits for its turn, so that the commands before it are still carried out.
    Refuse(Box<Failure>),
    /// The connection is ending.
    End,
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) method: AMQPClass,
    /// The method's table, which is left empty in `method`.
    pub(super) arguments: Table,
    frame_bytes: usize,
}

#[derive(Debug)]
pub(super) struct Publish {
    pub(super) message: Message,
    pub(super) mandatory: bool,
    pub(super) wants_direct_reply: bool,
}

impl Command {
    pub(super) fn refuse(failure: Failure) -> Self {
        Self::Refuse(Box::new(failure))
    }

    /// An upper estimate of the memory that the command takes while it waits.
    pub(super) fn memory_bytes(&self) -> usize {
        match self {
            Self::Publish(publish) => size_of::<Self>() + publish.message.bytes.len(),
            Self::Method(_, call) => size_of::<Self>() + size_of::<Call>() + call.frame_bytes * Method::GROWTH_MAX,
            Self::Settle(..) | Self::Refuse(_) | Self::End => size_of::<Self>(),
        }
    }
}

/// The memory of partly received messages: what they take, and what they will take when they are whole.
#[derive(Clone, Copy, Default)]
pub(super) struct PartialSize {
    pub(super) bytes: usize,
    pub(super) final_bytes: usize,
}

impl PartialSize {
    /// Notes that one channel's part of a connection's sum has changed.
    pub(super) fn replace(&mut self, before: Self, after: Self) {
        self.bytes = self.bytes - before.bytes + after.bytes;
        self.final_bytes = self.final_bytes - before.final_bytes + after.final_bytes;
    }
}

#[derive(Debug, Default)]
pub(super) struct Assembler {
    expecting: Expecting,
    /// The fields of the latest `basic.publish`. They are kept here to spare each message two allocations.
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    mandatory: bool,
}

#[derive(Debug, Default)]
enum Expecting {
    #[default]
    Method,
    Header,
    /// There is no draft if the message was refused: its body is counted and dropped.
    Body {
        draft: Option<Draft>,
        missing_bytes: u64,
    },
}

impl Assembler {
    /// Takes the channel's next frame. After an error, the frame that follows must be a method.
    pub(super) fn push(&mut self, frame: Frame<'_>, user: &User, limits: Limits) -> Result<Option<Command>, Failure> {
        let out_of_turn = |expected, got| AmqpError::OutOfTurn { expected, got };
        match (mem::take(&mut self.expecting), frame.kind) {
            (Expecting::Method, FrameKind::Method) => self.method(frame.payload),
            (Expecting::Header, FrameKind::Header) => self.header(frame.payload, user, limits),
            (Expecting::Body { draft, missing_bytes }, FrameKind::Body) => {
                self.body(frame.payload, draft, missing_bytes)
            }
            (Expecting::Method, _) => Err(out_of_turn("method frame", "method").into()),
            (Expecting::Header, _) => {
                Err(out_of_turn("content header for class 60", "content header").at(MethodId::PUBLISH))
            }
            (Expecting::Body { .. }, _) => Err(out_of_turn("content body", "content body").at(MethodId::PUBLISH)),
        }
    }

    /// Drops a message that is partly received.
    pub(super) fn reset(&mut self) {
        self.expecting = Expecting::Method;
    }

    pub(super) fn is_mid_message(&self) -> bool {
        !matches!(self.expecting, Expecting::Method)
    }

    pub(super) fn partial_size(&self) -> PartialSize {
        match &self.expecting {
            Expecting::Body { draft: Some(draft), .. } => {
                PartialSize { bytes: draft.memory_bytes(), final_bytes: draft.final_bytes() }
            }
            _ => PartialSize::default(),
        }
    }

    fn method(&mut self, payload: &[u8]) -> Result<Option<Command>, Failure> {
        let (id, method) = Method::parse(payload)?;
        let not_implemented = |what| Some(Command::refuse(AmqpError::NotImplemented(what).at(id)));
        let call =
            |method, arguments| Command::Method(id, Box::new(Call { method, arguments, frame_bytes: payload.len() }));
        Ok(match method {
            Method::Publish(publish) => {
                publish.exchange.clone_into(&mut self.exchange);
                publish.routing_key.clone_into(&mut self.routing_key);
                self.mandatory = publish.mandatory;
                self.expecting = Expecting::Header;
                if publish.immediate { not_implemented("immediate=true".to_owned()) } else { None }
            }
            Method::Settle(settle) => Some(Command::Settle(id, settle)),
            Method::QosInBytes(bytes) => not_implemented(format!("prefetch_size!=0 ({bytes})")),
            Method::WithTable(method, table) => Some(call(method, table_from_amqp091(table))),
            Method::Other(method) => Some(call(method, Table::new())),
        })
    }

    fn header(&mut self, payload: &[u8], user: &User, limits: Limits) -> Result<Option<Command>, Failure> {
        let header = ContentHeader::parse(payload).map_err(|error| AmqpError::from(error).at(MethodId::PUBLISH))?;
        let address = Address { exchange: &self.exchange, routing_key: &self.routing_key };
        match Draft::from_amqp091(user, limits, address, &header.properties, header.body_bytes) {
            Ok(draft) => Ok(self.await_body(Some(draft), header.body_bytes)),
            Err(error) => {
                self.await_body(None, header.body_bytes);
                Ok(Some(Command::refuse(AmqpError::from(error).at(MethodId::PUBLISH))))
            }
        }
    }

    fn body(&mut self, piece: &[u8], mut draft: Option<Draft>, missing_bytes: u64) -> Result<Option<Command>, Failure> {
        let Some(missing_bytes) = missing_bytes.checked_sub(piece.len() as u64) else {
            return Err(AmqpError::BodyOverrun.at(MethodId::PUBLISH));
        };
        if let Some(draft) = &mut draft {
            draft.append(piece);
        }
        Ok(self.await_body(draft, missing_bytes))
    }

    fn await_body(&mut self, draft: Option<Draft>, missing_bytes: u64) -> Option<Command> {
        if missing_bytes > 0 {
            self.expecting = Expecting::Body { draft, missing_bytes };
            return None;
        }
        let draft = draft?;
        let wants_direct_reply = draft.wants_direct_reply();
        Some(Command::Publish(Publish { message: draft.finish(), mandatory: self.mandatory, wants_direct_reply }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::Envelope;

    type Piece = (FrameKind, Vec<u8>);

    fn publish() -> Piece {
        (FrameKind::Method, b"\x00\x3c\x00\x28\0\0\x00\x01q\x00".to_vec())
    }

    fn header(body_bytes: u64) -> Piece {
        (FrameKind::Header, [b"\x00\x3c\0\0".as_slice(), &body_bytes.to_be_bytes(), b"\0\0"].concat())
    }

    fn body(text: &str) -> Piece {
        (FrameKind::Body, text.into())
    }

    /// What each frame yields, with bodies limited to 5 bytes.
    fn outcomes(frames: &[Piece]) -> Vec<String> {
        let guest = User::named("guest");
        let mut assembler = Assembler::default();
        let outcome = |(kind, payload): &Piece| match assembler.push(
            Frame { kind: *kind, channel: 1, payload },
            &guest,
            Limits { body_bytes_max: 5 },
        ) {
            Ok(None) => "-".to_owned(),
            Ok(Some(Command::Publish(publish))) => {
                format!("publish '{}'", Envelope::open(&publish.message.bytes).unwrap().body.escape_ascii())
            }
            Ok(Some(Command::Refuse(failure))) => failure.text(),
            Ok(Some(other)) => format!("{other:?}"),
            Err(failure) => failure.text(),
        };
        frames.iter().map(outcome).collect()
    }

    #[test]
    fn a_message_is_published_with_its_last_byte() {
        let frames = [publish(), header(5), body("he"), body(""), body("llo"), publish(), header(0)];
        assert_eq!(outcomes(&frames), ["-", "-", "-", "-", "publish 'hello'", "-", "publish ''"]);
    }

    #[test]
    fn an_oversized_message_is_refused_at_its_header_and_its_body_skipped() {
        let frames = [publish(), header(6), body("too"), body("big"), publish(), header(0)];
        let refusal = "PRECONDITION_FAILED - message size 6 is larger than configured max size 5";
        assert_eq!(outcomes(&frames), ["-", refusal, "-", "-", "-", "publish ''"]);
    }

    #[test]
    fn frames_out_of_turn_are_errors() {
        let cases = [
            (vec![header(1)], "UNEXPECTED_FRAME - expected method frame"),
            (vec![publish(), body("x")], "UNEXPECTED_FRAME - expected content header"),
            (vec![publish(), header(1), publish()], "UNEXPECTED_FRAME - expected content body"),
            (vec![publish(), header(1), body("xx")], "FRAME_ERROR - content body is longer"),
        ];
        for (frames, expected) in cases {
            let last = outcomes(&frames).pop().unwrap();
            assert!(last.starts_with(expected), "{last}");
        }
    }
}
