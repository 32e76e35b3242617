//! Neither the message browser nor a policy gives a user messages that their permissions keep from them.

use reqwest::Method;
use serde_json::{Value, json};
use warren_cluster_tests::{Api, Cluster, text, with_delay};

const HOUR_MS: u64 = 3_600_000;

/// Adds the user `alice`, whose three permissions are all `names`.
async fn add_alice(admin: &Api, tag: &str, names: &str) -> Api {
    admin.put("users/alice", json!({ "password": "secret", "tags": tag })).await;
    admin.put("permissions/%2F/alice", json!({ "configure": names, "write": names, "read": names })).await;
    admin.as_user("alice", "secret")
}

async fn restrict_topics(admin: &Api, exchange: &str) {
    let own_keys = json!({ "exchange": exchange, "write": r"^alice\.", "read": r"^alice\." });
    admin.put("topic-permissions/%2F/alice", own_keys).await;
}

async fn delayed_keys(api: &Api) -> Vec<Value> {
    let page = api.get("exchanges/%2F/later/messages").await;
    page["items"].as_array().unwrap().iter().map(|item| item["routing_key"].clone()).collect()
}

#[tokio::test]
async fn a_topic_permission_hides_delayed_messages_from_listing_and_cancelling() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let admin = cluster[0].api();
    client.declare_exchange("later", "x-delayed-message", &[("x-delayed-type", text("topic"))]).await;
    for (number, key) in (1..).zip(["bob.1", "alice.1", "bob.2", "alice.2", "alice.3", "alice.4"]) {
        client.send_with(("later", key), number, with_delay(number * HOUR_MS)).await;
    }
    let alice = add_alice(&admin, "management", ".*").await;
    restrict_topics(&admin, "later").await;
    assert_eq!(delayed_keys(&alice).await, ["alice.1", "alice.2", "alice.3", "alice.4"]);

    let everything = admin.get("exchanges/%2F/later/messages").await;
    let first_two = &everything["items"].as_array().unwrap()[..2];
    let cancel = async |body| alice.post("exchanges/%2F/later/messages/cancel", body).await;
    assert_eq!(cancel(json!({ "messages": first_two })).await, json!({ "cancelled": 1, "not_found": 1 }));
    assert_eq!(cancel(json!({ "count": 1 })).await["cancelled"], 1);
    assert_eq!(delayed_keys(&admin).await, ["bob.1", "bob.2", "alice.3", "alice.4"]);
    assert_eq!(cancel(json!({ "all": true })).await["cancelled"], 2);
    assert_eq!(delayed_keys(&admin).await, ["bob.1", "bob.2"]);
}

#[tokio::test]
async fn a_policy_redirects_only_what_its_author_may_read_now_or_later() {
    let cluster = Cluster::of(1).await;
    let admin = cluster[0].api();
    let alice = add_alice(&admin, "policymaker", r"^alice\.").await;
    restrict_topics(&admin, "alice.topics").await;

    // No queue exists yet, so only the patterns can tell.
    let cases = [
        ("^bob", "dead-letter-exchange", json!("alice.loot"), Some("such as 'bob'")),
        (r"alice\.", "dead-letter-exchange", json!("alice.loot"), Some("may not read")),
        (".*", "alternate-exchange", json!("alice.loot"), Some("may not read")),
        ("^bob", "dead-letter-routing-key", json!("alice.loot"), Some("may not read")),
        ("^(?!alice)", "dead-letter-exchange", json!("alice.loot"), Some("cannot be compared")),
        (r"^alice\.", "dead-letter-exchange", json!("bob.orders"), Some("write access to exchange 'bob.orders'")),
        (r"^alice\.", "dead-letter-exchange", json!(""), Some("write access to exchange 'amq.default'")),
        (r"^alice\.", "alternate-exchange", json!("alice.loot"), Some("every topic")),
        (r"^alice\.direct$", "alternate-exchange", json!("alice.rest"), None),
        (r"^alice\.(eu|us)\.", "dead-letter-exchange", json!("alice.dead"), None),
        (".*", "max-length", json!(1000), None),
    ];
    for (number, (pattern, key, value, refusal)) in cases.into_iter().enumerate() {
        let path = format!("policies/%2F/p{number}");
        let policy = json!({ "pattern": pattern, "definition": { key: value } });
        let (status, answer) = alice.call(Method::PUT, &path, Some(policy.clone())).await;
        let Some(refusal) = refusal else {
            assert_eq!(status, 201, "{policy}: {answer}");
            continue;
        };
        assert!(status == 401 && answer["reason"].as_str().unwrap().contains(refusal), "{policy}: {answer}");
        assert_eq!(admin.call(Method::GET, &path, None).await.0, 404);
        admin.put(&path, policy).await;
    }

    let redirect =
        json!({ "vhost": "/", "name": "p", "pattern": "", "definition": { "dead-letter-exchange": "alice.x" } });
    assert_eq!(alice.call(Method::PUT, "operator-policies/%2F/p", Some(redirect.clone())).await.0, 401);
    for path in ["definitions", "definitions/%2F"] {
        assert_eq!(alice.call(Method::POST, path, Some(json!({ "policies": [redirect] }))).await.0, 401);
    }
}
