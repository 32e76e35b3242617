//! Queues.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use warren_machine::QueueId;
use warren_machine::catalog::QueueRecord;
use warren_replication::RpcAnswers;

use super::consumers;
use super::stats::{Stats, lacking, merged};
use crate::http::listing::{Row, field};
use crate::http::{Call, Failure, Reply, Role, Route, reply};
use crate::json::{self, form, show};
use crate::observe::QueueState;

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = "/api/queues/{vhost}/{queue}";
    vec![
        Route::get("/api/queues", Role::Management, list),
        Route::get("/api/queues/detailed", Role::Management, list),
        Route::get("/api/queues/{vhost}", Role::Management, list),
        Route::get(ONE, Role::Management, one),
        Route::put(ONE, Role::Management, declare),
        Route::delete(ONE, Role::Management, delete),
        Route::delete("/api/queues/{vhost}/{queue}/contents", Role::Management, purge),
        Route::post("/api/queues/{vhost}/{queue}/actions", Role::Administrator, act),
    ]
}

/// The queues' leaders are asked about all of them only if the order depends on it, and otherwise about the page.
async fn list(call: Call) -> Reply {
    let listing = call.listing()?;
    let records = call.gather(|catalog, vhost| catalog.shared_queues_in(vhost).cloned().collect()).await?;
    let ask = async |ids| Live::ask(&call, Stats::for_list(&call), ids).await.map(Arc::new);
    let ranked =
        if listing.sorts_beyond_names() { Some(ask(records.iter().map(|it| it.id).collect()).await) } else { None };
    let rows = records.into_iter().map(|record| Listed { record, live: ranked.as_ref().map(|it| it.found.clone()) });
    let selection = listing.select(rows.collect()).await?;
    let RpcAnswers { found: live, missing } = match ranked {
        Some(all) => all,
        None => ask(selection.rows.iter().map(|row| row.record.id).collect()).await,
    };
    lacking(&missing, selection.answer(move |row| live.render(&row.record)))
}

async fn one(call: Call) -> Reply {
    let record = find(&call).await?;
    let (live, consumers) =
        tokio::join!(Live::ask(&call, Stats::for_one(&call)?, vec![record.id]), consumers::of_queue(&call, record.id));
    let mut object = live.found.render(&record);
    object["consumer_details"] = consumers?.found;
    lacking(&live.missing, call.one(object))
}

async fn declare(mut call: Call) -> Reply {
    let spec = call.json::<form::Queue>().await?.spec(call.new_name("queue")?);
    let is_new = call.find_in_vhost(|vhost| Some(vhost.queue_id(&spec.name).is_none())).await?;
    call.client().await?.declare_queue(spec).await?;
    reply::put(is_new)
}

async fn delete(call: Call) -> Reply {
    let name = find(&call).await?.name;
    call.client().await?.delete_queue(&name, call.flag("if-empty"), call.flag("if-unused")).await?;
    reply::done()
}

async fn purge(call: Call) -> Reply {
    let name = find(&call).await?.name;
    call.client().await?.queue(&name).await?.purge().await?;
    reply::done()
}

/// RabbitMQ has refused every action since it gave up mirroring, and so does this.
async fn act(mut call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Request {
        action: String,
    }
    find(&call).await?;
    let Request { action } = call.json().await?;
    Err(Failure::bad_request(format!("unknown action '{action}': replicas keep in step by themselves")))
}

async fn find(call: &Call) -> Result<QueueRecord, Failure> {
    call.find(|catalog| catalog.queue_named(call.vhost(), call.name("queue")).ok().cloned()).await
}

/// How some queues stand at this moment.
struct Live {
    stats: Stats,
    queues: HashMap<QueueId, QueueState>,
}

impl Live {
    async fn ask(call: &Call, stats: Stats, ids: Vec<QueueId>) -> RpcAnswers<Self> {
        let queues = call.broker().observer().queues(ids, stats.sampling).await;
        queues.map(|queues| Self { stats, queues })
    }

    fn render(&self, queue: &QueueRecord) -> Value {
        merged(declared(queue), self.stats.queue(queue, self.queues.get(&queue.id)))
    }
}

/// What the catalog says about a queue.
fn declared(queue: &QueueRecord) -> Value {
    let mut object = show::queue(queue);
    object["type"] = queue.queue_type().name().into();
    object["exclusive"] = queue.home.owner().is_some().into();
    object["policy"] = queue.effective_policy.policy.clone().into();
    object["operator_policy"] = queue.effective_policy.operator_policy.clone().into();
    object["effective_policy_definition"] = json::table_to_json(&queue.effective_policy.definition);
    object
}

struct Listed {
    record: Arc<QueueRecord>,
    /// Unless the order does not depend on it.
    live: Option<Arc<Live>>,
}

impl Row for Listed {
    fn name(&self) -> &str {
        &self.record.name
    }

    fn field(&self, path: &str) -> Value {
        let Self { record, live } = self;
        let figure =
            || live.as_ref().and_then(|live| live.stats.queue_field(record, live.queues.get(&record.id), path));
        match path {
            "name" => record.name.as_str().into(),
            "vhost" => record.vhost.as_str().into(),
            _ => figure().unwrap_or_else(|| field(&declared(record), path)),
        }
    }
}
