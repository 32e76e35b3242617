//! The process that answers.

use crate::http::{Call, Reply, Role, Route, reply};

pub(super) fn routes() -> Vec<Route> {
    vec![Route::post("/api/node/stop", Role::Administrator, stop)]
}

/// The node stops as it does on a signal. This answer leaves first, since the listener is the last thing to close.
async fn stop(request: Call) -> Reply {
    tracing::info!(user = request.user().name(), "asked to stop");
    request.process().stop.cancel();
    reply::done()
}
