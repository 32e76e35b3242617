//! A queue's consumers, and which of them gets the next message.
//!
//! Consumers of one priority take turns. Invariant: a consumer is in `available` exactly when it can take another
//! message.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::chunk_map::ChunkMap;
use super::op::{CREDIT_BYTES, Refusal, Subscription, cost};
use crate::version::Since;
use crate::{ConsumerId, NodeId};

pub(super) type Key = (NodeId, ConsumerId);

/// Sorts by priority, highest first, and then by sequence number.
type Rank = (Reverse<i64>, u64);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Consumers {
    all: ChunkMap<Key, Consumer>,
    /// The consumers that can take a message, in the order of their turns.
    available: ChunkMap<Rank, Key>,
    /// All consumers, by priority and then by when they subscribed.
    by_subscription: ChunkMap<Rank, Key>,
    last_served: Option<Key>,
    last_sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Consumer {
    pub(super) subscription: Subscription,
    /// How many of its deliveries are unacked.
    pub(super) held: u64,
    /// The bytes of credit that its node has not yet given back.
    pub(super) credit_used: u64,
    subscription_rank: Rank,
    available_rank: Option<Rank>,
    /// Its node's lookahead is overdue, so `held` may be too low.
    #[serde(with = "Since::<2>")]
    is_stopped: bool,
}

impl Consumer {
    fn can_take(&self) -> bool {
        let prefetch = u64::from(self.subscription.prefetch);
        !self.is_stopped && self.credit_used < CREDIT_BYTES && (prefetch == 0 || self.held < prefetch)
    }
}

impl Consumers {
    pub(super) fn len(&self) -> u64 {
        self.all.len()
    }

    pub(super) fn on_node(&self, node: NodeId) -> impl Iterator<Item = Key> {
        self.all.iter_from((node, ConsumerId(0))).map(|(key, _)| key).take_while(move |&(of, _)| of == node)
    }

    pub(super) fn contains(&self, key: Key) -> bool {
        self.all.get(key).is_some()
    }

    /// Stops or resumes the deliveries to all consumers of a node.
    pub(super) fn set_stopped(&mut self, node: NodeId, is_stopped: bool) {
        for key in self.on_node(node).collect::<Vec<_>>() {
            self.update(key, |consumer| consumer.is_stopped = is_stopped);
        }
    }

    /// Whether the present consumers rule out a new one, because it or one of them is exclusive.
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
                Consumer {
                    subscription,
                    held: 0,
                    credit_used: 0,
                    subscription_rank,
                    available_rank: None,
                    is_stopped: false,
                },
            );
            self.update(key, |_| {});
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Consumer> {
        let consumer = self.all.remove(key)?;
        self.by_subscription.remove(consumer.subscription_rank);
        if let Some(rank) = consumer.available_rank {
            self.available.remove(rank);
        }
        Some(consumer)
    }

    /// Changes a consumer, if it still exists. If that makes it available, its turn comes last within its priority.
    pub(super) fn update(&mut self, key: Key, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(key) else { return };
        change(consumer);
        if !consumer.can_take() {
            if let Some(rank) = consumer.available_rank.take() {
                self.available.remove(rank);
            }
        } else if consumer.available_rank.is_none() {
            self.last_sequence += 1;
            let rank = (Reverse(consumer.subscription.priority), self.last_sequence);
            consumer.available_rank = Some(rank);
            self.available.insert(rank, key);
        }
    }

    pub(super) fn next_in_turn(&self) -> Option<Key> {
        self.available.first().map(|(_, key)| key)
    }

    /// The earliest to subscribe, among those of the highest priority.
    pub(super) fn first_ranked(&self) -> Option<Key> {
        self.by_subscription.first().map(|(_, key)| key)
    }

    /// The single active consumer, if it can take a message. After a change of the active consumer, the new one gets
    /// nothing until the previous one has settled all its deliveries.
    pub(super) fn active(&self) -> Option<Key> {
        let first_ranked = self.first_ranked()?;
        let displaced = self.last_served.filter(|&last| last != first_ranked).and_then(|last| self.all.get(last));
        (self.all.get(first_ranked)?.can_take() && displaced.is_none_or(|it| it.held == 0)).then_some(first_ranked)
    }

    /// Counts a delivery against a consumer's prefetch and credit, and ends its turn.
    pub(super) fn serve(&mut self, key: Key, size: u32) -> Subscription {
        let consumer = self.all.get_mut(key).expect("the consumer exists");
        let ended_turn = consumer.available_rank.take();
        consumer.held += 1;
        consumer.credit_used += cost(size.into());
        let subscription = consumer.subscription;
        self.last_served = Some(key);
        // The next turn is added first. Otherwise a lone consumer would free and allocate a chunk with each delivery.
        self.update(key, |_| {});
        if let Some(rank) = ended_turn {
            self.available.remove(rank);
        }
        subscription
    }
}
