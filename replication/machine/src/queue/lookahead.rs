//! Sends the first messages of a backlog to a node before its clients ask for them.
//!
//! A client that takes one message at a time would otherwise wait for a round of Raft before each. With a *lookahead*,
//! its node hands it the next message at once, and tells the queue afterwards.
//!
//! No client can tell, for these reasons:
//! - Only one node has a lookahead, and only while all the queue's consumers are on that node. Nothing else is
//!   delivered meanwhile, so what the node gives back has not been overtaken, and needs no flag.
//! - A message in the lookahead is stored as unacked, but is counted and listed as ready.
//! - If anything happens that should change what is delivered next, the lookahead is *ending*. Until its node has given
//!   it back, other nodes get no answers, and those of their operations that need the head of the queue are refused.
//!
//! The node hands messages out only within [`LOOKAHEAD_MS`] of asking for a fill. If the queue hears nothing for twice
//! that long, the lookahead is *overdue*. Its messages then count as unacked, and the queue goes on without them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::message::Deadline;
use super::size::{Load, SizeCounter};
use super::{Message, Overflow, Queue, Refusal, Stored, UnackedDelivery};
use crate::{ConsumerId, DeliveryId, MessageId, NodeId, Origin, Timestamp, Version};

/// A node may hand out messages for no longer than this after it has asked for a fill.
pub const LOOKAHEAD_MS: u64 = 250;
/// The most messages in a lookahead.
pub const LOOKAHEAD_MESSAGES_MAX: usize = 256;
/// The most consumers that can share a lookahead.
pub const LOOKAHEAD_CONSUMERS_MAX: usize = 64;
const BYTES_MAX: u64 = 256 << 10;
/// With fewer messages ready, a lookahead would save less than it costs.
const READY_MIN: u64 = 8;
/// After a lookahead has had to end, the next waits this long, so that another node's requests do not end one each.
const PAUSE_MS: u64 = 50;
/// It waits up to this long for an operation that was refused to be retried.
const RETRY_MS_MAX: u64 = 5000;

/// What a node does with its lookahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LookaheadOp {
    /// Begins a lookahead if the queue allows one, or renews it. The queue then sends messages to it.
    Fill {
        /// The messages are sent as deliveries to this consumer id.
        id: ConsumerId,
        /// How many messages the lookahead should hold.
        messages: usize,
        /// Among how many consumers the node shares them. They must be all that the queue has.
        consumers: usize,
    },
    /// The node has handed out a message, which is an ordinary delivery from now on.
    Take(DeliveryId, Taker),
    /// Gives back the messages that the node has not handed out.
    End(ConsumerId),
}

/// Who has got a message from a lookahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Taker {
    /// This consumer.
    Consumer(ConsumerId),
    /// A get with this id.
    Get(ConsumerId),
}

/// What a queue tells a node about lookaheads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LookaheadStatus {
    /// The node can have none. If it has one, it must end it.
    #[default]
    Unavailable,
    /// The node may begin one.
    Available {
        /// How many consumers the queue has. All are on this node.
        consumers: usize,
    },
    /// The node has one, and may hand out its messages.
    Open {
        /// The id from the fill.
        id: ConsumerId,
        /// The id that the last ready message would be delivered under. It tells a get how many remain.
        last_ready: DeliveryId,
        /// The new messages that would go ahead of those in the lookahead.
        overtaken_by: Priorities,
    },
}

/// A set of the priorities that publishers may ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Priorities {
    /// It has every priority above this one.
    pub above: u8,
    /// Whether it has messages with no priority.
    pub has_none: bool,
}

