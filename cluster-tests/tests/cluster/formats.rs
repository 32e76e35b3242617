//! Data that a release has stored opens completely in every later one.
//!
//! `fixtures/format-N` is a data directory written in format N. Once N is released, its fixture never changes. To make
//! the fixture of a format that is about to be released, add its number to `FORMATS` and run this test with
//! `WRITE_FIXTURE=1`.

use std::path::Path;
use std::{env, fs};

use lapin::options::{BasicGetOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::AMQPValue;
use lapin::{BasicProperties, ExchangeKind};
use tempfile::TempDir;
use warren_cluster_tests::{
    Client, Cluster, Node, Ports, all, definitions, eventually, expect_definitions, table, text, warren, with_header,
    with_ttl,
};
use warren_raft::FORMAT_VERSION;

const FORMATS: [u32; 1] = [1];
const SEGMENT_BYTES: u64 = 32 << 20;
const CENTURY_MS: i64 = 100 * 365 * 24 * 3600 * 1000;

async fn publish(client: &Client, exchange: &str, key: &str, body: &str, properties: BasicProperties) {
    let options = BasicPublishOptions::default();
    let confirm = client.channel().basic_publish(exchange.into(), key.into(), options, body.as_bytes(), properties);
    assert!(confirm.await.unwrap().await.unwrap().is_ack());
}

async fn get(client: &Client, queue: &str) -> Option<String> {
    let message = client.channel().basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.unwrap();
    message.map(|message| String::from_utf8(message.delivery.data).unwrap())
}

fn keyed(priority: u8, key: &str) -> BasicProperties {
    with_header("x-deduplication-header", text(key)).with_priority(priority)
}

/// Writes enough entries to make a checkpoint worth while, in the catalog (group 0) and in both queues.
async fn checkpoint(node: &mut Node) {
    let client = node.client().await;
    for (group, queue) in ["", "orders", "features"].into_iter().enumerate() {
        for _ in 0..100 {
            // Each of these takes an entry, and leaves nothing behind.
            match queue {
                "" => client.delete_exchange("absent").await,
                "orders" => publish(&client, "", queue, "expired", with_ttl(0)).await,
                _ => publish(&client, "", queue, "a repeat", keyed(1, "a")).await,
            }
        }
        node.process().await_output(&format!("took a checkpoint group={group}")).await;
    }
}

/// Leaves something of every kind in checkpoints, in the manifest and in the log after them.
async fn fill(node: &mut Node) {
    node.command.env("WARREN_LOG_LEVEL", "debug");
    node.start().await;
    let client = node.client().await;
    client.declare("orders").await;
    client.bind("orders", "amq.topic", "order.#").await;
    let features = table(&[
        ("x-max-priority", 9.into()),
        ("x-delivery-limit", 5.into()),
        ("x-message-deduplication", true.into()),
        ("x-dead-letter-exchange", AMQPValue::LongString("amq.topic".into())),
    ]);
    client.channel().queue_declare("features".into(), QueueDeclareOptions::durable(), features).await.unwrap();
    let kind = ExchangeKind::Custom("x-delayed-message".into());
    let direct = AMQPValue::LongString("direct".into());
    let arguments = table(&[("x-delayed-type", direct)]);
    client
        .channel()
        .exchange_declare("later".into(), kind, ExchangeDeclareOptions::default(), arguments)
        .await
        .unwrap();
    let delayed = with_header("x-delay", CENTURY_MS.into());
    publish(&client, "later", "", "in a century", delayed).await;
    publish(&client, "", "features", "low", keyed(1, "a")).await;
    publish(&client, "", "features", "high", keyed(8, "b")).await;
    client.send("orders", 0..10).await;
    let mut inbox = client.consume("orders", 3).await;
    inbox.take(3).await[0].ack().await.unwrap();
    node.api().post("definitions", definitions("in-a-checkpoint")).await;

    checkpoint(node).await;
    node.terminate().await;
    node.command.args(["--unload-after-seconds", "0"]);
    node.start().await;
    eventually("the queues to be unloaded", async || node.metric("warren_replicas_loaded").await == 0).await;
    node.terminate().await;
    node.start().await;
    node.client().await.send("orders", 10..20).await;
    node.api().post("definitions", definitions("in-the-log")).await;
    let store = node.data_dir.join("catalog/db");
    eventually("the catalog's store", async || store.exists()).await;
    node.terminate().await;
}

async fn verify(node: &mut Node) {
    let report = warren().arg("check").arg(&node.data_dir).output().unwrap();
    assert!(report.status.success());
    assert!(String::from_utf8(report.stdout).unwrap().contains("\"later\" in vhost \"/\": 1 intact"));
    node.command.env("WARREN_LOG_LEVEL", "debug");
    node.start().await;
    assert_eq!(node.api().get("cluster").await["version"], FORMAT_VERSION);
    assert_eq!(node.api().get("queues/%2F/features").await["messages"], 2);
    assert!(node.metric("warren_replicas_loaded").await <= 1, "only `orders` was loaded when the node stopped");
    checkpoint(node).await;
    assert!(!node.process().output().contains("WARN warren"));
    node.terminate().await;
    node.start().await;
    let client = node.client().await;
    publish(&client, "", "features", "a repeat", keyed(1, "a")).await;
    for expected in [Some("high"), Some("low"), None] {
        assert_eq!(get(&client, "features").await.as_deref(), expected);
    }
    assert!(client.publish("amq.topic", "order.new", 20).await.unwrap().await.unwrap().is_ack());
    assert_eq!(client.drain("orders").await, all(1..21));
    expect_definitions(node, "in-a-checkpoint").await;
    expect_definitions(node, "in-the-log").await;
    assert!(!node.process().output().contains("WARN warren"));
}

/// Copies a directory. In a fixture, each segment is cut after its last byte that is not zero.
fn copy(from: &Path, to: &Path, into_fixture: bool) {
    fs::create_dir_all(to).unwrap();
    for item in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let source = item.path();
        let target = to.join(item.file_name());
        if source.is_dir() {
            copy(&source, &target, into_fixture);
            continue;
        }
        fs::copy(&source, &target).unwrap();
        if source.extension().is_some_and(|extension| extension == "log") {
            let used = || fs::read(&source).unwrap().iter().rposition(|&byte| byte != 0).map_or(0, |at| at as u64 + 1);
            let file = fs::File::options().write(true).open(target).unwrap();
            file.set_len(if into_fixture { used() } else { SEGMENT_BYTES }).unwrap();
        }
    }
}

