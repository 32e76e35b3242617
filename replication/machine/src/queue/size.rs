//! How much some messages amount to.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::Stored;

/// What messages count for against a queue's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// How many they are.
    pub messages: u64,
    /// The size of their bodies.
    pub body_bytes: u64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, body_bytes: self.body_bytes + other.body_bytes }
    }
}

/// Keeps count of the messages in one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SizeCounter {
    pub(super) load: Load,
    /// Their size as they are stored.
    pub(super) bytes: u64,
}

impl SizeCounter {
    pub(super) fn count_in(&mut self, stored: Stored) {
        self.load.messages += 1;
        self.load.body_bytes += stored.body_bytes();
        self.bytes += u64::from(stored.size);
    }

    pub(super) fn count_out(&mut self, stored: Stored) {
        self.load.messages -= 1;
        self.load.body_bytes -= stored.body_bytes();
        self.bytes -= u64::from(stored.size);
    }
}
