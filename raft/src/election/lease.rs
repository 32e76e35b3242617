//! openraft's leader lease, and how it is set aside.
//!
//! A follower refuses to vote for as long as the lease of its leader lasts, and a leader refuses to write once its own
//! has lapsed. Without heartbeats, any length is wrong: idle leases lapse while the leader lives, and busy ones outlast
//! its death. So the lease is made endless, and given up by hand when the failure detector says so.
//!
//! That is safe. Votes and the comparison of logs protect the data; the lease protects only reads that rely on it,
//! and Warren makes none. The call below is not meant for this, which is why openraft is pinned to one release, and
//! why the failover tests fail if it stops working.

use openraft::raft::TransferLeaderRequest;

use crate::group::Replica;
use crate::group::types::Vote;

/// Frees a follower to vote and to campaign, until its vote changes. It is told that its leader hands over to itself,
/// which ends the lease and starts nothing.
pub(super) async fn release(replica: &Replica) {
    let stored = replica.slot.context.log.inspect(replica.slot.group, |index| index.vote);
    let Some(vote) = stored.flatten().map(Vote::from) else { return };
    let leader = vote.leader_id.node_id;
    if vote.committed && leader != replica.id {
        let request = TransferLeaderRequest::new(vote, leader, None);
        replica.stop_if_fatal(replica.raft.handle_transfer_leader(request).await);
    }
}
