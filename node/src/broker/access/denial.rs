//! The errors for an operation that a user may not do. The texts are RabbitMQ's, because clients match on them.

use warren_machine::catalog::Right;

use crate::broker::{ErrorKind, Subject};

/// A missing permission, a limit that is reached, or a user or virtual host that has been deleted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it means")]
pub enum Denial {
    #[error("access to vhost '{vhost}' refused for user '{user}'")]
    Vhost { vhost: String, user: String },
    #[error("{} access to {subject} refused for user '{user}'", name(*right))]
    Resource { right: Right, subject: Subject, user: String },
    #[error("{} access to topic '{key}' in {exchange} refused for user '{user}'", name(*right))]
    Topic { right: Right, key: String, exchange: Subject, user: String },
    #[error("a policy with '{key}' is refused for user '{user}': {problem}")]
    Policy { key: &'static str, user: String, problem: String },
    #[error("access to events refused for user '{user}': they cover all virtual hosts, and need the tag 'monitoring'")]
    Events { user: String },

    #[error("access to vhost '{vhost}' refused for user '{user}': connection limit ({max}) is reached")]
    VhostConnections { vhost: String, user: String, max: u64 },
    #[error("connection refused for user '{user}': user connection limit ({max}) is reached")]
    UserConnections { user: String, max: u64 },
    #[error("number of channels opened for user '{user}' has reached the maximum allowed user limit of ({max})")]
    UserChannels { user: String, max: u64 },

    #[error("user '{0}' is deleted")]
    UserDeleted(String),
    #[error("vhost '{0}' is deleted")]
    VhostDeleted(String),
}

impl Denial {
    pub(in crate::broker) fn kind(&self) -> ErrorKind {
        match self {
            Self::Resource { .. } | Self::Topic { .. } | Self::Policy { .. } | Self::Events { .. } => {
                ErrorKind::Forbidden
            }
            Self::Vhost { .. }
            | Self::VhostConnections { .. }
            | Self::UserConnections { .. }
            | Self::UserChannels { .. } => ErrorKind::NotAdmitted,
            Self::UserDeleted(_) | Self::VhostDeleted(_) => ErrorKind::Evicted,
        }
    }
}

fn name(right: Right) -> &'static str {
    match right {
        Right::Configure => "configure",
        Right::Write => "write",
        Right::Read => "read",
    }
}
