//! What a node does with the root group that it does with no other: holds a lease on it, and spreads its changes.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until};
use warren_proto::peer::{Applied, Request, reply, request};

use crate::group::ReplicaPhase;
use crate::lease::{Barrier, Lease, Moment};
use crate::log::record::Members;
use crate::shared::Core;
use crate::{GroupId, Node, NodeId};

const ASK_PAUSE: Duration = Duration::from_millis(20);

impl Core {
    /// The last index in this node's log of the root group, unless that may lack what it once held.
    pub(crate) fn root_index(&self) -> Option<u64> {
        self.slot(GroupId::ROOT).filter(|root| root.phase() == ReplicaPhase::Ready)?;
        self.log.inspect(GroupId::ROOT, |root| Some(root.last_entry()?.index)).flatten()
    }

    /// The root group is about to count as applied up to these members, which the entry at `index` lists.
    pub(crate) fn follow_root(&self, members: &Members, index: u64) {
        self.peers.change_membership(|membership| {
            membership.follow(index, members.all().map(|it| (it.node, members.votes(it))));
        });
        // Nobody waits for a node that is no member, so it must hold no lease.
        let voters = members.voters().map(|voter| voter.node).filter(|_| members.on(self.id).is_some()).collect();
        self.lease.send_modify(|lease| lease.set_voters(voters, index));
    }

    /// Waits until the root group has applied `index`, then tells how long earlier grants to others can last.
    pub(crate) async fn await_root(&self, index: u64) -> Applied {
        let _ = self.lease.subscribe().wait_for(|lease| lease.has_applied(index)).await;
        Applied { lease_ms: self.peers.grants_left().collect() }
    }

    /// Gives up the lease for good, and tells the others, so that no change waits for it to run out.
    pub(crate) async fn release_lease(&self) {
        self.lease.send_modify(Lease::give_up);
        let kind = Some(request::Kind::ReleaseLease(self.identity.lock().boot));
        let tell = |node| Some(self.peers.link(node)?.call(Request { kind: kind.clone(), ..Request::default() }));
        join_all(self.peers.members().into_iter().filter_map(tell)).await;
    }

    /// Keeps asking, since a node that has just started may have a lease before this one has a link with it.
    async fn report_of(&self, node: NodeId, index: u64) -> (NodeId, Applied) {
        if node == self.id {
            return (node, self.await_root(index).await);
        }
        loop {
            let request = Request { kind: Some(request::Kind::AwaitIndex(index)), ..Request::default() };
            if let Some(link) = self.peers.link(node)
                && let Some(reply::Kind::Applied(applied)) = link.call(request).await
            {
                return (node, applied);
            }
            sleep(ASK_PAUSE).await;
        }
    }
}

impl Node {
    /// Whether this node has applied every change to the root group for which [`Self::await_applied_everywhere`] has returned anywhere.
    pub fn has_lease(&self) -> bool {
        self.core.lease.borrow().holds(Moment::now())
    }

    /// Waits for [`Self::has_lease`].
    pub async fn await_lease(&self) {
        let _ = self.core.lease.subscribe().wait_for(|lease| lease.holds(Moment::now())).await;
    }

    /// Waits until this node has applied the root group's entry at `index`.
    pub async fn await_applied(&self, index: u64) {
        self.core.await_root(index).await;
    }

    /// Waits until this node has applied the root group's committed entry at `index`, and every other has too or has
    /// lost its lease.
    pub async fn await_applied_everywhere(&self, index: u64) {
        let (core, committed_by) = (&self.core, Instant::now());
        // This node then knows all who were members at that entry. One that joins later has no lease without it.
        self.await_applied(index).await;
        let nodes = core.peers.members();
        let mut barrier = Barrier::new(&core.lease.borrow(), &nodes, committed_by, core.peers.removed_lease_until());
        let mut reports: FuturesUnordered<_> = nodes.into_iter().map(|node| core.report_of(node, index)).collect();
        while let Some(deadline) = barrier.passed_at().filter(|&deadline| deadline > Instant::now()) {
            tokio::select! {
                () = sleep_until(deadline) => {}
                Some((node, applied)) = reports.next() => {
                    let until = |(holder, ms)| (NodeId(holder), Instant::now() + Duration::from_millis(u64::from(ms)));
                    barrier.report(node, applied.lease_ms.into_iter().map(until));
                }
            }
        }
    }
}
