//! What the catalog stores.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    EffectivePolicy, Logouts, Moves, NodeTable, Permission, Policy, QueueDeclaration, Recovery, RemovedBindings,
    Review, Revision, TopicPermission, UserRecord, VhostRecord,
};
use crate::matching::ExchangeKind;
use crate::queue::Settings;
use crate::version::{NewVariant, Since};
use crate::{Boot, NodeId, Origin, QueueId, Table, Value, Version};

/// The argument that names where an exchange sends what none of its bindings match.
pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// What clients call the type of an exchange that delays.
pub const DELAYED_TYPE: &str = "x-delayed-message";

/// The argument that names a queue's [`QueueType`].
pub const QUEUE_TYPE: &str = "x-queue-type";

/// One stored item. The catalog is nothing but the set of its records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// The latest id given to a queue.
    LastQueueId(QueueId),
    /// The latest boot of a node.
    Node(Origin),
    /// A virtual host.
    Vhost(VhostRecord),
    /// An exchange.
    Exchange(ExchangeRecord),
    /// A queue.
    Queue(QueueRecord),
    /// A binding.
    Binding(Arc<Binding>),
    /// What is remembered of earlier changes to access.
    AccessHistory(AccessHistory),
    /// A user.
    User(UserRecord),
    /// A user's permission in a virtual host.
    Permission(Permission),
    /// A user's permission on a topic exchange.
    TopicPermission(TopicPermission),
    /// A policy or an operator policy.
    Policy(Policy),
    /// A parameter of the whole cluster.
    GlobalParameter(GlobalParameter),
    /// What is wanted of the nodes.
    NodeTable(NodeTable),
    /// The latest id that had been given to a queue when a node last lost its exclusive queues.
    Abandoned(NodeId, QueueId),
    /// The logins that a user has ended.
    Logouts(Logouts),
    /// The cluster's version. Without this record it is the first.
    Version(#[serde(with = "NewVariant::<2>")] Version),
    /// The new id of a queue that has been recovered.
    Recovery(#[serde(with = "NewVariant::<2>")] Recovery),
    /// An exclusive queue that [`super::Command::AbandonQueue`] has deleted. It is kept until its owner has gone.
    AbandonedQueue(#[serde(with = "NewVariant::<2>")] Owner, QueueId),
    /// What the policies of a virtual host have yet to be applied to.
    Review(#[serde(with = "NewVariant::<2>")] Review),
    /// What the policies say about an exchange, if they say anything.
    ExchangeRuling {
        /// The exchange's virtual host.
        #[serde(with = "NewVariant::<2>")]
        vhost: String,
        /// Its name there.
        exchange: String,
        /// What they say.
        effective_policy: Arc<EffectivePolicy>,
    },
}

impl Record {
    pub(super) fn of_exchange_policy(
        exchange: &ExchangeRecord,
        effective_policy: &Arc<EffectivePolicy>,
    ) -> Option<Self> {
        if **effective_policy == EffectivePolicy::default() {
            return None;
        }
        Some(Self::ExchangeRuling {
            vhost: exchange.vhost.clone(),
            exchange: exchange.name.clone(),
            effective_policy: effective_policy.clone(),
        })
    }

    /// A record refers only to records of a lower rank.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::LastQueueId(_)
            | Self::Version(_)
            | Self::Node(_)
            | Self::Vhost(_)
            | Self::AccessHistory(_)
            | Self::NodeTable(_)
            | Self::Abandoned(..)
            | Self::AbandonedQueue(..)
            | Self::Recovery(_)
            | Self::User(_)
            | Self::GlobalParameter(_) => 0,
            Self::Permission(_) | Self::TopicPermission(_) | Self::Policy(_) | Self::Logouts(_) | Self::Review(_) => 1,
            Self::Exchange(_) | Self::Queue(_) => 2,
            Self::Binding(_) | Self::ExchangeRuling { .. } => 3,
        }
    }
}

/// What is remembered of earlier changes to access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessHistory {
    pub(super) revision: Revision,
    pub(super) had_user: bool,
}

/// A value that operators keep in the cluster under a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlobalParameter {
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: Value,
}

/// A step from one set of records to the next. An update removes the old record, exactly as it was put, and puts the new.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The record is new.
    Put(Record),
    /// The record is gone.
    Remove(Record),
    /// The records of these bindings are gone.
    RemoveBindings(RemovedBindings),
}

impl Change {
    /// Each record that it concerns, and whether that is put.
    pub fn for_each_record(self, mut visit: impl FnMut(Record, bool)) {
        match self {
            Self::Put(record) => visit(record, true),
            Self::Remove(record) => visit(record, false),
            Self::RemoveBindings(removed) => {
                removed.bindings().for_each(|binding| visit(Record::Binding(Arc::new(binding.to_binding())), false));
            }
        }
    }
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
}

/// One declaration of a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is independent of the others")]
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
    /// What the policies say about it.
    pub effective_policy: Arc<EffectivePolicy>,
    /// Counts the rulings that have asked for other settings than the one before. At 0, `settings` hold.
    pub settings_revision: u64,
    /// A policy or an operator has had it send messages on. It stays set: they may wait long after the cause has gone.
    pub expects_hand_offs: bool,
    /// How it has moved since it was declared.
    pub moves: Moves,
    /// The cluster's version when it was declared. Its machine starts at this one.
    #[serde(with = "Since::<2>")]
    pub version: Version,
}

impl QueueRecord {
    /// The record of a queue that no policy has been applied to.
    pub fn new(id: QueueId, declaration: QueueDeclaration, role: Role) -> Self {
        let QueueDeclaration { vhost, name, durable, auto_delete, arguments, settings, home } = declaration;
        Self {
            id,
            vhost,
            name,
            durable,
            auto_delete,
            arguments,
            settings,
            home,
            role,
            draining: false,
            effective_policy: Arc::default(),
            settings_revision: 0,
            expects_hand_offs: false,
            moves: Moves::default(),
            version: Version::V1,
        }
    }

    /// Whether it sends messages on to other queues, or ever may have.
    pub fn hands_off(&self) -> bool {
        self.role == Role::Delay || self.settings.dead_letters.is_some() || self.expects_hand_offs
    }

    /// Whether clients know it by its name.
    pub(super) fn is_visible(&self) -> bool {
        self.role == Role::Named && !self.draining
    }

    /// What it was declared as.
    pub fn queue_type(&self) -> QueueType {
        QueueType::of(&self.arguments)
    }

    /// The value that counts for one of its arguments, given the policies.
    pub fn effective(&self, argument: &str) -> Option<&Value> {
        self.effective_policy.effective(argument, &self.arguments)
    }
}

/// What a queue is declared as. Both types work alike, and differ only in a default and in the policies that apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are only names")]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
}

impl QueueType {
    /// The type that clients know by this name.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum].into_iter().find(|it| it.name() == name)
    }

    /// What clients call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }

    /// The type of a queue with these arguments.
    pub fn of(arguments: &Table) -> Self {
        arguments.get(QUEUE_TYPE).and_then(Value::as_str).and_then(Self::from_name).unwrap_or_default()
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
    /// In a Raft group on these nodes, led by the first whenever that can be.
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

impl Owner {
    /// Stands for a caller that is no connection, and so owns no queue.
    pub const NOBODY: Self = Self { origin: Origin { node: NodeId(0), boot: Boot(0) }, connection: 0 };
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
