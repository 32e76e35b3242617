//! Why the broker turns a client down.

use warren_machine::catalog::{self, Difference, Resource};
use warren_machine::{Value, queue};
use warren_replication::{QueueError, Unavailable, UpgradePending};

use super::error_text::{Subject, difference, lossy, text, type_name};
use super::{Denial, Problem};

/// A refusal, or a failure to reach the cluster. Its text is meant for the client.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it means")]
pub enum Error {
    #[error("vhost {0} not found")]
    NoVhost(String),
    #[error("no {0}")]
    NotFound(Subject),
    #[error(
        "cannot obtain exclusive access to locked {0}. It could be originally declared on another connection or the \
         exclusive property value does not match that of the original declaration."
    )]
    Locked(Subject),

    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("operation not permitted on the default exchange")]
    DefaultExchange,
    #[error("{kind} name '{name}' contains reserved prefix 'amq.*'")]
    ReservedName { kind: &'static str, name: String },
    #[error("deletion of system {0} not allowed")]
    SystemExchange(Subject),
    #[error("cannot publish to internal {0}")]
    InternalExchange(Subject),
    #[error("{0} in exclusive use")]
    ExclusiveUse(Subject),

    #[error("{0} in use")]
    InUse(Subject),
    #[error("{0} not empty")]
    NotEmpty(Subject),
    #[error("inequivalent arg '{field}' for {subject}: {detail}")]
    Inequivalent { subject: Subject, field: String, detail: String },
    #[error("invalid arg '{name}' for {subject}: {problem}")]
    InvalidArgument { subject: Subject, name: &'static str, problem: Problem },
    #[error("invalid type '{found}' for arg '{name}' in {subject}")]
    InvalidExchangeName { subject: Subject, name: &'static str, found: &'static str },
    #[error("Invalid x-match field value <<\"{0}\">>; expected all, any, all-with-x, or any-with-x")]
    InvalidMatchValue(String),
    #[error("Invalid x-match field type {} (value {}); expected longstr", type_name(.0), text(.0))]
    InvalidMatchType(Value),
    #[error("The binding key must be an integer: <<\"{0}\">>")]
    WeightNotANumber(String),
    #[error("The binding key must be greater than 0")]
    WeightNotPositive,
    #[error("hash-header and hash-property are mutually exclusive")]
    TwoThingsToHash,
    #[error("Unsupported property: {0}")]
    UnhashableProperty(String),
    #[error("Invalid argument, 'x-delayed-type' must be an existing exchange type")]
    InvalidDelayedType,
    #[error("Invalid argument, 'x-delayed-message' can't be used for 'x-delayed-type'")]
    DelayedTwice,
    #[error("unknown exchange type '{0}'")]
    UnknownExchangeType(String),
    #[error("{0} is not supported by this version of Warren")]
    Unsupported(String),
    #[error(transparent)]
    UpgradePending(#[from] UpgradePending),

    #[error("cannot declare queue '{queue}': queue limit in vhost '{vhost}' ({max}) is reached")]
    QueueLimit { queue: String, vhost: String, max: u64 },
    #[error("cannot declare delayed exchange '{exchange}': queue limit in vhost '{vhost}' ({max}) is reached")]
    DelayedExchangeLimit { exchange: String, vhost: String, max: u64 },
    #[error("Refusing to delete virtual host '{0}' because it is protected from deletion")]
    ProtectedVhost(String),
    #[error("user '{0}' not found")]
    NoUser(String),
    /// What an operator asked for makes no sense, for this reason.
    #[error("{0}")]
    Unacceptable(String),

    #[error("message size {size} is larger than configured max size {max}")]
    BodyTooLarge { size: u64, max: usize },
    #[error("user_id property set to '{claimed}' but authenticated user was '{user}'")]
    ForgedUser { claimed: String, user: String },
    #[error("invalid expiration '{expiration}': {problem}")]
    InvalidExpiration { expiration: String, problem: Problem },
    #[error("invalid message: {{unacceptable_type_in_header,\"{header}\",{found}}}")]
    InvalidHeader { header: &'static str, found: &'static str },
    #[error("fast reply consumer does not exist")]
    NoReplyConsumer,
    #[error("uncommitted transactions of this connection exceed {max} bytes")]
    TransactionTooLarge { max: usize },
    #[error("uncommitted transactions on this node exceed {max} bytes; try again")]
    TooMuchUncommitted { max: usize },
    #[error("channel is not transactional")]
    NoTransaction,
    #[error("partial tx completion")]
    PartialCommit,
    #[error("partial tx completion: {0} had requeued a delivery before this transaction acknowledged it")]
    StaleCommit(String),

    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("publishes are held up because {obstacle}; nodes out of reach: {missing}")]
    Stalled { obstacle: String, missing: String },
    #[error("a stored message is not in a format that this version of Warren reads")]
    UnreadableMessage,
    #[error("exclusive {0} was deleted while its node was out of reach")]
    ExclusiveQueueLost(Subject),
    #[error(
        "acknowledgements have not counted: {0} had requeued their deliveries, after a consumer time-out or while \
         this node was out of reach"
    )]
    StaleAcknowledgements(String),
    #[error("the cluster has seen a later start of this node")]
    Superseded,
}

/// The classes of [`Error`] that every protocol has a code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The virtual host does not exist.
    NoVhost,
    /// The client may not come in, or has reached a limit on its connections or channels.
    NotAdmitted,
    /// A queue or an exchange does not exist.
    NotFound,
    /// A queue belongs to another client.
    Locked,
    /// The client may not do this.
    Forbidden,
    /// The request is invalid, or is at odds with what exists.
    Invalid,
    /// The cluster has failed the client, which may fare better on another node.
    Failed,
    /// The cluster has taken away something that the client relies on.
    Evicted,
}

