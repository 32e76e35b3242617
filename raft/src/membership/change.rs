//! Taking a node into the cluster, and out of it. Each is one change to the root group, made by its leader.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use warren_proto::peer::{Request, request};

use crate::group::{GroupContext, MemberChangeGuard, leadership};
use crate::view::NodeInfo;
use crate::{GroupId, Member, NodeId};

const REMOVE_LIMIT: Duration = Duration::from_secs(10);
const REMOVE_PAUSE: Duration = Duration::from_millis(50);

/// Makes a node a learner, if this one leads. The error is a member that has the same name and may be alive: it has
/// not been down for long, and the newcomer does not have its address.
pub(crate) async fn admit(context: &GroupContext, node: NodeId, info: &NodeInfo) -> Result<(), Member> {
    let Some(root) = context.replica(GroupId::ROOT) else { return Ok(()) };
    let Some(guard) = MemberChangeGuard::take(&root).await.filter(|guard| guard.members.on(node).is_none()) else {
        return Ok(());
    };
    // This node may have been bound to a later format since it read the newcomer's hello.
    if info.protocol < context.identity.lock().format.0 {
        return Ok(());
    }
    let may_live = |it: &&Member| it.name == info.name && (it.up || !(it.absent || it.address == info.address));
    let same_name = context
        .peers
        .with_view(|view| view.members().map(|(_, it)| it).filter(may_live).max_by_key(|it| it.up).cloned());
    same_name.map_or(Ok(()), Err)?;
    if guard.commit(guard.members.with_learner(node.into())).await.is_some() {
        context.peers.change_membership(|membership| membership.introduce(node, info));
    }
    Ok(())
}

/// Has the leader remove a node, and tells whether this one has seen that happen in time.
pub(crate) async fn remove_node(context: &Arc<GroupContext>, node: NodeId) -> bool {
    let mut view = context.peers.view();
    let ask = |voter| {
        let request = Request { kind: Some(request::Kind::RemoveNode(node.0)), ..Request::default() };
        Some(context.peers.link(voter)?.call(request))
    };
    let keep_asking = async {
        loop {
            let voters: Vec<_> = context.peers.with_view(|view| view.voters().collect());
            tokio::join!(remove_as_leader(context, node), join_all(voters.into_iter().filter_map(ask)));
            sleep(REMOVE_PAUSE).await;
        }
    };
    tokio::select! {
        _ = view.wait_for(|view| view.member(node).is_none()) => true,
        () = context.peers.removed.cancelled() => node == context.id,
        _ = timeout(REMOVE_LIMIT, keep_asking) => false,
    }
}

/// Removes a node, if this one leads. If that is this node, it only hands over.
pub(crate) async fn remove_as_leader(context: &GroupContext, node: NodeId) -> Option<()> {
    let root = context.replica(GroupId::ROOT)?;
    let guard = MemberChangeGuard::take(&root).await.filter(|guard| guard.members.on(node).is_some())?;
    if node != context.id {
        return guard.commit(guard.members.without(node)).await;
    }
    let voters: Vec<_> = guard.members.voters().map(|voter| voter.node).collect();
    drop(guard);
    leadership::transfer_leadership(&root, &voters).await.then_some(())
}
