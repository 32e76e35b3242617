//! What can be asked of the catalog, and what it answers.

use serde::{Deserialize, Serialize};

use super::{
    Binding, ExchangeRecord, GlobalParameter, Home, Limit, LimitScope, LoginId, Owner, Permission, Placing, Policy,
    RecoveryOrder, Resource, Tier, TopicPermission, UserUpdate, VhostUpdate,
};
use crate::queue::Settings;
use crate::version::{NewUnitVariant, NewVariant};
use crate::{Origin, QueueId, Table, Value};

/// A change to the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// A node has started: the exclusive queues of its earlier boots end. The first of these founds the catalog.
    Arrive(Origin),
    /// A node has been out of reach for too long: its exclusive queues of this and earlier boots end.
    Abandon(Origin),
    /// A connection has closed: its exclusive queues end.
    Disconnect(Owner),
    /// Creates a queue, unless an equivalent one exists.
    DeclareQueue(QueueDeclaration),
    /// Deletes one declaration of a queue, if it still exists, with its bindings. One that may still have messages to
    /// hand off lives on, hidden and draining.
    DeleteQueue(QueueId),
    /// Removes a queue for good, with its data. Its own leader asks for this once it has nothing left to hand off.
    ForgetQueue(QueueId),
    /// Has a queue drain when it is deleted, since messages are about to be moved out of it.
    ExpectHandOffs(QueueId),
    /// Changes where things live.
    Place(Placing),
    /// Creates an exchange, unless an equivalent one exists.
    DeclareExchange(ExchangeRecord),
    /// Deletes an exchange, if it exists, with the bindings from and to it and the messages that it is delaying.
    DeleteExchange {
        /// Its virtual host.
        vhost: String,
        /// Its name there.
        name: String,
        /// Refuse if it is the source of a binding.
        if_unused: bool,
    },
    /// Adds a binding, unless it exists.
    Bind {
        /// Both of its ends must exist.
        binding: Binding,
        /// Who asks: only its owner may bind an exclusive queue.
        by: Owner,
    },
    /// Removes a binding, if it exists.
    Unbind {
        /// As it was bound.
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
    /// Sets or clears a limit. What is already over it stays.
    SetLimit {
        /// On whom.
        holder: LimitScope,
        /// On what.
        limit: Limit,
        /// `None` clears it.
        value: Option<i64>,
    },
    /// Sets a user's permission in a virtual host. Both must exist.
    PutPermission(Permission),
    /// Shuts a user out of a virtual host.
    DeletePermission {
        /// Whom.
        user: String,
        /// Where.
        vhost: String,
    },
    /// Sets a user's permission on a topic exchange. The user and the virtual host must exist.
    PutTopicPermission(TopicPermission),
    /// Removes a user's topic permissions in a virtual host.
    DeleteTopicPermissions {
        /// Whose.
        user: String,
        /// Where.
        vhost: String,
        /// Only the one on this exchange.
        exchange: Option<String>,
    },
    /// Creates or replaces a policy, and applies it to what exists.
    PutPolicy(Policy),
    /// Deletes a policy, and lifts it from what exists.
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
    /// Carries out these commands in order, or none of them if one is refused.
    Batch(#[serde(deserialize_with = "crate::nesting::in_batch")] Vec<Command>),
    /// Ends a login before its time.
    LogOut {
        /// Whose.
        user: String,
        /// Which.
        login: LoginId,
    },
    /// Gives a queue that has lost its majority a new id, and a new group of one replica.
    RecoverQueue(#[serde(with = "NewVariant::<2>")] RecoveryOrder),
    /// Deletes an exclusive queue that another node has been unable to reach for too long, so that its owner is told.
    AbandonQueue(#[serde(with = "NewVariant::<2>")] QueueId),
    /// Applies the policies of this virtual host to more of the queues and exchanges that are waiting for that.
    ContinueReview(#[serde(with = "NewVariant::<2>")] String),
}

/// A queue that a client asks for. The fields are those of [`super::QueueRecord`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueDeclaration {
    /// Its virtual host.
    pub vhost: String,
    /// Taken as it is: names that the server makes up have the prefix that clients may not use.
    pub name: String,
    /// Compared on a redeclare, unless the queue is exclusive.
    pub durable: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// Already validated.
    pub arguments: Table,
    /// What those arguments ask for.
    pub settings: Box<Settings>,
    /// Where it lives if it is new.
    pub home: Home,
}

/// What came of a command.
pub type Outcome = Result<Done, Refusal>;

/// What a command that succeeded has to tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Done {
    /// The catalog is as the command asked.
    Applied,
    /// The queue that was declared exists.
    Queue {
        /// Which declaration it is.
        id: QueueId,
        /// Whether this command created it.
        created: bool,
    },
    /// What an operator's command put was new.
    Created,
    /// What an operator's command was to delete did not exist.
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
    /// The node of the would-be owner has restarted since it sent the command.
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
    /// That weight is 0 or less.
    WeightNotPositive,
    /// The virtual host has as many queues as it may.
    QueueLimit {
        /// The one that was declared.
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
        /// Its place, counting from 0.
        index: usize,
        /// Why.
        #[serde(deserialize_with = "crate::nesting::in_batch")]
        refusal: Box<Refusal>,
    },
    /// The virtual host has as many queues as it may, and a delayed exchange needs one.
    DelayedExchangeLimit {
        /// The one that was declared.
        #[serde(with = "NewVariant::<2>")]
        exchange: String,
        /// The limit.
        max: u64,
    },
    /// With this policy, those of the virtual host would together cost too much to match against a name.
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
    /// What the declaration has there.
    pub received: Option<Value>,
    /// What the catalog has there.
    pub current: Option<Value>,
}
