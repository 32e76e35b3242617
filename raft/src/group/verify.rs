//! How a replica makes up for what it may have lost, after its disk has gone back in time.
//!
//! Whatever it voted for or acknowledged meanwhile, another voter knows of. So it stays silent until all the others
//! have said what they hold. It then takes over the highest vote among them, and acts as if it had the best of their
//! logs: it follows a leader, but stands for no election, and votes for nobody with less, until it has caught up. That
//! holds however many of the voters were restored, so copies of different ages carry on from the newest.
//!
//! If some voter does not answer, but the rest have a quorum, the replica is [rebuilt](super::rebuild) instead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::Instant;
use warren_proto::peer::Poll;

use super::poll::{self, LogSummary};
use super::types::{LogId, Vote};
use super::{Condition, Replica, Seat, rebuild};
use crate::log::record::{Birth, Change, Members};
use crate::{GroupId, NodeId, ReplicaId};

/// How long a replica waits for all voters before it asks to be rebuilt, which copies every body.
const REBUILD_AFTER: Duration = Duration::from_secs(3);

/// How long a node that has just started waits for links with all members before it goes by those that it has.
const LINK_LIMIT: Duration = Duration::from_millis(500);

/// What a restored replica has to come up to.
#[derive(Debug, PartialEq)]
struct Target {
    vote: Option<Vote>,
    last: Option<LogId>,
    /// The name that the group has for this node, if the replica has to start afresh under it.
    rename: Option<ReplicaId>,
    /// Some replica leads though another has entries of a later leader. Either it has been deposed, or those were
    /// written by restored nodes, which took themselves for a majority by an old list of members.
    is_contested: bool,
}

/// `None` until the answers, which include this node's own, are sure to cover all that it has lost.
fn target(me: NodeId, answers: &BTreeMap<NodeId, LogSummary>, cluster: &[NodeId]) -> Option<Target> {
    // A learner's log may be the longest, but nobody could be elected to pass it on.
    let is_electable = |answer: &LogSummary| answer.replica.is_some_and(|replica| answer.members.votes(replica));
    let best = answers.values().max_by_key(|answer| (is_electable(answer), answer.last))?;
    // The group may have moved on to nodes that this log does not list, if a voter has left it or none other was needed.
    let has_shown_its_log = |voter: ReplicaId| answers.get(&voter.node).is_some_and(|it| it.replica == Some(voter));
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
    Some(Target {
        vote: answers.values().filter_map(|answer| answer.vote).max_by_key(|vote| (vote.leader_id, vote.committed)),
        last: best.last,
        rename: best.members.on(me).filter(replaces_own),
        is_contested: leaders.filter_map(|leader| leader.last).any(is_outranked),
    })
}

/// Takes one step towards a verified replica. `since` is when the first was taken.
pub(super) async fn advance(seat: &Arc<Seat>, since: Instant) {
    let is_silent = seat.condition() == Condition::Restored;
    if is_silent && !is_its_turn(seat, since) {
        return;
    }
    if !is_silent && finish_if_caught_up(seat).await {
        return;
    }
    // The first round loads nothing elsewhere, since an idle group has usually not changed.
    let Some(target) = find_target(seat, Poll { needs_leader: !is_silent }).await else {
        if is_silent && since.elapsed() >= REBUILD_AFTER {
            rebuild::rejoin_as(seat, seat.core.new_incarnation()).await;
        }
        return;
    };
    if is_silent && target.is_contested && yield_to_leader(seat).await {
        return;
    }
    if is_silent || target.rename.is_some() {
        resume(seat, target).await;
    } else {
        // The entry that it waits for may have been lost since, with a leader that had not synced it.
        let mut state = seat.state.lock();
        state.log_floor = state.log_floor.min(target.last);
    }
}

/// The root group goes first: if it has diverged, no other replica here can be trusted.
fn is_its_turn(seat: &Seat, since: Instant) -> bool {
    let core = &seat.core;
    if seat.group == GroupId::ROOT {
        since.elapsed() >= LINK_LIMIT || core.peers.look(|view| view.members().all(|(_, member)| member.up))
    } else {
        !core.restores.is_unverified(GroupId::ROOT)
    }
}

async fn find_target(seat: &Seat, poll: Poll) -> Option<Target> {
    let core = &seat.core;
    let cluster = core.peers.members();
    let mut answers: BTreeMap<_, _> = poll::ask(seat, &cluster, poll).collect().await;
    answers.insert(core.id, LogSummary::of(core, seat.group));
    target(core.id, &answers, &cluster)
}

