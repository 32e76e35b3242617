//! A purge drops the ready and the delayed messages, and the dead letters in the outbox if that is blocked.
//!
//! An outbox that is not blocked is left alone. To a client its messages have left already, as they would have in
//! RabbitMQ. Moved messages are never purged.

use serde::{Deserialize, Serialize};

use super::delayed::Delayed;
use super::ready::Ready;
use super::time::ITEMS_PER_ENTRY_MAX;
use super::{Counts, Queue};
use crate::{QueueId, Version};

/// The progress of a purge through the outbox, which can take several entries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct OutboxPurge {
    /// Items with higher numbers came after the purge, and stay.
    through: u64,
    /// The target and the item number at which the purge continues. The unrouted items count as those of target 0.
    next: (QueueId, u64),
}

impl Queue {
    pub(super) fn purge(&mut self) -> Counts {
        let found = self.counts();
        if self.settings.frees_keys_with_messages() {
            self.forget_keys_of_purged();
        }
        self.ready = Ready::default();
        self.delayed = Delayed::default();
        if self.entry.0.blockage.is_some() {
            self.outbox_purge = Some(OutboxPurge { through: self.outbox.last_number(), next: (QueueId(0), 0) });
            self.continue_outbox_purge();
        }
        found
    }

    /// Forgets the de-duplication keys of the purged messages. It visits those or the unacked ones, whichever are
    /// fewer.
    fn forget_keys_of_purged(&mut self) {
        if self.version >= Version::V2 && self.ready.len() + self.delayed.len() < self.unacked.load().messages {
            for stored in self.ready.iter().chain(self.delayed.iter()) {
                self.dedup_keys.forget(stored.id);
            }
        } else {
            self.dedup_keys.keep_only(self.unacked.iter().map(|(.., stored)| stored.id));
        }
    }

    pub(super) fn continue_outbox_purge(&mut self) {
        while self.entry.0.items_purged < ITEMS_PER_ENTRY_MAX
            && let Some(OutboxPurge { through, next: (target, number) }) = self.outbox_purge
        {
            self.entry.0.items_purged += 1;
            let Some((routed_to, item)) = self.outbox.iter_from(target, number).next() else {
                self.outbox_purge = None;
                return;
            };
            let target = routed_to.unwrap_or_default();
            let next = if item.number > through { (target, u64::MAX) } else { (target, item.number + 1) };
            if item.number <= through && !item.reason.is_move() {
                self.outbox.remove(routed_to, item);
            }
            self.outbox_purge = Some(OutboxPurge { through, next });
        }
    }
}
