//! Lets the leader of an unchanged group take up its lead again with one round of votes, and no pre-votes.
//!
//! A pre-vote protects no data. It only keeps a replica that is out of touch from deposing a leader that works. So it is
//! left out where there can be no other leader: this node led the group when it was unloaded, or is to lead it first,
//! and has had an unbroken link with every node since. Any other candidate would have asked it for its vote.
//!
//! The vote itself is an ordinary one, in a new term, which each voter grants only after it has compared logs and
//! found that it has not been restored. If the belief is wrong, that costs one more election, and nothing else.
//!
//! No leader may go on in its old term instead. After a restore it would write different entries under the ids of
//! those that it has forgotten, and nobody could tell them apart.

use crate::group::Replica;

/// Whether the replica may stand without a pre-vote. That is so only once.
pub(super) fn take_right_to_resume(replica: &Replica) -> bool {
    let slot = &replica.slot;
    let context = &replica.slot.context;
    let vote = slot.status.borrow().vote;
    let has_led_last = vote.is_some_and(|vote| vote.committed && vote.leader_id.node_id == replica.id);
    let voters = replica.voters();
    let are_all_up = context.peers.with_view(|view| voters.iter().all(|voter| view.is_up(voter.node)));
    context.resumable.remove(slot.group) && has_led_last && are_all_up
}
