//! Adds nodes to the cluster and removes them.
//!
//! The members of the root group are the members of the cluster. So `change` adds or removes a node by changing that
//! group, on its leader. Every node then learns the new list, and `persist` stores it in the identity file, or stops a
//! node that is no longer listed. The list itself is [`Membership`](crate::view::Membership).

mod change;
mod persist;

pub(crate) use self::change::{admit, remove_as_leader, remove_node};
pub(crate) use self::persist::persist;
