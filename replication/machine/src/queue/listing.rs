//! Lists a queue's messages without changing anything, for browsing. A page is found by binary search, however deep it
//! is.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::message::Deadline;
use super::{Item, Load, Message, Queue};
use crate::{DeliveryId, MessageId, NodeId, QueueId, Timestamp};

/// The four places where a message can be. Each is listed in its own order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// Ready messages, in the order of delivery. One that has been moved to the back is in its original position.
    #[default]
    Ready,
    /// Unacked messages, node by node, in the order in which they were delivered.
    Unacked,
    /// Delayed messages, soonest first.
    Delayed,
    /// The outbox: first the unrouted items, and then each target's. A message is listed once for each target.
    Waiting,
}

/// A point in the order of a [`Part`]. It stays valid while messages come and go. The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u64, pub u64);

/// A message, and where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// The message.
    pub message: Message,
    /// Where the message is.
    pub place: Location,
}

/// Where in its queue a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Location {
    /// It waits for a consumer.
    Ready,
    /// It has been delivered to this node.
    Unacked(NodeId, DeliveryId),
    /// It is delayed until this time, at which it becomes due or expires.
    Delayed(Timestamp),
    /// It is in the outbox, for this target or not yet routed.
    Waiting(Item, Option<QueueId>),
}

impl Listed {
    fn ready(message: Message) -> Self {
        Self { message, place: Location::Ready }
    }

    /// The message's position within its part.
    pub fn position(&self) -> Position {
        let stored = self.message.stored;
        match self.place {
            Location::Ready => Position((u8::MAX - stored.priority).into(), stored.id.0),
            Location::Unacked(node, delivery) => Position(node.0, delivery.0),
            Location::Delayed(due) => Position(due.0, stored.id.0),
            Location::Waiting(item, target) => Position(target.unwrap_or_default().0, item.number),
        }
    }
}

impl Queue {
    /// The messages of one part, starting at `from`. Ids above `newest` are left out.
    pub fn list(&self, part: Part, from: Position, newest: MessageId) -> impl Iterator<Item = Listed> {
        let Position(major, minor) = from;
        let listed: Box<dyn Iterator<Item = Listed>> = match part {
            Part::Ready => {
                let priority = u8::try_from(major).ok().map(|rank| u8::MAX - rank);
                let ready = priority.into_iter().flat_map(move |it| self.ready.iter_from(it, MessageId(minor), newest));
                let sent_ahead = self.lookahead_messages().map(Listed::ready).filter(move |it| it.position() >= from);
                Box::new(sent_ahead.merge_by(ready.map(Listed::ready), |a, b| a.position() < b.position()))
            }
            Part::Unacked => {
                let held = self.unacked.iter_from(NodeId(major), DeliveryId(minor));
                let held = held.filter(|&(node, id, _)| !self.is_in_lookahead(node, id));
                Box::new(held.map(|(node, id, message)| Listed { message, place: Location::Unacked(node, id) }))
            }
            Part::Delayed => {
                let waits = self.delayed.iter_from(Deadline::at(Timestamp(major)), MessageId(minor));
                Box::new(waits.map(|(due, message)| Listed { message, place: Location::Delayed(due.stamp()) }))
            }
            Part::Waiting => Box::new(self.outbox.iter_from(QueueId(major), minor).map(|(target, item)| Listed {
                message: Message::plain(item.stored),
                place: Location::Waiting(item, target),
            })),
        };
        listed.filter(move |it| it.message.stored.id <= newest)
    }

    /// The messages among `ids` that are ready, each once and in the order of delivery.
    pub fn find_ready(&self, ids: &[MessageId]) -> Vec<Listed> {
        let sent_ahead = self.lookahead_messages().filter(|message| ids.contains(&message.stored.id));
        let found = ids.iter().filter_map(|&id| self.ready.get(id)).chain(sent_ahead).map(Listed::ready);
        found.sorted_by_key(Listed::position).dedup().collect()
    }

    /// How much one part holds.
    pub fn load_of(&self, part: Part) -> Load {
        match part {
            Part::Ready => self.ready_load(),
            Part::Unacked => self.unacked_load(),
            Part::Delayed => self.delayed.load(),
            Part::Waiting => self.outbox.load(),
        }
    }

    /// The highest message id so far. Every later message has a higher one.
    pub fn newest(&self) -> MessageId {
        self.newest
    }
}
