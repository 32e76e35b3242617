//! What makes a publish wait, and when to try it again.

use std::{fmt, future};

use parking_lot::RwLockReadGuard;
use warren_machine::catalog::{Catalog, Resource, Role};
use warren_replication::{Alarm, QueueHandle};

use crate::broker::routing::{Router, Targets};
use crate::broker::{Client, Error, Subject};

/// What came of offering a message to a batcher or to a transaction.
pub(super) enum RouteResult {
    /// It is on its way to this many queues: to none, if it is only a direct reply.
    Routed { copies: usize },
    /// Nothing matches it.
    Unroutable,
    /// It has gone nowhere, and must be offered again.
    Held(Obstacle),
}

impl RouteResult {
    /// For a message that has been taken, and that goes to `targets`.
    pub(super) fn taken_for(targets: &Targets<'_>) -> Self {
        if targets.queues.is_empty() && targets.replies.is_empty() {
            Self::Unroutable
        } else {
            Self::Routed { copies: targets.queues.len() }
        }
    }
}

/// Why a publish has to wait.
#[derive(Clone)]
pub(super) enum Obstacle {
    /// The cluster is short of disk or memory.
    Alarm(Alarm),
    /// This node cannot know that its bindings are current.
    Catalog,
    /// One of the message's queues has too much in flight.
    Queue(QueueHandle, Subject),
    /// The connection has too much in flight.
    Window,
    /// The node has too much in flight, and the copy waits in line.
    Admission,
    /// The disks of one of the message's queues have no room for this many bytes.
    Disk(QueueHandle, usize),
    /// Matching the client's permissions has held the catalog's lock for long enough, and others get a turn.
    PermissionChecks,
}

impl Obstacle {
    /// What keeps a queue from taking more, if anything does.
    pub(super) fn at_queue(router: Router<'_>, queue: &QueueHandle) -> Option<Self> {
        if queue.has_room() {
            return None;
        }
        let record = router.catalog.queue_by_id(queue.id())?;
        let resource = match record.role {
            Role::Named => Resource::Queue(record.name.clone()),
            Role::Delay => Resource::Exchange(record.name.clone()),
        };
        Some(Self::Queue(queue.clone(), router.client.subject(resource)))
    }

    /// Why this many bytes are not admitted to a queue.
    pub(super) fn at_admission(queue: &QueueHandle, bytes: usize) -> Self {
        if queue.lacks_disk(bytes) { Self::Disk(queue.clone(), bytes) } else { Self::Admission }
    }

    /// The shortage behind the obstacle, if it lasts until something is freed.
    pub(super) fn alarm(&self) -> Option<Alarm> {
        match self {
            Self::Alarm(alarm) => Some(*alarm),
            Self::Disk(..) => Some(Alarm::Disk),
            Self::Catalog | Self::Queue(..) | Self::Window | Self::Admission | Self::PermissionChecks => None,
        }
    }

    /// Whether the obstacle lasts only because earlier messages are still on their way between nodes.
    pub(super) fn is_due_to_slow_link(&self, client: &Client) -> bool {
        match self {
            Self::Queue(queue, _) => queue.is_in_transit(),
            Self::Window | Self::Admission => client.cluster().has_publishes_in_transit(),
            Self::Alarm(_) | Self::Catalog | Self::PermissionChecks | Self::Disk(..) => false,
        }
    }

    /// Resolves when it is worth trying again.
    pub(super) async fn lifted(self, client: Client) {
        match self {
            Self::Alarm(_) => client.broker().alarm_cleared().await,
            Self::Catalog => while client.cluster().await_catalog().await.is_err() {},
            Self::Queue(queue, _) => queue.room().await,
            Self::Disk(queue, bytes) => queue.await_disk(bytes).await,
            // A confirm or the batcher's place in line wakes the connection.
            Self::Window | Self::Admission => future::pending().await,
            Self::PermissionChecks => {}
        }
    }

    /// What to tell a client that cannot be kept waiting any longer.
    pub(super) fn to_error(&self, client: &Client) -> Error {
        let nodes = client.cluster().nodes();
        let missing: Vec<_> = nodes.into_iter().filter(|node| !node.up).map(|node| node.name).collect();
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
            Self::PermissionChecks => f.write_str("its permissions take long to check"),
            Self::Window => f.write_str("too many earlier ones are unconfirmed"),
            Self::Admission => f.write_str("this node has too many that are unconfirmed"),
            Self::Disk(queue, _) => write!(f, "the nodes of {} are low on disk", queue.description()),
        }
    }
}

impl Client {
    /// The catalog to route a batch of publishes by, unless all publishes have to wait. Never hold it over an await.
    pub(super) fn catalog_for_publishing(&self) -> Result<RwLockReadGuard<'_, Catalog>, Obstacle> {
        match self.broker().alarm() {
            Some(alarm) => Err(Obstacle::Alarm(alarm)),
            None => self.cluster().catalog().ok_or(Obstacle::Catalog),
        }
    }
}
