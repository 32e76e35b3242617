//! The RPCs for the traffic of virtual hosts and exchanges, whose counts are sums over all nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use warren_machine::NodeId;
use warren_replication::{Rpc, RpcAnswers};

use super::{Observer, Sampling, Trends};

#[derive(Serialize, Deserialize)]
pub(super) struct GetVhostTrends(Option<String>, Sampling);

impl Rpc for GetVhostTrends {
    const TOPIC: &'static str = "vhosts";
    type Answer = Vec<(String, Trends)>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct GetExchangeTrends {
    vhost: Option<String>,
    name: Option<String>,
    sampling: Sampling,
}

impl Rpc for GetExchangeTrends {
    const TOPIC: &'static str = "exchanges";
    type Answer = Vec<((String, String), Trends)>;
}

impl Observer {
    /// The traffic and the depths of one virtual host or of all. One that has had neither is left out.
    pub async fn vhosts(&self, name: Option<&str>, sampling: Sampling) -> RpcAnswers<BTreeMap<String, Trends>> {
        self.0.cluster.ask_all(&GetVhostTrends(name.map(str::to_owned), sampling)).await.map(add_up)
    }

    /// The traffic of exchanges, by virtual host and name. One that nobody has published to is left out.
    pub async fn exchanges(
        &self,
        vhost: Option<&str>,
        name: Option<&str>,
        sampling: Sampling,
    ) -> RpcAnswers<BTreeMap<(String, String), Trends>> {
        let request = GetExchangeTrends { vhost: vhost.map(str::to_owned), name: name.map(str::to_owned), sampling };
        self.0.cluster.ask_all(&request).await.map(add_up)
    }

    pub(super) fn serve_traffic_rpcs(&self) {
        self.answer(|observer, GetVhostTrends(name, sampling)| {
            let registry = observer.updated_registry();
            let now = observer.now(&registry);
            named(&registry.vhosts, name.as_ref())
                .map(|(name, it)| (name.clone(), it.history.read(now, &sampling)))
                .collect()
        });
        self.answer(|observer, GetExchangeTrends { vhost, name, sampling }| {
            let registry = observer.updated_registry();
            let now = observer.now(&registry);
            let mut trends = Vec::new();
            for (vhost, kept) in named(&registry.vhosts, vhost.as_ref()) {
                for (name, history) in named(&kept.exchanges, name.as_ref()) {
                    trends.push(((vhost.clone(), name.clone()), history.read(now, &sampling)));
                }
            }
            trends
        });
    }
}

/// The entry of this name, or all if there is no name.
fn named<'a, T>(all: &'a BTreeMap<String, T>, name: Option<&String>) -> impl Iterator<Item = (&'a String, &'a T)> {
    name.map_or_else(|| all.range::<String, _>(..), |name| all.range::<String, _>(name..=name))
}

fn add_up<K: Ord>(answers: Vec<(NodeId, Vec<(K, Trends)>)>) -> BTreeMap<K, Trends> {
    let mut sums = BTreeMap::<K, Trends>::new();
    for (key, trends) in answers.into_iter().flat_map(|(_, answer)| answer) {
        *sums.entry(key).or_default() += trends;
    }
    sums
}
