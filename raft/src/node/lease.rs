//! The lease on the root group, and waiting until a change to that group has reached every node.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until};
use warren_proto::peer::{Applied, Request, reply, request};

use crate::lease::{Barrier, Lease, Moment};
use crate::{Node, NodeId};

const ASK_PAUSE: Duration = Duration::from_millis(20);

impl Node {
    /// Whether this node has applied every change to the root group for which [`Self::await_applied_everywhere`] has
    /// returned anywhere.
    pub fn has_lease(&self) -> bool {
        self.lease.borrow().holds(Moment::now())
    }

    /// Waits for [`Self::has_lease`].
    pub async fn await_lease(&self) {
        let _ = self.lease.subscribe().wait_for(|lease| lease.holds(Moment::now())).await;
    }

    /// Waits until this node has applied the root group's entry at `index`.
    pub async fn await_applied(&self, index: u64) {
        self.groups.await_root(index).await;
    }

    /// Waits until this node has applied the root group's committed entry at `index`, and every other has too or has
    /// lost its lease.
    pub async fn await_applied_everywhere(&self, index: u64) {
        if index <= self.applied_everywhere.load(Ordering::Acquire) {
            return;
        }
        let committed_by = Instant::now();
        // This node then knows all nodes that were members at that entry. A node that joins later gets no lease without
        // it.
        self.await_applied(index).await;
        let nodes = self.peers.members();
        let mut barrier = Barrier::new(&self.lease.borrow(), &nodes, committed_by, self.peers.removed_lease_until());
        let mut reports: FuturesUnordered<_> = nodes.into_iter().map(|node| self.report_of(node, index)).collect();
        while let Some(deadline) = barrier.passed_at().filter(|&deadline| deadline > Instant::now()) {
            tokio::select! {
                () = sleep_until(deadline) => {}
                Some((node, applied)) = reports.next() => {
                    let until = |(holder, ms)| (NodeId(holder), Instant::now() + Duration::from_millis(u64::from(ms)));
                    barrier.report(node, applied.lease_ms.into_iter().map(until));
                }
            }
        }
        self.applied_everywhere.fetch_max(index, Ordering::AcqRel);
    }

    /// Gives up the lease for good, and tells the others, so that no change waits for it to run out.
    pub(super) async fn release_lease(&self) {
        self.lease.send_modify(Lease::release);
        let kind = Some(request::Kind::ReleaseLease(self.identity.lock().boot));
        let tell = |node| Some(self.peers.link(node)?.call(Request { kind: kind.clone(), ..Request::default() }));
        join_all(self.peers.members().into_iter().filter_map(tell)).await;
    }

    /// Waits until `node` reports that it has applied `index`. It keeps asking, since a node that has just started may
    /// have a lease before this node has a link with it.
    async fn report_of(&self, node: NodeId, index: u64) -> (NodeId, Applied) {
        if node == self.id {
            return (node, self.groups.await_root(index).await);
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