#[tokio::test]
async fn the_fixture_of_every_format_opens_and_is_compacted_and_stays_whole() {
    let ports = Ports::claim().await;
    for format in FORMATS {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{format}"));
        if !fixture.exists() && env::var_os("WRITE_FIXTURE").is_some() {
            let data = TempDir::new().unwrap();
            fill(&mut Node::new(0, &ports, data.path())).await;
            copy(data.path(), &fixture, true);
        }
        let data = TempDir::new().unwrap();
        copy(&fixture, data.path(), false);
        verify(&mut Node::new(0, &ports, data.path())).await;
    }
}

#[tokio::test]
async fn what_this_build_stores_opens_and_stays_whole() {
    let ports = Ports::claim().await;
    let data = TempDir::new().unwrap();
    fill(&mut Node::new(0, &ports, data.path())).await;
    verify(&mut Node::new(0, &ports, data.path())).await;
}

#[tokio::test]
async fn a_new_cluster_has_the_latest_version_before_its_first_client() {
    let mut cluster = Cluster::prepare().await;
    for node in &mut cluster.nodes {
        node.spawn();
    }
    for node in &mut cluster.nodes {
        node.await_health(200).await;
        let status = node.api().get("cluster").await;
        assert_eq!(status["version"], FORMAT_VERSION);
        assert!(status["nodes"].as_array().unwrap().iter().all(|node| node["version"] == FORMAT_VERSION), "{status}");
    }
    let shown = cluster[0].run("cluster status").await;
    assert!(shown.contains(&format!("The cluster is at version {FORMAT_VERSION}.")), "{shown}");
}
