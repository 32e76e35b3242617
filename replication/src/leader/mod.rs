//! A replica's side of the sessions. While it leads, it is its group's only writer; otherwise it points to who does.

mod background;
mod clock;
mod delivery;
mod delivery_limit;
mod entry_builder;
mod leadership;
mod settings_rate;

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::mpsc;
use warren_raft::{Group, GroupId, LeaderWatch, NodeId, Note};

pub(crate) use self::background::LeaderHandle;
pub(crate) use self::clock::Reading;
use self::leadership::Leader;
pub(crate) use self::settings_rate::SettingsRate;
use crate::context::NodeContext;
use crate::group_machine::{GroupMachine, to_raft_id};
use crate::protocol::{self, ToLeader, ToSession};

/// A host never stops draining it, and each session sends no more than its window before it is answered.
pub(crate) type Inbox = mpsc::UnboundedSender<(NodeId, Note)>;
pub(crate) type Notes = mpsc::UnboundedReceiver<(NodeId, Note)>;

pub(crate) fn inbox() -> (Inbox, Notes) {
    mpsc::unbounded_channel()
}

struct Host<S> {
    hub: Arc<NodeContext>,
    id: GroupId,
    group: Group,
    service: S,
    notes: Notes,
    watch: LeaderWatch,
    /// The nodes to tell when there is a new leader.
    waiting: BTreeSet<NodeId>,
}

/// Serves a group until its inbox is dropped.
pub(crate) async fn run<S: GroupMachine>(hub: Arc<NodeContext>, id: GroupId, group: Group, service: S, notes: Notes) {
    let watch = group.watch();
    let mut host = Host { hub, id, group, service, notes, watch, waiting: BTreeSet::new() };
    while host.serve().await.is_some() {}
}

impl<S: GroupMachine> Host<S> {
    /// Serves until the leader changes.
    async fn serve(&mut self) -> Option<()> {
        let me = self.hub.node.id();
        if let Some(proposer) = self.group.lead() {
            self.waiting.extend(self.service.listeners().into_iter().map(|origin| to_raft_id(origin.node)));
            for node in std::mem::take(&mut self.waiting) {
                self.redirect(node, me);
            }
            return Box::pin(Leader::new(self, proposer).run()).await;
        }
        let leader = self.group.leader().filter(|&leader| leader != me);
        self.waiting.iter().for_each(|&node| self.point_to(leader, node));
        loop {
            tokio::select! {
                biased;
                () = self.watch.changed() => return Some(()),
                note = self.notes.recv() => {
                    let (from, note) = note?;
                    let asks = match protocol::read::<ToLeader<S::Op>>(&self.hub, from, &note) {
                        // The leader may be able to read what this node cannot, and otherwise says so.
                        Some(ToLeader::Attach { .. }) | None => true,
                        // A session asks this only when the leader that it knows of has left it waiting.
                        Some(ToLeader::WhoLeads) => {
                            self.group.recheck_leader();
                            true
                        }
                        // A session stays attached while its queue is unloaded.
                        Some(ToLeader::Submit { .. }) => !self.waiting.contains(&from),
                        Some(ToLeader::Nudge) => false,
                    };
                    if asks {
                        // It stays on the list: it may know better than we do that this leader is gone.
                        self.waiting.insert(from);
                        self.point_to(leader, from);
                    }
                }
            }
        }
    }

    /// A leader without one may have been replaced, and must not call sessions away from its successor.
    fn has_quorum(&self) -> bool {
        let voters = self.group.replicas().into_iter().filter(|replica| replica.voter).map(|replica| replica.node);
        self.hub.view.borrow().has_quorum(voters)
    }

    fn point_to(&self, leader: Option<NodeId>, node: NodeId) {
        match leader {
            Some(leader) => self.redirect(node, leader),
            None => self.group.request_leader(),
        }
    }

    fn redirect(&self, node: NodeId, leader: NodeId) {
        self.hub.send(node, self.id, ToSession::<S::Outcome>::Redirect(leader).with(&self.hub.codec, Vec::new()));
    }
}
