//! Plain messages of one priority, oldest first, at eight bytes each.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Stored;
use crate::MessageId;

const CHUNK_MESSAGES_MAX: usize = 4096;

/// Chunks are copied on write, so a checkpoint of millions stalls nothing. No chunk is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Fifo(VecDeque<Arc<Chunk>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Chunk {
    base: u64,
    priority: u8,
    slots: VecDeque<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Slot {
    after_base: u16,
    head_bytes: u16,
    size: u32,
}

impl Chunk {
    fn stored(&self, Slot { after_base, head_bytes, size }: Slot) -> Stored {
        Stored { id: MessageId(self.base + u64::from(after_base)), size, head_bytes, priority: self.priority }
    }
}

impl Fifo {
    /// Adds a message with a higher id than any before.
    pub(super) fn push(&mut self, Stored { id, size, head_bytes, priority }: Stored) {
        if let Some(chunk) = self.0.back_mut().map(Arc::make_mut) {
            match u16::try_from(id.0 - chunk.base) {
                Ok(after_base) if chunk.slots.len() < CHUNK_MESSAGES_MAX => {
                    return chunk.slots.push_back(Slot { after_base, head_bytes, size });
                }
                _ => chunk.slots.shrink_to_fit(),
            }
        }
        let slots = [Slot { after_base: 0, head_bytes, size }].into();
        self.0.push_back(Arc::new(Chunk { base: id.0, priority, slots }));
    }

    pub(super) fn first(&self) -> Option<Stored> {
        self.0.front().map(|chunk| chunk.stored(chunk.slots[0]))
    }

    pub(super) fn drop_first(&mut self) {
        let Some(chunk) = self.0.front_mut().map(Arc::make_mut) else { return };
        chunk.slots.pop_front();
        if chunk.slots.is_empty() {
            self.0.pop_front();
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Stored> {
        self.0.iter().flat_map(|chunk| chunk.slots.iter().map(|&slot| chunk.stored(slot)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_chunks_keep_their_order_and_their_copies_apart() {
        let ids = (0..10_000).map(|n| MessageId(n * 3 + ((n / 9000) << 40)));
        let messages: Vec<_> = ids.map(|id| Stored { id, size: 2, head_bytes: 1, priority: 3 }).collect();
        let mut fifo = Fifo::default();
        for &message in &messages {
            fifo.push(message);
        }
        let copy = fifo.clone();
        let popped: Vec<_> = std::iter::from_fn(|| fifo.first().inspect(|_| fifo.drop_first())).collect();
        assert_eq!(popped, messages);
        assert!(copy.iter().eq(messages));
    }
}
