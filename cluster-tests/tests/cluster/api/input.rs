//! Bad input, and names that are awkward in a URL.

use lapin::types::AMQPValue;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use warren_cluster_tests::{Cluster, address, in_time};

use super::{FULL_ACCESS, column, single_node, user_with_tag};

const GUEST: &str = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n";

fn escaped(name: &str) -> String {
    name.bytes().map(|byte| format!("%{byte:02X}")).collect::<Vec<_>>().concat()
}

/// Sends a raw request, and returns the status.
async fn status_of(port: u16, request: &str) -> u16 {
    let mut socket = TcpStream::connect(address(port)).await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut line = String::new();
    in_time("a status", BufReader::new(socket).read_line(&mut line)).await.unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_changes_nothing() {
    let (_cluster, api) = single_node().await;
    api.put("queues/%2F/q", json!({})).await;
    let before = api.get("definitions").await;
    let long = "x".repeat(256);
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let publish = |more: &str| format!(r#"{{"routing_key": "q", "payload": "!", {more}}}"#);
    let publishing = "POST exchanges/%2F/amq.default/publish";
    let get = "POST queues/%2F/q/get";
    let cases: [(&str, &str, &str); 25] = [
        ("PUT queues/%2F/new", "{", "not_json"),
        ("PUT queues/%2F/new", "[]", "must be a JSON object"),
        ("PUT queues/%2F/new", "{} {}", "trailing characters"),
        ("PUT queues/%2F/new", r#"{"durable": 2}"#, "durable"),
        ("PUT queues/%2F/new", &format!(r#"{{"arguments": {{"a": {}}}}}"#, nested(64)), "nested"),
        ("PUT global-parameters/p", &format!(r#"{{"value": {}}}"#, nested(65)), "nested"),
        ("PUT queues/%2F/new", &format!(r#"{{"arguments": {{"a": {}}}}}"#, nested(100_000)), "recursion limit"),
        ("PUT queues/%2F/%FF", "", "not UTF-8"),
        ("PUT queues/%2F/a%0Ab", "", "line break"),
        (&format!("PUT queues/%2F/{long}"), "", "255 bytes"),
        (&format!("PUT exchanges/%2F/{long}"), "", "255 bytes"),
        (&format!("PUT vhosts/{long}"), "", "255 bytes"),
        ("POST bindings/%2F/e/amq.topic/q/q", &format!(r#"{{"routing_key": "{long}"}}"#), "255 bytes"),
        ("PUT permissions/%2F/nobody", FULL_ACCESS, "'nobody' not found"),
        ("PUT vhost-limits/%2F/max-cats", r#"{"value": 1}"#, "max-cats"),
        ("PUT parameters/shovel/%2F/s", r#"{"value": {}}"#, "shovel"),
        (publishing, r#"{"routing_key": "q"}"#, "payload"),
        (publishing, &publish(r#""payload_encoding": "base64""#), "not base64"),
        (publishing, &publish(r#""properties": {"priority": 256}"#), "priority"),
        (publishing, &publish(r#""properties": {"expiration": "soon"}"#), "expiration"),
        (get, r#"{"count": -1, "ackmode": "ack_requeue_true"}"#, "count"),
        (get, r#"{"count": 1, "ackmode": "maybe"}"#, "ackmode"),
        (get, r#"{"count": 1, "ackmode": "ack_requeue_true", "encoding": "rot13"}"#, "encoding"),
        ("GET queues?page=1&page_size=501", "", "500"),
        ("GET queues?page=1&use_regex=true&name=(a%7B999%7D)%7B999%7D", "", "regular expression"),
    ];
    for (call, body, cause) in cases {
        let (method, path) = call.split_once(' ').unwrap();
        let response = api.request(method.parse().unwrap(), path).body(body.to_owned()).send().await.unwrap();
        let status = response.status();
        let answer = response.json::<Value>().await.unwrap();
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(cause), "{call}: {status} {answer}");
    }
    assert_eq!(api.get("definitions").await, before);
    assert_eq!(api.post("queues/%2F/q/get", json!({ "count": 1, "ackmode": "ack_requeue_true" })).await, json!([]));
}

#[tokio::test]
async fn the_deepest_arguments_that_a_client_can_declare_are_imported_again() {
    let (cluster, api) = single_node().await;
    let deepest = (1..64).fold(AMQPValue::Void, |inner, _| AMQPValue::FieldArray(vec![inner].into()));
    cluster[0].client().await.declare_with("q", &[("a", deepest)]).await;
    api.post("definitions", api.get("definitions").await).await;
}

#[tokio::test]
async fn only_a_loopback_user_is_refused_under_the_name_of_another_site() {
    let (_cluster, api) = single_node().await;
    let other = user_with_tag(&api, "management", "%2F").await;
    for (user, expected) in [(api, 401), (other, 200)] {
        let response = user.request(Method::GET, "whoami").header("host", "page.example").send().await.unwrap();
        assert_eq!(response.status(), expected);
    }
}

#[tokio::test]
async fn a_requests_login_and_length_are_checked_before_its_body_is_read() {
    let (cluster, api) = single_node().await;
    let port = cluster[0].http_port;
    let head = |login, length| format!("PUT /api/vhosts/v HTTP/1.1\r\nHost: localhost\r\n{login}{length}\r\n\r\n");
    assert_eq!(status_of(port, &head("", "Content-Length: 100")).await, 401);
    assert_eq!(status_of(port, &head(GUEST, "Content-Length: 1048577")).await, 413);
    let sent_regardless = head(GUEST, "Content-Length: 20000000") + &" ".repeat(20_000_000);
    assert_eq!(status_of(port, &sent_regardless).await, 413);
    let endless = head(GUEST, "Transfer-Encoding: chunked") + "200000\r\n" + &" ".repeat((1 << 20) + 1);
    assert_eq!(status_of(port, &endless).await, 413);

    let saved_on_windows = api.request(Method::PUT, "vhosts/v/").body("\u{feff}{\r\n\t\"description\": \"é\"\r\n}\r\n");
    assert_eq!(saved_on_windows.send().await.unwrap().status(), 201);
    assert_eq!(api.get("vhosts/v").await["description"], "é");
}

#[tokio::test]
async fn a_node_that_is_starting_says_so() {
    let mut cluster = Cluster::prepare().await;
    cluster[0].spawn();
    cluster[0].await_health(503).await;
    let (status, answer) = cluster[0].api().call(Method::GET, "queues", None).await;
    assert_eq!((status, &answer["reason"]), (503, &json!("the node is starting")));
}

#[tokio::test]
async fn awkward_names_work_everywhere() {
    let (_cluster, api) = single_node().await;
    for name in ["a/b c", "\"<i>'\\", "100%25 +?#&=~", "очередь 队列 🐇", "{vhost}"] {
        let it = escaped(name);
        api.put(&format!("vhosts/{it}"), json!({})).await;
        api.put(&format!("users/{it}"), json!({ "password": name, "tags": "policymaker" })).await;
        api.put(&format!("permissions/{it}/{it}"), FULL_ACCESS.parse().unwrap()).await;

        let user = api.as_user(name, name);
        let policy = json!({ "pattern": "", "definition": { "max-length": 9 } });
        for (kind, body) in [("queues", json!({})), ("exchanges", json!({})), ("policies", policy)] {
            user.put(&format!("{kind}/{it}/{it}"), body).await;
            let found = user.get(&format!("{kind}/{it}/{it}?columns=name,vhost")).await;
            assert_eq!(found, json!({ "name": name, "vhost": name }));
            assert_eq!(column(&user.get(&format!("{kind}?page=1&name={it}")).await["items"], "name"), json!([name]));
        }

        let pair = format!("bindings/{it}/e/{it}/q/{it}");
        let binding = json!({ "routing_key": name, "arguments": { name: name } });
        let bound = user.request(Method::POST, &pair).json(&binding).send().await.unwrap();
        let location = bound.url().join(bound.headers()["location"].to_str().unwrap()).unwrap();
        let message = json!({ "routing_key": name, "payload": name });
        assert_eq!(user.post(&format!("exchanges/{it}/{it}/publish"), message).await, json!({ "routed": true }));
        let got =
            user.post(&format!("queues/{it}/{it}/get"), json!({ "count": 1, "ackmode": "ack_requeue_false" })).await;
        assert_eq!([&got[0]["exchange"], &got[0]["routing_key"], &got[0]["payload"]], [name; 3]);

        user.delete(location.path().strip_prefix("/api/").unwrap()).await;
        assert_eq!(user.get(&pair).await, json!([]));
        api.delete(&format!("users/{it}")).await;
        api.delete(&format!("vhosts/{it}")).await;
    }
}
