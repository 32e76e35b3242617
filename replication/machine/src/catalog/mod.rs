//! The catalog: the state machine of what exists in the cluster, and on which nodes.
//!
//! The catalog's state is a set of [`Record`]s, and every map in [`Catalog`] is an index of them. A [`Command`] is
//! applied in two steps. [`Catalog::preview`] checks it without changing anything, and answers it if it is refused or
//! already in effect. Otherwise `edit.rs` executes it, by putting and removing records. Each such [`Change`] is
//! reported to the caller, which stores it.
//!
//! A clone of the catalog takes constant time, and shares its memory with the original. So a slow reader or writer
//! works on a clone, and holds no lock.
//!
//! # Invariants
//!
//! - Both ends of every binding exist, and so do the virtual host of every record and the user of every permission.
//! - Every visible queue has the effective policy that the policies of its virtual host give it, unless a [`Review`]
//!   has yet to reach it.
//! - A delayed exchange has exactly one hidden queue.
//! - A queue id is never reused.
//! - The version never falls.
//! - A refused command changes nothing.
//!
//! # The files
//!
//! | Concern | Files |
//! | --- | --- |
//! | What is asked, and what is stored | `command.rs`, `record.rs` |
//! | Checking a command | `preview.rs`, `equivalence.rs` |
//! | Executing a command | `edit.rs`, `administration.rs`, `recovery.rs` |
//! | The indexes | `index.rs`, `vhost.rs`, `exchange.rs`, `bindings.rs` |
//! | Queue arguments | `queue_settings.rs` |
//! | Policies | `policy.rs`, `review.rs` |
//! | Users and permissions | `access.rs`, `logouts.rs` |
//! | The regular expressions of both | `pattern/`, `inclusion.rs` |
//! | Nodes, and moves of replicas | `placement/` |

mod access;
mod administration;
mod bindings;
mod command;
mod edit;
mod equivalence;
mod exchange;
#[cfg(test)]
pub(crate) mod fixture;
mod inclusion;
mod index;
mod logouts;
mod pattern;
mod placement;
mod policy;
mod preview;
mod queue_settings;
mod record;
mod recovery;
mod review;
#[cfg(test)]
mod tests;
mod vhost;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use access::{
    Limit, LimitScope, Limits, PasswordHash, Permission, Revision, Right, TopicPermission, UserRecord, UserUpdate,
    VhostRecord, VhostUpdate,
};
pub use command::{Command, Difference, Done, Outcome, QueueDeclaration, Refusal};
pub use edit::{EVENT_EXCHANGE, STANDARD_EXCHANGES, TRACE_EXCHANGE};
pub use exchange::{BindingRef, RemovedBindings};
pub use inclusion::Inclusion;
pub use logouts::{LoginId, Logouts};
pub use pattern::{Cost, Pattern, PatternError};
pub use placement::{Moves, NodeTable, PlacementChange};
pub use policy::{ApplyTo, EffectivePolicy, POLICY_KEYS, Policy, PolicyKey, STREAM_KEYS, Tier};
pub use queue_settings::CONSUMER_TIMEOUT;
pub use record::{
    ALTERNATE_EXCHANGE, AccessHistory, Binding, Change, DELAYED_TYPE, ExchangeRecord, GlobalParameter, Home, Owner,
    QUEUE_TYPE, QueueRecord, QueueType, Record, Resource, Role,
};
pub use recovery::{Recovery, RecoveryOrder};
pub use review::{Budget, Review};
pub use vhost::Vhost;

use crate::maps::{OrdMap, OrdSet};
use crate::{Boot, NodeId, Origin, QueueId, Value, Version};

/// The virtual host that a new cluster has.
pub const DEFAULT_VHOST: &str = "/";

/// The prefix of the names that only the server may create.
pub const RESERVED_PREFIX: &str = "amq.";

