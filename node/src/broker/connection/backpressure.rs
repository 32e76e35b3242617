//! What makes a publish wait, and when to try it again.

use std::{fmt, future};

use parking_lot::RwLockReadGuard;
use warren_machine::catalog::Catalog;
use warren_replication::{Alarm, QueueHandle};

use crate::broker::{Client, Error, Subject};

/// Why a publish has to wait.
#[derive(Clone)]
pub enum Obstacle {
    /// The cluster is short of disk or memory.
    Alarm(Alarm),
    /// This node cannot know that its bindings are current.
    Catalog,
    /// One of its queues has too much in flight.
    Queue(QueueHandle, Subject),
    /// The client has too much in flight.
    Window,
    /// The node has too much in flight, and the client waits its turn.
    Turn,
    /// The disks of one of its queues have no room for this many bytes.
    Disk(QueueHandle, usize),
    /// The client has had its turn at matching its permissions.
    Matching,
}

impl Obstacle {
    /// Why this many bytes are not admitted to a queue.
    pub(in crate::broker) fn to_admission(queue: &QueueHandle, bytes: usize) -> Self {
        if queue.lacks_disk(bytes) { Self::Disk(queue.clone(), bytes) } else { Self::Turn }
    }

    /// The shortage behind it, if it lasts until something is freed.
    pub fn alarm(&self) -> Option<Alarm> {
        match self {
            Self::Alarm(alarm) => Some(*alarm),
            Self::Disk(..) => Some(Alarm::Disk),
            Self::Catalog | Self::Queue(..) | Self::Window | Self::Turn | Self::Matching => None,
        }
    }

    /// Whether it lasts only because earlier messages take their time on a link.
    pub fn is_easing(&self, client: &Client) -> bool {
        match self {
            Self::Queue(queue, _) => queue.is_in_transit(),
            Self::Window | Self::Turn => client.cluster().has_publishes_in_transit(),
            Self::Alarm(_) | Self::Catalog | Self::Matching | Self::Disk(..) => false,
        }
    }

    /// Resolves when it is worth trying again. Only the lanes know when a window opens or a turn has come.
    pub async fn lifted(self, client: Client) {
        match self {
            Self::Alarm(_) => client.broker().alarm_cleared().await,
            Self::Catalog => while client.cluster().await_catalog().await.is_err() {},
            Self::Queue(queue, _) => queue.room().await,
            Self::Disk(queue, bytes) => queue.await_disk(bytes).await,
            Self::Window | Self::Turn => future::pending().await,
            Self::Matching => {}
        }
    }

    /// What to tell a client that cannot be kept waiting any longer.
    pub fn to_error(&self, client: &Client) -> Error {
        let missing: Vec<_> =
            client.cluster().nodes().into_iter().filter(|node| !node.up).map(|node| node.name).collect();
        let missing = if missing.is_empty() { "none".to_owned() } else { missing.join(", ") };
        Error::Stalled { obstacle: self.to_string(), missing }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alarm(alarm) => write!(f, "a node is {alarm}"),
            Self::Catalog => f.write_str("the catalog has no quorum"),
            Self::Queue(_, queue) => write!(f, "{queue} takes no more"),
            Self::Matching => f.write_str("its permissions take long to check"),
            Self::Window => f.write_str("too many earlier ones are unconfirmed"),
            Self::Turn => f.write_str("this node has too many that are unconfirmed"),
            Self::Disk(queue, _) => write!(f, "the nodes of {} are low on disk", queue.description()),
        }
    }
}

impl Client {
    /// The catalog to route a batch of publishes by, unless all publishes have to wait. Never hold it over an await.
    pub fn admit_publishes(&self) -> Result<RwLockReadGuard<'_, Catalog>, Obstacle> {
        match self.broker().alarm() {
            Some(alarm) => Err(Obstacle::Alarm(alarm)),
            None => self.cluster().catalog().ok_or(Obstacle::Catalog),
        }
    }
}
