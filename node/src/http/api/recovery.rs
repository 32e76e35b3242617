//! The forced recovery of a queue, or of a delayed exchange's hidden queue, that has lost its majority.

use axum::http::StatusCode;
use serde::Deserialize;
use warren_machine::catalog::{Catalog, QueueRecord};

use crate::http::{Call, Failure, Reply, Role, Route, reply};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::post("/api/cluster/queues/{vhost}/{queue}/recover", Role::Administrator, recover),
        Route::post("/api/cluster/exchanges/{vhost}/{exchange}/recover", Role::Administrator, recover),
    ]
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RequestBody {
    /// If false, the answer only says what a recovery would do.
    #[serde(default)]
    accept_data_loss: bool,
}

async fn recover(mut request: Call) -> Reply {
    let RequestBody { accept_data_loss } = request.json().await?;
    let record = request.read(|catalog| find(&request, catalog)).await??;
    let report = request.broker().cluster().recover_queue(&record, accept_data_loss).await?;
    if report.recovered {
        tracing::warn!(
            user = request.user().name(),
            vhost = record.vhost,
            name = record.name,
            survivor = report.survivor,
            "forced the recovery of a queue"
        );
    }
    reply::json(&report)
}

fn find(request: &Call, catalog: &Catalog) -> Result<QueueRecord, Failure> {
    let vhost = catalog.vhost(request.vhost()).map_err(|_| Failure::not_found())?;
    let (kind, name, id) = match request.optional_param("queue") {
        Some(name) => ("queue", name, vhost.queue_id(name)),
        None => ("delayed exchange", request.name("exchange"), vhost.delay_of(request.name("exchange"))),
    };
    id.and_then(|id| catalog.queue_by_id(id)).cloned().ok_or_else(|| {
        Failure::new(StatusCode::NOT_FOUND, "not_found", format!("no {kind} '{name}' in vhost '{}'", vhost.name()))
    })
}
