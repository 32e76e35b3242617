//! The health check: should a load balancer send clients here?

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use warren_machine::placement::NodeMode;

use super::{Phase, Reply, ServerState};
use crate::broker::Broker;

pub(super) const PATH: &str = "/health";

pub(super) async fn check(State(state): State<Arc<ServerState>>) -> Reply {
    let (unhealthy_reason, is_serving) = match &*state.phase.borrow() {
        Phase::Serving(broker) => (unhealthy_reason(broker), why_not_serving(broker).is_none()),
        Phase::Starting => (Some("starting"), false),
        Phase::Stopping => (Some("stopping"), false),
    };
    // A drained node fails the check, but commands that wait for a node to start must see that it has.
    let details = if is_serving && unhealthy_reason.is_some() { json!({ "serving": true }) } else { json!({}) };
    check_result(unhealthy_reason, details)
}

/// Why a started node should get no new clients. `None` if it is healthy.
pub(super) fn unhealthy_reason(broker: &Broker) -> Option<&'static str> {
    match broker.cluster().node_mode() {
        NodeMode::Active => why_not_serving(broker),
        NodeMode::Drained => Some("drained"),
        NodeMode::Leaving | NodeMode::Removed => Some("leaving the cluster"),
    }
}

/// Why a started node cannot serve the clients that it has.
fn why_not_serving(broker: &Broker) -> Option<&'static str> {
    let cluster = broker.cluster();
    if cluster.catalog().is_none() {
        Some("out of touch with a majority of the nodes")
    } else if cluster.is_stalled() {
        Some("too few disks take writes")
    } else {
        None
    }
}

/// The names of the unreachable nodes, if they are so many that this node has no current catalog.
pub(super) fn unreachable_majority(broker: &Broker) -> Option<Vec<String>> {
    if broker.cluster().catalog().is_some() {
        return None;
    }
    let (up, down): (Vec<_>, Vec<_>) = broker.cluster().members().into_values().partition(|member| member.up);
    if down.len() < up.len() {
        return None;
    }
    Some(down.into_iter().map(|member| member.name).collect())
}

/// The answer of any health check: `details`, with `status` added, and `reason` if the check has failed.
#[expect(clippy::unnecessary_wraps, reason = "it is the last line of a handler")]
pub(super) fn check_result(unhealthy_reason: Option<&str>, mut details: Value) -> Reply {
    let Some(reason) = unhealthy_reason else {
        details["status"] = "ok".into();
        return Ok(Json(details).into_response());
    };
    details["status"] = "failed".into();
    details["reason"] = reason.into();
    Ok((StatusCode::SERVICE_UNAVAILABLE, Json(details)).into_response())
}
