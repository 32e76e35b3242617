//! Clients that fall silent at each stage of a connection. They share one node, so that their timeouts run together.

use std::fs;

use futures_util::future::join_all;
use rcgen::{CertifiedKey, generate_simple_self_signed};
use tempfile::TempDir;
use warren_cluster_tests::{Cluster, address};
use warren_proto::amqp091::PROTOCOL_HEADER;

use crate::http::head;
use crate::raw_client::{Delivered, RawClient, message};
use crate::usage::UsageMonitor;
use crate::{assert_undisturbed, bystanders, standalone_node};

/// Many clients send `text` and no more. Once the node has dropped them all, returns what it sent to one.
async fn fall_silent_after(port: u16, text: &[u8]) -> String {
    let client = async |_| {
        let mut raw = RawClient::dial(port).await;
        raw.write(text).await;
        raw.read_until_closed().await
    };
    join_all((0..50).map(client)).await.remove(0)
}

#[tokio::test]
async fn a_client_that_falls_silent_before_its_login_is_dropped() {
    let mut cluster = Cluster::prepare_of(0).await;
    let files = TempDir::new().unwrap();
    let [plain, behind_proxy] = [cluster.add_alone(), cluster.add_alone()];
    let amqps = cluster.ports.amqp(2);
    let https = cluster.ports.http(2);
    let CertifiedKey { cert, signing_key } = generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    for (name, pem) in [("tls-cert", cert.pem()), ("tls-key", signing_key.serialize_pem())] {
        fs::write(files.path().join(name), pem).unwrap();
        cluster[plain].command.arg(format!("--{name}")).arg(files.path().join(name));
    }
    cluster[plain].command.args(["--amqps", &address(amqps), "--https", &address(https)]);
    cluster[behind_proxy].command.args(["--proxy-from", "127.0.0.1"]);
    cluster.start_all().await;
    let node = &cluster[plain];
    let proxied = &cluster[behind_proxy];
    let bystanders = bystanders(node).await;
    let usage = UsageMonitor::of(node).await;

    let half_a_frame = [&PROTOCOL_HEADER[..], b"\x01\0\0\0\0\x10\0half"].concat();
    let half_a_hello = b"\x16\x03\x01\x02\0\x01";
    let half_a_body = head("PUT /api/users/new", "guest", 100) + "{";
    let cases: [(u16, &[u8], &str); 10] = [
        (node.http_port, half_a_body.as_bytes(), "HTTP/1.1 408 "),
        (node.http_port, b"GET /health HT", ""),
        (node.amqp_port, b"", ""),
        (node.amqp_port, b"AMQ", ""),
        (node.amqp_port, &half_a_frame, "\x01"),
        (amqps, b"", ""),
        (amqps, half_a_hello, ""),
        (https, half_a_hello, ""),
        (proxied.amqp_port, b"PROXY TCP4 192.0", ""),
        (proxied.http_port, b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c", ""),
    ];
    let answers = join_all(cases.map(|(port, text, _)| fall_silent_after(port, text))).await;
    for ((_, text, expected), answer) in cases.into_iter().zip(answers) {
        let fits = answer.starts_with(expected) && answer.is_empty() == expected.is_empty();
        assert!(fits, "{} was answered with {answer:?}", text.escape_ascii());
    }
    assert_undisturbed(bystanders, node).await;
    usage.await_release().await;
}

#[tokio::test]
async fn a_logged_in_client_may_be_silent_only_if_it_has_turned_heartbeats_off() {
    let cluster = standalone_node(|_| ()).await;
    let node = &cluster[0];
    let client = node.client().await;
    client.declare("orders").await;
    client.send("orders", 0..1).await;
    let mut without = RawClient::open(node).await;
    let frames = message("orders", 1, 64);
    let (first_half, second_half) = frames.split_at(frames.len() - 30);
    without.write(first_half).await;

    let mut holder = RawClient::try_open(node, "guest", 2).await.unwrap();
    holder.consume("orders").await;
    assert_eq!(holder.receive().await, Delivered { number: 0, redelivered: false });
    let mut in_mid_frame = RawClient::try_open(node, "guest", 2).await.unwrap();
    in_mid_frame.write(first_half).await;
    tokio::join!(holder.read_until_closed(), in_mid_frame.read_until_closed());

    without.write(second_half).await;
    without.consume("orders").await;
    let mut received = [without.receive().await, without.receive().await].map(|it| (it.number, it.redelivered));
    received.sort_unstable();
    assert_eq!(received, [(0, true), (1, false)]);
}