impl Error {
    /// The error's class. There is no wildcard arm: each new variant has to choose.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NoVhost(_) => ErrorKind::NoVhost,
            Self::Denied(denial) => denial.kind(),
            Self::NotFound(_) | Self::NoUser(_) => ErrorKind::NotFound,
            Self::Locked(_) => ErrorKind::Locked,
            Self::DefaultExchange
            | Self::ReservedName { .. }
            | Self::SystemExchange(_)
            | Self::InternalExchange(_)
            | Self::ExclusiveUse(_) => ErrorKind::Forbidden,
            Self::InUse(_)
            | Self::NotEmpty(_)
            | Self::Inequivalent { .. }
            | Self::InvalidArgument { .. }
            | Self::InvalidExchangeName { .. }
            | Self::WeightNotANumber(_)
            | Self::WeightNotPositive
            | Self::TwoThingsToHash
            | Self::UnhashableProperty(_)
            | Self::InvalidDelayedType
            | Self::DelayedTwice
            | Self::InvalidMatchValue(_)
            | Self::InvalidMatchType(_)
            | Self::UnknownExchangeType(_)
            | Self::Unsupported(_)
            | Self::UpgradePending(_)
            | Self::QueueLimit { .. }
            | Self::DelayedExchangeLimit { .. }
            | Self::ProtectedVhost(_)
            | Self::Unacceptable(_)
            | Self::BodyTooLarge { .. }
            | Self::ForgedUser { .. }
            | Self::InvalidExpiration { .. }
            | Self::InvalidHeader { .. }
            | Self::NoReplyConsumer
            | Self::TransactionTooLarge { .. }
            | Self::TooMuchUncommitted { .. }
            | Self::NoTransaction
            | Self::StaleCommit(_)
            | Self::PartialCommit => ErrorKind::Invalid,
            Self::Unavailable(_) | Self::Stalled { .. } | Self::UnreadableMessage => ErrorKind::Failed,
            Self::ExclusiveQueueLost(_) | Self::StaleAcknowledgements(_) | Self::Superseded => ErrorKind::Evicted,
        }
    }

    pub(super) fn from_catalog(vhost: &str, refusal: catalog::Refusal) -> Self {
        use catalog::Refusal;
        let subject = |resource| Subject { vhost: vhost.to_owned(), resource };
        let exchange_subject = |exchange| subject(Resource::Exchange(exchange));
        match refusal {
            Refusal::NoVhost => Self::NoVhost(vhost.to_owned()),
            Refusal::NotFound(resource) => Self::NotFound(subject(resource)),
            Refusal::Locked { queue } => Self::Locked(subject(Resource::Queue(queue))),
            Refusal::OwnerGone => Self::Superseded,
            Refusal::Inequivalent(found) => {
                let Difference { resource, field, received, current } = *found;
                let detail = difference(received.as_ref(), current.as_ref());
                Self::Inequivalent { subject: subject(resource), field, detail }
            }
            Refusal::DefaultExchange => Self::DefaultExchange,
            Refusal::ReservedName { exchange } => Self::ReservedName { kind: "exchange", name: exchange },
            Refusal::SystemExchange { exchange } => Self::SystemExchange(exchange_subject(exchange)),
            Refusal::ExchangeInUse { exchange } => Self::InUse(exchange_subject(exchange)),
            Refusal::InternalExchange { exchange } => Self::InternalExchange(exchange_subject(exchange)),
            Refusal::InvalidAlternate { exchange, value } => Self::InvalidExchangeName {
                subject: exchange_subject(exchange),
                name: catalog::ALTERNATE_EXCHANGE,
                found: type_name(&value),
            },
            Refusal::InvalidMatch(value @ Value::Text(_)) => Self::InvalidMatchValue(text(&value)),
            Refusal::InvalidMatch(value) => Self::InvalidMatchType(value),
            Refusal::WeightNotANumber(key) => Self::WeightNotANumber(lossy(&key)),
            Refusal::WeightNotPositive => Self::WeightNotPositive,
            Refusal::QueueLimit { queue, max } => Self::QueueLimit { queue, vhost: vhost.to_owned(), max },
            Refusal::DelayedExchangeLimit { exchange, max } => {
                Self::DelayedExchangeLimit { exchange, vhost: vhost.to_owned(), max }
            }
            Refusal::PoliciesTooCostly => Self::invalid(format_args!(
                "matching a name against all policies of vhost '{vhost}' would take too long; \
                 delete some, or simplify their patterns"
            )),
            Refusal::ProtectedVhost => Self::ProtectedVhost(vhost.to_owned()),
            Refusal::NoUser(name) => Self::NoUser(name),
            Refusal::InBatch { refusal, .. } => Self::from_catalog(vhost, *refusal),
        }
    }

    pub(super) fn from_queue(queue: Subject, error: QueueError) -> Self {
        use queue::Refusal;
        match error {
            QueueError::Refused(Refusal::Gone) => Self::NotFound(queue),
            QueueError::Refused(Refusal::ExclusiveUse) => Self::ExclusiveUse(queue),
            QueueError::Refused(Refusal::NotEmpty) => Self::NotEmpty(queue),
            QueueError::Refused(Refusal::Full) => Self::PartialCommit,
            QueueError::Refused(Refusal::Stale) => Self::StaleCommit(queue.to_string()),
            QueueError::Refused(Refusal::InUse) => Self::InUse(queue),
            QueueError::Refused(Refusal::TryAgain) => unreachable!("a queue's handle tries again by itself"),
            QueueError::Unavailable(unavailable) => Self::Unavailable(unavailable),
        }
    }
}
