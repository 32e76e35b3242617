//! The health check: should a load balancer send clients here?

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Phase, Shared};

pub(super) const PATH: &str = "/health";

pub(super) async fn check(State(shared): State<Arc<Shared>>) -> (StatusCode, Json<Value>) {
    let reason = match &*shared.phase.borrow() {
        Phase::Serving(broker) if broker.cluster().catalog().is_some() => {
            return (StatusCode::OK, Json(json!({ "status": "ok" })));
        }
        Phase::Serving(_) => "out of touch with a majority of the nodes",
        Phase::Starting => "starting",
        Phase::Stopping => "stopping",
    };
    (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "status": "failed", "reason": reason })))
}
