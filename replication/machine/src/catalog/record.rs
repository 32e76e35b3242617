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

/// The argument that names an exchange's alternate exchange, which gets the messages that no binding matches.
pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// The type name of a delayed exchange.
pub const DELAYED_TYPE: &str = "x-delayed-message";

/// The argument that names a queue's [`QueueType`].
pub const QUEUE_TYPE: &str = "x-queue-type";

/// One stored item. The catalog's whole state is the set of its records.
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
    /// The revision of access, and whether there has been a user.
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
    /// The modes of the nodes, and the state of rebalancing.
    NodeTable(NodeTable),
    /// The latest id that had been given to a queue when a node last lost its exclusive queues.
    Abandoned(NodeId, QueueId),
    /// The logins that a user has ended.
    Logouts(Logouts),
    /// The cluster's version. Without this record it is version 1.
    Version(#[serde(with = "NewVariant::<2>")] Version),
    /// The new id of a queue that has been recovered.
    Recovery(#[serde(with = "NewVariant::<2>")] Recovery),
    /// An exclusive queue that [`super::Command::AbandonQueue`] has deleted. It is kept until its owner has gone.
    AbandonedQueue(#[serde(with = "NewVariant::<2>")] Owner, QueueId),
    /// The queues and exchanges of a virtual host whose effective policies may be out of date.
    Review(#[serde(with = "NewVariant::<2>")] Review),
    /// The effective policy of an exchange to which some policy applies.
    ExchangeRuling {
        /// The exchange's virtual host.
        #[serde(with = "NewVariant::<2>")]
        vhost: String,
        /// The exchange's name.
        exchange: String,
        /// Its effective policy.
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

    /// The order in which records are loaded. A record refers only to records of a lower rank.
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

/// What the catalog remembers of past changes to virtual hosts, users, permissions and limits.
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

/// One change to the set of records. An update removes the old record, exactly as it was put, and then puts the new
/// one.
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
    /// Calls `visit` with each record of the change, and with true if the record is put.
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
    /// The exchange's name.
    pub name: String,
    /// How it matches messages to bindings.
    pub kind: ExchangeKind,
    /// For a delayed exchange, the nodes of the hidden queue in which its messages wait. `kind` then says how they are
    /// routed once they are due.
    pub delay: Option<Home>,
    /// Only compared on a redeclare. Every exchange survives a restart.
    pub durable: bool,
    /// Whether it is deleted with the last binding of which it is the source.
    pub auto_delete: bool,
    /// Whether only other exchanges may send to it.
    pub internal: bool,
    /// All declared arguments, including unknown ones.
    pub arguments: Table,
}

impl ExchangeRecord {
    /// The exchange's type name.
    pub fn type_name(&self) -> &'static str {
        if self.delay.is_some() { DELAYED_TYPE } else { self.kind.name() }
    }
}

/// A queue. If it is deleted and declared again, the new queue has another id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is independent of the others")]
pub struct QueueRecord {
    /// Given by the catalog, counting up from 1.
    pub id: QueueId,
    /// Its virtual host.
    pub vhost: String,
    /// Its name within its virtual host.
    pub name: String,
    /// Compared on a redeclare. Every replicated queue survives a restart, durable or not.
    pub durable: bool,
    /// Whether it is deleted with its last consumer.
    pub auto_delete: bool,
    /// All declared arguments, including unknown ones.
    pub arguments: Table,
    /// The settings that its machine starts with. They never change, because a replica replays its log from them.
    pub settings: Box<Settings>,
    /// The nodes that hold it.
    pub home: Home,
    /// Whether clients can see it.
    pub role: Role,
    /// The queue is deleted and has released its name. It remains only to hand off what is in its outbox.
    pub draining: bool,
    /// The merged policies that apply to it.
    pub effective_policy: Arc<EffectivePolicy>,
    /// Rises whenever a policy changes the settings that the queue should have. At 0, `settings` are current.
    pub settings_revision: u64,
    /// A policy or an operator has made the queue hand off messages. This stays set, because those messages may still
    /// wait long after.
    pub expects_hand_offs: bool,
    /// How its replicas have moved since it was declared.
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

    /// Whether the queue may have, or come to have, messages to hand off to other queues.
    pub fn hands_off(&self) -> bool {
        self.role == Role::Delay || self.settings.dead_letters.is_some() || self.expects_hand_offs
    }

    /// Whether clients know it by its name.
    pub(super) fn is_visible(&self) -> bool {
        self.role == Role::Named && !self.draining
    }

    /// The type that it was declared with.
    pub fn queue_type(&self) -> QueueType {
        QueueType::of(&self.arguments)
    }

    /// The effective value of one of its arguments, given the policies.
    pub fn effective(&self, argument: &str) -> Option<&Value> {
        self.effective_policy.effective(argument, &self.arguments)
    }
}

/// A queue's declared type. Both types work alike. They differ in their defaults for priorities and
/// requeues, and in how policies apply.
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

    /// The type's name in `x-queue-type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }

    /// The name by which RabbitMQ knows the type internally. It appears in events and in some definitions files.
    pub fn long_name(self) -> &'static str {
        match self {
            Self::Classic => "rabbit_classic_queue",
            Self::Quorum => "rabbit_quorum_queue",
        }
    }

    /// Like [`Self::from_name`], but takes a [long name](Self::long_name) too.
    pub fn from_any_name(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum].into_iter().find(|it| [it.name(), it.long_name()].contains(&name))
    }

    /// The type of a queue with these arguments.
    pub fn of(arguments: &Table) -> Self {
        arguments.get(QUEUE_TYPE).and_then(Value::as_str).and_then(Self::from_name).unwrap_or_default()
    }
}

/// Whether a queue is a client's or a delayed exchange's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Clients know it by its name.
    Named,
    /// It is hidden, and holds the messages of the delayed exchange of the same name.
    Delay,
}

/// The nodes that hold a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    /// A Raft group on these nodes. The first is the preferred leader.
    Replicated(Vec<NodeId>),
    /// Only the node of its owner. This is an exclusive queue.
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
    /// The connection's number on that node.
    pub connection: u64,
}

impl Owner {
    /// Stands for a caller that is no connection, and so owns no queue.
    pub const NOBODY: Self = Self { origin: Origin { node: NodeId(0), boot: Boot(0) }, connection: 0 };
}

/// A binding from an exchange to a queue or another exchange. Bindings that differ in any field are distinct.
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
