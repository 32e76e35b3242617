//! The health check: should a load balancer send clients here?

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use warren_machine::placement::NodeMode;

use super::{Phase, Reply, Shared};
use crate::broker::Broker;

pub(super) const PATH: &str = "/health";

pub(super) async fn check(State(shared): State<Arc<Shared>>) -> Reply {
    let trouble = match &*shared.phase.borrow() {
        Phase::Serving(broker) => trouble(broker),
        Phase::Starting => Some("starting"),
        Phase::Stopping => Some("stopping"),
    };
    verdict(trouble, json!({}))
}

/// Why a node that has started should get no clients, if it should not.
pub(super) fn trouble(broker: &Broker) -> Option<&'static str> {
    let cluster = broker.cluster();
    match cluster.node_mode() {
        NodeMode::Active if cluster.catalog().is_none() => Some("out of touch with a majority of the nodes"),
        NodeMode::Active if cluster.is_stalled() => Some("too few disks take writes"),
        NodeMode::Active => None,
        NodeMode::Drained => Some("drained"),
        NodeMode::Leaving | NodeMode::Removed => Some("leaving the cluster"),
    }
}

/// The nodes that this one cannot reach, if they are so many that it has no current catalog.
pub(super) fn cut_off_from(broker: &Broker) -> Option<Vec<String>> {
    if broker.cluster().catalog().is_some() {
        return None;
    }
    let (up, down): (Vec<_>, Vec<_>) = broker.cluster().members().into_values().partition(|member| member.up);
    (down.len() >= up.len()).then(|| down.into_iter().map(|member| member.name).collect())
}

/// The answer of any health check: its status and its reason, beside the fields of `details`.
#[expect(clippy::unnecessary_wraps, reason = "it is the last line of a handler")]
pub(super) fn verdict(trouble: Option<&str>, mut details: Value) -> Reply {
    let Some(reason) = trouble else {
        details["status"] = "ok".into();
        return Ok(Json(details).into_response());
    };
    (details["status"], details["reason"]) = ("failed".into(), reason.into());
    Ok((StatusCode::SERVICE_UNAVAILABLE, Json(details)).into_response())
}
