//! A queue's consumers, and whose turn it is.
//!
//! Invariant: a consumer is in the line exactly when it can take another message.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::op::{CREDIT_BYTES, Refusal, Subscription, cost};
use crate::{ConsumerId, NodeId};

pub(super) type Key = (NodeId, ConsumerId);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Consumers {
    all: BTreeMap<Key, Consumer>,
    line: BTreeMap<u64, Key>,
    next_ticket: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Consumer {
    pub(super) subscription: Subscription,
    /// Deliveries that it has not settled.
    pub(super) held: u64,
    /// Credit that it has used and not given back.
    pub(super) spent: u64,
    ticket: Option<u64>,
}

impl Consumer {
    fn can_take(&self) -> bool {
        let prefetch = u64::from(self.subscription.prefetch);
        self.spent < CREDIT_BYTES && (prefetch == 0 || self.held < prefetch)
    }
}

impl Consumers {
    pub(super) fn len(&self) -> u64 {
        self.all.len() as u64
    }

    pub(super) fn on_node(&self, node: NodeId) -> impl Iterator<Item = Key> {
        self.all.range((node, ConsumerId(0))..=(node, ConsumerId(u64::MAX))).map(|(&key, _)| key)
    }

    pub(super) fn add(&mut self, key: Key, subscription: Subscription) -> Result<(), Refusal> {
        if self.all.values().next().is_some_and(|first| first.subscription.exclusive || subscription.exclusive) {
            return Err(Refusal::ExclusiveUse);
        }
        self.all.entry(key).or_insert(Consumer { subscription, held: 0, spent: 0, ticket: None });
        self.update(key, |_| {});
        Ok(())
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Consumer> {
        let consumer = self.all.remove(&key)?;
        consumer.ticket.map(|ticket| self.line.remove(&ticket));
        Some(consumer)
    }

    /// Changes a consumer, if it still exists. One that can take more now joins the end of the line.
    pub(super) fn update(&mut self, key: Key, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(&key) else { return };
        change(consumer);
        if consumer.can_take() {
            consumer.ticket.get_or_insert_with(|| {
                self.next_ticket += 1;
                self.line.insert(self.next_ticket, key);
                self.next_ticket
            });
        } else if let Some(ticket) = consumer.ticket.take() {
            self.line.remove(&ticket);
        }
    }

    pub(super) fn any_waiting(&self) -> bool {
        !self.line.is_empty()
    }

    /// Charges the first in line for a message, and tells who that was.
    pub(super) fn serve(&mut self, size: u32) -> Key {
        let (_, key) = self.line.pop_first().expect("somebody is waiting");
        self.update(key, |consumer| {
            consumer.ticket = None;
            consumer.held += 1;
            consumer.spent += cost(size.into());
        });
        key
    }
}
