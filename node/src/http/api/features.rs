//! The routes by which tools find out what a server supports.

use serde_json::{Value, json};

use crate::http::{Anonymous, Call, Failure, Reply, Role, Route, health, reply};
use crate::rabbitmq;

/// The RabbitMQ feature flags whose features Warren has. None can be turned off.
const FLAGS: [(&str, &str); 5] = [
    ("detailed_queues_endpoint", "Queues can be listed at /api/queues/detailed"),
    ("implicit_default_bindings", "The default exchange reaches every queue"),
    ("quorum_queue", "Queues can be declared with the type quorum"),
    ("user_limits", "A user's connections and channels can be limited"),
    ("virtual_host_metadata", "A virtual host has a description and tags"),
];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::public("/api/version", version),
        Route::public("/api/auth", ways_to_log_in),
        Route::get("/api/feature-flags", Role::Management, flags),
        Route::put("/api/feature-flags/{name}/enable", Role::Administrator, enable),
        Route::get("/api/deprecated-features", Role::Management, none),
        Route::get("/api/deprecated-features/used", Role::Management, none),
        Route::get("/api/extensions", Role::Management, none),
        Route::get("/api/routes", Role::Management, all_routes),
    ]
}

async fn version(_: Call<Anonymous>) -> Reply {
    reply::json(&rabbitmq::VERSION)
}

async fn ways_to_log_in(_: Call<Anonymous>) -> Reply {
    reply::json(&json!({ "oauth_enabled": false }))
}

async fn flags(request: Call) -> Reply {
    let render = |(name, description)| {
        json!({
            "name": name,
            "desc": description,
            "doc_url": "",
            "state": "enabled",
            "stability": "required",
            "provided_by": "warren",
        })
    };
    request.reply_list(FLAGS.map(render).into()).await
}

async fn enable(request: Call) -> Reply {
    match request.name("name") {
        name if FLAGS.iter().any(|&(flag, _)| flag == name) => reply::done(),
        name => Err(Failure::bad_request(format!("Warren has no feature flag '{name}'"))),
    }
}

async fn all_routes(request: Call) -> Reply {
    let row =
        |method: &str, path, role: Option<Role>| json!({ "method": method, "path": path, "tag": role.map(Role::tag) });
    let routes = super::routes().into_iter().map(|route| row(route.method.as_str(), route.path, route.role));
    request.reply_list(routes.chain([row("GET", health::PATH, None)]).collect()).await
}

async fn none(request: Call) -> Reply {
    request.reply_list(Vec::<Value>::new()).await
}
