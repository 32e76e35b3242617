//! What the catalog stores.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::queue::Settings;
use crate::routing::ExchangeKind;
use crate::{NodeId, Origin, QueueId, Table, Value};

/// The argument that names where an exchange sends what none of its bindings match.
pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// What clients call the type of an exchange that delays.
pub const DELAYED_TYPE: &str = "x-delayed-message";

/// One stored item. The catalog is nothing but the set of its records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// The latest id given to a queue.
    LastQueueId(QueueId),
    /// The latest boot of a node.
    Node(Origin),
    /// A virtual host, by name.
    Vhost(String),
    /// An exchange.
    Exchange(ExchangeRecord),
    /// A queue.
    Queue(QueueRecord),
    /// A binding.
    Binding(Arc<Binding>),
}

impl Record {
    /// A record refers only to records of a lower rank.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::LastQueueId(_) | Self::Node(_) | Self::Vhost(_) => 0,
            Self::Exchange(_) | Self::Queue(_) => 1,
            Self::Binding(_) => 2,
        }
    }
}

/// A step from one set of records to the next. An update removes the old record, exactly as it was put, and puts the new.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The record is new.
    Put(Record),
    /// The record is gone.
    Remove(Record),
}

/// An exchange, as it was declared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeRecord {
    /// Its virtual host.
    pub vhost: String,
    /// Its name there. The default exchange has the empty name.
    pub name: String,
    /// How it matches messages to bindings.
    pub kind: ExchangeKind,
    /// Makes it a delayed exchange, and says where the hidden queue lives in which its messages wait. `kind` is then
    /// how it routes them once they are due.
    pub delay: Option<Home>,
    /// Remembered and compared. Every exchange outlives a restart.
    pub durable: bool,
    /// Whether it goes with the last binding of which it is the source.
    pub auto_delete: bool,
    /// Whether only other exchanges may send to it.
    pub internal: bool,
    /// All of them, known or not.
    pub arguments: Table,
}

impl ExchangeRecord {
    /// What clients call its type.
    pub fn type_name(&self) -> &'static str {
        if self.delay.is_some() { DELAYED_TYPE } else { self.kind.name() }
    }

    /// Where it sends what none of its bindings match. That exchange need not exist.
    pub fn alternate(&self) -> Option<&str> {
        self.arguments.get(ALTERNATE_EXCHANGE).and_then(Value::as_str)
    }
}

/// One declaration of a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueRecord {
    /// Given by the catalog, counting up from 1.
    pub id: QueueId,
    /// Its virtual host.
    pub vhost: String,
    /// Its name within its virtual host.
    pub name: String,
    /// Remembered and compared. Every replicated queue outlives a restart.
    pub durable: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// All of them, known or not.
    pub arguments: Table,
    /// What its machine starts with. A replica replays its log from these, so they never change.
    pub settings: Box<Settings>,
    /// Where it lives.
    pub home: Home,
    /// Whether clients can see it.
    pub role: Role,
    /// It is deleted and has no name any more, and lasts only to hand off what had already died or fallen due.
    pub draining: bool,
}

impl QueueRecord {
    /// Whether it sends messages on to other queues.
    pub fn hands_off(&self) -> bool {
        self.role == Role::Delay || self.settings.dead_letters.is_some()
    }
}

/// What a queue is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Clients know it by its name.
    Named,
    /// It is hidden, and holds the messages of the delayed exchange whose name it bears.
    Delay,
}

/// Where a queue lives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    /// In a Raft group on these nodes, led at first by the first.
    Replicated(Vec<NodeId>),
    /// On its owner's node alone: an exclusive queue.
    Local(Owner),
}

impl Home {
    /// The only connection that may use the queue, if it is exclusive.
    pub fn owner(&self) -> Option<Owner> {
        match self {
            Self::Replicated(_) => None,
            Self::Local(owner) => Some(*owner),
        }
    }
}

/// The connection that an exclusive queue belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    /// The node that it is connected to.
    pub origin: Origin,
    /// Its number there.
    pub connection: u64,
}

/// A way out of an exchange. Bindings that differ in any field are different bindings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    /// The virtual host of both ends.
    pub vhost: String,
    /// The exchange that messages come from.
    pub source: String,
    /// Where they go.
    pub destination: Resource,
    /// What a direct or topic exchange matches.
    pub key: Vec<u8>,
    /// What a headers exchange matches.
    pub arguments: Table,
}

/// A queue or an exchange, by its name within a virtual host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Resource {
    /// A queue.
    Queue(String),
    /// An exchange.
    Exchange(String),
}
