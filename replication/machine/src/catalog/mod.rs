//! The catalog: what exists in the cluster, and where it lives.

use serde::{Deserialize, Serialize};

use crate::{NodeId, Origin, QueueId};

/// The catalog's state.
#[derive(Clone, Debug, Default)]
pub struct Catalog {}

/// A change to the catalog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// A node has started: the exclusive queues of its earlier boots end. The first of these founds the catalog.
    Arrive(Origin),
    /// A node has been out of reach for too long: its exclusive queues of this and earlier boots end.
    Abandon(Origin),
    /// Deletes one declaration of a queue, if it still exists, with its bindings.
    DeleteQueue(QueueId),
}

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {}

/// What came of a command.
pub type Outcome = Result<(), Refusal>;

/// One stored item. The catalog is nothing but the set of its records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// A queue.
    Queue(QueueRecord),
}

/// A step from one set of records to the next. An update removes the old record, exactly as it was put, and puts the new.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The record is new.
    Put(Record),
    /// The record is gone.
    Remove(Record),
}

/// One declaration of a queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueRecord {
    /// Given by the catalog, counting up from 1.
    pub id: QueueId,
    /// Its name within its virtual host.
    pub name: String,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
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

/// The connection that an exclusive queue belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    /// The node that it is connected to.
    pub origin: Origin,
    /// Its number there.
    pub connection: u64,
}
