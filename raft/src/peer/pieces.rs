//! Large requests travel in pieces, so that others can go between them.

use bytes::{Bytes, BytesMut};
use prost::Message;
use warren_proto::peer::{Piece, Request, request};

use super::gateway::MESSAGE_BYTES_MAX;
use crate::admission::links::{Part, SizeClass};

/// For each size class, what is left to send of the request that has been begun.
#[derive(Default)]
pub(super) struct Splitter([Bytes; SizeClass::COUNT]);

impl Splitter {
    pub(super) fn request_for(&mut self, part: Part<Request>) -> Request {
        let rest = &mut self.0[part.class.index()];
        let mut total_bytes = 0;
        if let Some(request) = part.message {
            if part.is_last {
                return request;
            }
            *rest = request.encode_to_vec().into();
            total_bytes = rest.len() as u64;
        }
        // An empty rest would keep its buffer.
        let bytes = if part.is_last { std::mem::take(rest) } else { rest.split_to(part.bytes) };
        let size_class = u32::try_from(part.class.index()).expect("the classes are few");
        Request { kind: Some(request::Kind::Piece(Piece { size_class, total_bytes, bytes })), ..Request::default() }
    }
}

/// For each size class, what has come of the request that has been begun, and how many bytes are missing.
#[derive(Default)]
pub(super) struct Assembler([(BytesMut, usize); SizeClass::COUNT]);

/// The pieces do not make a request.
#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

impl Assembler {
    /// Returns the request that this one is, or completes.
    pub(super) fn take(&mut self, request: Request) -> Result<Option<Request>, Malformed> {
        let Some(request::Kind::Piece(piece)) = request.kind else { return Ok(Some(request)) };
        let (received, missing) = self.0.get_mut(piece.size_class as usize).ok_or(Malformed)?;
        if piece.total_bytes > 0 {
            let total_bytes = usize::try_from(piece.total_bytes).or(Err(Malformed))?;
            let is_of_class = SizeClass::of(total_bytes).index() == piece.size_class as usize;
            if *missing > 0 || total_bytes > MESSAGE_BYTES_MAX || !is_of_class {
                return Err(Malformed);
            }
            *received = BytesMut::with_capacity(total_bytes);
            *missing = total_bytes;
        }
        *missing = missing.checked_sub(piece.bytes.len()).ok_or(Malformed)?;
        received.extend_from_slice(&piece.bytes);
        if *missing > 0 {
            return Ok(None);
        }
        Request::decode(std::mem::take(received).freeze()).map(Some).or(Err(Malformed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::links::SendQueue;
    use crate::{GroupId, Note};

    fn note(group: u64, bytes: usize) -> Request {
        let head = (0..=u8::MAX).cycle().take(bytes).collect();
        Request { group, kind: Some(request::Kind::Note(Note { head, bodies: Vec::new() })), ..Request::default() }
    }

    #[test]
    fn requests_whose_pieces_are_interleaved_arrive_whole_and_the_small_ones_first() {
        let (mut queue, mut splitter, mut assembler) =
            (SendQueue::default(), Splitter::default(), Assembler::default());
        let notes = [note(1, 300_000), note(2, 20_000), note(3, 10)];
        for note in &notes {
            queue.push(GroupId(note.group), note.clone(), note.encoded_len());
        }
        let sent = std::iter::from_fn(|| queue.pop(1000, |_| false)).map(|part| splitter.request_for(part));
        assert!(sent.filter_map(|request| assembler.take(request).unwrap()).eq(notes.into_iter().rev()));
    }

    #[test]
    fn pieces_that_do_not_fit_together_are_refused() {
        // Each piece is a class, a total and a length.
        let cases: [&[(u32, u64, usize)]; 6] = [
            &[(9, 10, 5)],
            &[(0, 0, 5)],
            &[(0, 1 << 20, 5)],
            &[(4, 1 << 40, 5)],
            &[(0, 10, 5), (0, 10, 5)],
            &[(0, 10, 5), (0, 0, 6)],
        ];
        for pieces in cases {
            let mut assembler = Assembler::default();
            let take = |&(size_class, total_bytes, length): &(u32, u64, usize)| {
                let piece = Piece { size_class, total_bytes, bytes: vec![0; length].into() };
                assembler.take(Request { kind: Some(request::Kind::Piece(piece)), ..Request::default() })
            };
            assert_eq!(pieces.iter().map(take).collect::<Vec<_>>().pop(), Some(Err(Malformed)), "{pieces:?}");
        }
    }
}
