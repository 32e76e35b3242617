//! Why an operation did not go through.

use warren_machine::queue::Refusal;
use warren_raft::{NodeId, View};

/// No quorum answered within [`QUORUM_TIMEOUT`](crate::QUORUM_TIMEOUT). The operation may still take effect.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{subject} is unavailable: {cause}")]
pub struct Unavailable {
    subject: String,
    cause: String,
}

impl Unavailable {
    pub(crate) fn new(subject: &str, replicas: &[NodeId], view: &View) -> Self {
        let members = replicas.iter().filter_map(|&node| view.member(node));
        let mut missing: Vec<_> = members.filter(|member| !member.up).map(|member| member.name.as_str()).collect();
        missing.sort_unstable();
        let cause = match missing.as_slice() {
            [] => "its leader does not answer".to_owned(),
            [one] => format!("node {one} cannot be reached"),
            many => format!("nodes {} cannot be reached", many.join(", ")),
        };
        Self { subject: subject.to_owned(), cause }
    }

    /// A message to or from the group's leader could not be read.
    pub(crate) fn unreadable(subject: &str, leader: NodeId, view: &View) -> Self {
        let name = view.member(leader).map_or_else(|| leader.to_string(), |member| member.name.clone());
        let cause = format!("this node and its leader, on node {name}, cannot read each other's messages");
        Self { subject: subject.to_owned(), cause }
    }
}

/// Why an operation on a queue failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum QueueError {
    /// The queue has refused the operation.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The queue did not answer.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}
