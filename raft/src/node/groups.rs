//! Opening, finding and removing this node's groups.

use std::io;

use bytes::Bytes;

use crate::group::{self, Local, ReplicaSlot};
use crate::log::record::{Change, InitialState};
use crate::{Group, GroupId, Machine, Node, NodeId};

impl Node {
    /// Starts this node's replica of a group.
    ///
    /// If the log does not have the group yet, and this node is among `initial_members`, the group is new: those nodes
    /// are its members, and the first of them leads first. If this node is not among them, the replica is empty, and
    /// waits for target members that include it. A node that has once removed a group must never again be given as an
    /// initial member.
    pub async fn open(&self, id: GroupId, initial_members: &[NodeId], machine: Box<dyn Machine>) -> io::Result<Group> {
        ReplicaSlot::open(&self.groups, id, initial_members, machine).await.map(Group::from)
    }

    /// Starts this node's replica of the root group.
    pub async fn open_root(&self, machine: Box<dyn Machine>) -> io::Result<Group> {
        let initial_members = self.identity.lock().initial_members.clone();
        self.open(GroupId::ROOT, &initial_members, machine).await
    }

    /// This node's replica of a group, if it has been opened.
    pub fn group(&self, id: GroupId) -> Option<Group> {
        self.groups.slot(id).map(Group::from)
    }

    /// The groups that this node leads, local ones aside.
    pub fn led(&self) -> Vec<GroupId> {
        self.groups
            .all_replicas()
            .iter()
            .filter(|replica| replica.is_established_leader())
            .map(|replica| replica.slot.group)
            .collect()
    }

    /// Starts a group that has no replicas, waits for no sync, and ends with this process.
    pub fn open_local(&self, id: GroupId, machine: Box<dyn Machine>) -> Group {
        Local::open(&self.groups, id, machine).into()
    }

    /// The groups that the log holds data of.
    pub fn stored_groups(&self) -> Vec<GroupId> {
        self.log.groups()
    }

    /// Stops a group and frees all its data.
    pub async fn remove(&self, id: GroupId) {
        group::remove(&self.groups, id).await;
    }

    /// The summary that was left when the replica was unloaded, if nothing has changed since.
    pub fn summary(&self, id: GroupId) -> Option<Box<[u8]>> {
        self.log.inspect(id, |stored| stored.summary.clone())?
    }

    /// Creates a group as [`Self::open`] would, but unloaded. Does nothing, and returns false, unless the group is new.
    pub fn bootstrap_unloaded(&self, id: GroupId, initial_members: &[NodeId], summary: Vec<u8>) -> bool {
        let is_new = self.log.inspect(id, |_| ()).is_none() && !self.identity.lock().may_have_forgotten(id);
        if !is_new {
            return false;
        }
        let Some(initial_state) = InitialState::among(initial_members, self.id, usize::MAX) else { return false };
        self.log.add(id, Change::Create(initial_state), Bytes::new());
        self.log.add(id, Change::Summary(summary.into()), Bytes::new());
        // Without a lease this node may be catching up with the root group, and others may have started the group long
        // ago.
        if initial_members[0] == self.id && self.has_lease() {
            self.groups.resumable.insert(id);
        }
        true
    }
}
