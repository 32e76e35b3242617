//! Publishing and getting.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use warren_cluster_tests::{Api, address, all, eventually, in_time};

use super::{column, send, single_node};

const PUBLISH: &str = "exchanges/%2F/amq.default/publish";

async fn get(api: &Api, queue: &str, count: u64, ackmode: &str) -> Value {
    api.post(&format!("queues/%2F/{queue}/get"), json!({ "count": count, "ackmode": ackmode })).await
}

#[tokio::test]
async fn a_message_comes_back_as_it_was_published() {
    let (_cluster, api) = single_node().await;
    api.put("queues/%2F/q", json!({})).await;
    let headers = json!({ "list": [1, -2.5, "é", { "flag": true }], "none": null });
    let properties = json!({ "delivery_mode": 2, "timestamp": 5, "type": "t", "user_id": "guest", "headers": headers });
    api.post(PUBLISH, json!({ "routing_key": "q", "payload": "héllo", "properties": properties })).await;
    let binary = json!({ "routing_key": "q", "payload": "/w\nA", "payload_encoding": "base64", "properties": [] });
    api.post("exchanges/%2F//publish", binary).await;

    let got = get(&api, "q", 9, "ack_requeue_true").await;
    assert_eq!(column(&got, "properties"), json!([properties, {}]));
    assert_eq!(column(&got, "payload"), json!(["héllo", "/wA="]));
    assert_eq!(column(&got, "payload_encoding"), json!(["string", "base64"]));
    assert_eq!(column(&got, "message_count"), json!([1, 0]));
    for (encoding, payload) in [("auto", "h"), ("base64", "aMM=")] {
        let request = json!({ "count": "1", "ackmode": "ack_requeue_true", "encoding": encoding, "truncate": 2 });
        let got = api.post("queues/%2F/q/get", request).await;
        assert_eq!(
            json!([got[0]["payload"], got[0]["payload_bytes"], got[0]["redelivered"]]),
            json!([payload, 6, true])
        );
    }
}

#[tokio::test]
async fn each_ackmode_settles_as_it_says() {
    let (cluster, api) = single_node().await;
    let arguments = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
    api.put("queues/%2F/q", json!({ "arguments": arguments })).await;
    api.put("queues/%2F/dead", json!({})).await;
    for payload in ["a", "b", "c"] {
        send(&api, "q", payload).await;
    }
    let steps = [
        (0, "ack_requeue_false", json!([])),
        (2, "ack_requeue_true", json!(["a", "b"])),
        (2, "reject_requeue_true", json!(["a", "b"])),
        (1, "ack_requeue_false", json!(["a"])),
        (u64::MAX, "reject_requeue_false", json!(["b", "c"])),
        (1, "ack_requeue_false", json!([])),
    ];
    for (count, ackmode, expected) in steps {
        assert_eq!(column(&get(&api, "q", count, ackmode).await, "payload"), expected, "{ackmode}");
    }
    let client = cluster[0].client().await;
    eventually("the dead letters", async || client.depth("dead").await == 2).await;
    assert_eq!(column(&get(&api, "dead", 9, "ack_requeue_false").await, "payload"), json!(["b", "c"]));
}

#[tokio::test]
async fn a_publish_reports_whether_it_was_routed_or_refused() {
    let (_cluster, api) = single_node().await;
    api.put("queues/%2F/q", json!({ "arguments": { "x-max-length": 1, "x-overflow": "reject-publish" } })).await;
    send(&api, "q", "fits").await;
    let status =
        async |path, key| api.call(Method::POST, path, Some(json!({ "routing_key": key, "payload": "" }))).await;
    assert_eq!(status(PUBLISH, "nowhere").await, (200, json!({ "routed": false })));
    assert_eq!(status(PUBLISH, "q").await.0, 400);
    assert_eq!(status("exchanges/%2F/nothing/publish", "q").await.0, 404);
}

#[tokio::test]
async fn a_get_whose_client_leaves_loses_nothing() {
    // Far more than the sockets between the two can hold.
    const COUNT: u64 = 24;
    let (cluster, _) = single_node().await;
    let client = cluster[0].client().await.with_body_bytes(256 << 10);
    client.declare("q").await;
    client.send("q", 0..COUNT).await;

    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut socket = socket.connect(address(cluster[0].http_port).parse().unwrap()).await.unwrap();
    let body = json!({ "count": COUNT, "ackmode": "ack_requeue_false" }).to_string();
    let head = "POST /api/queues/%2F/q/get HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
    socket.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
    in_time("the start of the answer", socket.read_exact(&mut [0; 4096])).await.unwrap();
    assert!(u64::from(client.depth("q").await) < COUNT);
    drop(socket);

    eventually("the messages to return", async || u64::from(client.depth("q").await) == COUNT).await;
    assert_eq!(client.drain("q").await, all(0..COUNT));
}
