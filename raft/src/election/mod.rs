//! Elections without Raft's timers.
//!
//! An idle group sends nothing, so no replica can miss its leader by a time-out. Instead, one failure detector for the
//! whole node says which nodes are down, and this module turns that into elections.
//!
//! - `scheduler` finds the groups that have no leader, and starts campaigns for a few at a time.
//!   [`Group::request_leader`] starts one at once for a group that a client waits for.
//! - `campaign` waits for the replica's turn, and asks for pre-votes and then votes. `resume` says when the pre-vote
//!   can be left out.
//! - `voting` answers the campaigns of other replicas.
//! - `lease` releases openraft's lease on a leader that the failure detector considers down.

mod campaign;
mod lease;
mod resume;
mod scheduler;
mod voting;

pub(crate) use self::scheduler::run_scheduler;
pub(crate) use self::voting::{pre_vote, vote};
use crate::Group;
use crate::group::Urgency;
use crate::group::leadership::{LeaderState, leader_state_of};

impl Group {
    /// Says that somebody is waiting: if the group has no leader, it gets one ahead of the idle groups.
    pub fn request_leader(&self) {
        if let Some(replica) = self.replica()
            && matches!(leader_state_of(&replica), LeaderState::Leaderless { .. })
        {
            campaign::start(&replica, Urgency::Urgent, None);
        }
    }
}
