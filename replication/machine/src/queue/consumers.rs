//! A queue's consumers, and whose turn it is.
//!
//! Invariant: a consumer is in the line exactly when it can take another message.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::chunk_map::ChunkMap;
use super::op::{CREDIT_BYTES, Refusal, Subscription, cost};
use crate::{ConsumerId, NodeId};

pub(super) type Key = (NodeId, ConsumerId);

/// The highest priority first, and then the earliest ticket.
type Rank = (Reverse<i64>, u64);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Consumers {
    all: ChunkMap<Key, Consumer>,
    available: ChunkMap<Rank, Key>,
    /// All of them, ranked by when they subscribed.
    by_subscription: ChunkMap<Rank, Key>,
    last_served: Option<Key>,
    last_sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Consumer {
    pub(super) subscription: Subscription,
    /// Deliveries that it has not settled.
    pub(super) held: u64,
    /// Credit that it has used and not given back.
    pub(super) credit_used: u64,
    subscription_rank: Rank,
    available_rank: Option<Rank>,
}

impl Consumer {
    fn can_take(&self) -> bool {
        let prefetch = u64::from(self.subscription.prefetch);
        self.credit_used < CREDIT_BYTES && (prefetch == 0 || self.held < prefetch)
    }
}

impl Consumers {
    pub(super) fn len(&self) -> u64 {
        self.all.len()
    }

    pub(super) fn on_node(&self, node: NodeId) -> impl Iterator<Item = Key> {
        self.all.iter_from((node, ConsumerId(0))).map(|(key, _)| key).take_while(move |&(of, _)| of == node)
    }

    /// Whether a new consumer, which is `exclusive` or not, would be refused because of these.
    pub(super) fn conflict_with(&self, exclusive: bool) -> bool {
        self.all.first().is_some_and(|(_, first)| first.subscription.exclusive || exclusive)
    }

    pub(super) fn add(&mut self, key: Key, subscription: Subscription) -> Result<(), Refusal> {
        if self.conflict_with(subscription.exclusive) {
            return Err(Refusal::ExclusiveUse);
        }
        if self.all.get(key).is_none() {
            self.last_sequence += 1;
            let subscription_rank = (Reverse(subscription.priority), self.last_sequence);
            self.by_subscription.insert(subscription_rank, key);
            self.all.insert(
                key,
                Consumer { subscription, held: 0, credit_used: 0, subscription_rank, available_rank: None },
            );
            self.update(key, |_| {});
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Consumer> {
        let consumer = self.all.remove(key)?;
        self.by_subscription.remove(consumer.subscription_rank);
        consumer.available_rank.map(|rank| self.available.remove(rank));
        Some(consumer)
    }

    /// Changes a consumer, if it still exists. One that can take more now lines up behind those of its priority.
    pub(super) fn update(&mut self, key: Key, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(key) else { return };
        change(consumer);
        if !consumer.can_take() {
            consumer.available_rank.take().map(|rank| self.available.remove(rank));
        } else if consumer.available_rank.is_none() {
            self.last_sequence += 1;
            let rank = (Reverse(consumer.subscription.priority), self.last_sequence);
            self.available.insert(*consumer.available_rank.insert(rank), key);
        }
    }

    pub(super) fn next_in_turn(&self) -> Option<Key> {
        self.available.first().map(|(_, key)| key)
    }

    /// The earliest to subscribe, among those of the highest priority.
    pub(super) fn first_ranked(&self) -> Option<Key> {
        self.by_subscription.first().map(|(_, key)| key)
    }

    /// The most senior consumer, if it can take a message. It waits until the one that it displaces has settled all.
    pub(super) fn active(&self) -> Option<Key> {
        let first_ranked = self.first_ranked()?;
        let displaced = self.last_served.filter(|&last| last != first_ranked).and_then(|last| self.all.get(last));
        (self.all.get(first_ranked)?.can_take() && displaced.is_none_or(|it| it.held == 0)).then_some(first_ranked)
    }

    /// Charges a consumer that is in line for a message, and sends it to the back.
    pub(super) fn serve(&mut self, key: Key, size: u32) -> Subscription {
        let consumer = self.all.get_mut(key).expect("it is in line");
        consumer.available_rank.take().map(|rank| self.available.remove(rank));
        consumer.held += 1;
        consumer.credit_used += cost(size.into());
        let subscription = consumer.subscription;
        self.last_served = Some(key);
        self.update(key, |_| {});
        subscription
    }
}
