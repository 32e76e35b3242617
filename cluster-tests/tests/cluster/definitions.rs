//! A definitions file is imported whole or not at all, and what is exported can be imported again.

use lapin::BasicProperties;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use warren_cluster_tests::{Client, Cluster, Node, address};

/// In the form of RabbitMQ 4.2, with users from older versions. Each one's password is their name.
fn shop() -> Value {
    let permit = |user| json!({ "user": user, "vhost": "shop", "configure": "", "write": ".*", "read": "^orders$" });
    json!({
        "rabbit_version": "4.2.5",
        "users": [
            { "name": "ann", "password": "ann", "tags": "administrator, night-shift" },
            { "name": "bob", "password_hash": "c2FsdIn27TPDrQqh9GawYUvweD4=", "tags": "" },
            {
                "name": "cy",
                "password_hash": "c2FsdHFhMQSTCP2lMVCXAP7ckPoruHeFctmc73szufzyKrrYnYmhsIxTqMQ8wSE9FUsaDelBXORsL/8teTFeT8E/J+I=",
                "hashing_algorithm": "rabbit_password_hashing_sha512",
                "tags": [],
                "limits": { "max-channels": 9 },
            },
        ],
        "vhosts": [{ "name": "shop", "metadata": { "description": "Zürich", "tags": [], "default_queue_type": "quorum" } }],
        "permissions": [permit("ann"), permit("bob"), permit("cy")],
        "topic_permissions": [{ "user": "cy", "vhost": "shop", "exchange": "events", "write": "^{username}", "read": "" }],
        "parameters": [
            { "vhost": "shop", "component": "vhost-limits", "name": "limits", "value": { "max-queues": 1 } },
            {
                "vhost": "shop",
                "component": "operator_policy",
                "name": "cap",
                "value": { "pattern": ".*", "definition": { "max-length": 2 }, "priority": 0, "apply-to": "queues" },
            },
        ],
        "global_parameters": [{ "name": "cluster_name", "value": "shop-eu" }, { "name": "internal_cluster_id", "value": "x" }],
        "policies": [{ "vhost": "shop", "name": "ha", "pattern": "^(?!amq\\.)", "definition": { "ha-mode": "all" } }],
        "exchanges": [
            { "vhost": "shop", "name": "events", "type": "topic", "durable": true },
            { "vhost": "shop", "name": "later", "type": "x-delayed-message", "arguments": { "x-delayed-type": "direct" } },
        ],
        "queues": [
            { "vhost": "shop", "name": "orders", "durable": true, "auto_delete": false, "arguments": {} },
            { "vhost": "shop", "name": "audit", "durable": true, "arguments": { "x-queue-type": "classic" } },
        ],
        "bindings": [
            { "vhost": "shop", "source": "events", "destination": "orders", "destination_type": "queue", "routing_key": "#" },
        ],
    })
}

async fn log_in(node: &Node, user: &str) -> Client {
    Client::connect(&format!("amqp://{user}:{user}@{}/shop", address(node.amqp_port))).await
}

#[tokio::test]
async fn an_import_works_on_every_node_and_neither_it_nor_its_export_changes_anything_again() {
    let cluster = Cluster::start().await;
    assert_eq!(cluster[0].api().post("definitions", shop()).await, Value::Null);
    for (node, user) in ["ann", "bob", "cy"].into_iter().enumerate() {
        log_in(&cluster[node], user).await.send_with(("events", user), node as u64, BasicProperties::default()).await;
    }
    assert_eq!(log_in(&cluster[1], "bob").await.depth("orders").await, 2);

    let api = cluster[2].api();
    let exported = api.get("definitions").await;
    assert_eq!(exported["queues"][1]["arguments"], json!({ "x-queue-type": "quorum" }));
    assert_eq!(exported["users"][0]["tags"], json!(["administrator", "night-shift"]));
    assert_eq!(exported["global_parameters"], json!([{ "name": "cluster_name", "value": "shop-eu" }]));
    for file in [shop(), exported.clone()] {
        api.post("definitions", file).await;
        assert_eq!(api.get("definitions").await, exported);
    }
    api.delete("vhosts/shop").await;
    api.post("definitions", exported.clone()).await;
    assert_eq!(api.get("definitions").await, exported);
}

