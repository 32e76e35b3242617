//! Finding messages in a queue, and deleting them.

use serde_json::json;
use warren_cluster_tests::{Cluster, text, with_header};

use super::{column, send};

#[tokio::test]
async fn messages_deep_in_a_queue_are_found_through_another_node_and_stay_deleted() {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare("orders").await;
    let api = cluster[1].api();
    send(&api, "orders", "a Needle in the body").await;
    client.send("orders", 0..5000).await;
    client.send_with(("", "orders"), 5000, with_header("customer", text("needle"))).await;

    let first = api.get("queues/%2F/orders/messages?search=NEEDLE&count=1").await;
    assert_eq!(column(&first["items"], "payload"), json!(["a Needle in the body"]));
    let cursor = first["next_cursor"].as_str().unwrap();
    let second = api.get(&format!("queues/%2F/orders/messages?search=NEEDLE&cursor={cursor}")).await;
    assert_eq!(second["items"][0]["properties"]["headers"]["customer"], "needle");
    assert!(second["next_cursor"].is_null());

    let ids = json!({ "ids": [first["items"][0]["id"], second["items"][0]["id"]] });
    assert_eq!(
        api.post("queues/%2F/orders/messages/delete", ids.clone()).await,
        json!({ "deleted": 2, "not_found": 0 })
    );
    cluster[0].kill().await;
    assert_eq!(api.post("queues/%2F/orders/messages/delete", ids).await, json!({ "deleted": 0, "not_found": 2 }));
    let rest = api.get("queues/%2F/orders/messages?search=needle").await;
    assert_eq!([&rest["items"], &rest["total_count"]], [&json!([]), &json!(5000)]);
}
