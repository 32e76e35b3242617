//! A queue's messages, for those who look without taking. A position is found by binary search, however deep.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::message::Deadline;
use super::{Item, Load, Message, Queue};
use crate::{DeliveryId, MessageId, NodeId, QueueId, Timestamp};

/// The parts of a queue. Each has an order of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// In the order of delivery.
    #[default]
    Ready,
    /// Node by node, in the order in which they were delivered.
    Unacked,
    /// The soonest first.
    Delayed,
    /// The outbox: those that have no target yet, and then each target's. A message comes once for each target.
    Waiting,
}

/// A point in the order of a [`Part`]. It stays meaningful whatever comes and goes. The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u64, pub u64);

/// A message, and where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// Which it is.
    pub message: Message,
    /// Where it is.
    pub place: Location,
}

/// Where in its queue a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Location {
    /// It waits for a consumer.
    Ready,
    /// It has been delivered to this node.
    Unacked(NodeId, DeliveryId),
    /// It falls due then, or expires then if that comes first.
    Delayed(Timestamp),
    /// It is in the outbox, in this target's lane or not yet routed.
    Waiting(Item, Option<QueueId>),
}

impl Listed {
    fn ready(message: Message) -> Self {
        Self { message, place: Location::Ready }
    }

    /// Its point in the order of its part.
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
    /// The messages of one part from a position on, but for those that came in after the one that `newest` names.
    pub fn list(&self, part: Part, from: Position, newest: MessageId) -> impl Iterator<Item = Listed> {
        let Position(major, minor) = from;
        let listed: Box<dyn Iterator<Item = Listed>> = match part {
            Part::Ready => {
                let priority = u8::try_from(major).ok().map(|rank| u8::MAX - rank);
                let ready = priority.into_iter().flat_map(move |it| self.ready.iter_from(it, MessageId(minor), newest));
                Box::new(ready.map(Listed::ready))
            }
            Part::Unacked => {
                let held = self.unacked.iter_from(NodeId(major), DeliveryId(minor));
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

    /// Those of these messages that are ready, each once and in the order of delivery.
    pub fn find_ready(&self, ids: &[MessageId]) -> Vec<Listed> {
        let found = ids.iter().filter_map(|&id| self.ready.get(id)).map(Listed::ready);
        found.sorted_by_key(Listed::position).dedup().collect()
    }

    /// How much one part holds.
    pub fn load_of(&self, part: Part) -> Load {
        match part {
            Part::Ready => self.ready.load(),
            Part::Unacked => self.unacked.load(),
            Part::Delayed => self.delayed.load(),
            Part::Waiting => self.outbox.load(),
        }
    }

    /// No message so far has a higher id, and every later one will.
    pub fn newest(&self) -> MessageId {
        self.newest
    }
}
