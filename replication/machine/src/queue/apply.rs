//! Applies one log entry, and passes each of its operations to the file that implements it.
//!
//! An entry is applied in this order:
//! 1. The leader's operations say how time counts, and whether the outbox is blocked.
//! 2. Time advances. Work that earlier entries left over continues, and timers that are due fire.
//! 3. The leader's other operations take effect.
//! 4. The nodes' operations take effect, each at most once.
//! 5. Messages over the length limits are dropped. That is also done before each operation.

use super::enqueue::BodySizes;
use super::entry_context::EntryContext;
use super::lifetime::{ConsumerEnd, SinceSubscribe};
use super::{Counts, LeaderOp, Op, Outcome, Queue, Reason, Refusal, time};
use crate::session::{Batch, Entry};
use crate::{Boot, MessageId, NodeId, Origin, Version};

impl Queue {
    /// Applies a committed entry. `bodies` gives the id and size of each message in the entry, in order.
    pub fn apply(&mut self, entry: Entry<Op, LeaderOp>, mut bodies: impl Iterator<Item = (MessageId, u32)>) {
        self.version = self.version.max(entry.version);
        self.ahead_ms = 0;
        self.entry.0 = EntryContext::of(self);
        for leader_op in &entry.leader_ops {
            self.prepare_leader_op(leader_op, entry.stamp);
        }
        // Time advances first, because a requeued message may have expired by now.
        self.now = self.now.max(entry.stamp);
        self.continue_requeues();
        self.continue_outbox_purge();
        self.fire_due_timers();
        self.catch_up_on_deliveries();
        for leader_op in entry.leader_ops {
            self.apply_leader_op(leader_op);
        }
        self.review_lookahead();
        for batch in entry.batches {
            self.apply_batch(batch, &mut bodies);
        }
        self.catch_up_on_deliveries();
        self.drop_overflow(time::ITEMS_PER_ENTRY_MAX);
        self.review_lookahead();
    }

    /// Continues the requeues and deliveries that were put off. Version 1 puts off neither.
    fn catch_up_on_deliveries(&mut self) {
        if self.version >= Version::V2 {
            self.continue_requeues();
            self.dispatch();
        }
    }

    fn apply_leader_op(&mut self, leader_op: LeaderOp) {
        match leader_op {
            LeaderOp::Route { address, routes } => self.outbox.route(address, routes),
            LeaderOp::HandedOff { target, through } => self.outbox.handed_off(target, through),
            LeaderOp::Recall { target, through } => self.recall(target, through),
            LeaderOp::Configure { revision, settings } => self.apply_settings_revision(revision, *settings),
            LeaderOp::Retire => self.seal(),
            LeaderOp::ForgetSources { sources, catalog_index } => self.forget_sources(&sources, catalog_index),
            // `prepare_leader_op` has applied these.
            LeaderOp::TimeOfDay(_)
            | LeaderOp::Outage { .. }
            | LeaderOp::MarkDurable
            | LeaderOp::SkipDeliveries(_)
            | LeaderOp::SkipHandOffs(_)
            | LeaderOp::Blocked(_) => {}
        }
    }

    fn apply_batch(&mut self, batch: Batch<Op>, bodies: &mut impl BodySizes) {
        let origin = batch.origin;
        if self.sessions.open(&batch) {
            self.evict(origin.node, 0);
            self.dispatch();
        }
        self.skip_to_session(&batch);
        for (number, op) in batch.numbered() {
            let mut bodies = bodies.take(op.bodies());
            if self.sessions.is_next(origin, number) {
                // Nothing is delivered between consecutive cancels. Otherwise each consumer that leaves would pass its
                // messages to the next, which is leaving too.
                let is_leaving = op.ends_consumer() && self.version >= Version::V2;
                if !is_leaving {
                    self.catch_up_on_deliveries();
                    self.drop_overflow_before_op();
                }
                let outcome = self.apply_op(origin.node, op, &mut bodies);
                self.review_lookahead();
                self.sessions.advance(origin.node, outcome.unwrap_or_else(|why| Some(Outcome::Refused(why))));
                if !is_leaving {
                    self.dispatch();
                }
            }
            // Skips the bodies of an operation that was a repeat, or was refused.
            bodies.for_each(drop);
        }
    }

