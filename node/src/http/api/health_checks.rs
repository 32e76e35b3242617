//! RabbitMQ's health checks. Each answers 200 with the status `ok`, or 503 with `failed` and a reason.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use warren_machine::catalog::Pattern;

use crate::blocking::run_blocking;
use crate::http::health::{self, check_result};
use crate::http::listing::Filter;
use crate::http::{Call, Failure, Reply, Role, Route};
use crate::net::Certificates;
use crate::observe::{NodeState, Sampling};

/// Other names that RabbitMQ knows Warren's protocols by.
const ALIASES: [(&str, &[&str]); 4] = [
    ("amqp", &["amqp091", "amqp0.9.1", "amqp0-9-1", "amqp0_9_1"]),
    ("amqp/ssl", &["amqps"]),
    ("http", &["management", "management_ui", "ui", "http_api", "prometheus", "http/prometheus"]),
    ("clustering", &["distribution", "cli"]),
];

pub(super) fn routes() -> Vec<Route> {
    let serving = [
        "/api/health/checks/is-in-service",
        "/api/health/checks/ready-to-serve-clients",
        "/api/health/checks/virtual-hosts",
        "/api/health/checks/metadata-store/initialized",
        "/api/health/checks/metadata-store/initialized/with-data",
        "/api/health/checks/reached-target-cluster-size",
        "/api/healthchecks/node",
        "/api/aliveness-test/{vhost}",
    ];
    let leaders = [
        "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts",
        "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}",
        "/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}",
        "/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}",
    ];
    let mut routes = vec![
        Route::get("/api/health/checks/alarms", Role::Management, alarms),
        Route::get("/api/health/checks/local-alarms", Role::Management, local_alarms),
        Route::get("/api/health/checks/below-node-connection-limit", Role::Management, below_connection_limit),
        Route::get("/api/health/checks/port-listener/{port}", Role::Management, port),
        Route::get("/api/health/checks/protocol-listener/{protocols}", Role::Management, protocols),
        Route::get("/api/health/checks/certificate-expiration/{within}/{unit}", Role::Management, certificate),
    ];
    routes.extend(serving.map(|path| Route::get(path, Role::Management, is_serving)));
    routes.extend(leaders.map(|path| Route::get(path, Role::Management, have_leaders).open_to_monitors()));
    routes
}

/// A node that has a current catalog serves every virtual host, and one that has none serves nothing.
async fn is_serving(request: Call) -> Reply {
    check_result(health::unhealthy_reason(request.broker()), json!({}))
}

async fn alarms(request: Call) -> Reply {
    check_alarms("There are alarms in effect in the cluster", &request.broker().observer().nodes().await.found)
}

async fn local_alarms(request: Call) -> Reply {
    check_alarms("There are alarms in effect on the node", &[request.broker().observer().local_node()])
}

fn check_alarms(reason: &str, nodes: &[NodeState]) -> Reply {
    let of_node = |node: &NodeState| {
        let resources = [node.low_on_memory.then_some("memory"), node.low_on_disk.then_some("disk")];
        resources.map(|resource| Some(json!({ "node": node.name, "resource": resource? })))
    };
    fail_if_any(reason, "alarms", nodes.iter().flat_map(of_node).flatten().collect())
}

/// The only limit on a node's connections is that on its open files.
async fn below_connection_limit(request: Call) -> Reply {
    let NodeState { files_open, files_max, .. } = request.broker().observer().local_node();
    let is_full = files_open.zip(files_max).is_some_and(|(open, max)| open as u64 >= max);
    let is_full = is_full || request.broker().capacity().connections.is_reached();
    check_result(is_full.then_some("node connection limit is reached"), json!({}))
}

async fn port(request: Call) -> Reply {
    let port: u16 = request.name("port").parse().map_err(|_| Failure::bad_request("Invalid port"))?;
    let ports: Vec<_> = request.broker().observer().local_node().listeners.iter().map(|(_, at)| at.port()).collect();
    if ports.contains(&port) {
        check_result(None, json!({ "port": port }))
    } else {
        check_result(Some("No active listener"), json!({ "missing": port, "ports": ports }))
    }
}

async fn protocols(request: Call) -> Reply {
    let served: BTreeSet<_> =
        request.broker().observer().local_node().listeners.into_iter().map(|(it, _)| it).collect();
    let asked = request.name("protocols").to_lowercase();
    let canonical =
        |name| ALIASES.iter().find(|(_, aliases)| aliases.contains(&name)).map_or(name, |&(canonical, _)| canonical);
    let missing: Vec<_> = asked.split(',').map(canonical).filter(|&name| !served.contains(name)).collect();
    if missing.is_empty() {
        check_result(None, json!({ "protocols": served }))
    } else {
        check_result(Some("No active listener"), json!({ "missing": missing, "protocols": served }))
    }
}

async fn certificate(request: Call) -> Reply {
    let count: u32 = request.name("within").parse().map_err(|_| Failure::bad_request("Invalid expiration value."))?;
    let days = match request.name("unit") {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => {
            return Err(Failure::bad_request("Time unit not recognised. Supported units: days, weeks, months, years."));
        }
    };
    let within = SignedDuration::from_hours(24 * days * i64::from(count));
    let validity = request.process().certificates.iter().map(Certificates::validity);
    let expiring = validity.filter(|(_, end)| end.duration_since(Timestamp::now()) <= within).map(|(file, end)| {
        let node = request.broker().observer().node_name();
        json!({ "node": node, "certfile": file.to_string_lossy(), "certfile_expires_on": [end.to_string()] })
    });
    fail_if_any("Certificates expiring", "expired", expiring.collect())
}

async fn have_leaders(request: Call) -> Reply {
    let pattern = request.optional_param("pattern").map_or_else(|| Ok(Pattern::anything()), Pattern::new);
    let pattern = pattern.map_err(|error| Failure::bad_request(format!("invalid pattern: {error}")))?;
    let mut queues = request
        .collect_from_vhosts(|catalog, vhost| {
            let replicated = catalog.queues_in(vhost).filter(|queue| queue.home.owner().is_none());
            replicated.map(|queue| (queue.id, queue.vhost.clone(), queue.name.clone())).collect()
        })
        .await?;
    let ids = queues.iter().map(|&(id, ..)| id).collect();
    let states = request.broker().observer().queues(ids, Sampling::default()).await.found;
    queues.retain(|(id, ..)| states.get(id).is_none_or(|queue_state| queue_state.leader.is_none()));
    let leaderless = run_blocking(move || {
        let all = queues.iter().map(|(_, vhost, name)| json!({ "name": name, "virtual_host": vhost }));
        Filter::Pattern(pattern).apply(all.collect())
    });
    fail_if_any("Detected quorum queues without an elected leader", "queues", leaderless.await?)
}

/// Fails the check if `found` is not empty, and lists its items under `field`.
fn fail_if_any(reason: &str, field: &str, found: Vec<Value>) -> Reply {
    if found.is_empty() {
        check_result(None, json!({}))
    } else {
        check_result(Some(reason), json!({ field: Value::from(found) }))
    }
}
