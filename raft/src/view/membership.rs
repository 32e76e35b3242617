//! The list of the cluster's members, as it is stored and sent.
//!
//! The members of the root group are the members of the cluster. A node learns of them from its own copy of that group,
//! or sooner from any node's hello. Both show only committed entries, so the list with the later index is always right.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use warren_proto::peer as wire;

use super::VOTERS_MAX;
use crate::NodeId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// The entry of the root group that lists these members.
    pub(crate) index: u64,
    pub(crate) nodes: BTreeMap<NodeId, NodeInfo>,
}

/// What is remembered of a node. [`Member`](crate::Member) describes the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeInfo {
    pub(crate) name: String,
    pub(crate) zone: Option<String>,
    pub(crate) boot: u64,
    pub(crate) protocol: u32,
    pub(crate) joined: u64,
    pub(crate) voter: bool,
    pub(crate) address: Option<SocketAddr>,
}

impl Membership {
    /// The initial membership. The nodes with the lowest ids vote, up to [`VOTERS_MAX`].
    pub(crate) fn bootstrapped_by(initial_members: impl IntoIterator<Item = (NodeId, NodeInfo)>) -> Self {
        let mut nodes: BTreeMap<_, _> = initial_members.into_iter().collect();
        for (rank, info) in nodes.values_mut().enumerate() {
            info.joined = 0;
            info.voter = rank < VOTERS_MAX;
        }
        Self { index: 0, nodes }
    }

    /// Replaces the members with those of the entry at `index`, each with whether it votes, unless a later entry is
    /// known.
    pub(crate) fn follow(&mut self, index: u64, members: impl Iterator<Item = (NodeId, bool)>) {
        if index > self.index {
            let mut known = std::mem::take(&mut self.nodes);
            let unknown = |node: NodeId| NodeInfo { name: node.to_string(), joined: index, ..NodeInfo::default() };
            let info =
                |(node, voter)| (node, NodeInfo { voter, ..known.remove(&node).unwrap_or_else(|| unknown(node)) });
            self.index = index;
            self.nodes = members.map(info).collect();
        }
    }

    /// Merges in the membership that another node has.
    pub(crate) fn merge(&mut self, theirs: &Self) {
        self.follow(theirs.index, theirs.nodes.iter().map(|(&node, info)| (node, info.voter)));
        for (node, info) in &theirs.nodes {
            self.update_node_info(*node, info);
            self.nodes.entry(*node).and_modify(|ours| ours.joined = ours.joined.min(info.joined));
        }
    }

    /// Records what a member has said of itself, unless the same boot or a later one is known already.
    pub(crate) fn update_node_info(&mut self, node: NodeId, info: &NodeInfo) {
        if let Some(ours) = self.nodes.get_mut(&node).filter(|ours| ours.boot < info.boot) {
            let address = ours.address.or(info.address);
            *ours = NodeInfo { joined: ours.joined, voter: ours.voter, address, ..info.clone() };
        }
    }

    pub(crate) fn read(hello: &wire::Hello) -> Self {
        let nodes = hello.membership.iter().map(|info| (NodeId(info.node), NodeInfo::read(info))).collect();
        Self { index: hello.membership_index, nodes }
    }

    pub(crate) fn write(&self, hello: &mut wire::Hello) {
        hello.membership = self.nodes.iter().map(|(&node, info)| info.write(node)).collect();
        hello.membership_index = self.index;
    }
}

impl NodeInfo {
    pub(crate) fn read(info: &wire::NodeInfo) -> Self {
        let wire::NodeInfo { name, zone, boot, protocol, joined, voter, address, .. } = info.clone();
        Self { name, zone, boot, protocol, joined, voter, address: address.and_then(|address| address.parse().ok()) }
    }

    pub(crate) fn write(&self, node: NodeId) -> wire::NodeInfo {
        let Self { name, zone, boot, protocol, joined, voter, address } = self.clone();
        let address = address.map(|address| address.to_string());
        wire::NodeInfo { node: node.0, name, zone, boot, protocol, joined, voter, address }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info(name: &str, boot: u64) -> NodeInfo {
        NodeInfo { name: name.to_owned(), boot, ..NodeInfo::default() }
    }

    #[test]
    fn two_nodes_end_up_alike_whichever_knew_what() {
        let mut stale = Membership::bootstrapped_by([(NodeId(1), info("a", 1)), (NodeId(2), info("b", 1))]);
        let mut fresh = stale.clone();
        stale.update_node_info(NodeId(1), &info("renamed", 2));
        fresh.follow(5, [(NodeId(1), true), (NodeId(2), true), (NodeId(3), false)].into_iter());
        fresh.update_node_info(NodeId(3), &info("b", 1));
        fresh.follow(9, [(NodeId(1), true), (NodeId(3), true)].into_iter());

        fresh.merge(&stale);
        stale.merge(&fresh);

        assert_eq!(stale, fresh);
        let nodes: Vec<_> = stale.nodes.values().map(|info| (info.name.as_str(), info.joined, info.voter)).collect();
        assert_eq!(nodes, [("renamed", 0, true), ("b", 5, true)]);
    }
}
