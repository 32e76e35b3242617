//! The health check: should a load balancer send clients here?

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;
use warren_replication::Cluster;

/// How far a node is in its life.
pub(crate) enum Phase {
    /// It is reading its log, or waiting for the other founders.
    Starting,
    /// It accepts clients.
    Serving(Cluster),
    /// It is closing its clients and handing its leaderships over.
    Stopping,
}

pub(super) async fn check(State(phase): State<watch::Receiver<Phase>>) -> (StatusCode, Json<Value>) {
    let reason = match &*phase.borrow() {
        Phase::Serving(cluster) if cluster.catalog().is_some() => {
            return (StatusCode::OK, Json(json!({ "status": "ok" })));
        }
        Phase::Serving(_) => "out of touch with a majority of the nodes",
        Phase::Starting => "starting",
        Phase::Stopping => "stopping",
    };
    (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "status": "failed", "reason": reason })))
}
