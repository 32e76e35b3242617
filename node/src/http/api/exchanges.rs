//! Exchanges.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use warren_machine::catalog::{ExchangeRecord, Vhost};
use warren_replication::RpcAnswers;

use super::stats::{StatsRenderer, merged, with_missing_nodes};
use crate::http::listing::{Row, field};
use crate::http::{Call, Reply, Role, Route, reply};
use crate::json::{arguments_to_json, form, show};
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

async fn list(request: Call) -> Reply {
    let listing = request.listing()?;
    let RpcAnswers { found, missing } = Traffic::ask(&request, StatsRenderer::for_list(&request), None).await;
    let rows = request
        .collect_from_vhosts(move |_, vhost| vhost.exchanges().map(|it| ExchangeRow::new(vhost, it, &found)).collect());
    with_missing_nodes(&missing, listing.select(rows.await?).await?.into_reply(|exchange| exchange.render()))
}

async fn one(request: Call) -> Reply {
    let name = request.exchange("exchange");
    let traffic = Traffic::ask(&request, StatsRenderer::for_one(&request)?, Some(name)).await;
    let find = |vhost: &Vhost| {
        Some((ExchangeRow::new(vhost, vhost.exchange(name).ok()?, &traffic.found), vhost.delay_of(name)))
    };
    let (exchange, delay) = request.find_in_vhost(find).await?;
    let mut object = exchange.render();
    if let Some(id) = delay {
        let hidden = request.broker().observer().queues(vec![id], Sampling::default()).await.found;
        object["messages_delayed"] = hidden.get(&id).map(|queue| queue.stats.delayed.messages).into();
    }
    with_missing_nodes(&traffic.missing, request.reply_object(object))
}

async fn declare(mut request: Call) -> Reply {
    request.param_for_new_name("exchange")?;
    let spec = request.json::<form::Exchange>().await?.spec(request.exchange("exchange"));
    let is_new = request.find_in_vhost(|vhost| Some(vhost.exchange(&spec.name).is_err())).await?;
    request.client().await?.declare_exchange(spec).await?;
    reply::put(is_new)
}

async fn delete(request: Call) -> Reply {
    let name =
        request.find_in_vhost(|vhost| Some(vhost.exchange(request.exchange("exchange")).ok()?.name.clone())).await?;
    request.client().await?.delete_exchange(name, request.flag("if-unused")).await?;
    reply::done()
}

/// What has been published to exchanges, by virtual host and name.
struct Traffic {
    stats: StatsRenderer,
    trends: BTreeMap<(String, String), Trends>,
}

impl Traffic {
    async fn ask(request: &Call, stats: StatsRenderer, name: Option<&str>) -> RpcAnswers<Arc<Self>> {
        let trends = request.broker().observer().exchanges(request.optional_param("vhost"), name, stats.sampling).await;
        trends.map(|trends| Arc::new(Self { stats, trends }))
    }
}

struct ExchangeRow {
    record: ExchangeRecord,
    policy: Option<String>,
    traffic: Arc<Traffic>,
}

impl ExchangeRow {
    fn new(vhost: &Vhost, record: &ExchangeRecord, traffic: &Arc<Traffic>) -> Self {
        let policy = vhost
            .effective_policy_of_exchange(&record.name)
            .and_then(|effective_policy| effective_policy.policy.clone());
        Self { record: record.clone(), policy, traffic: traffic.clone() }
    }

    fn render(&self) -> Value {
        let mut object = show::exchange(&self.record);
        object["arguments"] = arguments_to_json(&self.record.arguments);
        if let Some(policy) = &self.policy {
            object["policy"] = policy.as_str().into();
        }
        let Traffic { stats, trends } = &*self.traffic;
        merged(object, stats.exchange(trends.get(&(self.record.vhost.clone(), self.record.name.clone()))))
    }
}

impl Row for ExchangeRow {
    fn name(&self) -> &str {
        &self.record.name
    }

    fn field(&self, path: &str) -> Value {
        if path == "name" { self.name().into() } else { field(&self.render(), path) }
    }
}
