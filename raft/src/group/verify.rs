//! Makes a replica safe to use again after its disk was restored from an older copy.
//!
//! The replica may have cast votes or acknowledged entries that its disk does not show, but another voter knows of
//! each. So it answers nobody until all the other voters have said what they hold. It then adopts the highest vote
//! among them, and acts as if it had the best of their logs: it follows a leader, but does not campaign, and votes for
//! nobody with a worse log, until it has caught up. That works however many voters were restored, so copies of
//! different ages carry on from the newest.
//!
//! If some voter does not answer, but the rest have a quorum, the replica is [rebuilt](super::rebuild) instead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::Instant;
use warren_proto::peer::LogQuery;

use super::log_query::{self, LogSummary};
use super::types::{LogId, Vote};
use super::{Replica, ReplicaPhase, ReplicaSlot, rebuild};
use crate::log::record::{Change, InitialState, Members};
use crate::{GroupId, NodeId, ReplicaId};

/// How long a replica waits for all voters before it asks to be rebuilt, which copies every body.
const REBUILD_AFTER: Duration = Duration::from_secs(3);

/// How long a node that has just started waits for links with all members before it goes by those that it has.
const LINK_LIMIT: Duration = Duration::from_millis(500);

/// The vote and the log that a restored replica has to catch up with.
#[derive(Debug, PartialEq)]
struct CatchUpGoal {
    vote: Option<Vote>,
    last: Option<LogId>,
    /// The id that the group has for this node, if the replica has to start afresh under that id.
    new_id: Option<ReplicaId>,
    /// Some replica leads though another has entries of a later leader. Either the first has been deposed, or the
    /// entries were written by restored nodes, which took themselves for a majority by an old list of members.
    is_contested: bool,
}

/// Returns `None` until the answers, which include this node's own, are sure to cover all that this node has lost.
fn goal(me: NodeId, answers: &BTreeMap<NodeId, LogSummary>, cluster: &[NodeId]) -> Option<CatchUpGoal> {
    // A learner's log may be the longest, but a learner cannot be elected to pass it on.
    let is_electable = |answer: &LogSummary| answer.replica.is_some_and(|replica| answer.members.votes(replica));
    let best = answers.values().max_by_key(|answer| (is_electable(answer), answer.last))?;
    // If a voter has left the group, or this node was the only voter, the group may have moved to nodes that this log
    // does not list. All nodes of the cluster must then answer.
    let has_shown_its_log =
        |voter: ReplicaId| answers.get(&voter.node).is_some_and(|answer| answer.replica == Some(voter));
    let others: Vec<_> = best.members.voters().filter(|voter| voter.node != me).collect();
    let all_voters_have_answered = !others.is_empty() && others.into_iter().all(has_shown_its_log);
    if !all_voters_have_answered && !cluster.iter().all(|node| answers.contains_key(node)) {
        return None;
    }
    let own = &answers[&me];
    let is_blank = own.vote.is_none() && own.last.is_none();
    let replaces_own = |&name: &ReplicaId| Some(name) > own.replica || (is_blank && Some(name) != own.replica);
    let leaders = answers.values().filter(|answer| answer.leads);
    // Within one leadership, a follower that answers later can be ahead of what the leader had when it answered.
    let is_outranked = |last: LogId| best.last.is_some_and(|best| best.leader_id > last.leader_id);
    Some(CatchUpGoal {
        vote: answers.values().filter_map(|answer| answer.vote).max_by_key(|vote| (vote.leader_id, vote.committed)),
        last: best.last,
        new_id: best.members.on(me).filter(replaces_own),
        is_contested: leaders.filter_map(|leader| leader.last).any(is_outranked),
    })
}

/// Takes one step towards a verified replica. `since` is when the first step was taken.
pub(super) async fn advance(slot: &Arc<ReplicaSlot>, since: Instant) {
    let is_silent = slot.phase() == ReplicaPhase::Restored;
    if is_silent && !may_verify_now(slot, since) {
        return;
    }
    if !is_silent && finish_if_caught_up(slot).await {
        return;
    }
    // The first round loads nothing elsewhere, since an idle group has usually not changed.
    let Some(goal) = find_goal(slot, LogQuery { needs_leader: !is_silent }).await else {
        if is_silent && since.elapsed() >= REBUILD_AFTER {
            rebuild::rejoin_as(slot, slot.context.identity.new_incarnation()).await;
        }
        return;
    };
    if is_silent && goal.is_contested && yield_to_leader(slot).await {
        return;
    }
    if is_silent || goal.new_id.is_some() {
        resume(slot, goal).await;
    } else {
        // The entry that the replica waits for may have been lost since, with a leader that had not synced it.
        let mut state = slot.state.lock();
        state.log_floor = state.log_floor.min(goal.last);
    }
}

/// Whether this replica may be verified now. The root group goes first: if it has diverged, no other replica here can
/// be trusted.
fn may_verify_now(slot: &ReplicaSlot, since: Instant) -> bool {
    let context = &slot.context;
    if slot.group == GroupId::ROOT {
        since.elapsed() >= LINK_LIMIT || context.peers.with_view(|view| view.members().all(|(_, member)| member.up))
    } else {
        !context.restores.is_unverified(GroupId::ROOT)
    }
}

async fn find_goal(slot: &ReplicaSlot, query: LogQuery) -> Option<CatchUpGoal> {
    let context = &slot.context;
    let cluster = context.peers.members();
    let mut answers: BTreeMap<_, _> = log_query::ask(slot, &cluster, query).collect().await;
    answers.insert(context.id, LogSummary::of(context, slot.group));
    goal(context.id, &answers, &cluster)
}

