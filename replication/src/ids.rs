//! Converts between the two `NodeId` types. Raft and the state machines each have one, since neither knows the other.

/// A node as Raft names it.
pub(crate) fn to_raft_id(node: warren_machine::NodeId) -> warren_raft::NodeId {
    warren_raft::NodeId(node.0)
}

/// A node as the state machines name it.
pub(crate) fn to_machine_id(node: warren_raft::NodeId) -> warren_machine::NodeId {
    warren_machine::NodeId(node.0)
}