impl Priorities {
    /// Whether a message with this [priority](super::EnqueueOptions::priority) is in the set.
    pub fn contains(self, priority: Option<u8>) -> bool {
        priority.map_or(self.has_none, |priority| priority > self.above)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Lookahead {
    node: NodeId,
    id: ConsumerId,
    consumers: u64,
    /// All its messages have this priority.
    priority: u8,
    /// The deliveries that the node has not been known to hand out, in order.
    deliveries: VecDeque<DeliveryId>,
    size: SizeCounter,
    /// The last message that was sent.
    newest: MessageId,
    /// The last fill stopped only because the lookahead had enough.
    is_full: bool,
    deadline: Deadline,
    /// The deadline has passed once since the last fill.
    is_late: bool,
    phase: Phase,
}

/// When the next lookahead may begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct NextLookahead {
    not_before: Timestamp,
    /// The node whose retry shortens the wait.
    refused: Option<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Phase {
    Open,
    /// `answered` has the next operation of each session, as of when the lookahead began to end.
    Ending {
        answered: Vec<(Origin, u64)>,
    },
    /// `is_overtaken` says that the queue has delivered a later message since.
    Overdue {
        is_overtaken: bool,
    },
}

impl Lookahead {
    /// Whether the queue's next message is here.
    fn has_head(&self) -> bool {
        !self.deliveries.is_empty() && !matches!(self.phase, Phase::Overdue { .. })
    }

    fn is_overtaken(&self) -> bool {
        self.phase == Phase::Overdue { is_overtaken: true }
    }

    fn position(&self, node: NodeId, delivery: DeliveryId) -> Option<usize> {
        if node == self.node { self.deliveries.binary_search(&delivery).ok() } else { None }
    }

    /// Called for each delivery that is no longer unacked.
    pub(super) fn forget(&mut self, node: NodeId, delivery: DeliveryId, stored: Stored) {
        if let Some(position) = self.position(node, delivery) {
            self.deliveries.remove(position);
            self.size.count_out(stored);
        }
    }

    /// Called for each delivery that does not come from the lookahead.
    pub(super) fn note_other_delivery(&mut self) {
        if let Phase::Overdue { is_overtaken } = &mut self.phase {
            *is_overtaken = true;
        }
    }
}

/// What the rest of the queue needs to know.
impl Queue {
    /// What the leader reports to a node.
    pub fn lookahead_status(&self, node: NodeId) -> LookaheadStatus {
        match &self.lookahead {
            Some(open) if open.node == node && open.phase == Phase::Open => {
                let last_delivery = self.unacked.get(node).map_or(0, |holder| holder.last_delivery.0);
                let has_higher = self.priority_of(Some(u8::MAX)) > open.priority;
                LookaheadStatus::Open {
                    id: open.id,
                    last_ready: DeliveryId(last_delivery + self.ready.len()),
                    overtaken_by: Priorities {
                        above: if has_higher { open.priority } else { u8::MAX },
                        has_none: self.priority_of(None) > open.priority,
                    },
                }
            }
            _ => match self.consumers_for_lookahead(node) {
                Some(consumers) => LookaheadStatus::Available { consumers },
                None => LookaheadStatus::Unavailable,
            },
        }
    }

    /// Whether a node has so many messages in its lookahead that its clients do not wait for their acks to be applied.
    pub fn has_full_lookahead(&self) -> bool {
        self.lookahead.as_ref().is_some_and(|it| it.phase == Phase::Open && it.is_full && it.has_head())
    }

    /// The node whose lookahead has the queue's next message. Nothing is delivered or dropped while there is one.
    pub(super) fn node_with_head(&self) -> Option<NodeId> {
        self.lookahead.as_ref().filter(|it| it.has_head()).map(|it| it.node)
    }

    /// The messages that are stored as unacked, but count as ready.
    pub(super) fn lookahead_load(&self) -> Load {
        self.lookahead.as_ref().filter(|it| it.has_head()).map(|it| it.size.load).unwrap_or_default()
    }

    /// The messages in [`Self::lookahead_load`], in order.
    pub(super) fn lookahead_messages(&self) -> impl Iterator<Item = Message> {
        let deliveries = self.lookahead.iter().filter(|it| it.has_head()).flat_map(|lookahead| {
            lookahead.deliveries.iter().filter_map(|&delivery| self.unacked.held(lookahead.node, delivery))
        });
        deliveries.map(|held| held.message)
    }

    /// Whether a delivery is in [`Self::lookahead_load`].
    pub(super) fn is_in_lookahead(&self, node: NodeId, delivery: DeliveryId) -> bool {
        self.lookahead.as_ref().is_some_and(|it| it.has_head() && it.position(node, delivery).is_some())
    }

    /// Whether a lookahead has messages, even an overdue one. Its node may or may not have handed them out.
    pub(super) fn has_sent_ahead(&self) -> bool {
        self.lookahead.as_ref().is_some_and(|it| !it.deliveries.is_empty())
    }

    /// The first operation of `origin` that gets no answer until a lookahead has ended.
    pub(super) fn first_waiting_for_lookahead(&self, origin: Origin) -> Option<u64> {
        let lookahead = self.lookahead.as_ref().filter(|it| it.node != origin.node)?;
        let Phase::Ending { answered } = &lookahead.phase else { return None };
        Some(answered.iter().find(|&&(of, _)| of == origin).map_or(0, |&(_, next)| next))
    }

    pub(super) fn lookahead_deadline(&self) -> Option<Deadline> {
        self.lookahead.as_ref().filter(|it| !matches!(it.phase, Phase::Overdue { .. })).map(|it| it.deadline)
    }
}

/// Filling a lookahead, and taking from it.
impl Queue {
    pub(super) fn apply_lookahead_op(&mut self, node: NodeId, op: LookaheadOp) {
        let is_current = |queue: &Self, id| queue.lookahead.as_ref().is_some_and(|it| it.node == node && it.id == id);
        match op {
            LookaheadOp::Fill { id, messages, consumers } => {
                if self.consumers_for_lookahead(node) == Some(consumers) {
                    self.begin_lookahead(node, id);
                }
                if is_current(self, id) {
                    self.fill_lookahead(messages.min(LOOKAHEAD_MESSAGES_MAX));
                }
            }
            LookaheadOp::Take(delivery, taker) => self.take_from_lookahead(node, delivery, taker),
            LookaheadOp::End(id) if is_current(self, id) => self.end_lookahead(false),
            LookaheadOp::End(_) => {}
        }
    }

    /// The number of consumers, if the node may begin a lookahead.
    fn consumers_for_lookahead(&self, node: NodeId) -> Option<usize> {
        let is_possible = self.ready.len() >= READY_MIN
            && self.version >= Version::V2
            && self.lookahead.is_none()
            && self.now >= self.next_lookahead.not_before
            && self.requeues.is_empty()
            && self.settings.unused_ttl_ms.is_none_or(|limit_ms| limit_ms > LOOKAHEAD_MS)
            && !self.may_soon_drop_head()
            && self.ready.first().is_some_and(|head| self.may_send_ahead(&head));
        if !is_possible {
            return None;
        }
        let consumers_max = if self.settings.single_active_consumer { 1 } else { LOOKAHEAD_CONSUMERS_MAX };
        let consumers = self.consumers.on_node(node).take(consumers_max).count();
        (consumers as u64 == self.consumers.len()).then_some(consumers)
    }

    /// Whether the queue drops its head when it is full, and is more than half full.
    fn may_soon_drop_head(&self) -> bool {
        let load = self.ready.load() + self.delayed.load();
        self.settings.overflow == Overflow::DropHead && self.exceeds_limits(load + load)
    }

    /// A redelivery is not sent ahead, since it may have been moved to the back, and would lose that place.
    fn may_send_ahead(&self, message: &Message) -> bool {
        !message.returns.is_flagged()
            && u64::from(message.stored.size) <= BYTES_MAX
            && !message.has_expired(self.in_ms(LOOKAHEAD_MS))
    }

    fn in_ms(&self, ms: u64) -> Timestamp {
        Deadline::after(self.now, ms).stamp()
    }

    fn begin_lookahead(&mut self, node: NodeId, id: ConsumerId) {
        self.lookahead = Some(Box::new(Lookahead {
            node,
            id,
            consumers: self.consumers.len(),
            priority: self.ready.first().map_or(0, |head| head.stored.priority),
            deliveries: VecDeque::new(),
            size: SizeCounter::default(),
            newest: MessageId(0),
            is_full: false,
            deadline: Deadline::after(self.now, LOOKAHEAD_MS),
            is_late: false,
            phase: Phase::Open,
        }));
    }

    fn fill_lookahead(&mut self, messages: usize) {
        if !self.lookahead_messages().all(|message| self.may_send_ahead(&message)) {
            return self.ask_to_end_lookahead();
        }
        let Some(mut lookahead) = self.lookahead.take_if(|it| it.phase == Phase::Open) else { return };
        self.mark_used();
        lookahead.deadline = Deadline::after(self.now, LOOKAHEAD_MS);
        lookahead.is_late = false;
        lookahead.is_full = false;
        while let Some(message) = self.ready.first()
            && message.stored.priority == lookahead.priority
            && self.may_send_ahead(&message)
        {
            let bytes = lookahead.size.bytes + u64::from(message.stored.size);
            if lookahead.deliveries.len() >= messages || bytes > BYTES_MAX {
                lookahead.is_full = true;
                break;
            }
            self.ready.remove(&message);
            let delivery = self.unacked.next_id(lookahead.node, self.delivery_floor);
            let held = UnackedDelivery { consumer: lookahead.id, message, settle_by: None };
            self.unacked.hold(lookahead.node, delivery, held);
            lookahead.deliveries.push_back(delivery);
            lookahead.size.count_in(message.stored);
            lookahead.newest = message.stored.id;
        }
        if !lookahead.deliveries.is_empty() {
            self.lookahead = Some(lookahead);
        }
    }

    fn take_from_lookahead(&mut self, node: NodeId, delivery: DeliveryId, taker: Taker) {
        let Some(lookahead) = self.lookahead.as_ref().filter(|it| it.position(node, delivery).is_some()) else {
            return;
        };
        let is_overtaken = lookahead.is_overtaken();
        let Some(UnackedDelivery { mut message, .. }) = self.release(node, delivery) else { return };
        if is_overtaken {
            // The delivery may yet come back without having reached its client.
            message.returns = message.returns.flagged();
        }
        self.record_take(node, taker, delivery, message);
    }
}

/// The ways in which a lookahead ends.
impl Queue {
    /// Refuses an operation that needs the head of the queue, while that is in a lookahead.
    pub(super) fn expect_head(&mut self, node: NodeId) -> Result<(), Refusal> {
        if self.node_with_head().is_some() {
            self.ask_to_end_lookahead();
            self.next_lookahead = NextLookahead { not_before: self.in_ms(RETRY_MS_MAX), refused: Some(node) };
            return Err(Refusal::TryAgain);
        }
        if self.next_lookahead.refused == Some(node) {
            self.next_lookahead = NextLookahead { not_before: self.in_ms(PAUSE_MS), refused: None };
        }
        Ok(())
    }

    /// Called after each change, and before the change's operation counts as applied.
    pub(super) fn review_lookahead(&mut self) {
        let Some(lookahead) = &self.lookahead else { return };
        if lookahead.phase == Phase::Open && !self.is_still_right(lookahead) {
            self.ask_to_end_lookahead();
        }
        if self.lookahead.as_ref().is_some_and(|it| it.phase != Phase::Open && it.deliveries.is_empty()) {
            self.end_lookahead(false);
        }
    }

    /// Whether the lookahead's messages are still the next ones, and its node's clients the only ones to want them.
    fn is_still_right(&self, lookahead: &Lookahead) -> bool {
        let goes_first = |Message { stored, .. }| {
            stored.priority > lookahead.priority
                || (stored.priority == lookahead.priority && stored.id < lookahead.newest)
        };
        self.consumers.len() == lookahead.consumers
            && !self.ready.first().is_some_and(goes_first)
            && !self.is_over_drop_head_limit()
    }

    pub(super) fn ask_to_end_lookahead(&mut self) {
        if let Some(lookahead) = self.lookahead.as_mut().filter(|it| it.phase == Phase::Open) {
            lookahead.phase = Phase::Ending { answered: self.sessions.iter().collect() };
        }
    }

    /// Called at the lookahead's deadline. The first time, the queue itself may have been held up, as by a failover, so
    /// the node gets as long again from now.
    pub(super) fn time_out_lookahead(&mut self) {
        let Some(lookahead) = &mut self.lookahead else { return };
        if !lookahead.is_late {
            lookahead.is_late = true;
            lookahead.deadline = Deadline::after(self.now, LOOKAHEAD_MS);
            return;
        }
        lookahead.phase = Phase::Overdue { is_overtaken: false };
        // The node may have filled its consumers' prefetch from the lookahead.
        self.consumers.set_stopped(lookahead.node, true);
        self.review_lookahead();
    }

    /// Ends the lookahead of a node that cannot say which messages it has handed out, or of any node.
    pub(super) fn abandon_lookahead(&mut self, node: Option<NodeId>) {
        if self.lookahead.as_ref().is_some_and(|it| node.is_none_or(|node| node == it.node)) {
            self.end_lookahead(true);
        }
    }

    /// Makes the lookahead's messages ready again. That counts towards no delivery limit.
    fn end_lookahead(&mut self, may_have_been_seen: bool) {
        let Some(lookahead) = self.lookahead.take() else { return };
        let needs_flag = may_have_been_seen || lookahead.is_overtaken();
        for &delivery in &lookahead.deliveries {
            let Some(UnackedDelivery { mut message, .. }) = self.unacked.release(lookahead.node, delivery) else {
                continue;
            };
            if needs_flag {
                message.returns = message.returns.flagged();
            }
            self.make_ready(message);
        }
        if lookahead.phase != Phase::Open {
            self.consumers.set_stopped(lookahead.node, false);
            self.next_lookahead.not_before = self.next_lookahead.not_before.max(self.in_ms(PAUSE_MS));
        }
    }
}
