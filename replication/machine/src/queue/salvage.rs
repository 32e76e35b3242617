//! Changes that a salvage makes to the only surviving copy of a queue. They bypass the log, so they must never be made
//! to one replica among others.

use super::consumers::Consumers;
use super::lifetime::SinceSubscribe;
use super::{EntryContext, Queue};
use crate::MessageId;

impl Queue {
    /// Drops the messages whose bodies are `lost`, wherever they are, without dead-lettering them.
    pub fn forget(&mut self, lost: impl Fn(MessageId) -> bool) {
        self.entry.0 = EntryContext::default();
        self.abandon_lookahead(None);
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

    /// Ends all consumers and sessions, and requeues their deliveries. This is for a copy that starts a new group, in
    /// which each node numbers its operations from 0 again.
    pub fn end_sessions(&mut self) {
        self.entry.0 = EntryContext::default();
        self.continue_requeues();
        // The consumers are dropped and not cancelled, so that an auto-delete queue stays.
        self.consumers = Consumers::default();
        let nodes: Vec<_> = self.sessions.iter().map(|(origin, _)| origin.node).collect();
        for node in nodes {
            self.remove_node(node);
        }
        // The time without a majority does not count towards `x-expires`.
        self.used_at = None;
        self.since_subscribe = SinceSubscribe::default();
    }
}
