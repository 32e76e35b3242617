//! The messages in a queue or a delayed exchange. `pages` lists them, and `actions` changes them.

mod actions;
mod pages;

use warren_machine::catalog::Resource;

use crate::broker::Browser;
use crate::http::{Call, Failure, Role, Route};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/queues/{vhost}/{queue}/messages", Role::Management, pages::browse),
        Route::post("/api/queues/{vhost}/{queue}/messages/move", Role::Management, actions::move_to),
        Route::post("/api/queues/{vhost}/{queue}/messages/replay", Role::Management, actions::replay),
        Route::post("/api/queues/{vhost}/{queue}/messages/delete", Role::Management, actions::delete),
        Route::post("/api/queues/{vhost}/{queue}/messages/cancel", Role::Management, actions::cancel),
        Route::get("/api/exchanges/{vhost}/{exchange}/messages", Role::Management, pages::browse),
        Route::post("/api/exchanges/{vhost}/{exchange}/messages/cancel", Role::Management, actions::cancel),
    ]
}

/// A browser for the queue or the delayed exchange that the path names.
async fn browser(request: &Call) -> Result<Browser, Failure> {
    let resource = match request.optional_param("queue") {
        Some(queue) => Resource::Queue(queue.to_owned()),
        None => Resource::Exchange(request.exchange("exchange").to_owned()),
    };
    Ok(request.client().await?.browser(resource).await?)
}
