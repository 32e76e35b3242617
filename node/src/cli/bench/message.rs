//! The messages of a run. A body is a [`Stamp`], followed by random bytes that all messages share.

use std::time::Duration;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame};
use bytes::{Bytes, BytesMut};
use rand::RngCore;
use warren_proto::amqp091::protocol::{AMQPClass, basic};
use warren_proto::amqp091::types::ShortString;

use super::connection::CHANNEL;
use crate::cli::messages::PERSISTENT;

pub(super) const STAMP_BYTES: usize = 16;
/// The bytes of a frame before its payload. One more byte follows the payload.
const FRAME_HEAD_BYTES: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) number: u64,
    /// When the message should have been published, counted from the start of the run.
    pub(super) due: Duration,
}

impl Stamp {
    fn encode(self) -> [u8; STAMP_BYTES] {
        (u128::from(self.number) << 64 | self.due.as_nanos()).to_be_bytes()
    }

    #[expect(clippy::cast_possible_truncation, reason = "each half is taken on purpose")]
    fn decode(bytes: [u8; STAMP_BYTES]) -> Self {
        let both = u128::from_be_bytes(bytes);
        Self { number: (both >> 64) as u64, due: Duration::from_nanos(both as u64) }
    }
}

/// A body that no disk or link can compress.
pub(super) fn random_body(size: usize) -> Bytes {
    let mut body = vec![0; size];
    rand::rng().fill_bytes(&mut body);
    body.into()
}

/// One publisher's frames, encoded once, so that a publish is a copy.
pub(super) struct Template {
    /// A `basic.publish` frame for each of the publisher's queues, which are used in rotation.
    methods: Vec<Vec<u8>>,
    index: usize,
    content: Vec<u8>,
    stamp_at: usize,
}

impl Template {
    pub(super) fn new<'a>(queues: impl Iterator<Item = &'a ShortString>, body: &[u8], frame_max: u32) -> Self {
        let method = |queue: &ShortString| {
            let publish = basic::Publish { routing_key: queue.clone(), ..basic::Publish::default() };
            append(Vec::new(), &AMQPFrame::Method(CHANNEL, AMQPClass::Basic(basic::AMQPMethod::Publish(publish))))
        };
        let properties = basic::AMQPProperties::default().with_delivery_mode(PERSISTENT);
        let header = AMQPContentHeader { class_id: basic::CLASS_ID, body_size: body.len() as u64, properties };
        let header = append(Vec::new(), &AMQPFrame::Header(CHANNEL, header));
        let stamp_at = header.len() + FRAME_HEAD_BYTES;
        let pieces = body.chunks(frame_max as usize - FRAME_HEAD_BYTES - 1);
        let content = pieces.fold(header, |content, piece| append(content, &AMQPFrame::Body(CHANNEL, piece.to_vec())));
        Self { methods: queues.map(method).collect(), index: 0, content, stamp_at }
    }

    /// The size of the next message on the wire.
    pub(super) fn bytes(&self) -> usize {
        self.methods[self.index].len() + self.content.len()
    }

    pub(super) fn write(&mut self, stamp: Stamp, out: &mut BytesMut) {
        out.extend_from_slice(&self.methods[self.index]);
        self.index = (self.index + 1) % self.methods.len();
        let stamp_at = out.len() + self.stamp_at;
        out.extend_from_slice(&self.content);
        out[stamp_at..][..STAMP_BYTES].copy_from_slice(&stamp.encode());
    }
}

fn append(out: Vec<u8>, frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(out)).expect("the frame is well formed").write
}

/// Checks a delivered body piece by piece, and keeps only its stamp.
pub(super) struct BodyCheck {
    size: u64,
    seen: usize,
    stamp: [u8; STAMP_BYTES],
    is_intact: bool,
}

impl BodyCheck {
    /// Starts checking a body whose header announced `size` bytes.
    pub(super) fn new(size: u64) -> Self {
        Self { size, seen: 0, stamp: [0; STAMP_BYTES], is_intact: true }
    }

    pub(super) fn add_piece(&mut self, piece: &[u8], expected: &[u8]) {
        let stamp_left = &mut self.stamp[self.seen.min(STAMP_BYTES)..];
        let (of_stamp, rest) = piece.split_at(stamp_left.len().min(piece.len()));
        stamp_left[..of_stamp.len()].copy_from_slice(of_stamp);
        self.seen += piece.len();
        self.is_intact &= expected.get(self.seen - rest.len()..self.seen) == Some(rest);
    }

    pub(super) fn is_complete(&self) -> bool {
        self.seen as u64 >= self.size
    }

    /// The body's stamp, or `None` if the body is damaged.
    pub(super) fn finish(self, expected: &[u8]) -> Option<Stamp> {
        (self.is_intact && self.seen == expected.len()).then(|| Stamp::decode(self.stamp))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use warren_proto::amqp091::{Frame, FrameKind, Method};

    use super::*;

    const STAMP: Stamp = Stamp { number: 1 << 40, due: Duration::new(86_400, 7) };
    const FRAME_MAX: u32 = 4096;

    fn checked(body: &[u8], piece_bytes: usize, expected: &[u8]) -> Option<Stamp> {
        let mut check = BodyCheck::new(body.len() as u64);
        for piece in body.chunks(piece_bytes) {
            assert!(!check.is_complete());
            check.add_piece(piece, expected);
        }
        assert!(check.is_complete());
        check.finish(expected)
    }

    #[test]
    fn queues_take_turns_and_a_stamp_survives_any_framing() {
        for size in [STAMP_BYTES, 4088, 4089, 10_000] {
            let body = random_body(size);
            let mut out = BytesMut::new();
            let mut template = Template::new(["a".into(), "b".into()].iter(), &body, FRAME_MAX);
            (0..3).for_each(|_| template.write(STAMP, &mut out));
            let mut input = &out[..];
            let mut keys = Vec::new();
            let mut bodies = Vec::new();
            while let Some(Frame { kind, payload, .. }) = Frame::split_off(&mut input, FRAME_MAX - 8).unwrap() {
                match (kind, Method::parse(payload)) {
                    (FrameKind::Method, Ok((_, Method::Publish(publish)))) => keys.extend(publish.routing_key),
                    (FrameKind::Body, _) => bodies.extend(payload),
                    _ => assert_eq!(kind, FrameKind::Header),
                }
            }
            assert_eq!((keys, bodies.len()), (b"aba".to_vec(), 3 * size));
            for (sent, piece_bytes) in bodies.chunks(size).cartesian_product([1, 5, 4096]) {
                assert_eq!(checked(sent, piece_bytes, &body), Some(STAMP));
            }
        }
    }

    #[test]
    fn a_body_that_is_changed_cut_or_lengthened_has_no_stamp() {
        let body = random_body(100);
        let mut changed = body.to_vec();
        changed[STAMP_BYTES] ^= 1;
        for damaged in [&changed[..], &body[..99], &body[..3], &[], &[&body[..], b"x"].concat()] {
            assert_eq!(checked(damaged, 7, &body), None);
        }
    }
}
