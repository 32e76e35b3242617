//! Changes to a copy of a queue that no entry makes, when the copy is all that is left of it.

use super::consumers::Consumers;
use super::lifetime::SinceSubscribe;
use super::{EntryContext, Queue};
use crate::MessageId;

impl Queue {
    /// Drops the messages that are `lost`, wherever they are, and leaves no dead letters. This is for a copy whose
    /// bodies cannot be read any more, and never for one replica among others.
    pub fn forget(&mut self, lost: impl Fn(MessageId) -> bool) {
        self.entry.0 = EntryContext::default();
        for stored in self.messages().filter(|it| lost(it.id)).collect::<Vec<_>>() {
            self.dedup_keys.forget(stored.id);
        }
        for (node, delivery, _) in self.unacked.iter().filter(|(.., it)| lost(it.id)).collect::<Vec<_>>() {
            self.release(node, delivery);
        }
        self.ready.retain(|id| !lost(id));
        self.delayed.retain(|id| !lost(id));
        self.outbox.retain(|id| !lost(id));
        self.dispatch();
    }

    /// Ends all consumers and sessions, and requeues what they held. This is for a copy that starts a new group, where
    /// each node numbers its operations afresh, and never for one replica among others.
    pub fn end_sessions(&mut self) {
        self.entry.0 = EntryContext::default();
        self.continue_requeues();
        // They have not left, so an auto-delete queue stays.
        self.consumers = Consumers::default();
        let nodes: Vec<_> = self.sessions.iter().map(|(origin, _)| origin.node).collect();
        for node in nodes {
            self.remove_node(node);
        }
        // The time without a majority is no disuse.
        self.used_at = None;
        self.since_subscribe = SinceSubscribe::default();
    }
}
