//! A replica's side of the sessions. While the replica leads, it is its group's only writer. Otherwise it redirects the
//! sessions to the leader.
//!
//! [`run`] switches between those two roles. `leadership` is the leader's loop: it gathers operations in
//! `entry_builder`, stamps each entry by `clock`, proposes it, and reports the outcomes. `delivery` sends the
//! deliveries to each session, within `delivery_permit`. `queries` are answered without an entry. `background` runs
//! a queue's hand-offs beside the leader, and `settings_rate` spreads out policy changes. `group_machine` is the trait
//! through which all of them use the catalog or a queue.

mod background;
mod clock;
mod delivery;
mod delivery_permit;
mod entry_builder;
mod group_machine;
mod leadership;
mod queries;
mod settings_rate;

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::mpsc;
use warren_machine::queue::Counts;
use warren_raft::{Group, GroupId, LeaderWatch, NodeId, PeerMessage, Proposer};

pub(crate) use self::background::LeaderHandle;
pub(crate) use self::clock::Reading;
pub(crate) use self::group_machine::{Cleanup, GroupMachine, Prerequisites, ReportMark};
use self::leadership::Leader;
pub(crate) use self::settings_rate::SettingsRate;
use crate::context::NodeContext;
use crate::ids::to_raft_id;
use crate::protocol::{self, QueryId, ToLeader, ToSession};

/// Takes the sessions' messages for one replica. The channel needs no limit of its own: the replica never stops
/// draining it, and each session sends no more than its window before it is answered.
pub(crate) type Inbox = mpsc::UnboundedSender<(NodeId, PeerMessage)>;
pub(crate) type InboxReceiver = mpsc::UnboundedReceiver<(NodeId, PeerMessage)>;

pub(crate) fn inbox() -> (Inbox, InboxReceiver) {
    mpsc::unbounded_channel()
}

/// Serves the sessions of one group on one replica, whether that leads or follows.
struct GroupServer<M> {
    context: Arc<NodeContext>,
    settings_rate: Arc<SettingsRate>,
    id: GroupId,
    group: Group,
    machine: M,
    messages: InboxReceiver,
    watch: LeaderWatch,
    /// The nodes to tell when there is a new leader.
    waiting: BTreeSet<NodeId>,
}

/// Why a replica has stopped leading or following.
#[derive(PartialEq)]
enum RoleEnd {
    /// The leader may be another one now.
    LeaderChanged,
    /// The replica is being deleted or replaced.
    InboxClosed,
}

/// Serves a group until its inbox is dropped.
pub(crate) async fn run<M: GroupMachine>(
    context: Arc<NodeContext>,
    settings_rate: Arc<SettingsRate>,
    id: GroupId,
    group: Group,
    machine: M,
    messages: InboxReceiver,
) {
    let watch = group.watch();
    let waiting = BTreeSet::new();
    let mut server = GroupServer { context, settings_rate, id, group, machine, messages, watch, waiting };
    loop {
        let end = match server.group.lead() {
            Some(proposer) => server.lead(proposer).await,
            None => server.follow().await,
        };
        if end == RoleEnd::InboxClosed {
            return;
        }
    }
}

impl<M: GroupMachine> GroupServer<M> {
    /// Tells the sessions that this node leads, and then serves them.
    async fn lead(&mut self, proposer: Proposer) -> RoleEnd {
        self.waiting.extend(self.machine.sessions().into_iter().map(|origin| to_raft_id(origin.node)));
        for node in std::mem::take(&mut self.waiting) {
            self.redirect(node, self.context.node.id());
        }
        // Boxed, so that followers do not pay for the size of a leader.
        Box::pin(Leader::new(self, proposer).run()).await
    }

    /// Points the sessions to the leader.
    async fn follow(&mut self) -> RoleEnd {
        let leader = self.group.leader().filter(|&leader| leader != self.context.node.id());
        for &node in &self.waiting {
            self.point_to(leader, node);
        }
        loop {
            tokio::select! {
                biased;
                () = self.watch.changed() => return RoleEnd::LeaderChanged,
                received = self.messages.recv() => {
                    let Some((from, message)) = received else { return RoleEnd::InboxClosed };
                    self.receive_as_follower(leader, from, &message);
                }
            }
        }
    }

    fn receive_as_follower(&mut self, leader: Option<NodeId>, from: NodeId, message: &PeerMessage) {
        let needs_redirect = match protocol::read::<ToLeader<M::Op>>(&self.context, from, message) {
            // The leader may be able to decode what this node cannot, and otherwise says so.
            Some(ToLeader::Attach { .. }) | None => true,
            // A session asks this only when the leader that it knows of has left it waiting.
            Some(ToLeader::WhoLeads) => {
                self.group.recheck_leader();
                true
            }
            // A session stays attached while its queue is unloaded, so its first message may be a submit.
            Some(ToLeader::Submit { .. }) => !self.waiting.contains(&from),
            Some(ToLeader::Nudge) => false,
            Some(ToLeader::Count(query)) => return self.send_counts(from, query, None),
        };
        if needs_redirect {
            // The node stays on the list, since it may already know that this leader is gone.
            self.waiting.insert(from);
            self.point_to(leader, from);
        }
    }

    /// A leader without a quorum may have been replaced, and must not call sessions away from its successor.
    fn has_quorum(&self) -> bool {
        let voters = self.group.replicas().into_iter().filter(|replica| replica.voter).map(|replica| replica.node);
        self.context.view.borrow().has_quorum(voters)
    }

    fn point_to(&self, leader: Option<NodeId>, node: NodeId) {
        match leader {
            Some(leader) => self.redirect(node, leader),
            None => self.group.request_leader(),
        }
    }

    fn send_counts(&self, node: NodeId, query: QueryId, counts: Option<Counts>) {
        let answer = ToSession::<M::Outcome>::Counts(query, counts);
        self.context.send(node, self.id, answer.encode(&self.context.codec, Vec::new()));
    }

    fn redirect(&self, node: NodeId, leader: NodeId) {
        self.context.send(
            node,
            self.id,
            ToSession::<M::Outcome>::Redirect(leader).encode(&self.context.codec, Vec::new()),
        );
    }
}
