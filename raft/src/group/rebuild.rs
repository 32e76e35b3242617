//! Replacing a replica that has lost data, with no operator.
//!
//! It may have voted for, or been counted towards, things that it no longer knows of. So it never acts under its old
//! name again. It asks the leader to strike that name, and to take in a new one as a learner, which votes only once it
//! has caught up. Each step is one membership change, and needs a majority of the healthy replicas.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use openraft::rt::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode};
use tokio::time::{sleep, timeout};
use warren_proto::peer::{Rejoined, Request, reply, request};

use super::Replica;
use super::seat::{Condition, Seat};
use super::types::Membership;
use crate::log::record::{Birth, Change};
use crate::{NodeId, ReplicaId};

const ASK_PAUSE_MIN: Duration = Duration::from_millis(20);
const ASK_PAUSE_MAX: Duration = Duration::from_secs(1);
const ASK_LIMIT: Duration = Duration::from_secs(5);

/// Sees a seat through from whatever condition it is in to being whole.
pub(super) async fn run(seat: Arc<Seat>) {
    let _alone = seat.rebuilding.lock().await;
    let steps = async {
        let (mut pause, mut condemned) = (ASK_PAUSE_MIN, None);
        loop {
            let before = seat.condition();
            condemned = (before == Condition::Condemned)
                .then(|| condemned.unwrap_or_else(|| seat.core.health.condemned.token()));
            let after = if before == Condition::Condemned { replace(&seat).await } else { follow_up(&seat).await };
            {
                // New damage may have been found meanwhile.
                let mut condition = seat.condition.lock();
                if *condition == before {
                    *condition = after.unwrap_or(before);
                }
                if *condition == Condition::Whole {
                    return;
                }
            }
            sleep(pause).await;
            pause = ASK_PAUSE_MAX.min(pause * 2);
        }
    };
    seat.removed.run_until_cancelled(steps).await;
}

async fn replace(seat: &Arc<Seat>) -> Option<Condition> {
    let log = &seat.core.log;
    seat.stop_replica().await;
    let (old, chosen) = log.inspect(seat.group, |stored| Some((stored.replica?, stored.successor)))??;
    let successor = chosen.unwrap_or_else(|| seat.successor_of(old));
    if chosen.is_none() {
        log.add(seat.group, Change::Condemn(successor), Bytes::new());
        log.flush().await.ok()?;
    }
    ask_all(seat, successor).await?;
    seat.applier.reset();
    log.add(seat.group, Change::Create(Birth::Empty(successor)), Bytes::new());
    Replica::start(seat).await.map_err(|error| seat.core.fuse.blow(error)).ok()?;
    Some(Condition::Learning)
}

async fn follow_up(seat: &Seat) -> Option<Condition> {
    if !ask_all(seat, seat.replica()?.id).await?.voter {
        return Some(Condition::Learning);
    }
    if seat.condition() == Condition::Learning {
        tracing::info!("the replica of group {} has been rebuilt", seat.group);
    }
    Some(Condition::Whole)
}

/// Only the leader answers, but the others need to hear too if the old replica was their leader.
async fn ask_all(seat: &Seat, newcomer: ReplicaId) -> Option<Rejoined> {
    let ask = async |node: NodeId| {
        if node == newcomer.node {
            return admit(&*seat.replica()?, newcomer).await;
        }
        let kind = Some(request::Kind::Rejoin(newcomer.incarnation));
        let answer = seat.core.peers.link(node)?.ask(Request { group: seat.group.0, kind, ..Request::default() });
        match timeout(ASK_LIMIT, answer).await.ok()?? {
            reply::Kind::Rejoined(rejoined) => Some(rejoined),
            _ => None,
        }
    };
    join_all(seat.nodes.iter().copied().map(ask)).await.into_iter().flatten().next()
}

/// Takes the group as many steps towards having `newcomer` as a voter as can be taken now.
pub(crate) async fn admit(replica: &Replica, newcomer: ReplicaId) -> Option<Rejoined> {
    let superseded = |old: ReplicaId| old.node == newcomer.node && old < newcomer;
    let resigns = |status: &mut super::Status| {
        let resigns = status.leader().is_some_and(superseded);
        status.resigned |= resigns;
        resigns
    };
    if replica.seat.status.send_if_modified(resigns) {
        replica.seat.core.unsettled.notify_one();
    }
    replica.seat.status.borrow().leadership(replica.id)?;
    let _alone = replica.admitting.try_lock().ok()?;
    loop {
        let metrics = replica.raft.server_metrics().borrow_watched().clone();
        let members =
            Some(metrics.membership_config).filter(|latest| *latest == metrics.committed_membership_config)?;
        let matched = replica.followers().into_iter().find_map(|(id, matched)| matched.filter(|_| id == newcomer));
        let caught_up = matched >= members.log_id().map(|since| since.index);
        match next_step(members.membership(), newcomer, caught_up) {
            Step::Change(change) => replica.raft.change_membership(change, false).await.ok()?,
            Step::Wait => return Some(Rejoined { voter: false }),
            Step::Done => return Some(Rejoined { voter: true }),
            Step::Stale => return None,
        };
    }
}

#[derive(Debug, PartialEq)]
enum Step {
    Change(ChangeMembers<ReplicaId, EmptyNode>),
    Wait,
    Done,
    /// A later incarnation has asked already.
    Stale,
}

/// The old name goes first. It can never vote again, so striking it costs no availability.
fn next_step(members: &Membership, newcomer: ReplicaId, caught_up: bool) -> Step {
    let votes = |id| members.voter_ids().any(|voter| voter == id);
    let other = members.nodes().map(|(&id, _)| id).find(|&id| id.node == newcomer.node && id != newcomer);
    match other {
        Some(other) if other > newcomer => Step::Stale,
        Some(old) if votes(old) => Step::Change(ChangeMembers::RemoveVoters(BTreeSet::from([old]))),
        Some(old) => Step::Change(ChangeMembers::RemoveNodes(BTreeSet::from([old]))),
        None if votes(newcomer) => Step::Done,
        None if members.get_node(&newcomer).is_none() => {
            Step::Change(ChangeMembers::AddNodes([(newcomer, EmptyNode::new())].into()))
        }
        None if caught_up => Step::Change(ChangeMembers::AddVoterIds(BTreeSet::from([newcomer]))),
        None => Step::Wait,
    }
}
