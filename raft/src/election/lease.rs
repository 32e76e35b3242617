//! Releases openraft's leader lease by hand.
//!
//! A follower refuses to vote for as long as the lease of its leader lasts, and a leader refuses to write once its own
//! has lapsed. Without heartbeats, any length is wrong: an idle lease lapses while the leader lives, and a busy one
//! outlasts the leader. So the lease is made endless, and released when the failure detector says so.
//!
//! That is safe. Votes and the comparison of logs protect the data. The lease protects only reads that rely on it, and
//! Warren's have a [lease of their own](crate::group::read_lease). The call below is not meant for this purpose, so
//! openraft is pinned to one release, and the failover tests fail if the call stops working.

use openraft::raft::TransferLeaderRequest;

use crate::group::Replica;
use crate::group::types::Vote;

/// Frees a follower to vote and to campaign, until its vote changes.
///
/// The follower is told that its leader transfers the leadership to that same leader, which ends the lease and starts
/// no election.
pub(super) async fn release(replica: &Replica) {
    let stored = replica.slot.context.log.inspect(replica.slot.group, |index| index.vote);
    let Some(vote) = stored.flatten().map(Vote::from) else { return };
    let leader = vote.leader_id.node_id;
    if vote.committed && leader != replica.id {
        let request = TransferLeaderRequest::new(vote, leader, None);
        replica.stop_if_fatal(replica.raft.handle_transfer_leader(request).await);
    }
}
