//! The members of the cluster, as each reports itself. A node that does not answer is listed as not running.

use serde_json::{Value, json};
use warren_replication::RpcAnswers;

use super::overview::contexts;
use super::stats::with_missing_nodes;
use crate::http::{Call, Failure, Reply, Role, Route};
use crate::observe::{NodeState, millis};
use crate::rabbitmq;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::get("/api/nodes", Role::Monitoring, list), Route::get("/api/nodes/{node}", Role::Monitoring, show)]
}

async fn list(request: Call) -> Reply {
    let nodes = all(&request).await;
    with_missing_nodes(&nodes.missing, request.reply_list(nodes.found).await)
}

async fn show(request: Call) -> Reply {
    let node = all(&request).await.found.into_iter().find(|node| node["name"] == request.name("node"));
    request.reply_object(node.ok_or_else(Failure::not_found)?)
}

async fn all(request: &Call) -> RpcAnswers<Vec<Value>> {
    let RpcAnswers { found, missing } = request.broker().observer().nodes().await;
    let silent = missing.iter().map(|name| json!({ "name": name, "type": "disc", "running": false }));
    let mut nodes: Vec<_> = found.iter().map(render).chain(silent).collect();
    nodes.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    RpcAnswers { found: nodes, missing }
}

fn render(node: &NodeState) -> Value {
    json!({
        "name": node.name,
        "type": "disc",
        "running": true,
        "being_drained": node.drained,
        "product_version": node.version,
        "rabbitmq_version": rabbitmq::VERSION,
        "os_pid": node.process_id.to_string(),
        "uptime": millis(node.uptime),
        "processors": node.processors,
        "db_dir": node.data_dir,
        "mem_used": node.memory_bytes,
        "mem_limit": node.memory_bytes_max,
        "mem_alarm": node.low_on_memory,
        "disk_free": node.disk_free_bytes,
        "disk_free_limit": node.disk_free_bytes_min,
        "disk_free_alarm": node.low_on_disk,
        "fd_used": node.files_open,
        "fd_total": node.files_max,
        "sockets_used": node.client_counts.connections,
        "sockets_total": node.files_max,
        "connection_created": node.opened.connections,
        "connection_closed": node.opened.connections - node.client_counts.connections,
        "channel_created": node.opened.channels,
        "channel_closed": node.opened.channels - node.client_counts.channels,
        "unreachable": node.unreachable,
        "enabled_plugins": rabbitmq::PLUGINS,
        "rates_mode": "basic",
        "contexts": contexts(node).collect::<Value>(),
        // Warren has nothing like these, but clients with fixed types need the fields.
        "partitions": [],
        "run_queue": 0,
        "proc_used": 0,
        "proc_total": 0,
    })
}
