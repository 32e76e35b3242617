//! Asks every node what it leads, since only a leader knows how far the other replicas have come.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_machine::{NodeId, QueueId};
use warren_raft::{Group, Progress};

use crate::Question;
use crate::hub::Hub;
use crate::service::member;

/// A replica that keeps up with a busy leader is still behind by some entries at any moment.
const LAG_ENTRIES_MAX: u64 = 256;

#[derive(Serialize, Deserialize)]
pub(crate) struct Survey;

impl Question for Survey {
    const TOPIC: &'static str = "leads";
    type Answer = Vec<(QueueId, Lead)>;
}

/// One group, as its leader sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lead {
    pub(super) leader: NodeId,
    /// The replicas that have a vote and have caught up.
    pub(super) current: Vec<NodeId>,
    /// What has been sent of the copies that are being made, and their whole size.
    pub(super) copy_bytes: (u64, u64),
}

pub(super) fn is_current(replica: &Progress) -> bool {
    replica.voter && replica.lag.is_some_and(|lag| lag <= LAG_ENTRIES_MAX)
}

pub(super) fn answer(hub: &Arc<Hub>, catalog: Group) {
    let answering = hub.clone();
    hub.answer(move |Survey| {
        let (hub, catalog) = (answering.clone(), catalog.clone());
        let leads = move || {
            let queues = hub.replicas().filter(|replica| replica.leads() && replica.record().home.owner().is_none());
            let catalog = catalog.lead().map(|_| (QueueId::default(), catalog.replicas()));
            let groups = queues.map(|it| (it.record().id, it.members())).chain(catalog);
            groups.map(|(id, replicas)| (id, lead(&replicas, hub.origin.node))).collect()
        };
        async { tokio::task::spawn_blocking(leads).await.unwrap_or_default() }
    });
}

fn lead(replicas: &[Progress], here: NodeId) -> Lead {
    let current = replicas.iter().filter(|it| member(it.node) == here || is_current(it)).map(|it| member(it.node));
    let copies = replicas.iter().filter_map(|replica| replica.transfer);
    let copy_bytes = copies.fold((0, 0), |(sent, total), copy| (sent + copy.0, total + copy.1));
    Lead { leader: here, current: current.collect(), copy_bytes }
}

/// The catalog goes by the id 0.
pub(super) async fn leads(hub: &Arc<Hub>) -> BTreeMap<QueueId, Lead> {
    let mut leads: Vec<_> = hub.ask_all(&Survey).await.found.into_iter().flat_map(|(_, leads)| leads).collect();
    // A node that has been away may speak for an unloaded queue, not knowing that it is behind. The last word counts.
    leads.sort_by_key(|(_, lead)| Reverse(lead.current.len()));
    leads.into_iter().collect()
}
