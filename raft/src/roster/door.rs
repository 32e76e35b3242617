//! Taking a node into the cluster, and out of it. Each is one change to the root group, made by its leader.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use warren_proto::peer::{Request, request};

use super::Card;
use crate::group::Charge;
use crate::shared::Core;
use crate::{GroupId, Member, NodeId, election};

const EXPEL_LIMIT: Duration = Duration::from_secs(10);
const EXPEL_PAUSE: Duration = Duration::from_millis(50);

/// Makes a node a learner, if this one leads. The error is a member that has the same name and may be alive: it has
/// not been down for long, and the newcomer does not have its address.
pub(crate) async fn admit(core: &Core, node: NodeId, card: &Card) -> Result<(), Member> {
    let Some(root) = core.replica(GroupId::ROOT) else { return Ok(()) };
    let Some(charge) = Charge::take(&root).await.filter(|charge| charge.members.on(node).is_none()) else {
        return Ok(());
    };
    // This node may have been bound to a later format since it read the newcomer's hello.
    if card.protocol < core.identity.lock().format.0 {
        return Ok(());
    }
    let may_live = |it: &&Member| it.name == card.name && (it.up || !(it.absent || it.address == card.address));
    let namesakes =
        core.peers.look(|view| view.members().map(|(_, it)| it).filter(may_live).max_by_key(|it| it.up).cloned());
    namesakes.map_or(Ok(()), Err)?;
    if charge.commit(charge.members.with_learner(node.into())).await.is_some() {
        core.peers.revise(|roster| roster.introduce(node, card));
    }
    Ok(())
}

/// Has the leader remove a node, and tells whether this one has seen that happen in time.
pub(crate) async fn remove_node(core: &Arc<Core>, node: NodeId) -> bool {
    let mut view = core.peers.view();
    let ask = |voter| {
        let request = Request { kind: Some(request::Kind::Expel(node.0)), ..Request::default() };
        Some(core.peers.link(voter)?.ask(request))
    };
    let insist = async {
        loop {
            let voters: Vec<_> = core.peers.look(|view| view.voters().collect());
            tokio::join!(strike(core, node), join_all(voters.into_iter().filter_map(ask)));
            sleep(EXPEL_PAUSE).await;
        }
    };
    tokio::select! {
        _ = view.wait_for(|view| view.member(node).is_none()) => true,
        () = core.peers.expelled.cancelled() => node == core.id,
        _ = timeout(EXPEL_LIMIT, insist) => false,
    }
}

/// Removes a node, if this one leads. If that is this node, it only hands over.
pub(crate) async fn strike(core: &Core, node: NodeId) -> Option<()> {
    let root = core.replica(GroupId::ROOT)?;
    let charge = Charge::take(&root).await.filter(|charge| charge.members.on(node).is_some())?;
    if node != core.id {
        return charge.commit(charge.members.without(node)).await;
    }
    let voters: Vec<_> = charge.members.voters().map(|voter| voter.node).collect();
    drop(charge);
    election::pass_on(&root, &voters).await.then_some(())
}
