//! Exchanges.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use warren_machine::catalog::{ExchangeRecord, Vhost};
use warren_replication::RpcAnswers;

use super::stats::{Stats, lacking, merged};
use crate::http::listing::{Row, field};
use crate::http::{Call, Reply, Role, Route, reply};
use crate::json::{form, show};
use crate::observe::{Sampling, Trends};

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = "/api/exchanges/{vhost}/{exchange}";
    vec![
        Route::get("/api/exchanges", Role::Management, list),
        Route::get("/api/exchanges/{vhost}", Role::Management, list),
        Route::get(ONE, Role::Management, one),
        Route::put(ONE, Role::Management, declare),
        Route::delete(ONE, Role::Management, delete),
    ]
}

async fn list(call: Call) -> Reply {
    let listing = call.listing()?;
    let RpcAnswers { found, missing } = Traffic::ask(&call, Stats::for_list(&call), None).await;
    let rows = call.gather(move |_, vhost| vhost.exchanges().map(|it| Exchange::new(vhost, it, &found)).collect());
    lacking(&missing, listing.select(rows.await?).await?.answer(|exchange| exchange.render()))
}

async fn one(call: Call) -> Reply {
    let name = call.exchange("exchange");
    let traffic = Traffic::ask(&call, Stats::for_one(&call)?, Some(name)).await;
    let find =
        |vhost: &Vhost| Some((Exchange::new(vhost, vhost.exchange(name).ok()?, &traffic.found), vhost.delay_of(name)));
    let (exchange, delay) = call.find_in_vhost(find).await?;
    let mut object = exchange.render();
    if let Some(id) = delay {
        let hidden = call.broker().observer().queues(vec![id], Sampling::default()).await.found;
        object["messages_delayed"] = hidden.get(&id).map(|queue| queue.stats.delayed.messages).into();
    }
    lacking(&traffic.missing, call.one(object))
}

async fn declare(mut call: Call) -> Reply {
    call.new_name("exchange")?;
    let spec = call.json::<form::Exchange>().await?.spec(call.exchange("exchange"));
    let is_new = call.find_in_vhost(|vhost| Some(vhost.exchange(&spec.name).is_err())).await?;
    call.client().await?.declare_exchange(spec).await?;
    reply::put(is_new)
}

async fn delete(call: Call) -> Reply {
    let name = call.find_in_vhost(|vhost| Some(vhost.exchange(call.exchange("exchange")).ok()?.name.clone())).await?;
    call.client().await?.delete_exchange(name, call.flag("if-unused")).await?;
    reply::done()
}

/// What has been published to exchanges, by virtual host and name.
struct Traffic {
    stats: Stats,
    trends: BTreeMap<(String, String), Trends>,
}

impl Traffic {
    async fn ask(call: &Call, stats: Stats, name: Option<&str>) -> RpcAnswers<Arc<Self>> {
        let trends = call.broker().observer().exchanges(call.optional_name("vhost"), name, stats.sampling).await;
        trends.map(|trends| Arc::new(Self { stats, trends }))
    }
}

struct Exchange {
    record: ExchangeRecord,
    policy: Option<String>,
    traffic: Arc<Traffic>,
}

impl Exchange {
    fn new(vhost: &Vhost, record: &ExchangeRecord, traffic: &Arc<Traffic>) -> Self {
        let policy = vhost
            .effective_policy_of_exchange(&record.name)
            .and_then(|effective_policy| effective_policy.policy.clone());
        Self { record: record.clone(), policy, traffic: traffic.clone() }
    }

    fn render(&self) -> Value {
        let mut object = show::exchange(&self.record);
        if let Some(policy) = &self.policy {
            object["policy"] = policy.as_str().into();
        }
        let Traffic { stats, trends } = &*self.traffic;
        merged(object, stats.exchange(trends.get(&(self.record.vhost.clone(), self.record.name.clone()))))
    }
}

impl Row for Exchange {
    fn name(&self) -> &str {
        &self.record.name
    }

    fn field(&self, path: &str) -> Value {
        if path == "name" { self.name().into() } else { field(&self.render(), path) }
    }
}
