//! The order of the ready messages that have been moved to the back of their queue.
//!
//! A message's id gives its place among the others, and never changes. So a message that is moved back keeps its id,
//! and is given a [`Turn`] that overrides it.

use serde::{Deserialize, Serialize};

use super::chunk_map::ChunkMap;
use super::unstored::Unstored;
use crate::MessageId;

/// The turns of the messages of one priority.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Back {
    /// By [`Turn::number`].
    turns: ChunkMap<u64, Turn>,
    numbers: ChunkMap<MessageId, u64>,
    /// The message of every turn with a lower number has expired. This saves each get from scanning them again.
    #[serde(skip)]
    expired_below: Unstored<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Turn {
    /// It rises with each move in the queue, whatever the priority.
    pub(super) number: u64,
    pub(super) message: MessageId,
    /// The message waits while the next one in line has an id up to this, whatever its priority.
    pub(super) behind: MessageId,
}

impl Back {
    /// Adds a turn with a higher number than any before.
    pub(super) fn push(&mut self, turn: Turn) {
        self.turns.insert(turn.number, turn);
        self.numbers.insert(turn.message, turn.number);
    }

    pub(super) fn remove(&mut self, message: MessageId) {
        if let Some(number) = self.numbers.remove(message) {
            self.turns.remove(number);
        }
    }

    /// In the order in which the messages were moved.
    pub(super) fn turns(&self) -> impl Iterator<Item = Turn> {
        self.turns.iter().map(|(_, turn)| turn)
    }

    pub(super) fn first_unexpired(&mut self, has_expired: impl Fn(MessageId) -> bool) -> Option<Turn> {
        for (number, turn) in self.turns.iter_from(self.expired_below.0) {
            if !has_expired(turn.message) {
                return Some(turn);
            }
            self.expired_below.0 = number;
        }
        None
    }
}
