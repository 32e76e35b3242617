//! How each node stands, by the failure detector, the clock and the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use warren_machine::catalog::NodeTable;
use warren_machine::placement::{Health, Presence, Site, Sites};
use warren_raft::{Member, NodeId, View};

use crate::context::{NodeContext, TICK};
use crate::group_machine::to_machine_id;

pub(super) struct NodeHealth {
    heal_after: Duration,
    presences: Mutex<BTreeMap<NodeId, Presence>>,
    latest: watch::Sender<Sites>,
}

impl NodeHealth {
    pub(super) fn new(heal_after: Duration) -> Self {
        Self { heal_after, presences: Mutex::default(), latest: watch::Sender::default() }
    }

    /// Follows [`Self::sites`] closely.
    pub(super) fn watch(&self) -> watch::Receiver<Sites> {
        self.latest.subscribe()
    }

    pub(super) fn sites(&self, view: &View, roster: &NodeTable) -> Sites {
        let mut presences = self.presences.lock();
        presences.retain(|&node, _| view.member(node).is_some());
        let site = |(node, seen): (NodeId, &Member)| {
            let presence = presences.entry(node).or_default();
            presence.observe(seen.up);
            let health = match presence.health(self.heal_after) {
                _ if view.successor_of(node).is_some() => Health::Superseded,
                _ if !seen.up && roster.has_written_off(to_machine_id(node)) => Health::Dead,
                _ if seen.up && seen.alarm.is_some() => Health::Short,
                Health::Steady if seen.unfit => Health::Fresh,
                health => health,
            };
            let (zone, standing) = (seen.zone.clone().unwrap_or_default(), roster.node_mode(to_machine_id(node)));
            (to_machine_id(node), Site { zone, standing, health })
        };
        Sites(view.members().map(site).collect())
    }
}

/// How the nodes stand at this moment.
pub(super) fn sites(hub: &NodeContext) -> Sites {
    let catalog = hub.catalog_replica().read();
    hub.placement.lookout.sites(&hub.view.borrow(), catalog.node_table())
}

pub(super) async fn run(hub: Arc<NodeContext>) {
    let (lookout, mut view, mut ticks) = (&hub.placement.lookout, hub.view.clone(), tokio::time::interval(TICK));
    let mut changes = hub.catalog_replica().changes();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let sites = sites(&hub);
        lookout.latest.send_if_modified(|latest| std::mem::replace(latest, sites) != *latest);
        tokio::select! {
            _ = ticks.tick() => if hub.view.borrow().has_majority() {
                lookout.presences.lock().values_mut().for_each(|presence| presence.age(TICK));
            },
            _ = view.changed() => {
                let voters: Vec<_> = view.borrow().voters().collect();
                hub.catalog().follow(&voters);
            }
            _ = changes.changed() => {}
        }
    }
}