/// Gives this replica up if a leader proves that it has a majority without it, and tells whether one has.
async fn yield_to_leader(seat: &Arc<Seat>) -> bool {
    let core = &seat.core;
    let successor = core.new_incarnation();
    if !rebuild::is_taken_in(seat, successor).await {
        return false;
    }
    if seat.group == GroupId::ROOT {
        // A log that lists the new name has all that was committed before. Only a diverged one can outrank it.
        let own_last = LogSummary::of(core, seat.group).last;
        let answers: Vec<_> = poll::ask(seat, &core.peers.members(), Poll { needs_leader: false }).collect().await;
        if answers.iter().any(|(_, answer)| answer.members.has(successor) && answer.last < own_last) {
            core.restores.halt_as_diverged();
            return true;
        }
    }
    rebuild::start_empty(seat, successor).await;
    true
}

/// Lets the replica follow a leader again.
async fn resume(seat: &Arc<Seat>, Target { vote, last, rename, .. }: Target) {
    let log = &seat.core.log;
    let own_vote = LogSummary::of(&seat.core, seat.group).vote;
    seat.state.lock().log_floor = last;
    if rename.is_some() || vote > own_vote {
        seat.stop_replica().await;
        seat.applier.reset();
        if let Some(name) = rename {
            log.add(seat.group, Change::Create(Birth::Empty(name)), Bytes::new());
            seat.state.lock().members = Members::default();
        }
        if let Some(vote) = vote {
            log.add(seat.group, Change::Vote(vote.into()), Bytes::new());
        }
        let restart = async {
            log.flush().await?;
            Replica::start(seat).await
        };
        if let Err(error) = restart.await {
            if seat.condition() != Condition::Condemned {
                seat.core.fatal.stop_node(error);
            }
            return;
        }
    }
    seat.amend(|state| {
        if state.condition != Condition::Condemned {
            state.condition = Condition::Applying;
        }
    });
    seat.mark_unsettled();
    finish_if_caught_up(seat).await;
}

async fn finish_if_caught_up(seat: &Arc<Seat>) -> bool {
    let floor = seat.state.lock().log_floor;
    if LogSummary::of(&seat.core, seat.group).last < floor || seat.core.log.flush().await.is_err() {
        return false;
    }
    seat.core.restores.mark_verified(seat.group);
    seat.amend(|state| state.log_floor = None);
    seat.mark_unsettled();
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

    fn decide(answers: &[(NodeId, LogSummary)]) -> Option<Target> {
        target(ME, &answers.iter().cloned().collect(), &[1, 2, 3, 4, 5].map(NodeId))
    }

    #[test]
    fn it_waits_for_every_voter_and_then_aims_at_the_best_log() {
        let voters = [name(1, 0), name(2, 0), name(3, 0)];
        let answers = [log(voters[0], 1, 10, voters), log(voters[1], 1, 30, voters), log(voters[2], 2, 20, voters)];
        assert_eq!(decide(&answers[..2]), None);
        let best = &answers[2].1;
        assert_eq!(
            decide(&answers),
            Some(Target { vote: best.vote, last: best.last, rename: None, is_contested: false })
        );
    }

    #[test]
    fn it_waits_for_the_voters_of_the_best_log_and_takes_the_name_that_they_know() {
        let before = [name(1, 0), name(2, 0), name(3, 0)];
        let after = [name(1, 7), name(2, 0), name(4, 5)];
        let answers = [
            log(before[0], 1, 10, before),
            log(after[1], 2, 20, after),
            log(before[2], 1, 15, before),
            log(after[2], 2, 20, after),
        ];
        assert_eq!(decide(&answers[..3]), None);
        assert_eq!(decide(&answers).unwrap().rename, Some(after[0]));
    }

    #[test]
    fn it_does_not_wait_for_entries_that_only_a_learner_has() {
        let voters = [name(1, 0), name(2, 0), name(3, 0)];
        let mut answers = voters.map(|voter| log(voter, 1, 10, voters)).to_vec();
        answers.push(log(name(4, 0), 1, 20, voters));
        assert_eq!(decide(&answers).unwrap().last, answers[0].1.last);
    }

    #[test]
    fn it_waits_for_the_whole_cluster_if_a_voter_has_no_replica() {
        let voters = [name(1, 0), name(2, 0), name(3, 0)];
        let mut answers = vec![log(voters[0], 1, 10, voters)];
        for node in 2..=5 {
            assert_eq!(decide(&answers), None);
            answers.push((NodeId(node), LogSummary::default()));
        }
        assert_eq!(decide(&answers).unwrap().last, answers[0].1.last);
    }
}
