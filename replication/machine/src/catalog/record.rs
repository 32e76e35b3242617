//! What the catalog stores.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::routing::ExchangeKind;
use crate::{NodeId, Origin, QueueId, Table, Value};

/// The argument that names where an exchange sends what none of its bindings match.
pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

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
    /// Where it lives.
    pub home: Home,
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
