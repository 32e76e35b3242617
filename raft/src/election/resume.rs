//! Lets the last leader of an unchanged group be elected again with one round of votes, and no pre-vote.
//!
//! A pre-vote protects no data. It only keeps a replica that is out of touch from deposing a working leader. So it is
//! left out where there can be no other leader: this node led the group when it was unloaded, or is to lead it first,
//! and has had an unbroken link with every node since. Any other candidate would have asked this node for its vote.
//!
//! The vote itself is an ordinary one, in a new term. Each voter grants it only after comparing logs, and only if the
//! voter has not been restored. So if there is another leader after all, that costs one election and nothing else.
//!
//! A leader may never continue in its old term instead. After a restore it would write different entries under the ids
//! of those that it has forgotten, and nobody could tell them apart.

use crate::group::Replica;

/// Whether the replica may campaign without a pre-vote. It returns true at most once for each load.
pub(super) fn take_permit_to_resume(replica: &Replica) -> bool {
    let slot = &replica.slot;
    let context = &replica.slot.context;
    let vote = slot.status.borrow().vote;
    let has_led_last = vote.is_some_and(|vote| vote.committed && vote.leader_id.node_id == replica.id);
    let voters = replica.voters();
    let are_all_up = context.peers.with_view(|view| voters.iter().all(|voter| view.is_up(voter.node)));
    context.resumable.remove(slot.group) && has_led_last && are_all_up
}
