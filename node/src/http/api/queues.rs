//! Queues.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use warren_machine::QueueId;
use warren_machine::catalog::QueueRecord;
use warren_replication::RpcAnswers;

use super::consumers;
use super::stats::{StatsRenderer, merged, with_missing_nodes};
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

/// Asks for the stats of all queues only if the sort order depends on them, and otherwise only for those on the page.
async fn list(request: Call) -> Reply {
    let listing = request.listing()?;
    let records =
        request.collect_from_vhosts(|catalog, vhost| catalog.shared_queues_in(vhost).cloned().collect()).await?;
    let ask = async |ids| QueueStates::ask(&request, StatsRenderer::for_list(&request), ids).await.map(Arc::new);
    let for_sorting =
        if listing.sorts_beyond_names() { Some(ask(records.iter().map(|it| it.id).collect()).await) } else { None };
    let rows =
        records.into_iter().map(|record| QueueRow { record, live: for_sorting.as_ref().map(|it| it.found.clone()) });
    let selection = listing.select(rows.collect()).await?;
    let RpcAnswers { found: live, missing } = match for_sorting {
        Some(all) => all,
        None => ask(selection.rows.iter().map(|row| row.record.id).collect()).await,
    };
    with_missing_nodes(&missing, selection.into_reply(move |row| live.render(&row.record)))
}

async fn one(request: Call) -> Reply {
    let record = find(&request).await?;
    let (live, consumers) = tokio::join!(
        QueueStates::ask(&request, StatsRenderer::for_one(&request)?, vec![record.id]),
        consumers::of_queue(&request, record.id)
    );
    let mut object = live.found.render(&record);
    object["consumer_details"] = consumers?.found;
    with_missing_nodes(&live.missing, request.reply_object(object))
}

async fn declare(mut request: Call) -> Reply {
    let spec = request.json::<form::Queue>().await?.spec(request.param_for_new_name("queue")?);
    let is_new = request.find_in_vhost(|vhost| Some(vhost.queue_id(&spec.name).is_none())).await?;
    request.client().await?.declare_queue(spec).await?;
    reply::put(is_new)
}

async fn delete(request: Call) -> Reply {
    let name = find(&request).await?.name;
    request.client().await?.delete_queue(&name, request.flag("if-empty"), request.flag("if-unused")).await?;
    reply::done()
}

async fn purge(request: Call) -> Reply {
    let name = find(&request).await?.name;
    request.client().await?.queue(&name).await?.purge().await?;
    reply::done()
}

/// Refuses every action, as RabbitMQ has done since it dropped mirrored queues.
async fn act(mut request: Call) -> Reply {
    #[derive(Deserialize)]
    struct RequestBody {
        action: String,
    }
    find(&request).await?;
    let RequestBody { action } = request.json().await?;
    Err(Failure::bad_request(format!("unknown action '{action}': replicas synchronise automatically")))
}

async fn find(request: &Call) -> Result<QueueRecord, Failure> {
    request.find(|catalog| catalog.queue_named(request.vhost(), request.name("queue")).ok().cloned()).await
}

/// The current states of some queues, and what renders them.
struct QueueStates {
    stats: StatsRenderer,
    queues: HashMap<QueueId, QueueState>,
}

impl QueueStates {
    async fn ask(request: &Call, stats: StatsRenderer, ids: Vec<QueueId>) -> RpcAnswers<Self> {
        let queues = request.broker().observer().queues(ids, stats.sampling).await;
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

struct QueueRow {
    record: Arc<QueueRecord>,
    /// `None` if the sort order does not depend on live fields.
    live: Option<Arc<QueueStates>>,
}

impl Row for QueueRow {
    fn name(&self) -> &str {
        &self.record.name
    }

    fn field(&self, path: &str) -> Value {
        let Self { record, live } = self;
        let live_field =
            || live.as_ref().and_then(|live| live.stats.queue_field(record, live.queues.get(&record.id), path));
        match path {
            "name" => record.name.as_str().into(),
            "vhost" => record.vhost.as_str().into(),
            _ => live_field().unwrap_or_else(|| field(&declared(record), path)),
        }
    }
}
