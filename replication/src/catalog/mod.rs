//! This node's replica of the catalog, which every node has.

mod service;
mod store;

use serde::{Deserialize, Serialize};
use warren_machine::catalog::{Command, Outcome, Record};
use warren_machine::session::Sessions;

pub(crate) use self::service::CatalogService;
use crate::session::{Answer, Session};

pub(crate) type CatalogSession = Session<Command, Applied>;

/// What came of a command, and at which index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub(crate) index: u64,
    pub(crate) outcome: Outcome,
}

impl Answer for Applied {}

/// The replica's whole state is a set of these, in a checkpoint and in sled alike.
#[derive(Clone, Serialize, Deserialize)]
enum Item {
    Record(Record),
    Position(Position),
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    /// The last command's entry.
    index: u64,
    sessions: Sessions<Applied>,
}
