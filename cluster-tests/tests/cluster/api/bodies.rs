//! Every field of a request's body takes effect or is refused, in each form that RabbitMQ takes.

use reqwest::Method;
use serde_json::{Value, json};
use warren_cluster_tests::Cluster;

use super::{FULL_ACCESS, column, single_node};

#[tokio::test]
async fn a_users_limits_and_permissions_are_set_with_the_user_or_not_at_all() {
    let (_cluster, api) = single_node().await;
    let rights: Value = serde_json::from_str(FULL_ACCESS).unwrap();
    let limits = json!({ "max-channels": 3.0 });
    let user = |vhost: &str| json!({ "password": "secret", "limits": limits, "permissions": { vhost: rights } });
    assert!(api.call(Method::PUT, "users/ann", Some(user("missing"))).await.0 >= 400);
    assert_eq!(api.call(Method::GET, "users/ann", None).await.0, 404);

    api.put("users/ann", user("/")).await;
    assert_eq!(api.get("users/ann").await["limits"], json!({ "max-channels": 3 }));
    assert_eq!(api.get("permissions/%2F/ann").await["read"], ".*");
}

#[tokio::test]
async fn a_queue_gets_the_type_and_the_node_that_its_body_names() {
    let cluster = Cluster::start().await;
    let api = cluster[0].api();
    let node = &cluster[2].api().get("overview").await["node"];
    api.put("queues/%2F/placed", json!({ "durable": true, "type": "rabbit_quorum_queue", "node": node })).await;
    let queue = api.get("queues/%2F/placed").await;
    assert_eq!([&queue["type"], &queue["node"]], [&json!("quorum"), node]);

    for body in [json!({ "node": "elsewhere" }), json!({ "exclusive": true })] {
        assert_eq!(api.call(Method::PUT, "queues/%2F/refused", Some(body)).await.0, 400);
    }
}

#[tokio::test]
async fn definitions_are_taken_from_a_form_and_offered_as_a_download() {
    let (_cluster, api) = single_node().await;
    let file = json!({
        "queues": [{ "vhost": "/", "name": "old", "durable": true, "arguments": { "x-queue-type": "undefined" } }],
        "policies": [{ "vhost": "/", "name": "long", "pattern": "", "definition": { "message-ttl": 1e12 } }],
    });
    let form = format!(
        "--cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.json\"\r\n\r\n{file}\r\n--cut--\r\n"
    );
    let upload =
        api.request(Method::POST, "all-configuration").header("content-type", "multipart/form-data; boundary=cut");
    assert_eq!(upload.body(form).send().await.unwrap().status(), 204);
    assert_eq!(column(&api.get("queues").await, "policy"), json!(["long"]));

    let download = api.request(Method::GET, "definitions?download=a%22%0D.json").send().await.unwrap();
    assert_eq!(download.headers()["content-disposition"], r#"attachment; filename="a%22%0D.json""#);
}
