//! Splits large requests into fragments and joins them again, so that small requests can go between the fragments.

use bytes::{Bytes, BytesMut};
use prost::Message;
use warren_proto::peer::{Fragment, Request, request};

use super::transport::MESSAGE_BYTES_MAX;
use crate::admission::links::{Chunk, SizeClass};

/// For each size class, what is left to send of the request that has been begun.
#[derive(Default)]
pub(super) struct Splitter([Bytes; SizeClass::COUNT]);

impl Splitter {
    pub(super) fn request_for(&mut self, chunk: Chunk<Request>) -> Request {
        let rest = &mut self.0[chunk.class.index()];
        let mut total_bytes = 0;
        if let Some(request) = chunk.message {
            if chunk.is_last {
                return request;
            }
            *rest = request.encode_to_vec().into();
            total_bytes = rest.len() as u64;
        }
        // The last fragment takes `rest` itself, since an empty slice would keep the whole buffer in memory.
        let bytes = if chunk.is_last { std::mem::take(rest) } else { rest.split_to(chunk.bytes) };
        let size_class = u32::try_from(chunk.class.index()).expect("the classes are few");
        Request {
            kind: Some(request::Kind::Fragment(Fragment { size_class, total_bytes, bytes })),
            ..Request::default()
        }
    }
}

/// For each size class, what has come of the request that has been begun, and how many bytes are missing.
#[derive(Default)]
pub(super) struct Assembler([(BytesMut, usize); SizeClass::COUNT]);

/// The fragments do not make a request.
#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

impl Assembler {
    /// Returns `request` itself if it is whole, or the request that this fragment completes.
    pub(super) fn take(&mut self, request: Request) -> Result<Option<Request>, Malformed> {
        let Some(request::Kind::Fragment(fragment)) = request.kind else { return Ok(Some(request)) };
        let (received, missing) = self.0.get_mut(fragment.size_class as usize).ok_or(Malformed)?;
        if fragment.total_bytes > 0 {
            let total_bytes = usize::try_from(fragment.total_bytes).or(Err(Malformed))?;
            let is_of_class = SizeClass::of(total_bytes).index() == fragment.size_class as usize;
            if *missing > 0 || total_bytes > MESSAGE_BYTES_MAX || !is_of_class {
                return Err(Malformed);
            }
            *received = BytesMut::with_capacity(total_bytes);
            *missing = total_bytes;
        } else if *missing == 0 {
            return Err(Malformed);
        }
        *missing = missing.checked_sub(fragment.bytes.len()).ok_or(Malformed)?;
        received.extend_from_slice(&fragment.bytes);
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
    use crate::{GroupId, PeerMessage};

    fn message(group: u64, bytes: usize) -> Request {
        let head = (0..=u8::MAX).cycle().take(bytes).collect();
        Request {
            group,
            kind: Some(request::Kind::Message(PeerMessage { head, bodies: Vec::new() })),
            ..Request::default()
        }
    }

    #[test]
    fn requests_whose_fragments_are_interleaved_arrive_whole_and_the_small_ones_first() {
        let mut queue = SendQueue::default();
        let mut splitter = Splitter::default();
        let mut assembler = Assembler::default();
        let messages = [message(1, 300_000), message(2, 20_000), message(3, 10)];
        for message in &messages {
            queue.push(GroupId(message.group), message.clone(), message.encoded_len());
        }
        let sent = std::iter::from_fn(|| queue.pop(1000, |_| false)).map(|chunk| splitter.request_for(chunk));
        assert!(sent.filter_map(|request| assembler.take(request).unwrap()).eq(messages.into_iter().rev()));
    }

    #[test]
    fn fragments_that_do_not_fit_together_are_refused() {
        // Each fragment is a class, a total and a length.
        let cases: [&[(u32, u64, usize)]; 7] = [
            &[(0, 0, 0)],
            &[(9, 10, 5)],
            &[(0, 0, 5)],
            &[(0, 1 << 20, 5)],
            &[(4, 1 << 40, 5)],
            &[(0, 10, 5), (0, 10, 5)],
            &[(0, 10, 5), (0, 0, 6)],
        ];
        for fragments in cases {
            let mut assembler = Assembler::default();
            let take = |&(size_class, total_bytes, length): &(u32, u64, usize)| {
                let fragment = Fragment { size_class, total_bytes, bytes: vec![0; length].into() };
                assembler.take(Request { kind: Some(request::Kind::Fragment(fragment)), ..Request::default() })
            };
            assert_eq!(fragments.iter().map(take).collect::<Vec<_>>().pop(), Some(Err(Malformed)), "{fragments:?}");
        }
    }
}
