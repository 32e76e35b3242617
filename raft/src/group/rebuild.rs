//! How a replica gets into its group: one that is new, and one that has lost data, with no operator.
//!
//! The latter may have voted for, or been counted towards, things that it no longer knows of. So it never acts under
//! its old name again. It asks the leader to strike that name and take in a new one as a learner, which the leader
//! promotes once it has caught up. The old name can never vote again, so striking it first costs no availability.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use warren_proto::peer::{Rejoin, Rejoined, Request, reply, request};

use super::seat::{Condition, Seat, Status};
use super::{Charge, Replica};
use crate::log::record::{Birth, Change, Members};
use crate::{NodeId, ReplicaId, election};

const ASK_LIMIT: Duration = Duration::from_secs(5);

/// Puts an empty replica in place of a condemned one, once the group has taken it in.
pub(super) async fn replace(seat: &Arc<Seat>) -> Option<()> {
    let log = &seat.core.log;
    seat.stop_replica().await;
    // A name that was chosen before the disk went back in time may have been used since.
    let is_stale = |name: &ReplicaId| seat.core.restores.is_unverified(seat.group) && !seat.core.is_of_this_boot(*name);
    let chosen = log.inspect(seat.group, |stored| stored.successor)?.filter(|name| !is_stale(name));
    let successor = chosen.unwrap_or_else(|| seat.core.new_incarnation());
    if chosen.is_none() {
        log.add(seat.group, Change::Condemn(successor), Bytes::new());
        log.flush().await.ok()?;
    }
    rejoin_as(seat, successor).await.then_some(())
}

/// Puts an empty replica in place of this one if the group takes its name in, and tells whether it has.
pub(super) async fn rejoin_as(seat: &Arc<Seat>, successor: ReplicaId) -> bool {
    is_taken_in(seat, successor).await && start_empty(seat, successor).await
}

/// Puts an empty replica in place of this one, under a name that the group has taken in. False if the node must stop.
pub(super) async fn start_empty(seat: &Arc<Seat>, successor: ReplicaId) -> bool {
    seat.stop_replica().await;
    seat.applier.reset();
    seat.core.log.add(seat.group, Change::Create(Birth::Empty(successor)), Bytes::new());
    seat.state.lock().members = Members::default();
    if let Err(error) = Replica::start(seat).await {
        seat.core.fatal.stop_node(error);
        return false;
    }
    let mut state = seat.state.lock();
    state.condition = Condition::Learning;
    // The new name has nothing to make up for.
    state.log_floor = None;
    true
}

/// Asks the group to take in a new name for this node, and tells whether it has.
pub(super) async fn is_taken_in(seat: &Seat, successor: ReplicaId) -> bool {
    let answer = ask_all(seat, Rejoin { incarnation: successor.incarnation, blank: true }).await;
    answer.is_some_and(|answer| answer.member)
}

/// Asks to be taken in, unless the entries applied here show that the replica is in for the present aim.
pub(super) async fn follow_up(replica: &Replica) -> Option<()> {
    let (seat, me) = (&replica.seat, replica.id);
    let aim = seat.aim();
    let is_aimed = aim.nodes.contains(&me.node);
    let is_verified = !seat.core.restores.is_unverified(seat.group);
    {
        let mut state = seat.state.lock();
        let is_in = state.members.has(me);
        let is_filling = matches!(state.condition, Condition::Applying | Condition::Learning);
        if is_filling && is_in && is_verified && (state.members.votes(me) || !is_aimed) {
            state.condition = Condition::Whole;
            if std::mem::take(&mut state.damaged) {
                tracing::info!("the replica of group {} has been rebuilt", seat.group);
            }
        }
        if (is_in && (state.members.epoch >= aim.epoch || !is_aimed)) || replica.is_in_charge() {
            return None;
        }
    }
    let blank = seat.core.log.inspect(seat.group, |stored| stored.vote.is_none() && stored.staged.is_empty())?;
    if ask_all(seat, Rejoin { incarnation: me.incarnation, blank }).await?.member {
        let mut state = seat.state.lock();
        if state.condition == Condition::Applying {
            state.condition = Condition::Learning;
        }
    } else {
        seat.condemn(false);
    }
    Some(())
}

/// The group may have moved anywhere, so every node is asked. Only the leader answers, but the others need to hear too
/// if the old replica was their leader.
async fn ask_all(seat: &Seat, rejoin: Rejoin) -> Option<Rejoined> {
    let ask = |node| {
        let request = Request { group: seat.group.0, kind: Some(request::Kind::Rejoin(rejoin)), ..Request::default() };
        Some(timeout(ASK_LIMIT, seat.core.peers.link(node)?.ask(request)))
    };
    let mut answers: FuturesUnordered<_> = seat.core.peers.members().into_iter().filter_map(ask).collect();
    loop {
        if let Ok(Some(reply::Kind::Rejoined(rejoined))) = answers.next().await? {
            return Some(rejoined);
        }
    }
}

/// Answers a replica that asks to be taken in. A node that has no member gets one only if the aim names it.
pub(crate) async fn admit(
    replica: &Arc<Replica>,
    node: NodeId,
    Rejoin { incarnation, blank }: Rejoin,
) -> Option<Rejoined> {
    let newcomer = ReplicaId { node, incarnation };
    let resigns = |status: &mut Status| {
        let resigns = status.leader().is_some_and(|old| old.node == node && old < newcomer);
        status.resigned |= resigns;
        resigns
    };
    if replica.seat.status.send_if_modified(resigns) {
        replica.seat.mark_unsettled();
    }
    if !replica.is_in_charge() {
        election::check_leader(replica);
    }
    let (charge, aim) = (Charge::take(replica).await?, replica.seat.aim());
    match charge.members.on(node) {
        Some(member) if member == newcomer => return Some(Rejoined { member: true }),
        Some(later) if later > newcomer => return None,
        None if aim.epoch < charge.members.epoch || !aim.nodes.contains(&node) => return None,
        _ if blank => charge.commit(charge.members.with_learner(newcomer)).await?,
        _ => charge.verify().await?,
    }
    Some(Rejoined { member: blank })
}
