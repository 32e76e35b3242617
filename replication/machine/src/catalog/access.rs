//! Who may do what, and where: virtual hosts, users, permissions and limits.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Pattern, PatternError, QueueType};

/// Counts the changes to virtual hosts, users, permissions and limits. A cached access check is valid while it is
/// unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Revision(pub u64);

/// A virtual host's own properties, without its contents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostRecord {
    /// Its name.
    pub name: String,
    /// The revision at which it was created, which tells it from an earlier virtual host of the same name.
    pub since: Revision,
    /// Free text for operators.
    pub description: String,
    /// Labels for operators.
    pub tags: Vec<String>,
    /// The type of queues that are declared without one.
    pub default_queue_type: Option<QueueType>,
    /// Whether its publishes and deliveries are copied to its trace exchange.
    pub tracing: bool,
    /// Whether deleting it is refused.
    pub protected: bool,
    /// The limits on its connections and its queues.
    pub limits: Limits,
}

/// Creates a virtual host or changes it. The fields are those of [`VhostRecord`], and `None` leaves one as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the record explains them")]
pub struct VhostUpdate {
    pub name: String,
    pub description: Option<String>,
    pub tags: Option<Vec<String>>,
    pub default_queue_type: Option<QueueType>,
    pub tracing: Option<bool>,
    pub protected: Option<bool>,
}

impl VhostUpdate {
    pub(super) fn applied_to(self, old: VhostRecord) -> VhostRecord {
        VhostRecord {
            name: self.name,
            description: self.description.unwrap_or(old.description),
            tags: self.tags.unwrap_or(old.tags),
            default_queue_type: self.default_queue_type.or(old.default_queue_type),
            tracing: self.tracing.unwrap_or(old.tracing),
            protected: self.protected.unwrap_or(old.protected),
            ..old
        }
    }
}

/// Someone who may log in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserRecord {
    /// Their name.
    pub name: String,
    /// The revision at which the user was created, which tells them from an earlier user of the same name.
    pub since: Revision,
    /// With `None`, the user cannot log in with any password.
    pub password: Option<PasswordHash>,
    /// Some of these give access to the management API.
    pub tags: Vec<String>,
    /// The limits on their connections and their channels.
    pub limits: Limits,
}

/// Creates a user or changes them. The fields are those of [`UserRecord`], and `None` leaves one as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the record explains them")]
pub struct UserUpdate {
    pub name: String,
    pub password: Option<Option<PasswordHash>>,
    pub tags: Option<Vec<String>>,
}

impl UserUpdate {
    pub(super) fn applied_to(self, old: UserRecord) -> UserRecord {
        let password = self.password.unwrap_or(old.password);
        let tags = self.tags.unwrap_or(old.tags);
        UserRecord { name: self.name, password, tags, ..old }
    }
}

/// What a password is checked against. The catalog only stores it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    /// The name of the algorithm.
    pub algorithm: String,
    /// The salt and the hash.
    pub hash: Vec<u8>,
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PasswordHash").field("algorithm", &self.algorithm).finish_non_exhaustive()
    }
}

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    /// The connections of a virtual host or a user.
    Connections,
    /// The channels of a user.
    Channels,
    /// The queues of a virtual host.
    Queues,
}

impl Limit {
    /// The limit's name in the API.
    pub fn name(self) -> &'static str {
        match self {
            Self::Connections => "max-connections",
            Self::Channels => "max-channels",
            Self::Queues => "max-queues",
        }
    }
}

/// The virtual host or the user that a limit applies to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LimitScope {
    /// A virtual host.
    Vhost(String),
    /// A user.
    User(String),
}

/// The limits that have been set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits(BTreeMap<Limit, i64>);

impl Limits {
    /// The limit's value, or `None` if there is no limit.
    pub fn get(&self, limit: Limit) -> Option<u64> {
        self.0.get(&limit).and_then(|&value| value.try_into().ok())
    }

    /// The limits as they were set. A negative value means no limit.
    pub fn iter(&self) -> impl Iterator<Item = (Limit, i64)> {
        self.0.iter().map(|(&limit, &value)| (limit, value))
    }

    /// Whether no limit has been set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn with(&self, limit: Limit, value: Option<i64>) -> Self {
        let others = self.iter().filter(|&(other, _)| other != limit);
        Self(others.chain(value.map(|value| (limit, value))).collect())
    }
}

/// What can be done to a queue or an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Right {
    /// Declaring and deleting it.
    Configure,
    /// Sending messages into it.
    Write,
    /// Taking messages out of it.
    Read,
}

/// Lets a user into a virtual host, and says which names they may use there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permission {
    /// The user.
    pub user: String,
    /// The virtual host.
    pub vhost: String,
    /// The names on which they have [`Right::Configure`].
    pub configure: Pattern,
    /// The names on which they have [`Right::Write`].
    pub write: Pattern,
    /// The names on which they have [`Right::Read`].
    pub read: Pattern,
}

impl Permission {
    /// Every right on every name.
    pub fn full(user: &str, vhost: &str) -> Self {
        let [configure, write, read] = std::array::from_fn(|_| Pattern::anything());
        Self { user: user.to_owned(), vhost: vhost.to_owned(), configure, write, read }
    }

    /// Whether the permission gives this right on the queue or exchange of this name.
    pub fn allows(&self, right: Right, name: &str) -> bool {
        let pattern = match right {
            Right::Configure => &self.configure,
            Right::Write => &self.write,
            Right::Read => &self.read,
        };
        grants(pattern, name.as_bytes())
    }
}

/// Restricts the routing keys that a user may use on one topic exchange. A user without one may use any key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPermission {
    /// The user.
    pub user: String,
    /// The exchange's virtual host.
    pub vhost: String,
    /// The exchange, which need not exist.
    pub exchange: String,
    /// The routing keys that they may publish with.
    pub write: Pattern,
    /// The keys that they may bind with.
    pub read: Pattern,
}

impl TopicPermission {
    /// Parses the pattern of a topic permission, in which `{username}` and `{vhost}` stand for those names.
    pub fn pattern(source: &str, user: &str, vhost: &str) -> Result<Pattern, PatternError> {
        Pattern::with_variables(source, &[("username", user), ("vhost", vhost)])
    }

    /// Whether the permission gives this right with this routing key.
    pub fn allows(&self, right: Right, key: &[u8]) -> bool {
        match right {
            Right::Configure => false,
            Right::Write => grants(&self.write, key),
            Right::Read => grants(&self.read, key),
        }
    }
}

/// As a regular expression the empty pattern matches everything, but in a permission it means "nothing".
fn grants(pattern: &Pattern, name: &[u8]) -> bool {
    !pattern.as_str().is_empty() && pattern.matches(name)
}
