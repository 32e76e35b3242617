//! What the root group does that no other group does: it decides the cluster's members, and renews the lease.

use std::collections::BTreeSet;

use warren_proto::peer::Applied;

use super::{GroupContext, ReplicaPhase};
use crate::GroupId;
use crate::log::record::Members;

impl GroupContext {
    /// The last index in this node's log of the root group, unless that log may lack entries that it once held.
    pub(crate) fn root_index(&self) -> Option<u64> {
        self.slot(GroupId::ROOT).filter(|root| root.phase() == ReplicaPhase::Ready)?;
        self.log.inspect(GroupId::ROOT, |root| Some(root.last_entry()?.index)).flatten()
    }

    /// Makes the root group's members the cluster's members, and its voters the lease's. Call it before the entry at
    /// `index`, which lists them, counts as applied.
    pub(crate) fn follow_root(&self, members: &Members, index: u64) {
        self.peers.change_membership(|membership| {
            membership.follow(index, members.all().map(|member| (member.node, members.votes(member))));
        });
        // Nobody waits for a node that is no member, so it must hold no lease.
        let voters = if members.on(self.id).is_some() {
            members.voters().map(|voter| voter.node).collect()
        } else {
            BTreeSet::new()
        };
        self.lease.send_modify(|lease| lease.set_voters(voters, index));
    }

    /// Waits until the root group has applied `index`, then tells how long the leases that this node has renewed can
    /// last.
    pub(crate) async fn await_root(&self, index: u64) -> Applied {
        let _ = self.lease.subscribe().wait_for(|lease| lease.has_applied(index)).await;
        Applied { lease_ms: self.peers.grants_left().collect() }
    }
}
