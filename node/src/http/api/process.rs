//! The route that stops this node.

use crate::http::{Call, Reply, Role, Route, reply};

pub(super) fn routes() -> Vec<Route> {
    vec![Route::post("/api/node/stop", Role::Administrator, stop)]
}

/// Stops the node as a signal does. The answer is still sent, because the HTTP listener is the last thing to close.
async fn stop(request: Call) -> Reply {
    tracing::info!(user = request.user().name(), "asked to stop");
    request.process().stop.cancel();
    reply::done()
}
