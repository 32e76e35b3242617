//! The messages that wait in a queue, oldest first.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::MessageId;

const CHUNK_MESSAGES_MAX: usize = 4096;

/// All that a queue knows of a message. Its body is on disk, under its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Its place in the queue.
    pub id: MessageId,
    /// The length of its body.
    pub size: u32,
    /// How often it has come back after it may have been seen.
    pub returns: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Backlog {
    /// Those that have been out before. They are older than any fresh one.
    returned: BTreeMap<MessageId, Message>,
    /// Eight bytes for each message. Chunks are copied on write, so a checkpoint of millions stalls nothing.
    fresh: VecDeque<Arc<Chunk>>,
    len: u64,
    bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Chunk {
    base: u64,
    slots: VecDeque<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Slot {
    after_base: u32,
    size: u32,
}

impl Slot {
    fn message(self, base: u64) -> Message {
        Message { id: MessageId(base + u64::from(self.after_base)), size: self.size, returns: 0 }
    }
}

impl Backlog {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds a message with a higher id than any before.
    pub(super) fn push(&mut self, id: MessageId, size: u32) {
        let open = self.fresh.back_mut().filter(|chunk| chunk.slots.len() < CHUNK_MESSAGES_MAX);
        match open.and_then(|chunk| Some((u32::try_from(id.0 - chunk.base).ok()?, chunk))) {
            Some((after_base, chunk)) => {
                let slots = &mut Arc::make_mut(chunk).slots;
                slots.push_back(Slot { after_base, size });
                if slots.len() == CHUNK_MESSAGES_MAX {
                    slots.shrink_to_fit();
                }
            }
            None => self.fresh.push_back(Arc::new(Chunk { base: id.0, slots: [Slot { after_base: 0, size }].into() })),
        }
        self.len += 1;
        self.bytes += u64::from(size);
    }

    /// Returns a message to the place that it had.
    pub(super) fn put_back(&mut self, message: Message) {
        self.returned.insert(message.id, message);
        self.len += 1;
        self.bytes += u64::from(message.size);
    }

    pub(super) fn pop(&mut self) -> Option<Message> {
        let message = self.returned.pop_first().map(|(_, message)| message).or_else(|| self.pop_fresh())?;
        self.len -= 1;
        self.bytes -= u64::from(message.size);
        Some(message)
    }

    fn pop_fresh(&mut self) -> Option<Message> {
        let chunk = Arc::make_mut(self.fresh.front_mut()?);
        let message = chunk.slots.pop_front().map(|slot| slot.message(chunk.base));
        if chunk.slots.is_empty() {
            self.fresh.pop_front();
        }
        message
    }

    pub(super) fn returned(&self) -> impl Iterator<Item = Message> {
        self.returned.values().copied()
    }

    pub(super) fn fresh(&self) -> impl Iterator<Item = Message> {
        self.fresh.iter().flat_map(|chunk| chunk.slots.iter().map(|slot| slot.message(chunk.base)))
    }
}
