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
    let unhealthy_reason = match &*state.phase.borrow() {
        Phase::Serving(broker) => unhealthy_reason(broker),
        Phase::Starting => Some("starting"),
        Phase::Stopping => Some("stopping"),
    };
    check_result(unhealthy_reason, json!({}))
}

/// Why a started node should get no clients. `None` if it is healthy.
pub(super) fn unhealthy_reason(broker: &Broker) -> Option<&'static str> {
    let cluster = broker.cluster();
    match cluster.node_mode() {
        NodeMode::Active if cluster.catalog().is_none() => Some("out of touch with a majority of the nodes"),
        NodeMode::Active if cluster.is_stalled() => Some("too few disks take writes"),
        NodeMode::Active => None,
        NodeMode::Drained => Some("drained"),
        NodeMode::Leaving | NodeMode::Removed => Some("leaving the cluster"),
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
