//! The number and the size of a set of messages.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use super::Stored;

/// The number and the body size of some messages, which is what a queue's limits count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The number of messages.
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

impl Sub for Load {
    type Output = Self;

    fn sub(self, part: Self) -> Self {
        Self { messages: self.messages - part.messages, body_bytes: self.body_bytes - part.body_bytes }
    }
}

/// Running totals for the messages in one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SizeCounter {
    pub(super) load: Load,
    /// Their stored size, which includes their properties.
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
