//! The ready messages of one priority that have no expiry and no requeue count, oldest first, at eight bytes each.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Stored, work_counter};
use crate::MessageId;

const CHUNK_MESSAGES_MAX: usize = 4096;

/// Chunks are copied on write, so the clone for a checkpoint is quick even with millions of messages. No chunk is
/// empty.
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
        work_counter::count();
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

    pub(super) fn set_priority(&mut self, priority: u8) {
        for chunk in &mut self.0 {
            Arc::make_mut(chunk).priority = priority;
        }
    }

    pub(super) fn first(&self) -> Option<Stored> {
        self.0.front().map(|chunk| chunk.stored(chunk.slots[0]))
    }

    fn drop_first(&mut self) {
        let Some(chunk) = self.0.front_mut().map(Arc::make_mut) else { return };
        chunk.slots.pop_front();
        if chunk.slots.is_empty() {
            self.0.pop_front();
        }
    }

    pub(super) fn get(&self, id: MessageId) -> Option<Stored> {
        self.iter_from(id).next().filter(|stored| stored.id == id)
    }

    /// Removes a message, which must be present.
    pub(super) fn remove(&mut self, id: MessageId) {
        if self.first().is_some_and(|first| first.id == id) {
            return self.drop_first();
        }
        let (index, at) = self.place_of(id);
        let slots = &mut Arc::make_mut(&mut self.0[index]).slots;
        slots.remove(at);
        if slots.is_empty() {
            self.0.remove(index);
        } else if slots.capacity() > 2 * slots.len() {
            slots.shrink_to_fit();
        }
    }

    /// The index of the chunk, and the index within it, where this id is or would be.
    fn place_of(&self, id: MessageId) -> (usize, usize) {
        let index = self.0.partition_point(|chunk| chunk.base <= id.0).saturating_sub(1);
        (index, self.0.get(index).map_or(0, |chunk| chunk.slots.partition_point(|&slot| chunk.stored(slot).id < id)))
    }

    /// The messages with this id or a higher one.
    pub(super) fn iter_from(&self, id: MessageId) -> impl Iterator<Item = Stored> {
        let (index, mut at) = self.place_of(id);
        self.0.range(index..).flat_map(move |chunk| chunk.slots.range(take(&mut at)..).map(|&slot| chunk.stored(slot)))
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

    #[test]
    fn any_message_is_found_and_can_leave_from_the_middle() {
        let stored = |n: u64| Stored { id: MessageId(n * 20), size: 2, head_bytes: 1, priority: 0 };
        let mut fifo = Fifo::default();
        let stays = |n: &u64| n.is_multiple_of(7) && !(3000..7000).contains(n);
        (0..10_000).for_each(|n| fifo.push(stored(n)));
        (0..10_000).filter(|n| !stays(n)).for_each(|n| fifo.remove(stored(n).id));
        for n in 0..10_001 {
            assert_eq!(fifo.get(stored(n).id), Some(n).filter(stays).map(stored));
            assert_eq!(fifo.iter_from(MessageId(n * 20 + 1)).next(), (n + 1..10_000).find(stays).map(stored));
        }
        assert!(fifo.iter().eq((0..10_000).filter(stays).map(stored)));
    }
}
