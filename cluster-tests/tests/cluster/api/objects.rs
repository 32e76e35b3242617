//! Creating, listing and deleting, with the statuses that scripts go by.

use serde_json::{Value, json};
use warren_cluster_tests::Api;

use super::{column, send, single_node, user_with_tag};

/// Runs a script of requests. Each line has the expected status, a method, a path and perhaps a body.
async fn check(api: &Api, script: &str) {
    for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let words: Vec<_> = line.splitn(4, ' ').collect();
        let body = words.get(3).map(|body| body.parse::<Value>().unwrap());
        let (status, answer) = api.call(words[1].parse().unwrap(), words[2], body).await;
        assert_eq!(status.to_string(), words[0], "{line}: {answer}");
    }
}

#[tokio::test]
async fn topology_is_created_once_and_deleted_once() {
    let (_cluster, api) = single_node().await;
    let script = r#"
        201 PUT queues/%2F/q {"durable": true}
        204 PUT queues/%2F/q {"durable": "true", "arguments": []}
        400 PUT queues/%2F/q {"durable": false}
        401 PUT queues/%2F/amq.q
        404 PUT queues/nothing/q
        201 PUT exchanges/%2F/x {"type": "topic"}
        204 PUT exchanges/%2F/x {"type": "topic"}
        400 PUT exchanges/%2F/x
        401 DELETE exchanges/%2F/amq.topic
        201 POST bindings/%2F/e/x/q/q {"routing_key": "a.*"}
        201 POST bindings/%2F/e/amq.topic/e/x
        404 POST bindings/%2F/e/x/q/nothing
        400 DELETE exchanges/%2F/x?if-unused=true
        200 GET bindings/%2F/e/amq.topic/e/x/~
        204 DELETE bindings/%2F/e/x/q/q/a.*
        404 DELETE bindings/%2F/e/x/q/q/a.*
        204 DELETE exchanges/%2F/x?if-unused=true
        404 DELETE exchanges/%2F/x
        200 POST exchanges/%2F/amq.default/publish {"routing_key": "q", "payload": ""}
        400 DELETE queues/%2F/q?if-empty=true
        204 DELETE queues/%2F/q/contents
        204 DELETE queues/%2F/q?if-empty=true
        404 DELETE queues/%2F/q
        405 POST queues
        404 GET nothing
    "#;
    check(&api, script).await;
}

#[tokio::test]
async fn what_an_operator_sets_is_created_once_and_deleted_once() {
    let (_cluster, api) = single_node().await;
    let script = r#"
        201 PUT vhosts/v
        204 PUT vhosts/v {"description": "billing"}
        200 GET permissions/v/guest
        201 PUT users/u {"password": "secret", "tags": ""}
        201 PUT topic-permissions/v/u {"exchange": "x", "write": "", "read": ""}
        404 DELETE topic-permissions/v/u/y
        204 DELETE topic-permissions/v/u/x
        404 GET topic-permissions/v/u
        204 PUT user-limits/u/max-channels {"value": 1}
        204 DELETE user-limits/u/max-channels
        201 PUT parameters/vhost-limits/v/limits {"value": {"max-queues": 0}}
        400 PUT queues/v/q
        204 DELETE parameters/vhost-limits/v/limits
        404 DELETE parameters/vhost-limits/v/limits
        201 PUT queues/v/q
        201 PUT global-parameters/g {"value": [1]}
        200 GET global-parameters/g
        204 DELETE global-parameters/g
        404 GET global-parameters/g
        204 PUT cluster-name {"name": "ours"}
        204 POST vhosts/v/deletion/protection
        412 DELETE vhosts/v
        204 DELETE vhosts/v/deletion/protection
        204 DELETE vhosts/v
        404 DELETE vhosts/v
    "#;
    check(&api, script).await;
    assert_eq!(api.get("cluster-name").await, json!({ "name": "ours" }));
    assert_eq!(column(&api.get("users/without-permissions").await, "name"), json!(["u"]));

    let hash = api.get("auth/hash_password/another").await["ok"].clone();
    api.put("users/u", json!({ "password_hash": hash })).await;
    for (password, expected) in [("secret", false), ("another", true)] {
        assert_eq!(api.post("users/u/authenticate", json!({ "password": password })).await["authenticated"], expected);
    }
    api.post("users/bulk-delete", json!({ "users": ["u", "nobody"] })).await;
    assert_eq!(column(&api.get("users").await, "name"), json!(["guest"]));
}

#[tokio::test]
async fn permissions_apply_over_http_as_they_do_over_amqp() {
    let (_cluster, api) = single_node().await;
    api.put("queues/%2F/q", json!({})).await;
    let user = user_with_tag(&api, "policymaker", "%2F").await;
    api.put("permissions/%2F/policymaker", json!({ "configure": "", "write": "", "read": "" })).await;
    let script = r#"
        200 GET queues/%2F/q
        401 PUT queues/%2F/new
        401 DELETE queues/%2F/q
        401 DELETE queues/%2F/q/contents
        401 POST queues/%2F/q/get {"count": 1, "ackmode": "ack_requeue_true"}
        401 POST exchanges/%2F/amq.default/publish {"routing_key": "q", "payload": ""}
        401 POST bindings/%2F/e/amq.topic/q/q
        401 PUT global-parameters/cluster_name {"value": "mine"}
        404 GET user-limits/guest
    "#;
    check(&user, script).await;
}

#[tokio::test]
async fn queues_sort_by_their_current_counts() {
    let (_cluster, api) = single_node().await;
    for (queue, depth) in [("a", 2), ("b", 0), ("c", 3), ("d", 1)] {
        api.put(&format!("queues/%2F/{queue}"), json!({})).await;
        for _ in 0..depth {
            send(&api, queue, "").await;
        }
    }
    let page =
        async |query| api.get(&format!("queues?page_size=2&columns=name,messages&{query}")).await["items"].clone();
    let row = |name, messages| json!({ "name": name, "messages": messages });
    assert_eq!(page("page=1&sort=messages&sort_reverse=true").await, json!([row("c", 3), row("a", 2)]));
    assert_eq!(page("page=2&sort=message_stats.publish").await, json!([row("a", 2), row("c", 3)]));
    assert_eq!(page("page=2&sort=name").await, json!([row("c", 3), row("d", 1)]));
    assert_eq!(api.get("vhosts/%2F").await["messages"], 6);
    assert_eq!(api.get("exchanges/%2F/amq.default").await["message_stats"]["publish_in"], 6);
}
