//! Who did what: in the log, and on the event exchange.

use lapin::options::{QueueBindOptions, QueueDeclareOptions, QueuePurgeOptions};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use warren_cluster_tests::{Api, Client, Cluster, eventually, refusal, table};

const EXCHANGE: &str = "amq.rabbitmq.event";

async fn collect_events(api: &Api, pattern: &str) {
    api.put("queues/%2F/audit", json!({ "durable": true })).await;
    api.post(&format!("bindings/%2F/e/{EXCHANGE}/q/audit"), json!({ "routing_key": pattern })).await;
}

/// Waits for this many events, and returns the routing key and the headers of each.
async fn await_events(api: &Api, count: usize) -> Vec<(String, Value)> {
    let list = async || api.get("queues/%2F/audit/messages").await["items"].as_array().unwrap().clone();
    eventually("the events", async || list().await.len() >= count).await;
    let parts =
        |event: Value| (event["routing_key"].as_str().unwrap().to_owned(), event["properties"]["headers"].clone());
    list().await.into_iter().map(parts).collect()
}

#[tokio::test]
async fn what_a_client_does_to_a_queue_on_another_node_is_logged_there_and_published_once() {
    let mut cluster = Cluster::start().await;
    let api = cluster[0].api();
    collect_events(&api, "queue.*").await;

    let client = cluster[1].client().await;
    client.declare("orders").await;
    client.declare("orders").await;
    client.send("orders", 0..3).await;
    client.channel().queue_purge("orders".into(), QueuePurgeOptions::default()).await.unwrap();
    client.delete("orders").await;

    let events = await_events(&api, 3).await;
    let keys: Vec<_> = events.iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["queue.created", "queue.purged", "queue.deleted"]);
    for (_, headers) in &events {
        let subject = ["vhost", "name", "user_who_performed_action"].map(|header| &headers[header]);
        assert_eq!(subject, ["/", "orders", "guest"]);
    }
    assert_eq!(events[1].1["count"], 3);
    cluster[1].process().await_output(r#"event="queue.deleted" user="guest" vhost="/" name="orders""#).await;
}

#[tokio::test]
async fn a_queue_that_expires_is_deleted_by_no_user() {
    let cluster = Cluster::start().await;
    let api = cluster[0].api();
    collect_events(&api, "queue.deleted").await;
    cluster[2].client().await.declare_with("brief", &[("x-expires", 100.into())]).await;
    let events = await_events(&api, 1).await;
    assert_eq!([&events[0].1["name"], &events[0].1["user_who_performed_action"]], ["brief", "(warren)"]);
}

#[tokio::test]
async fn changes_to_users_are_published_and_logged_without_the_password() {
    let mut cluster = Cluster::of(1).await;
    let api = cluster[0].api();
    collect_events(&api, "user.password.*").await;
    for password in ["first-secret", "second-secret"] {
        api.put("users/ann", json!({ "password": password, "tags": [] })).await;
    }
    api.delete("users/ann").await;

    let events = await_events(&api, 1).await;
    assert_eq!((&*events[0].0, &events[0].1["name"]), ("user.password.changed", &json!("ann")));
    let node = cluster[0].process();
    node.await_output(r#"event="user.deleted" user="guest" name="ann""#).await;
    assert!(!format!("{events:?} {}", node.output()).contains("-secret"));
}

#[tokio::test]
async fn an_alarm_is_announced_while_it_lasts() {
    let cluster = Cluster::of(1).await;
    let api = cluster[0].api();
    collect_events(&api, "alarm.*").await;
    cluster[0].run("ctl set_vm_memory_high_watermark 0").await;
    let events = await_events(&api, 1).await;
    assert_eq!((&*events[0].0, &events[0].1["source"]), ("alarm.set", &json!("memory")));
}

#[tokio::test]
async fn only_a_user_who_may_monitor_can_bind_to_the_event_exchange() {
    let cluster = Cluster::of(1).await;
    let api = cluster[0].api();
    for (tag, expected) in [("management", Err(403)), ("monitoring", Ok(()))] {
        api.put(&format!("users/{tag}"), json!({ "password": tag, "tags": [tag] })).await;
        api.permit_all("%2F", tag).await;
        let client = Client::connect(&cluster[0].url().replace("guest", tag)).await;
        client.declare("audit").await;
        let bound = client.channel().queue_bind(
            "audit".into(),
            EXCHANGE.into(),
            "#".into(),
            QueueBindOptions::default(),
            table(&[]),
        );
        assert_eq!(bound.await.map_err(|error| refusal(&error).0), expected, "{tag}");
    }
    let path = format!("bindings/%2F/e/{EXCHANGE}/e/amq.fanout");
    assert_eq!(api.as_user("management", "management").call(Method::POST, &path, None).await.0, 401);
}

#[tokio::test]
async fn the_log_has_connections_and_channel_errors_and_its_level_changes_without_a_restart() {
    let mut cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    client.try_declare("missing", passive).await.unwrap_err();
    client.connection().close(200, "done".into()).await.unwrap();
    cluster[0].process().await_output(r#"event="connection.closed" user="guest" vhost="/""#).await;
    let log = cluster[0].process().output();
    let error = log.lines().find(|line| line.contains("no queue 'missing'")).unwrap();
    assert!(error.contains(r#"user="guest""#) && error.contains(r#"vhost="/""#), "{error}");
    assert!(log.contains("connection.created") && !log.contains("channel.created"), "{log}");

    cluster[0].process().signal(Signal::HUP);
    cluster[0].run("ctl set_log_level DEBUG").await;
    cluster[0].client().await;
    cluster[0].process().await_output("channel.created").await;
}
