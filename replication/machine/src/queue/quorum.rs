//! What a queue of the type `quorum` does although no argument asks for it: it honours priorities, and it keeps a
//! message that is always requeued from blocking the others.

use serde::{Deserialize, Serialize};

use super::{Message, Queue};

/// The priority of a message that has none, as in RabbitMQ 4.3.
const PRIORITY_DEFAULT: u8 = 4;
/// Higher priorities count as this one.
const PRIORITY_MAX: u8 = 31;

/// RabbitMQ's default delivery limit. A message with nowhere to be dead-lettered goes to the back instead.
pub(crate) const DELIVERY_LIMIT_DEFAULT: u32 = 20;

/// The settings that only a quorum queue has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumSettings {
    /// `x-delivery-limit` is negative. A message then goes to the back whenever a client requeues it.
    pub is_delivery_limit_off: bool,
}

/// Why a delivery is requeued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequeuedBy {
    /// Its client has asked for that.
    Client,
    /// Its consumer has ended or timed out.
    Queue,
}

impl Queue {
    fn has_default_priorities(&self) -> bool {
        self.settings.quorum.is_some() && self.settings.priority_max == 0
    }

    /// The priority that a new message is stored with.
    pub(super) fn priority_of(&self, asked: Option<u8>) -> u8 {
        if self.has_default_priorities() {
            asked.unwrap_or(PRIORITY_DEFAULT).min(PRIORITY_MAX)
        } else {
            asked.unwrap_or(0).min(self.settings.priority_max)
        }
    }

    /// Called when the queue first gets its [`QuorumSettings`]. What it holds from version 1 has priority 0, and would
    /// be overtaken by every new message.
    pub(super) fn raise_earlier_messages(&mut self) {
        if self.has_default_priorities() && self.totals.published > 0 && self.ready.raise_all(PRIORITY_DEFAULT) {
            self.raised_through = Some(self.newest);
        }
    }

    /// Does the same for a message that was not ready at the time.
    pub(super) fn with_raised_priority(&self, mut message: Message) -> Message {
        if message.stored.priority == 0 && Some(message.stored.id) <= self.raised_through {
            message.stored.priority = PRIORITY_DEFAULT;
        }
        message
    }

    /// Whether a message that has just been requeued goes behind all others, and not to its original position.
    pub(super) fn goes_to_back(&self, message: &Message, by: RequeuedBy) -> bool {
        let Some(quorum) = self.settings.quorum else { return false };
        let is_over_default =
            self.settings.delivery_limit.is_none() && message.returns.count() > DELIVERY_LIMIT_DEFAULT;
        is_over_default || (quorum.is_delivery_limit_off && by == RequeuedBy::Client)
    }
}
