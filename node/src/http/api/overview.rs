//! The cluster at a glance, as far as the caller may see it.

use serde_json::{Value, json};
use warren_machine::catalog::DELAYED_TYPE;
use warren_machine::routing::ExchangeKind;

use super::stats::{DEPTHS, MESSAGES, StatsRenderer, with_missing_nodes};
use crate::http::{Call, Reply, Role, Route};
use crate::observe::{ClientCounts, CountScope, NodeState, Trends};
use crate::rabbitmq;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::get("/api/overview", Role::Management, show).open_to_monitors()]
}

async fn show(request: Call) -> Reply {
    let broker = request.broker();
    let mut stats = StatsRenderer::for_one(&request)?;
    let monitors = request.has(Role::Monitoring);
    let observer = broker.observer();
    if let Some(age) = observer.depths_complete_for() {
        stats.sampling.depths = stats.sampling.depths.within(age);
    }
    let scope = if monitors { CountScope::All } else { CountScope::User(request.user().name().to_owned()) };
    let (vhosts, client_counts, nodes) =
        tokio::join!(observer.vhosts(None, stats.sampling), observer.client_counts(scope), observer.nodes());
    let mut missing = [vhosts.missing, client_counts.missing, nodes.missing].concat();
    missing.sort_unstable();
    missing.dedup();

    let mut sum = Trends::default();
    for (vhost, trends) in vhosts.found {
        if request.includes_vhost(&vhost) {
            sum += trends;
        }
    }
    let ClientCounts { connections, channels, consumers } = client_counts.found;
    let (queues, exchanges) = count_declared(&request);
    let kinds = ExchangeKind::ALL.map(ExchangeKind::name).into_iter().chain([DELAYED_TYPE]);
    let kinds = kinds.map(|name| json!({ "name": name, "description": name, "enabled": true }));
    let nodes = if monitors { nodes.found } else { Vec::new() };
    let overview = json!({
        "product_name": "Warren",
        "product_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_version": rabbitmq::VERSION,
        "management_version": rabbitmq::VERSION,
        "cluster_name": broker.cluster_name(),
        "node": observer.node_name(),
        "missing_nodes": missing,
        "exchange_types": kinds.collect::<Value>(),
        "default_queue_type": "classic",
        "rates_mode": "basic",
        "sample_retention_policies": { "global": [600, 3600], "basic": [600], "detailed": [] },
        "message_stats": stats.fields(MESSAGES, &sum),
        "queue_totals": stats.fields(DEPTHS, &sum),
        "object_totals": {
            "connections": connections,
            "channels": channels,
            "consumers": consumers,
            "queues": queues,
            "exchanges": exchanges,
        },
        "churn_rates": churn(&request, &nodes),
        "listeners": nodes.iter().flat_map(listeners).collect::<Value>(),
        "contexts": nodes.iter().flat_map(contexts).collect::<Value>(),
        "disable_stats": false,
        "enable_queue_totals": false,
        "is_op_policy_updating_enabled": true,
        // Warren has nothing like these, but clients with fixed types need the fields.
        "erlang_version": "",
        "erlang_full_version": "",
        "statistics_db_event_queue": 0,
        "cluster_tags": {},
        "node_tags": {},
    });
    with_missing_nodes(&missing, request.reply_object(overview))
}

/// How many queues and exchanges the caller can see.
fn count_declared(request: &Call) -> (usize, usize) {
    let catalog = request.broker().cluster().last_known_catalog().clone();
    let seen = catalog.vhosts().filter(|vhost| request.includes_vhost(vhost.name()));
    seen.fold((0, 0), |sum, vhost| (sum.0 + vhost.queue_count(), sum.1 + vhost.exchange_count()))
}

/// How many connections, channels and queues have come and gone. All zeros for a caller who may not see the nodes.
fn churn(request: &Call, nodes: &[NodeState]) -> Value {
    let sum = |count: fn(&NodeState) -> usize| nodes.iter().map(count).sum::<usize>();
    let catalog = request.broker().cluster().last_known_catalog();
    let (created, deleted) = if nodes.is_empty() { (0, 0) } else { catalog.queues_created_and_deleted() };
    json!({
        "connection_created": sum(|node| node.opened.connections),
        "connection_closed": sum(|node| node.opened.connections - node.client_counts.connections),
        "channel_created": sum(|node| node.opened.channels),
        "channel_closed": sum(|node| node.opened.channels - node.client_counts.channels),
        "queue_declared": created,
        "queue_created": created,
        "queue_deleted": deleted,
    })
}

fn listeners(node: &NodeState) -> impl Iterator<Item = Value> {
    node.listeners.iter().map(|(protocol, address)| {
        json!({
            "node": node.name,
            "protocol": protocol,
            "ip_address": address.ip(),
            "port": address.port(),
            "tls": is_tls(protocol),
        })
    })
}

fn is_tls(protocol: &str) -> bool {
    ["amqp/ssl", "https", "clustering"].contains(&protocol)
}

/// Where a node serves HTTP. As in RabbitMQ, the port is text.
pub(super) fn contexts(node: &NodeState) -> impl Iterator<Item = Value> {
    node.listeners.iter().filter(|(protocol, _)| protocol.starts_with("http")).map(|(protocol, address)| {
        json!({
            "node": node.name,
            "description": "Warren's management API",
            "path": "/",
            "ip": address.ip(),
            "port": address.port().to_string(),
            "ssl": is_tls(protocol),
        })
    })
}
