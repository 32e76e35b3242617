//! Requeues the deliveries of consumers that have ended or paused, and of nodes that have been evicted.
//!
//! There can be millions, so one entry requeues only a limited number, and the queue asks for the next entry at once.
//! Until all are requeued:
//! - No ready message is dispatched, so that the requeued messages keep their turn. A get does not wait, nor does a
//!   new message while none is ready. `order.rs` then flags the messages that were overtaken.
//! - Their node is not told of this operation or a later one, so that `close-ok` still means that all is requeued.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::quorum::RequeuedBy;
use super::{Outcome, Queue, Settlement};
use crate::session::Progress;
use crate::{ConsumerId, DeliveryId, NodeId, Origin, Version};

/// The unfinished requeues of each node, oldest first. No list is empty, and an eviction is always first in its list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Requeues(BTreeMap<NodeId, VecDeque<Pending>>);

/// Which deliveries of a node are requeued, and how.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Requeue {
    /// The consumer whose deliveries are requeued. `None` for an eviction, which requeues all the node's.
    pub(super) consumer: Option<ConsumerId>,
    /// Deliveries up to this one stay unacked.
    pub(super) after: DeliveryId,
    pub(super) at_most: u64,
    /// Deliveries after this one never reached a client.
    pub(super) passed_on: DeliveryId,
    /// How the deliveries that did reach a client are settled.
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
    /// The node's latest delivery when the requeue began.
    through: DeliveryId,
    /// The number of the node's first operation that had not been applied when the requeue began.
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
    /// Adds a requeue for [`Self::continue_requeues`] to do.
    pub(super) fn begin_requeue(&mut self, node: NodeId, mut requeue: Requeue) {
        if requeue.consumer.is_some() {
            requeue.after = requeue.after.max(self.evicted_through(node));
        } else {
            // An eviction replaces the node's earlier requeues, because its next boot reuses consumer ids and operation
            // numbers.
            self.requeues.0.remove(&node);
        }
        if self.unacked.deliveries(node, requeue.consumer, requeue.after).next().is_none() {
            return;
        }
        let through = self.unacked.entry(node).last_delivery;
        let operation = self.sessions.next_of(node).unwrap_or(0);
        self.requeues.0.entry(node).or_default().push_back(Pending { requeue, through, operation });
    }

    /// Requeues as many deliveries as this entry may, and leaves the rest to later entries.
    pub(super) fn continue_requeues(&mut self) {
        while self.entry.0.requeues_left > 0
            && let Some(&node) = self.requeues.0.keys().next()
        {
            self.continue_requeues_of(node);
        }
    }

    fn continue_requeues_of(&mut self, node: NodeId) {
        let all = self.requeues.0.get_mut(&node).expect("the node has requeues");
        let left = &mut self.entry.0.requeues_left;
        let mut claimed = Vec::new();
        let mut finished = 0;
        for Pending { requeue, through, .. } in all {
            let allowed = requeue.at_most.min(*left);
            let deliveries = self.unacked.claim(node, requeue.consumer, requeue.after, *through, allowed);
            let count = deliveries.len() as u64;
            // A search that finds nothing counts as one step, so that many empty requeues are bounded too.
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

        // Consumers take turns, so their deliveries are interleaved. In order of id, consecutive changes hit the same
        // chunk.
        claimed.sort_unstable_by_key(|&(delivery, _)| delivery);
        for (delivery, seen) in claimed {
            match seen {
                Some(settlement) => self.settle(node, delivery, settlement, RequeuedBy::Queue),
                None => self.requeue_unseen(node, delivery),
            }
        }

        let all = self.requeues.0.get_mut(&node).expect("settling adds and removes no requeue");
        all.drain(..finished);
        if all.is_empty() {
            self.requeues.0.remove(&node);
            self.forget_node_if_removed(node);
        }
    }

    /// Drops the delivery state of a node that has no session and no unfinished requeue.
    pub(super) fn forget_node_if_removed(&mut self, node: NodeId) {
        if self.sessions.next_of(node).is_none() && self.requeues.first_of(node).is_none() {
            self.unacked.remove(node);
        }
    }

    /// The last delivery of the node's unfinished eviction, or 0. Deliveries up to it belong to none of the node's
    /// present consumers.
    pub(super) fn evicted_through(&self, node: NodeId) -> DeliveryId {
        match self.requeues.first_of(node) {
            Some(pending) if pending.requeue.consumer.is_none() && self.version >= Version::V2 => pending.through,
            _ => DeliveryId(0),
        }
    }

    /// The operations of `origin` below this number are applied, their requeues are finished, and they wait for no
    /// lookahead to end.
    pub fn finished_below(&self, origin: Origin) -> u64 {
        let Some(progress) = self.sessions.progress(origin) else { return 0 };
        let next = self.requeues.first_of(origin.node).map_or(progress.next, |pending| pending.operation);
        self.first_waiting_for_lookahead(origin).map_or(next, |waiting| waiting.min(next))
    }

    /// What the leader reports to `origin` about its operations.
    pub fn progress(&self, origin: Origin) -> Progress<Outcome> {
        let next = self.finished_below(origin);
        let outcomes = self.sessions.progress(origin).into_iter().flat_map(|progress| &progress.outcomes);
        Progress { next, outcomes: outcomes.take_while(|(number, _)| *number < next).cloned().collect() }
    }
}
