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
use crate::{NodeId, ReplicaId};

/// How long a replica waits for all voters before it asks to be rebuilt, which copies every body.
const REBUILD_AFTER: Duration = Duration::from_secs(3);

/// What a restored replica has to come up to.
#[derive(Debug, PartialEq)]
struct Target {
    vote: Option<Vote>,
    last: Option<LogId>,
    /// The name that the group has for this node, if the replica has to start afresh under it.
    rename: Option<ReplicaId>,
}

/// `None` until the answers, which include this node's own, are sure to cover all that it has lost.
fn target(me: NodeId, answers: &BTreeMap<NodeId, LogSummary>, cluster: &[NodeId]) -> Option<Target> {
    let best = answers.values().max_by_key(|answer| answer.last)?;
    // A voter that has no replica shows that the group may have moved on to nodes that this log does not list.
    let has_shown_its_log = |voter: ReplicaId| answers.get(&voter.node).is_some_and(|it| it.replica == Some(voter));
    let others: Vec<_> = best.members.voters().filter(|voter| voter.node != me).collect();
    let all_voters_have_answered = best.last.is_some() && others.into_iter().all(has_shown_its_log);
    if !all_voters_have_answered && !cluster.iter().all(|node| answers.contains_key(node)) {
        return None;
    }
    let own = &answers[&me];
    let is_blank = own.vote.is_none() && own.last.is_none();
    let replaces_own = |&name: &ReplicaId| Some(name) > own.replica || (is_blank && Some(name) != own.replica);
    Some(Target {
        vote: answers.values().filter_map(|answer| answer.vote).max_by_key(|vote| (vote.leader_id, vote.committed)),
        last: best.last,
        rename: best.members.on(me).filter(replaces_own),
    })
}

/// Takes one step towards a verified replica. `since` is when the first was taken.
pub(super) async fn advance(seat: &Arc<Seat>, since: Instant) {
    let is_silent = seat.condition() == Condition::Restored;
    if !is_silent && finish_if_caught_up(seat).await {
        return;
    }
    // The first round loads nothing elsewhere, since an idle group has usually not changed.
    match find_target(seat, Poll { needs_leader: !is_silent }).await {
        Some(target) if is_silent || target.rename.is_some() => resume(seat, target).await,
        // The entry that it waits for may have been lost since, with a leader that had not synced it.
        Some(target) => {
            let mut state = seat.state.lock();
            state.log_floor = state.log_floor.min(target.last);
        }
        None if is_silent && since.elapsed() >= REBUILD_AFTER => {
            rebuild::rejoin_as(seat, seat.core.new_incarnation()).await;
        }
        None => {}
    }
}

async fn find_target(seat: &Seat, poll: Poll) -> Option<Target> {
    let core = &seat.core;
    let cluster = core.peers.members();
    let mut answers = BTreeMap::from([(core.id, LogSummary::of(core, seat.group))]);
    let mut coming = std::pin::pin!(poll::ask(seat, &cluster, poll));
    loop {
        if let Some(target) = target(core.id, &answers, &cluster) {
            return Some(target);
        }
        let (node, answer) = coming.next().await?;
        answers.insert(node, answer);
    }
}

/// Lets the replica follow a leader again.
async fn resume(seat: &Arc<Seat>, Target { vote, last, rename }: Target) {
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
                seat.core.fuse.blow(error);
            }
            return;
        }
    }
    seat.amend(|state| {
        if state.condition != Condition::Condemned {
            state.condition = Condition::Applying;
        }
    });
    seat.core.unsettled.notify_one();
    finish_if_caught_up(seat).await;
}

async fn finish_if_caught_up(seat: &Arc<Seat>) -> bool {
    let floor = seat.state.lock().log_floor;
    if LogSummary::of(&seat.core, seat.group).last < floor || seat.core.log.flush().await.is_err() {
        return false;
    }
    seat.core.restores.mark_verified(seat.group);
    seat.amend(|state| state.log_floor = None);
    seat.core.unsettled.notify_one();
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
        assert_eq!(decide(&answers), Some(Target { vote: best.vote, last: best.last, rename: None }));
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
