//! Gets a replica into its group: a new replica, or one that has lost data. No operator is needed.
//!
//! A replica that has lost data may have cast votes or acknowledged entries that it no longer knows of. So it never
//! acts under its old id again. It asks the leader to remove that id and to add a new one as a learner, which the
//! leader promotes once it has caught up. The old id can never vote again, so removing it first costs no availability.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use warren_proto::peer::{Rejoin, Rejoined, Request, reply, request};

use super::replica_slot::{LeaderStatus, ReplicaPhase, ReplicaSlot};
use super::{MemberChangeGuard, Replica, leadership};
use crate::log::record::{Change, InitialState, Members};
use crate::{NodeId, ReplicaId};

const ASK_LIMIT: Duration = Duration::from_secs(5);

/// Replaces a replica that is marked for a rebuild with an empty one, once the group has accepted the new id. Returns
/// whether that is done.
pub(super) async fn replace(slot: &Arc<ReplicaSlot>) -> bool {
    let log = &slot.context.log;
    slot.stop_replica().await;
    // An id that was chosen before the disk was restored may have been used since.
    let is_stale = |replica: &ReplicaId| {
        slot.context.restores.is_unverified(slot.group) && !slot.context.identity.is_of_this_boot(*replica)
    };
    let Some(stored_successor) = log.inspect(slot.group, |stored| stored.successor) else { return false };
    let chosen = stored_successor.filter(|replica| !is_stale(replica));
    let successor = chosen.unwrap_or_else(|| slot.context.identity.new_incarnation());
    if chosen.is_none() {
        log.add(slot.group, Change::MarkForRebuild(successor), Bytes::new());
        if log.flush().await.is_err() {
            return false;
        }
    }
    rejoin_as(slot, successor).await
}

/// Replaces the slot's replica with an empty one if the group accepts `successor`, and returns whether it has.
pub(super) async fn rejoin_as(slot: &Arc<ReplicaSlot>, successor: ReplicaId) -> bool {
    request_rejoin(slot, successor).await && start_empty(slot, successor).await
}

/// Replaces the slot's replica with an empty one, under an id that the group has accepted. Returns false if the node
/// must stop.
pub(super) async fn start_empty(slot: &Arc<ReplicaSlot>, successor: ReplicaId) -> bool {
    slot.stop_replica().await;
    slot.applier.reset();
    slot.context.log.add(slot.group, Change::Create(InitialState::Empty(successor)), Bytes::new());
    slot.state.lock().members = Members::default();
    if let Err(error) = Replica::start(slot).await {
        slot.context.fatal.stop_node(error);
        return false;
    }
    let mut state = slot.state.lock();
    state.phase = ReplicaPhase::Learning;
    // The new id has never voted or acknowledged anything.
    state.log_floor = None;
    true
}

/// Asks the group to accept a new id for this node, and returns whether it has.
pub(super) async fn request_rejoin(slot: &ReplicaSlot, successor: ReplicaId) -> bool {
    let answer = ask_all(slot, Rejoin { incarnation: successor.incarnation, blank: true }).await;
    answer.is_some_and(|answer| answer.member)
}

/// Asks to join the group, unless the entries applied here show that the replica is a member as the current target
/// requires. Also marks the replica as ready once it is.
pub(super) async fn ensure_membership(replica: &Replica) {
    let slot = &replica.slot;
    let me = replica.id;
    let target = slot.target();
    let is_targeted = target.nodes.contains(&me.node);
    let is_verified = !slot.context.restores.is_unverified(slot.group);
    {
        let mut state = slot.state.lock();
        let is_in = state.members.has(me);
        let is_filling = matches!(state.phase, ReplicaPhase::Joining | ReplicaPhase::Learning);
        if is_filling && is_in && is_verified && (state.members.votes(me) || !is_targeted) {
            state.phase = ReplicaPhase::Ready;
            if std::mem::take(&mut state.damaged) {
                tracing::info!("the replica of group {} has been rebuilt", slot.group);
            }
        }
        if (is_in && (state.members.epoch >= target.epoch || !is_targeted)) || replica.is_established_leader() {
            return;
        }
    }
    let blank = slot.context.log.inspect(slot.group, |stored| stored.vote.is_none() && stored.staged.is_empty());
    let Some(blank) = blank else { return };
    let Some(answer) = ask_all(slot, Rejoin { incarnation: me.incarnation, blank }).await else { return };
    if answer.member {
        let mut state = slot.state.lock();
        if state.phase == ReplicaPhase::Joining {
            state.phase = ReplicaPhase::Learning;
        }
    } else {
        slot.mark_for_rebuild(false);
    }
}

/// The group may have moved anywhere, so every node is asked. Only the leader answers, but the other replicas need to
/// hear the request too if the old replica was their leader.
async fn ask_all(slot: &ReplicaSlot, rejoin: Rejoin) -> Option<Rejoined> {
    let ask = |node| {
        let request = Request { group: slot.group.0, kind: Some(request::Kind::Rejoin(rejoin)), ..Request::default() };
        Some(timeout(ASK_LIMIT, slot.context.peers.link(node)?.call(request)))
    };
    let mut answers: FuturesUnordered<_> = slot.context.peers.members().into_iter().filter_map(ask).collect();
    loop {
        if let Ok(Some(reply::Kind::Rejoined(rejoined))) = answers.next().await? {
            return Some(rejoined);
        }
    }
}

/// Answers a replica that asks to join. A node that has no member gets one only if it is among the target members.
pub(crate) async fn answer_rejoin(
    replica: &Arc<Replica>,
    node: NodeId,
    Rejoin { incarnation, blank }: Rejoin,
) -> Option<Rejoined> {
    let new_node = ReplicaId { node, incarnation };
    let has_resigned = |status: &mut LeaderStatus| {
        let has_resigned = status.leader().is_some_and(|old| old.node == node && old < new_node);
        status.resigned |= has_resigned;
        has_resigned
    };
    if replica.slot.status.send_if_modified(has_resigned) {
        replica.slot.schedule_election_check();
    }
    if !replica.is_established_leader() {
        leadership::check_leader(replica);
    }
    let guard = MemberChangeGuard::take(replica).await.ok()?;
    let target = replica.slot.target();
    match guard.members.on(node) {
        Some(member) if member == new_node => return Some(Rejoined { member: true }),
        Some(later) if later > new_node => return None,
        None if target.epoch < guard.members.epoch || !target.nodes.contains(&node) => return None,
        _ if blank => guard.commit(guard.members.with_learner(new_node)).await.ok()?,
        _ => guard.verify().await.ok()?,
    }
    Some(Rejoined { member: blank })
}
