//! Adds a node to the cluster, or removes one. Each is one change to the root group, made by its leader.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use warren_proto::peer::{Request, request};

use crate::group::{GroupContext, MemberChangeError, MemberChangeGuard, leadership};
use crate::log::record::Members;
use crate::view::NodeInfo;
use crate::{GroupId, Member, NodeId, ReplicaId, View};

const REMOVE_LIMIT: Duration = Duration::from_secs(10);
const REMOVE_PAUSE: Duration = Duration::from_millis(50);

/// Makes a node a learner of the root group, if this node leads that group.
///
/// The error is a member that has the same name and may be alive: it is up, or it has not been down for long and the
/// new node does not have its address.
pub(crate) async fn admit(context: &GroupContext, node: NodeId, info: &NodeInfo) -> Result<(), Member> {
    let Some(root) = context.replica(GroupId::ROOT) else { return Ok(()) };
    let Ok(guard) = MemberChangeGuard::take(&root).await else { return Ok(()) };
    if guard.members.on(node).is_some() {
        return Ok(());
    }
    // This node may have been bound to a later format since it read the new node's hello.
    if info.protocol < context.identity.lock().format.0 {
        return Ok(());
    }
    let conflicts = |member: &&Member| {
        let is_gone = !member.up && (member.absent || member.address == info.address);
        member.name == info.name && !is_gone
    };
    let conflict = context.peers.with_view(|view| {
        let members = view.members().map(|(_, member)| member);
        members.filter(conflicts).max_by_key(|member| member.up).cloned()
    });
    if let Some(member) = conflict {
        return Err(member);
    }
    match guard.commit(guard.members.with_learner(node.into())).await {
        Ok(()) => context.peers.change_membership(|membership| membership.update_node_info(node, info)),
        Err(error) => tracing::debug!("cannot admit node {:?}: {error}", info.name),
    }
    Ok(())
}

/// Asks the root group's leader to remove a node. Returns whether this node has seen the removal in time.
pub(crate) async fn remove_node(context: &Arc<GroupContext>, node: NodeId) -> bool {
    let mut view = context.peers.view();
    let ask = |voter| {
        let request = Request { kind: Some(request::Kind::RemoveNode(node.0)), ..Request::default() };
        Some(context.peers.link(voter)?.call(request))
    };
    let keep_asking = async {
        loop {
            let voters: Vec<_> = context.peers.with_view(|view| view.voters().collect());
            // Only the leader can succeed, and the view shows when it has.
            let _ = tokio::join!(remove_as_leader(context, node), join_all(voters.into_iter().filter_map(ask)));
            sleep(REMOVE_PAUSE).await;
        }
    };
    tokio::select! {
        _ = view.wait_for(|view| view.member(node).is_none()) => true,
        () = context.peers.removed.cancelled() => node == context.id,
        _ = timeout(REMOVE_LIMIT, keep_asking) => false,
    }
}

/// Removes a node, if this node leads the root group. A leader cannot remove itself, so it only transfers its
/// leadership, and the caller asks again.
pub(crate) async fn remove_as_leader(context: &GroupContext, node: NodeId) -> Result<(), MemberChangeError> {
    let root = context.replica(GroupId::ROOT).ok_or(MemberChangeError::NotLeader)?;
    let mut guard = MemberChangeGuard::take(&root).await?;
    if guard.members.on(node).is_none() {
        return Err(MemberChangeError::NoSuchMember);
    }
    if node != context.id {
        if let Some(learner) = context.peers.with_view(|view| replacement_for(node, &guard.members, view)) {
            guard.commit(guard.members.with_voter(learner)).await?;
            guard.refresh();
        }
        return guard.commit(guard.members.without(node)).await;
    }
    let voters: Vec<_> = guard.members.voters().map(|voter| voter.node).collect();
    drop(guard);
    if leadership::transfer_leadership(&root, &voters).await {
        Ok(())
    } else {
        Err(MemberChangeError::Refused("no other voter has taken over the leadership".to_owned()))
    }
}

/// The learner that must become a voter before `node` is removed. Without it, three voters that are up would become
/// two, and the loss of either would be the loss of the majority.
fn replacement_for(node: NodeId, members: &Members, view: &View) -> Option<ReplicaId> {
    let leaves_two = members.voters().count() == 3 && members.voters().any(|voter| voter.node == node);
    let learner = members.learners.iter().copied().find(|learner| view.is_up(learner.node));
    learner.filter(|_| leaves_two && view.is_up(node))
}
