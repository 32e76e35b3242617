//! Users who lose a permission, even while a request of theirs is under way.

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use warren_cluster_tests::{address, eventually, in_time};

use super::{single_node, user_with_tag};

/// What `administrator:secret` is in base64.
const LOGIN: &str = "Host: h\r\nAuthorization: Basic YWRtaW5pc3RyYXRvcjpzZWNyZXQ=";

async fn expect(socket: &mut TcpStream, start: &str) {
    let mut found = vec![0; start.len()];
    in_time(start, socket.read_exact(&mut found)).await.unwrap();
    assert_eq!(String::from_utf8_lossy(&found), start);
}

#[tokio::test]
async fn a_request_whose_body_arrives_after_its_user_was_deleted_is_refused() {
    let (cluster, api) = single_node().await;
    user_with_tag(&api, "administrator", "%2F").await;
    let body = json!({ "password": "secret", "tags": "administrator" }).to_string();
    let head = format!("PUT /api/users/administrator HTTP/1.1\r\n{LOGIN}\r\nContent-Length: {}", body.len());
    let mut socket = TcpStream::connect(address(cluster[0].http_port)).await.unwrap();
    socket.write_all(format!("{head}\r\nExpect: 100-continue\r\n\r\n").as_bytes()).await.unwrap();
    expect(&mut socket, "HTTP/1.1 100 Continue\r\n\r\n").await;

    api.delete("users/administrator").await;
    socket.write_all(body.as_bytes()).await.unwrap();
    expect(&mut socket, "HTTP/1.1 401").await;
    assert_eq!(api.call(Method::GET, "users/administrator", None).await.0, 404);
}

#[tokio::test]
async fn a_get_that_loses_its_permission_ends_and_requeues_its_messages() {
    // Far more than the sockets between the two can hold.
    const COUNT: u32 = 48;
    let (cluster, api) = single_node().await;
    user_with_tag(&api, "administrator", "%2F").await;
    let client = cluster[0].client().await.with_body_bytes(256 << 10);
    client.declare("q").await;
    client.send("q", 0..COUNT.into()).await;

    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    let mut socket = socket.connect(address(cluster[0].http_port).parse().unwrap()).await.unwrap();
    let body = json!({ "count": COUNT, "ackmode": "ack_requeue_false" }).to_string();
    let head = format!("POST /api/queues/%2F/q/get HTTP/1.1\r\n{LOGIN}\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    expect(&mut socket, "HTTP/1.1 200").await;

    api.delete("permissions/%2F/administrator").await;
    let _ = in_time("the answer to break off", socket.read_to_end(&mut Vec::new())).await; // A reset is fine.
    eventually("the messages to return", async || client.depth("q").await == COUNT).await;
}

#[tokio::test]
async fn a_redeclare_may_name_only_the_existing_dead_letter_exchange_without_permission_for_it() {
    let (_cluster, api) = single_node().await;
    let user = user_with_tag(&api, "management", "%2F").await;
    let to = |exchange| json!({ "arguments": { "x-dead-letter-exchange": exchange } });
    user.put("queues/%2F/q", to("own")).await;
    api.put("permissions/%2F/management", json!({ "configure": ".*", "write": "", "read": ".*" })).await;
    user.put("queues/%2F/q", to("own")).await;
    assert_eq!(user.call(Method::PUT, "queues/%2F/q", Some(to("other"))).await.0, 401);
}