/// The catalog's state.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    version: Option<Version>,
    last_queue_id: Option<QueueId>,
    boots: OrdMap<NodeId, Boot>,
    /// For each node, the last queue id at the time when it was last timed out.
    abandoned: OrdMap<NodeId, QueueId>,
    vhosts: OrdMap<String, Arc<Vhost>>,
    /// The virtual hosts in which [`Self::sweep`] may have bindings to free.
    unswept: OrdSet<String>,
    /// The unfinished review of each virtual host.
    reviews: OrdMap<String, Review>,
    queues: OrdMap<QueueId, Arc<QueueRecord>>,
    /// The exclusive queues, by owner.
    exclusive: OrdSet<(Owner, QueueId)>,
    abandoned_queues: OrdSet<(Owner, QueueId)>,
    access_history: Option<AccessHistory>,
    users: OrdMap<String, UserRecord>,
    /// Each user with each virtual host in which they have a permission or a topic permission.
    grants: OrdSet<(String, String)>,
    logouts: OrdMap<String, Logouts>,
    parameters: OrdMap<String, GlobalParameter>,
    placement: placement::PlacementIndex,
    /// The recoveries, by the id that the queue had before.
    recoveries: OrdMap<QueueId, Recovery>,
}

impl Catalog {
    /// Rebuilds a catalog from its [`Self::records`], in any order.
    pub fn from_records(records: impl IntoIterator<Item = Record>) -> Self {
        let mut records = Vec::from_iter(records);
        records.sort_by_key(Record::rank);
        let mut catalog = Self::default();
        for record in records {
            catalog.insert(record);
        }
        if !catalog.stores_exchange_policies() {
            for name in catalog.vhosts.clone().keys() {
                catalog.vhost_mut(name).apply_policies_to_exchanges();
            }
        }
        catalog
    }

    /// Applies a committed command, and appends the records that it puts and removes to `changes`.
    pub fn apply(&mut self, command: Command, changes: &mut Vec<Change>) -> Outcome {
        self.apply_within(&mut Budget::default(), command, changes)
    }

    /// Like [`Self::apply`], for one of several commands in an entry, which share a budget.
    pub fn apply_within(&mut self, budget: &mut Budget, command: Command, changes: &mut Vec<Change>) -> Outcome {
        self.preview(&command).unwrap_or_else(|| match command {
            Command::Batch(commands) => self.apply_all(budget, commands, changes),
            command => Ok(edit::Edit { catalog: self, changes, budget }.execute(command)),
        })
    }

    /// The cluster's version: the highest of any entry so far. [`Self::apply`] checks no other version.
    pub fn version(&self) -> Version {
        self.version.unwrap_or_default()
    }

    /// Raises the catalog's version to that of an entry. Call it before applying the entry's commands.
    pub fn raise_version(&mut self, version: Version, changes: &mut Vec<Change>) {
        if version <= self.version() {
            return;
        }
        if !self.stores_exchange_policies() {
            changes.extend(self.vhosts().flat_map(Vhost::exchange_policy_records).map(Change::Put));
        }
        let earlier = self.version;
        let mut edit = edit::Edit { catalog: self, changes, budget: &mut Budget::default() };
        if let Some(earlier) = earlier {
            edit.remove(Record::Version(earlier));
        }
        edit.put(Record::Version(version));
        edit.create_event_exchange();
    }

    fn stores_exchange_policies(&self) -> bool {
        self.version() >= Version::V2
    }

    /// Applies a batch to a clone, which replaces the catalog only if no command is refused.
    fn apply_all(&mut self, budget: &mut Budget, commands: Vec<Command>, changes: &mut Vec<Change>) -> Outcome {
        let mut draft = self.clone();
        let earlier_changes = changes.len();
        for (index, command) in commands.into_iter().enumerate() {
            if let Err(refusal) = draft.apply_within(budget, command, changes) {
                changes.truncate(earlier_changes);
                return Err(Refusal::InBatch { index, refusal: Box::new(refusal) });
            }
        }
        *self = draft;
        Ok(Done::Applied)
    }

