//! Queues.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use warren_machine::catalog::{QUEUE_TYPE, QueueRecord, QueueType};
use warren_machine::{NodeId, QueueId};
use warren_replication::RpcAnswers;

use super::queue_details::{self, HEAD_TIMESTAMP, either};
use super::stats::{StatsRenderer, merged, with_missing_nodes};
use crate::http::listing::{Columns, Row, field};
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
    let columns = Columns::new(request.query("columns"))?;
    let states = selection.rows.iter().map(|row| (&*row.record, live.queues.get(&row.record.id)));
    let mut details = queue_details::of_all(&request, states.collect(), |field| columns.names(field)).await?;
    let missing = either(missing, mem::take(&mut details.missing));
    let render =
        move |row: QueueRow| merged(live.render(&row.record), details.found.remove(&row.record.id).unwrap_or_default());
    with_missing_nodes(&missing, selection.into_reply(render))
}

async fn one(request: Call) -> Reply {
    let record = find(&request).await?;
    let live = QueueStates::ask(&request, StatsRenderer::for_one(&request)?, vec![record.id]).await;
    let columns = Columns::new(request.query("columns"))?;
    let state = live.found.queues.get(&record.id);
    // An unloaded queue is loaded to read its first message only if the caller asks for that by name.
    let is_head_at_hand = state.is_none_or(|state| state.is_loaded || state.stats.ready.messages == 0);
    let is_wanted =
        |field: &str| columns.names(field) || (columns.keeps(field) && (field != HEAD_TIMESTAMP || is_head_at_hand));
    let details = queue_details::of_one(&request, &record, state, &is_wanted).await?;
    let queue = merged(live.found.render(&record), details.found);
    with_missing_nodes(&either(live.missing, details.missing), request.reply_object(queue))
}

async fn declare(mut request: Call) -> Reply {
    let form: form::Queue = request.json().await?;
    let leader =
        form.node.as_deref().filter(|name| !name.is_empty()).map(|name| node_named(&request, name)).transpose()?;
    let spec = form.spec(request.param_for_new_name("queue")?)?;
    let is_new = request.find_in_vhost(|vhost| Some(vhost.queue_id(&spec.name).is_none())).await?;
    request.client().await?.declare_queue_on(spec, leader).await?;
    reply::put(is_new)
}

/// Takes RabbitMQ's `rabbit@host` for the node called `host`.
fn node_named(request: &Call, name: &str) -> Result<NodeId, Failure> {
    let members = request.broker().cluster().members();
    let found = members.iter().find(|(_, it)| it.name == name || name.strip_prefix("rabbit@") == Some(&it.name));
    found.map(|(&node, _)| node).ok_or_else(|| Failure::bad_request(format!("the cluster has no node '{name}'")))
}

async fn delete(request: Call) -> Reply {
    let name = find(&request).await?.name;
    request.client().await?.delete_queue(&name, request.flag("if-empty"), request.flag("if-unused")).await?;
    reply::done()
}

async fn purge(request: Call) -> Reply {
    let name = find(&request).await?.name;
    request.client().await?.purge_queue(&name).await?;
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
    object["arguments"] = json::arguments_to_json(&queue.arguments);
    object["arguments"][QUEUE_TYPE] = queue.queue_type().name().into();
    object["internal"] = false.into();
    match queue.wanted_settings(queue.version).delivery_limit {
        Some(limit) => object["delivery_limit"] = limit.into(),
        None if queue.queue_type() == QueueType::Quorum => object["delivery_limit"] = "unlimited".into(),
        None => {}
    }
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