/// Discards this replica if a leader proves that it has a majority without it. Returns whether one has.
async fn yield_to_leader(slot: &Arc<ReplicaSlot>) -> bool {
    let context = &slot.context;
    let successor = context.identity.new_incarnation();
    if !rebuild::request_rejoin(slot, successor).await {
        return false;
    }
    if slot.group == GroupId::ROOT {
        // A log that lists the new id has all that was committed before. Only a diverged log can outrank it.
        let own_last = LogSummary::of(context, slot.group).last;
        let answers: Vec<_> =
            log_query::ask(slot, &context.peers.members(), LogQuery { needs_leader: false }).collect().await;
        if answers.iter().any(|(_, answer)| answer.members.has(successor) && answer.last < own_last) {
            context.restores.halt_as_diverged();
            return true;
        }
    }
    rebuild::start_empty(slot, successor).await;
    true
}

/// Lets the replica follow a leader again.
async fn resume(slot: &Arc<ReplicaSlot>, CatchUpGoal { vote, last, new_id, .. }: CatchUpGoal) {
    let log = &slot.context.log;
    let own_vote = LogSummary::of(&slot.context, slot.group).vote;
    slot.state.lock().log_floor = last;
    if new_id.is_some() || vote > own_vote {
        slot.stop_replica().await;
        slot.applier.reset();
        if let Some(name) = new_id {
            log.add(slot.group, Change::Create(InitialState::Empty(name)), Bytes::new());
            slot.state.lock().members = Members::default();
        }
        if let Some(vote) = vote {
            log.add(slot.group, Change::Vote(vote.into()), Bytes::new());
        }
        let restart = async {
            log.flush().await?;
            Replica::start(slot).await
        };
        if let Err(error) = restart.await {
            if slot.phase() != ReplicaPhase::NeedsRebuild {
                slot.context.fatal.stop_node(error);
            }
            return;
        }
    }
    slot.update_state(|state| {
        if state.phase != ReplicaPhase::NeedsRebuild {
            state.phase = ReplicaPhase::Joining;
        }
    });
    slot.schedule_election_check();
    finish_if_caught_up(slot).await;
}

async fn finish_if_caught_up(slot: &Arc<ReplicaSlot>) -> bool {
    let floor = slot.state.lock().log_floor;
    if LogSummary::of(&slot.context, slot.group).last < floor || slot.context.log.flush().await.is_err() {
        return false;
    }
    slot.context.restores.mark_verified(slot.group);
    slot.update_state(|state| state.log_floor = None);
    slot.schedule_election_check();
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::record::{self, EntryId};

    const ME: NodeId = NodeId(1);

    fn name(node: u64, incarnation: u64) -> ReplicaId {
        ReplicaId { node: NodeId(node), incarnation }
    }

    /// The answer of a replica that has followed node 2 up to this term and index.
    fn log(replica: ReplicaId, term: u64, index: u64, voters: [ReplicaId; 3]) -> (NodeId, LogSummary) {
        let leader = name(2, 0);
        let summary = LogSummary {
            replica: Some(replica),
            vote: Some(record::Vote { term, leader, won: true }.into()),
            last: Some(EntryId { term, leader, index }.into()),
            members: Members { voters: vec![voters.into()], ..Members::default() },
            leads: false,
        };
        (replica.node, summary)
    }

    fn decide(answers: &[(NodeId, LogSummary)]) -> Option<CatchUpGoal> {
        goal(ME, &answers.iter().cloned().collect(), &[1, 2, 3, 4, 5].map(NodeId))
    }

    #[test]
    fn the_goal_is_the_best_log_once_every_voter_has_answered() {
        let voters = [name(1, 0), name(2, 0), name(3, 0)];
        let answers = [log(voters[0], 1, 10, voters), log(voters[1], 1, 30, voters), log(voters[2], 2, 20, voters)];
        assert_eq!(decide(&answers[..2]), None);
        let best = &answers[2].1;
        assert_eq!(
            decide(&answers),
            Some(CatchUpGoal { vote: best.vote, last: best.last, new_id: None, is_contested: false })
        );
    }

    #[test]
    fn the_goal_needs_the_voters_of_the_best_log_and_has_the_replica_id_that_they_know() {
        let before = [name(1, 0), name(2, 0), name(3, 0)];
        let after = [name(1, 7), name(2, 0), name(4, 5)];
        let answers = [
            log(before[0], 1, 10, before),
            log(after[1], 2, 20, after),
            log(before[2], 1, 15, before),
            log(after[2], 2, 20, after),
        ];
        assert_eq!(decide(&answers[..3]), None);
        assert_eq!(decide(&answers).unwrap().new_id, Some(after[0]));
    }

    #[test]
    fn the_goal_leaves_out_entries_that_only_a_learner_has() {
        let voters = [name(1, 0), name(2, 0), name(3, 0)];
        let mut answers = voters.map(|voter| log(voter, 1, 10, voters)).to_vec();
        answers.push(log(name(4, 0), 1, 20, voters));
        assert_eq!(decide(&answers).unwrap().last, answers[0].1.last);
    }

    #[test]
    fn the_goal_needs_the_whole_cluster_if_a_voter_has_no_replica() {
        let voters = [name(1, 0), name(2, 0), name(3, 0)];
        let mut answers = vec![log(voters[0], 1, 10, voters)];
        for node in 2..=5 {
            assert_eq!(decide(&answers), None);
            answers.push((NodeId(node), LogSummary::default()));
        }
        assert_eq!(decide(&answers).unwrap().last, answers[0].1.last);
    }
}