    /// Every record, which together are the whole state.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        (self.last_queue_id.map(Record::LastQueueId).into_iter())
            .chain(self.version.map(Record::Version))
            .chain(self.boots.iter().map(|(&node, &boot)| Record::Node(Origin { node, boot })))
            .chain(self.abandoned.iter().map(|(&node, &id)| Record::Abandoned(node, id)))
            .chain(self.abandoned_queues.iter().map(|&(owner, id)| Record::AbandonedQueue(owner, id)))
            .chain(self.access_history.map(Record::AccessHistory))
            .chain(self.placement.node_table.clone().map(Record::NodeTable))
            .chain(self.recoveries.values().copied().map(Record::Recovery))
            .chain(self.users().cloned().map(Record::User))
            .chain(self.logouts.values().cloned().map(Record::Logouts))
            .chain(self.global_parameters().cloned().map(Record::GlobalParameter))
            .chain(self.vhosts().map(|vhost| Record::Vhost(vhost.record().clone())))
            .chain(self.reviews.values().cloned().map(Record::Review))
            .chain(self.queues().cloned().map(Record::Queue))
            .chain(self.vhosts().flat_map(|vhost| {
                vhost.contents().chain(vhost.bindings().map(|it| Record::Binding(Arc::new(it.to_binding()))))
            }))
            .chain(self.vhosts().filter(|_| self.stores_exchange_policies()).flat_map(Vhost::exchange_policy_records))
    }

    /// Rises whenever a virtual host, a user, a permission or a limit changes, and only then.
    pub fn revision(&self) -> Revision {
        self.access_history.map(|access_history| access_history.revision).unwrap_or_default()
    }

    /// Whether the cluster has ever had a user. If so, [`Command::FirstUser`] does nothing.
    pub fn has_had_a_user(&self) -> bool {
        self.access_history.is_some_and(|access_history| access_history.had_user)
    }

    /// The user of this name.
    pub fn user(&self, name: &str) -> Option<&UserRecord> {
        self.users.get(name)
    }

    /// Every user, in order of name.
    pub fn users(&self) -> impl Iterator<Item = &UserRecord> {
        self.users.values()
    }

    /// Whether a user has ended this login of theirs.
    pub fn has_logged_out(&self, user: &str, login: LoginId) -> bool {
        self.logouts.get(user).is_some_and(|logouts| logouts.contains(login))
    }

    /// The value of the global parameter of this name.
    pub fn global_parameter(&self, name: &str) -> Option<&Value> {
        self.parameters.get(name).map(|parameter| &parameter.value)
    }

    /// Every global parameter, in order of name.
    pub fn global_parameters(&self) -> impl Iterator<Item = &GlobalParameter> {
        self.parameters.values()
    }

    /// Every virtual host, in order of name.
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.values().map(Arc::as_ref)
    }

    /// The virtual host of this name.
    pub fn vhost(&self, name: &str) -> Result<&Vhost, Refusal> {
        self.vhosts.get(name).map(Arc::as_ref).ok_or(Refusal::NoVhost)
    }

    /// Every queue, hidden or not, oldest first.
    pub fn queues(&self) -> impl Iterator<Item = &QueueRecord> {
        self.queues.values().map(Arc::as_ref)
    }

    /// The queue with this id, unless it has been deleted.
    pub fn queue_by_id(&self, id: QueueId) -> Option<&QueueRecord> {
        self.queues.get(&id).map(Arc::as_ref).filter(|queue| !queue.draining)
    }

    /// How many queues there have ever been, hidden ones included, and how many of them are gone.
    pub fn queues_created_and_deleted(&self) -> (u64, u64) {
        let created = self.last_queue_id.map_or(0, |id| id.0);
        (created, created.saturating_sub(self.queues.len() as u64))
    }

    /// Whether this id has been given to a queue, whatever has become of it.
    pub fn has_issued(&self, id: QueueId) -> bool {
        Some(id) <= self.last_queue_id
    }

    /// The queues that the clients of a virtual host can see, in order of name.
    pub fn queues_in<'a>(&'a self, vhost: &'a Vhost) -> impl Iterator<Item = &'a QueueRecord> {
        self.shared_queues_in(vhost).map(Arc::as_ref)
    }

    /// Like [`Self::queues_in`], for a caller that keeps the records without copying them.
    pub fn shared_queues_in<'a>(&'a self, vhost: &'a Vhost) -> impl Iterator<Item = &'a Arc<QueueRecord>> {
        vhost.queues.values().map(|id| &self.queues[id])
    }

    /// The queue of this name, even if it is exclusive.
    pub fn queue_named(&self, vhost: &str, name: &str) -> Result<&QueueRecord, Refusal> {
        let id = self.vhost(vhost)?.queue_id(name);
        Ok(&self.queues[&id.ok_or_else(|| Refusal::NotFound(Resource::Queue(name.to_owned())))?])
    }

    /// The queue of this name, unless it is exclusive to another connection than `by`. Publishing skips this check.
    pub fn queue(&self, vhost: &str, name: &str, by: Owner) -> Result<&QueueRecord, Refusal> {
        let queue = self.queue_named(vhost, name)?;
        match queue.home.owner() {
            Some(owner) if owner != by => Err(Refusal::Locked { queue: name.to_owned() }),
            _ => Ok(queue),
        }
    }

    /// Whether this id was given to a queue that has since been deleted, and is not draining any more.
    pub fn was_deleted(&self, id: QueueId) -> bool {
        self.has_issued(id) && !self.queues.contains_key(&id)
    }

    /// Whether this exclusive queue was deleted because it or its whole node was out of reach.
    pub fn was_abandoned(&self, owner: Owner, id: QueueId) -> bool {
        self.abandoned.get(&owner.origin.node) >= Some(&id) || self.abandoned_queues.contains(&(owner, id))
    }

    /// Whether [`Command::NodeStarted`] has been applied for this boot, and for no later one.
    pub fn has_started(&self, origin: Origin) -> bool {
        self.boots.get(&origin.node) == Some(&origin.boot)
    }

    /// Whether this node has an exclusive queue, or an abandoned one whose owner is still connected.
    pub fn has_local_queues(&self, node: NodeId) -> bool {
        self.has_queues_up_to(Origin { node, boot: Boot(u64::MAX) })
    }

    fn has_queues_up_to(&self, origin: Origin) -> bool {
        let owners = connections_up_to(origin);
        self.owned_by(owners.clone()).chain(self.abandoned_of(owners)).next().is_some()
    }

    /// The exclusive queues of a connection that are not yet deleted.
    pub fn queues_of(&self, owner: Owner) -> impl Iterator<Item = QueueId> {
        self.owned_by(owner..=owner).filter_map(|(_, id)| Some(self.queue_by_id(id)?.id))
    }

    fn owned_by(&self, owners: RangeInclusive<Owner>) -> impl Iterator<Item = (Owner, QueueId)> {
        let (first, last) = owners.into_inner();
        self.exclusive.range((first, QueueId(0))..=(last, QueueId(u64::MAX))).copied()
    }

    fn abandoned_of(&self, owners: RangeInclusive<Owner>) -> impl Iterator<Item = (Owner, QueueId)> {
        let (first, last) = owners.into_inner();
        self.abandoned_queues.range((first, QueueId(0))..=(last, QueueId(u64::MAX))).copied()
    }
}

/// Every connection of this boot of a node, and of its earlier boots.
fn connections_up_to(origin: Origin) -> RangeInclusive<Owner> {
    Owner { origin: Origin { boot: Boot(0), ..origin }, connection: 0 }..=Owner { origin, connection: u64::MAX }
}
