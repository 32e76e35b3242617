//! The management API. Each file tests one aspect of it, with the helpers here.

mod bodies;
mod console;
mod health_checks;
mod input;
mod messages;
mod objects;
mod queue_fields;
mod revoking;
mod route_permissions;
mod searching;

use serde_json::{Value, json};
use warren_cluster_tests::{Api, Cluster};

const FULL_ACCESS: &str = r#"{"configure": ".*", "write": ".*", "read": ".*"}"#;

/// One node, and its API as `guest`.
async fn single_node() -> (Cluster, Api) {
    let cluster = Cluster::of(1).await;
    let api = cluster[0].api();
    (cluster, api)
}

/// Creates a user who is named after their tag, and has every right in `vhost`.
async fn user_with_tag(api: &Api, tag: &str, vhost: &str) -> Api {
    api.put(&format!("users/{tag}"), json!({ "password": "secret", "tags": [tag] })).await;
    api.permit_all(vhost, tag).await;
    api.as_user(tag, "secret")
}

/// Publishes text to a queue of the default virtual host.
async fn send(api: &Api, queue: &str, payload: &str) {
    let answer =
        api.post("exchanges/%2F/amq.default/publish", json!({ "routing_key": queue, "payload": payload })).await;
    assert_eq!(answer, json!({ "routed": true }));
}

/// One field of each item of a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().expect("a list").iter().map(|item| item[field].clone()).collect()
}
