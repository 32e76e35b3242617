//! What messages count for against a queue's limits.

use std::iter::Sum;
use std::ops::{Add, Sub};

use super::Stored;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Load {
    pub(super) messages: u64,
    pub(super) body_bytes: u64,
}

impl Load {
    pub(super) fn of(stored: Stored) -> Self {
        Self { messages: 1, body_bytes: stored.body_bytes() }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, body_bytes: self.body_bytes + other.body_bytes }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { messages: self.messages - other.messages, body_bytes: self.body_bytes - other.body_bytes }
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Add::add)
    }
}
