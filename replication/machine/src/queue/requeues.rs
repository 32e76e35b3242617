//! Takes back the deliveries of consumers that have ended or paused, and of nodes that have been evicted.
//!
//! They can be millions, so an entry takes back only so many, and the next follows at once. Until all are back:
//! - No ready message is dispatched, so that those that come back keep their turn.
//! - Their node hears of no later operation, so that `close-ok` still means that all is requeued.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Outcome, Queue, Settlement};
use crate::session::Progress;
use crate::{ConsumerId, DeliveryId, NodeId, Origin, Version};

/// Each node's, oldest first. None is empty, and an eviction is always the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Requeues(BTreeMap<NodeId, VecDeque<Pending>>);

/// Which deliveries of a node go back, and how.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Requeue {
    /// `None` for those of all its consumers and gets, when it is evicted.
    pub(super) consumer: Option<ConsumerId>,
    /// Those up to this one stay.
    pub(super) after: DeliveryId,
    pub(super) at_most: u64,
    /// Those after this one never reached a client.
    pub(super) passed_on: DeliveryId,
    /// What becomes of those that did.
    pub(super) settlement: Settlement,
}

impl Requeue {
    pub(super) const ALL_AS_SEEN: Self = Self {
        consumer: None,
        after: DeliveryId(0),
        at_most: u64::MAX,
        passed_on: DeliveryId(u64::MAX),
        settlement: Settlement::Requeue,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Pending {
    requeue: Requeue,
    /// The node's latest delivery when it began.
    through: DeliveryId,
    /// The number of the node's first operation that was not applied before it began.
    operation: u64,
}

impl Requeues {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn first_of(&self, node: NodeId) -> Option<&Pending> {
        self.0.get(&node)?.front()
    }
}

impl Queue {
    /// Has [`Self::continue_requeues`] take these back.
    pub(super) fn begin_requeue(&mut self, node: NodeId, mut requeue: Requeue) {
        if requeue.consumer.is_some() {
            requeue.after = requeue.after.max(self.evicted_through(node));
        } else {
            // The node's next boot uses the same ids for its consumers and operations.
            self.requeues.0.remove(&node);
        }
        if self.unacked.deliveries(node, requeue.consumer, requeue.after).next().is_none() {
            return;
        }
        let through = self.unacked.entry(node).last_delivery;
        let operation = self.sessions.next_of(node).unwrap_or(0);
        self.requeues.0.entry(node).or_default().push_back(Pending { requeue, through, operation });
    }

    /// Takes back as many as this entry may, and leaves the rest to the next ones.
    pub(super) fn continue_requeues(&mut self) {
        while self.entry.0.requeues_left > 0
            && let Some(&node) = self.requeues.0.keys().next()
        {
            self.continue_requeues_of(node);
        }
    }

    fn continue_requeues_of(&mut self, node: NodeId) {
        let all = self.requeues.0.get_mut(&node).expect("the node has some");
        let (left, mut claimed, mut finished) = (&mut self.entry.0.requeues_left, Vec::new(), 0);
        for Pending { requeue, through, .. } in all {
            let allowed = requeue.at_most.min(*left);
            let deliveries = self.unacked.claim(node, requeue.consumer, requeue.after, *through, allowed);
            let count = deliveries.len() as u64;
            // Finding nothing is work too.
            *left = left.saturating_sub(count.max(1));
            requeue.at_most -= count;
            requeue.after = deliveries.last().copied().unwrap_or(requeue.after);
            for delivery in deliveries {
                let seen = if delivery <= requeue.passed_on { Some(requeue.settlement) } else { None };
                claimed.push((delivery, seen));
            }
            if count < allowed || requeue.at_most == 0 {
                finished += 1;
            }
            if *left == 0 {
                break;
            }
        }

        // Consumers take turns, so each one's deliveries lie far apart. In this order, each lies beside the one before.
        claimed.sort_unstable_by_key(|&(delivery, _)| delivery);
        for (delivery, seen) in claimed {
            match seen {
                Some(settlement) => self.settle(node, delivery, settlement),
                None => self.requeue_unseen(node, delivery),
            }
        }

        let all = self.requeues.0.get_mut(&node).expect("taking back adds and removes no requeue");
        all.drain(..finished);
        if all.is_empty() {
            self.requeues.0.remove(&node);
            self.forget_node_if_removed(node);
        }
    }

    pub(super) fn forget_node_if_removed(&mut self, node: NodeId) {
        if self.sessions.next_of(node).is_none() && self.requeues.first_of(node).is_none() {
            self.unacked.remove(node);
        }
    }

    /// The node's deliveries up to this one only wait to be taken back. They belong to none of its present consumers.
    pub(super) fn evicted_through(&self, node: NodeId) -> DeliveryId {
        match self.requeues.first_of(node) {
            Some(pending) if pending.requeue.consumer.is_none() && self.version >= Version::V2 => pending.through,
            _ => DeliveryId(0),
        }
    }

    /// This boot's operations before this number are applied, and nothing is left to do for them.
    pub fn finished_below(&self, origin: Origin) -> u64 {
        let Some(progress) = self.sessions.progress(origin) else { return 0 };
        self.requeues.first_of(origin.node).map_or(progress.next, |pending| pending.operation)
    }

    /// What to tell this boot about its operations.
    pub fn progress(&self, origin: Origin) -> Progress<Outcome> {
        let next = self.finished_below(origin);
        let outcomes = self.sessions.progress(origin).into_iter().flat_map(|progress| &progress.outcomes);
        Progress { next, outcomes: outcomes.take_while(|(number, _)| *number < next).cloned().collect() }
    }
}