#[tokio::test]
async fn a_file_with_one_bad_item_is_refused_whole_and_what_is_left_out_is_named() {
    let cluster = Cluster::of(1).await;
    let api = cluster[0].api();
    let before = api.get("definitions").await;
    let cases = [
        ("/bindings/0/destination", json!("typo"), "bindings[0]", "no queue 'typo' in vhost 'shop'"),
        ("/queues/1/arguments", json!({ "x-expires": 0 }), "queues[1]", "invalid arg 'x-expires'"),
        ("/queues/1/name", json!("q".repeat(256)), "queues[1]", "longer than 255 bytes"),
        ("/exchanges/0/type", json!("topci"), "exchanges[0]", "unknown exchange type 'topci'"),
        ("/permissions/2/user", json!("dee"), "permissions[2]", "user 'dee' not found"),
        ("/policies/0/vhost", json!("none"), "policies[0]", "vhost none not found"),
        ("/users/2/hashing_algorithm", json!("rot13"), "users[2]", "algorithm"),
    ];
    for (pointer, value, item, cause) in cases {
        let mut file = shop();
        *file.pointer_mut(pointer).unwrap() = value;
        let (status, answer) = api.call(Method::POST, "definitions", Some(file)).await;
        let reason = answer["reason"].as_str().unwrap_or_default();
        assert!(status == 400 && reason.starts_with(item) && reason.contains(cause), "{pointer}: {status} {answer}");
        assert_eq!(api.get("definitions").await, before);
    }

    let mut file = shop();
    file["queues"][1]["arguments"]["x-queue-type"] = "stream".into();
    assert_eq!(api.post("definitions", file).await["skipped"][0]["item"], "queues[1] (name 'audit', vhost 'shop')");

    // The limit of one queue is reached, and the file that brings another raises it.
    let mut file = shop();
    file["parameters"][0]["value"]["max-queues"] = 2.into();
    api.post("definitions", file).await;
    assert_eq!(api.get("definitions/shop").await["queues"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_node_starts_with_a_file_from_windows_and_with_no_guest_but_not_with_a_bad_file() {
    let mut cluster = Cluster::prepare_of(1).await;
    let file = NamedTempFile::new().unwrap();
    let node = &mut cluster[0];
    node.command.arg("--definitions").arg(file.path());
    std::fs::write(&file, json!({ "queues": [{ "name": "q", "vhost": "none" }] }).to_string()).unwrap();
    assert!(!node.spawn().ended().await.success());
    node.process().await_output("queues[0] (name 'q', vhost 'none'): vhost none not found").await;

    std::fs::write(&file, format!("\u{feff}{:#}", shop()).replace('\n', "\r\n")).unwrap();
    node.start().await;
    assert_eq!(log_in(node, "bob").await.depth("orders").await, 0);
    assert_eq!(node.api().call(Method::GET, "whoami", None).await.0, 401);

    // What has since been declared differently does not keep it from starting.
    let mut changed = shop();
    changed["queues"][0]["arguments"] = json!({ "x-max-length": 1 });
    std::fs::write(&file, changed.to_string()).unwrap();
    node.kill().await;
    node.start().await;
    node.process().await_output("it exists, and differs").await;
}

#[tokio::test]
async fn a_thousand_queues_are_imported_at_once_and_obey_the_policy_that_comes_with_them() {
    let cluster = Cluster::of(1).await;
    let queues: Vec<_> = (0..1000).map(|number| json!({ "name": format!("q{number}") })).collect();
    let policies = json!([{ "name": "p", "pattern": "9$", "definition": { "max-length": 1 } }]);
    cluster[0].api().post("definitions/%2F", json!({ "queues": queues, "policies": policies })).await;
    let client = cluster[0].client().await;
    for (queue, kept) in [("q999", 1), ("q998", 3)] {
        client.send(queue, 0..3).await;
        assert_eq!(client.depth(queue).await, kept);
    }
}