    fn apply_op(&mut self, node: NodeId, op: Op, bodies: impl BodySizes) -> Result<Option<Outcome>, Refusal> {
        self.expect_open()?;
        // Another node cannot know how many messages have been handed out of a lookahead.
        if op.removes_ready() || (op == Op::Inspect && self.node_with_head() != Some(node)) {
            self.expect_head(node)?;
        }
        match op {
            Op::Lookahead(op) => self.apply_lookahead_op(node, op),
            Op::Settle(deliveries, how) => return Ok(self.settle_all(node, deliveries, how)),
            Op::Commit(settlements, options) => self.commit(node, settlements, &options, bodies)?,
            Op::Configure(settings) => {
                self.revision = 0;
                self.configure(*settings);
            }
            Op::Subscribe(consumer, subscription) => {
                self.consumers.add((node, consumer), subscription)?;
                self.since_subscribe = SinceSubscribe::default();
            }
            Op::Credit(id, bytes) => {
                self.consumers.update((node, id), |it| it.credit_used = it.credit_used.saturating_sub(bytes));
            }
            Op::Prefetch(id, prefetch) => self.consumers.update((node, id), |it| it.subscription.prefetch = prefetch),
            Op::Cancel { consumer, passed_on, requeue } => {
                self.cancel((node, consumer), passed_on, requeue, ConsumerEnd::Left);
                self.expect_open()?;
            }
            Op::Abandon { consumer, passed_on } => {
                self.cancel((node, consumer), passed_on, true, ConsumerEnd::Lost);
                self.expect_open()?;
            }
            Op::Evict { origin, next } if self.sessions.is_next(origin, next) => self.evict(origin.node, next),
            Op::Forget(removed) if removed != node => self.remove_node(removed),
            Op::Evict { .. } | Op::Forget(_) => {}
            Op::Publish(options) => return Ok(self.publish(&options, bodies)),
            Op::Offer(offer) => return Ok(Some(Outcome::Receipt(self.take_offer(&offer, bodies)))),
            Op::Get(consumer) => return Ok(self.get(node, consumer).map(Outcome::Counts)),
            Op::Pause { consumer, passed_on } => {
                return Ok(Some(Outcome::Paused(self.pause((node, consumer), passed_on))));
            }
            Op::Inspect => return Ok(Some(Outcome::Counts(self.inspect()))),
            Op::Purge => return Ok(Some(Outcome::Counts(self.purge()))),
            Op::Move { messages, target, replay } => {
                let reason = if replay { Reason::Replayed } else { Reason::Moved };
                return Ok(Some(Outcome::Found(self.move_messages(&messages, target, reason))));
            }
            Op::Delete(messages) => return Ok(Some(Outcome::Found(self.delete_messages(&messages)))),
            Op::Revoke(waits) => return Ok(Some(Outcome::Found(self.revoke(waits)))),
            Op::Seal { if_empty, if_unused } => return Ok(Some(Outcome::Counts(self.seal_if(if_empty, if_unused)?))),
        }
        Ok(None)
    }

    fn inspect(&mut self) -> Counts {
        self.mark_polled();
        self.counts()
    }

    fn expect_open(&self) -> Result<(), Refusal> {
        if self.sealed { Err(Refusal::Gone) } else { Ok(()) }
    }

    /// Wraps operations that come from no node in a batch. The batch is valid only in the next entry.
    pub fn own_batch(&self, ops: Vec<Op>) -> Batch<Op> {
        let origin = Origin { node: NodeId(0), boot: Boot(0) };
        let first = self.sessions.progress(origin).map_or(0, |progress| progress.next);
        Batch { origin, first, seen: first, ops }
    }
}
