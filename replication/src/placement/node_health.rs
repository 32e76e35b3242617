//! Rates the health of each node, from the failure detector, the time that has passed and the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use warren_machine::catalog::NodeTable;
use warren_machine::placement::{Health, MemberState, MemberStates, Presence};
use warren_raft::{Member, NodeId, View};

use super::Placement;
use crate::context::TICK;
use crate::ids::to_machine_id;

pub(super) struct NodeHealth {
    heal_after: Duration,
    presences: Mutex<BTreeMap<NodeId, Presence>>,
    latest: watch::Sender<MemberStates>,
}

impl NodeHealth {
    pub(super) fn new(heal_after: Duration) -> Self {
        Self { heal_after, presences: Mutex::default(), latest: watch::Sender::default() }
    }

    /// Follows [`Self::states`] closely.
    pub(super) fn watch(&self) -> watch::Receiver<MemberStates> {
        self.latest.subscribe()
    }

    pub(super) fn states(&self, view: &View, node_table: &NodeTable) -> MemberStates {
        let mut presences = self.presences.lock();
        presences.retain(|&node, _| view.member(node).is_some());
        let state = |(node, member): (NodeId, &Member)| {
            let presence = presences.entry(node).or_default();
            presence.observe(member.up);
            let health = match presence.health(self.heal_after) {
                _ if view.successor_of(node).is_some() => Health::Superseded,
                _ if !member.up && node_table.is_dead(to_machine_id(node)) => Health::Dead,
                _ if member.up && member.alarm.is_some() => Health::Short,
                Health::Steady if member.unfit => Health::Fresh,
                health => health,
            };
            let zone = member.zone.clone().unwrap_or_default();
            let mode = node_table.node_mode(to_machine_id(node));
            (to_machine_id(node), MemberState { zone, mode, health })
        };
        MemberStates(view.members().map(state).collect())
    }
}

/// Keeps the latest member states up to date, and tells the catalog's session who the catalog's voters are.
pub(super) async fn run(placement: Arc<Placement>) {
    let health = &placement.health;
    let mut view = placement.context.view.clone();
    let mut changes = placement.catalog.changes();
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let states = placement.states();
        health.latest.send_if_modified(|latest| std::mem::replace(latest, states) != *latest);
        tokio::select! {
            _ = ticks.tick() => {
                // Without a majority, this node may be the one that is cut off, so the time does not count.
                if placement.context.view.borrow().has_majority() {
                    for presence in health.presences.lock().values_mut() {
                        presence.age(TICK);
                    }
                }
            }
            _ = view.changed() => {
                let voters: Vec<_> = view.borrow().voters().collect();
                placement.catalog.session().set_replicas(&voters);
            }
            _ = changes.changed() => {}
        }
    }
}
