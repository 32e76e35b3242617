//! What can be asked of the catalog, and what it answers.

use serde::{Deserialize, Serialize};

use super::{
    Binding, ExchangeRecord, GlobalParameter, Home, Limit, LimitScope, LoginId, Owner, Permission, PlacementChange,
    Policy, RecoveryOrder, Resource, Tier, TopicPermission, UserUpdate, VhostUpdate,
};
use crate::queue::Settings;
use crate::version::{NewUnitVariant, NewVariant};
use crate::{Origin, QueueId, Table, Value, Version};

/// A change to the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// A node has started, so the exclusive queues of its earlier boots are deleted. A cluster's first such command
    /// also creates the default virtual host.
    NodeStarted(Origin),
    /// A node has been out of reach for too long, so the exclusive queues of this and earlier boots are deleted.
    NodeTimedOut(Origin),
    /// A connection has closed, so its exclusive queues are deleted.
    Disconnect(Owner),
    /// Creates a queue, unless an equivalent one exists.
    DeclareQueue(QueueDeclaration),
    /// Deletes a queue with its bindings, if it still exists. A queue that may have messages to hand off is only
    /// hidden, and drains until [`Self::ForgetQueue`].
    DeleteQueue(QueueId),
    /// Removes a queue for good, with its data. Its own leader asks for this once it has nothing left to hand off.
    ForgetQueue(QueueId),
    /// Makes a queue drain when it is deleted, because messages are about to be moved out of it.
    ExpectHandOffs(QueueId),
    /// Changes the mode of nodes, or the nodes of a queue.
    Place(PlacementChange),
    /// Creates an exchange, unless an equivalent one exists.
    DeclareExchange(ExchangeRecord),
    /// Deletes an exchange, if it exists, with the bindings from and to it and the messages that it is delaying.
    DeleteExchange {
        /// Its virtual host.
        vhost: String,
        /// The exchange's name.
        name: String,
        /// Refuse if it is the source of a binding.
        if_unused: bool,
    },
    /// Adds a binding, unless it exists.
    Bind {
        /// The binding. Both of its ends must exist.
        binding: Binding,
        /// Who asks: only its owner may bind an exclusive queue.
        by: Owner,
    },
    /// Removes a binding, if it exists.
    Unbind {
        /// The binding, exactly as it was added.
        binding: Binding,
        /// Who asks: only its owner may unbind an exclusive queue.
        by: Owner,
    },
    /// Creates a virtual host with the standard exchanges, or changes one.
    PutVhost(VhostUpdate),
    /// Deletes a virtual host with everything in it, messages that wait to be handed off included.
    DeleteVhost(String),
    /// Creates a user with every right in the default virtual host, unless the cluster has ever had a user.
    FirstUser(UserUpdate),
    /// Creates or changes a user.
    PutUser(UserUpdate),
    /// Deletes a user with their permissions.
    DeleteUser(String),
    /// Sets or clears a limit. Connections and queues that are already over it stay.
    SetLimit {
        /// The virtual host or the user.
        holder: LimitScope,
        /// Which limit.
        limit: Limit,
        /// The new value. `None` clears the limit.
        value: Option<i64>,
    },
    /// Sets a user's permission in a virtual host. Both must exist.
    PutPermission(Permission),
    /// Removes a user's permission in a virtual host.
    DeletePermission {
        /// The user.
        user: String,
        /// The virtual host.
        vhost: String,
    },
    /// Sets a user's permission on a topic exchange. The user and the virtual host must exist.
    PutTopicPermission(TopicPermission),
    /// Removes a user's topic permissions in a virtual host.
    DeleteTopicPermissions {
        /// The user.
        user: String,
        /// The virtual host.
        vhost: String,
        /// If given, only the permission on this exchange is removed.
        exchange: Option<String>,
    },
    /// Creates or replaces a policy, and applies it to what exists.
    PutPolicy(Policy),
    /// Deletes a policy, and updates the queues and exchanges that it applied to.
    DeletePolicy {
        /// Its virtual host.
        vhost: String,
        /// Its tier.
        tier: Tier,
        /// Its name.
        name: String,
    },
    /// Sets a global parameter.
    PutGlobalParameter(GlobalParameter),
    /// Removes a global parameter.
    DeleteGlobalParameter(String),
    /// Executes these commands in order, or none of them if one is refused.
    Batch(#[serde(deserialize_with = "crate::nesting::in_batch")] Vec<Command>),
    /// Ends a login before it expires.
    LogOut {
        /// The user.
        user: String,
        /// The login.
        login: LoginId,
    },
    /// Gives a queue that has lost its majority a new id, and a new group of one replica.
    RecoverQueue(#[serde(with = "NewVariant::<2>")] RecoveryOrder),
    /// Deletes an exclusive queue that another node has been unable to reach for too long, so that its owner is told.
    AbandonQueue(#[serde(with = "NewVariant::<2>")] QueueId),
    /// Continues the [`Review`](super::Review) of this virtual host.
    ContinueReview(#[serde(with = "NewVariant::<2>")] String),
}

impl Command {
    /// Gives the command's patterns the meaning that all nodes of a cluster of this version agree on.
    pub fn set_version(&mut self, version: Version) {
        let patterns = match self {
            Self::Batch(commands) => return commands.iter_mut().for_each(|command| command.set_version(version)),
            Self::PutPermission(it) => vec![&mut it.configure, &mut it.write, &mut it.read],
            Self::PutTopicPermission(it) => vec![&mut it.write, &mut it.read],
            Self::PutPolicy(it) => vec![&mut it.pattern],
            _ => return,
        };
        for pattern in patterns {
            pattern.set_version(version);
        }
    }
}

/// A queue that a client asks for. The fields are those of [`super::QueueRecord`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueDeclaration {
    /// Its virtual host.
    pub vhost: String,
    /// Not checked here, because server-generated names have the prefix that clients may not use.
    pub name: String,
    /// Compared on a redeclare, unless the queue is exclusive.
    pub durable: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// The arguments, already validated.
    pub arguments: Table,
    /// What those arguments ask for.
    pub settings: Box<Settings>,
    /// Its nodes, if the queue is new.
    pub home: Home,
}

/// The result of a command.
pub type Outcome = Result<Done, Refusal>;

/// The result of a command that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Done {
    /// The catalog is as the command asked.
    Applied,
    /// The queue that was declared exists.
    Queue {
        /// The queue's id.
        id: QueueId,
        /// Whether this command created it.
        created: bool,
    },
    /// An operator's command created something new.
    Created,
    /// An operator's command found nothing to delete.
    Absent,
}

/// Why a command changed nothing. Names are within the virtual host of the command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The virtual host does not exist.
    NoVhost,
    /// The queue or exchange does not exist.
    NotFound(Resource),
    /// The queue is exclusive to another connection, or is declared as exclusive and is not, or the reverse.
    Locked {
        /// Its name.
        queue: String,
    },
    /// The node that declared an exclusive queue has restarted since.
    OwnerGone,
    /// The queue or exchange exists, and differs from the declaration.
    Inequivalent(Box<Difference>),
    /// The default exchange cannot be declared, deleted or bound.
    DefaultExchange,
    /// A new exchange may not have a name that starts with `amq.`.
    ReservedName {
        /// The name.
        exchange: String,
    },
    /// An exchange whose name starts with `amq.` cannot be deleted.
    SystemExchange {
        /// Its name.
        exchange: String,
    },
    /// The exchange is the source of a binding.
    ExchangeInUse {
        /// Its name.
        exchange: String,
    },
    /// Clients cannot publish to the exchange.
    InternalExchange {
        /// Its name.
        exchange: String,
    },
    /// The `alternate-exchange` argument is not text.
    InvalidAlternate {
        /// The exchange that was declared.
        exchange: String,
        /// What was given.
        value: Value,
    },
    /// The `x-match` argument of a binding to a headers exchange is none of the four modes.
    InvalidMatch(Value),
    /// The key of a binding to a consistent-hash exchange, which is its weight, is not an integer.
    WeightNotANumber(Vec<u8>),
    /// The weight of a binding to a consistent-hash exchange is 0 or less.
    WeightNotPositive,
    /// The virtual host has reached its `max-queues`.
    QueueLimit {
        /// The name that was declared.
        queue: String,
        /// The limit.
        max: u64,
    },
    /// The virtual host is protected from deletion.
    ProtectedVhost,
    /// The user of this name does not exist.
    NoUser(String),
    /// One command of a batch was refused.
    InBatch {
        /// The command's index in the batch.
        index: usize,
        /// Why the command was refused.
        #[serde(deserialize_with = "crate::nesting::in_batch")]
        refusal: Box<Refusal>,
    },
    /// The virtual host has reached its `max-queues`, and a delayed exchange needs a hidden queue.
    DelayedExchangeLimit {
        /// The name that was declared.
        #[serde(with = "NewVariant::<2>")]
        exchange: String,
        /// The limit.
        max: u64,
    },
    /// With this policy, matching a name against all policies of the virtual host would cost too much.
    #[serde(with = "NewUnitVariant::<2>")]
    PoliciesTooCostly,
}

/// The first way in which a declaration differs from what exists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    /// What was declared again.
    pub resource: Resource,
    /// `type`, `durable`, `auto_delete`, `internal`, or the name of an argument.
    pub field: String,
    /// The field's value in the new declaration.
    pub received: Option<Value>,
    /// The field's value in the catalog.
    pub current: Option<Value>,
}
