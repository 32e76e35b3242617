//! Where replicas and leaders are, and moving them. A change is answered once it is recorded, not once it is done.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use warren_replication::OperatorError;

use crate::http::health::check_result;
use crate::http::{Call, Failure, Reply, Role, Route, reply};

/// How many queues a failed health check names.
const CRITICAL_QUEUES_MAX: usize = 100;
/// How many nodes one request may name.
const NODES_MAX: usize = 1024;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/cluster", Role::Monitoring, status),
        Route::get("/api/cluster/queues/{vhost}/{queue}", Role::Monitoring, queue_status).open_to_monitors(),
        Route::post("/api/cluster/drain", Role::Administrator, |request| drain(request, true)),
        Route::post("/api/cluster/undrain", Role::Administrator, |request| drain(request, false)),
        Route::post("/api/cluster/remove", Role::Administrator, remove),
        Route::post("/api/rebalance/queues", Role::Administrator, rebalance),
        Route::get("/api/health/checks/node-is-quorum-critical", Role::Management, quorum_critical).open_to_monitors(),
    ]
}

/// The body of a request about nodes, each given by its name or id.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nodes {
    nodes: Vec<String>,
}

async fn nodes(request: &mut Call) -> Result<Vec<String>, Failure> {
    let Nodes { nodes } = request.json().await?;
    if !(1..=NODES_MAX).contains(&nodes.len()) {
        return Err(Failure::bad_request(format!("name from 1 to {NODES_MAX} nodes")));
    }
    Ok(nodes)
}

impl From<OperatorError> for Failure {
    fn from(error: OperatorError) -> Self {
        match error {
            OperatorError::NoNode(_) => Self::new(StatusCode::NOT_FOUND, "not_found", error.to_string()),
            OperatorError::Refused(reason) => Self::new(StatusCode::CONFLICT, "refused", reason),
            OperatorError::Unavailable(_) => Self::unavailable(error.to_string()),
        }
    }
}

async fn status(request: Call) -> Reply {
    reply::json(&request.broker().cluster().status().await)
}

/// Uses the last known catalog, because a queue's status matters most when there is no quorum.
async fn queue_status(request: Call) -> Reply {
    let cluster = request.broker().cluster();
    let record = cluster.last_known_catalog().queue_named(request.vhost(), request.name("queue")).cloned();
    reply::json(&cluster.queue_status(&record.map_err(|_| Failure::not_found())?).await)
}

async fn drain(mut request: Call, drained: bool) -> Reply {
    let nodes = nodes(&mut request).await?;
    request.broker().cluster().drain(&nodes, drained).await?;
    tracing::info!(user = request.user().name(), ?nodes, "{}", if drained { "drained" } else { "undrained" });
    reply::done()
}

async fn remove(mut request: Call) -> Reply {
    let nodes = nodes(&mut request).await?;
    request.broker().cluster().remove(&nodes).await?;
    tracing::info!(user = request.user().name(), ?nodes, "leaving the cluster");
    reply::done()
}

async fn rebalance(request: Call) -> Reply {
    request.broker().cluster().rebalance().await?;
    reply::done()
}

/// Answers in RabbitMQ's form. The reason names no queue, because the caller may not be allowed to see them all.
async fn quorum_critical(request: Call) -> Reply {
    let cluster = request.broker().cluster();
    let nodes = cluster.status().await.nodes;
    if nodes.len() == 1 {
        return check_result(None, json!({ "reason": "single node cluster" }));
    }
    let Some(node) = nodes.iter().find(|node| node.answering && !node.safe_to_stop) else {
        return check_result(None, json!({}));
    };
    let catalog = cluster.last_known_catalog();
    let queues =
        node.needed_by.iter().filter_map(|&id| catalog.queue_by_id(id)).filter(|it| request.includes_vhost(&it.vhost));
    let queues = queues.take(CRITICAL_QUEUES_MAX).map(|queue| {
        let readable_name = format!("queue '{}' in vhost '{}'", queue.name, queue.vhost);
        json!({ "name": queue.name, "readable_name": readable_name, "virtual_host": queue.vhost, "type": "quorum" })
    });
    let reason = "without this node, queues or the catalog would have no majority that is up to date";
    check_result(Some(reason), json!({ "queues": queues.collect::<Vec<_>>() }))
}
