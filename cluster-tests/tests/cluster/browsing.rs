//! Operators look at messages without disturbing them, cancel delayed ones, and change the settings of live queues.

mod moves;

use std::ops::Range;

use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use serde_json::{Value, json};
use warren_cluster_tests::{Api, Client, Cluster, all, eventually, text, with_delay, with_header, with_ttl};

const HOUR_MS: u64 = 3_600_000;

/// Publishes messages that carry their numbers as their ids too, where a listing shows them.
async fn send(client: &Client, to: (&str, &str), numbers: Range<u64>, properties: BasicProperties) {
    let mut confirms = Vec::new();
    for number in numbers {
        let properties = properties.clone().with_message_id(number.to_string().into());
        confirms.push(client.publish_with(to, number, properties).await.unwrap());
    }
    for confirm in confirms {
        assert!(confirm.await.unwrap().is_ack());
    }
}

fn items(page: &Value) -> &[Value] {
    page["items"].as_array().unwrap()
}

fn numbers(page: &Value) -> Vec<u64> {
    items(page).iter().map(|item| item["properties"]["message_id"].as_str().unwrap().parse().unwrap()).collect()
}

async fn page(api: &Api, queue: &str, query: &str) -> Value {
    api.get(&format!("queues/%2F/{queue}/messages?{query}")).await
}

async fn await_total(api: &Api, queue: &str, state: &str, total: u64) {
    let query = format!("state={state}&count=1");
    eventually(&format!("{total} {state} in {queue}"), async || page(api, queue, &query).await["total_count"] == total)
        .await;
}

async fn await_waiting(api: &Api, queue: &str, why: &str) -> Value {
    let first = async || page(api, queue, "state=waiting").await["items"][0]["waiting"].take();
    eventually(why, async || first().await["why"] == why).await;
    first().await
}

async fn act(api: &Api, queue: &str, action: &str, body: Value) -> Value {
    api.post(&format!("queues/%2F/{queue}/messages/{action}"), body).await
}

#[tokio::test]
async fn pages_follow_the_order_of_delivery_while_messages_come_and_go_and_flag_none() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let api = cluster[0].api();
    client.declare_with("q", &[("x-max-priority", 3.into())]).await;
    send(&client, ("", "q"), 3..9, BasicProperties::default()).await;
    send(&client, ("", "q"), 0..3, BasicProperties::default().with_priority(2)).await;

    let after = async |before: &Value| {
        page(&api, "q", &format!("count=4&cursor={}", before["next_cursor"].as_str().unwrap())).await
    };
    let first = page(&api, "q", "count=4").await;
    assert_eq!((numbers(&first), &first["total_count"]), (all(0..4), &json!(9)));
    for _ in 0..5 {
        assert!(client.try_get("q").await.unwrap());
    }
    send(&client, ("", "q"), 9..10, BasicProperties::default()).await;
    let second = after(&first).await;
    let third = after(&second).await;
    assert_eq!((numbers(&second), numbers(&third), &third["next_cursor"]), (all(5..9), vec![9], &Value::Null));

    let received = client.consume("q", 0).await.take(5).await;
    assert!(received.iter().map(|it| (it.number, it.redelivered)).eq((5..10).map(|number| (number, false))));
    assert_eq!(numbers(&page(&api, "q", "state=unacked").await), all(5..10));

    let large = cluster[0].client().await.with_body_bytes(3 << 20);
    large.declare("large").await;
    send(&large, ("", "large"), 0..4, BasicProperties::default()).await;
    let cut = page(&api, "large", "truncate=6&encoding=base64").await;
    assert_eq!((numbers(&cut), cut["next_cursor"].is_string()), (all(0..3), true));
    assert_eq!([&cut["items"][0]["payload"], &cut["items"][0]["payload_bytes"]], [&json!("AAAAAAAA"), &json!(3 << 20)]);
}

#[tokio::test]
async fn delayed_messages_are_listed_by_their_time_and_a_cancelled_one_never_comes() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let api = cluster[0].api();
    client.declare_delayed_exchange("later").await;
    client.declare("q").await;
    client.bind("q", "later", "").await;
    send(&client, ("later", ""), 2..4, with_delay(2 * HOUR_MS)).await;
    send(&client, ("later", ""), 0..2, with_delay(HOUR_MS)).await;
    let listed = api.get("exchanges/%2F/later/messages").await;
    assert_eq!(numbers(&listed), all(0..4));
    let cancel = async |body| api.post("exchanges/%2F/later/messages/cancel", body).await;
    assert_eq!(cancel(json!({ "messages": [items(&listed)[1]] })).await, json!({ "cancelled": 1, "not_found": 0 }));
    assert_eq!(cancel(json!({ "messages": items(&listed)[1..3] })).await, json!({ "cancelled": 1, "not_found": 1 }));
    assert_eq!(numbers(&api.get("exchanges/%2F/later/messages").await), [0, 3]);

    let due = items(&listed)[0]["due"].as_i64().unwrap();
    send(&client, ("", "q"), 4..7, with_header("x-opt-delivery-time", due.into())).await;
    client.send("q", 7..8).await;
    assert_eq!(act(&api, "q", "cancel", json!({ "count": 2 })).await["cancelled"], 2);
    let left = page(&api, "q", "state=delayed").await;
    assert_eq!((numbers(&left), &left["items"][0]["due"]), (vec![6], &json!(due)));
    assert_eq!(act(&api, "q", "cancel", json!({ "all": true })).await["cancelled"], 1);
    assert_eq!(client.drain("q").await, [7]);
}

#[tokio::test]
async fn a_waiting_dead_letter_says_why_it_waits() {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    let api = cluster[1].api();
    let strategy = ("x-dead-letter-strategy", text("at-least-once"));
    client.declare_with("q", &[("x-dead-letter-exchange", text("dlx")), strategy]).await;
    send(&client, ("", "q"), 0..2, with_ttl(0)).await;
    let waiting = await_waiting(&api, "q", "no_exchange").await;
    assert_eq!([&waiting["exchange"], &waiting["reason"]], ["dlx", "expired"]);

    client.declare_exchange("dlx", "fanout", &[]).await;
    await_waiting(&api, "q", "no_binding").await;
    let alone = ("x-quorum-initial-group-size", 1.into());
    let limit_of_one = [("x-max-length", 1.into()), ("x-overflow", text("reject-publish")), alone];
    cluster[2].client().await.declare_with("dead", &limit_of_one).await;
    client.bind("dead", "dlx", "").await;
    assert_eq!(await_waiting(&api, "q", "target_full").await["target"], "dead");
    cluster[2].kill().await;
    await_waiting(&api, "q", "target_without_quorum").await;
}

#[tokio::test]
async fn a_policy_reaches_idle_and_exclusive_queues_and_outlasts_their_leader() {
    let mut cluster = Cluster::start().await;
    let client = cluster[1].client().await;
    let api = cluster[2].api();
    cluster.declare_on(0, "q-shared").await;
    client.try_declare("q-private", QueueDeclareOptions::exclusive()).await.unwrap();
    client.declare("dead").await;
    client.send("q-shared", 0..4).await;
    client.send("q-private", 10..14).await;
    let limit = async |length: u64| {
        let definition = json!({ "max-length": length, "dead-letter-exchange": "", "dead-letter-routing-key": "dead" });
        api.put("policies/%2F/short", json!({ "pattern": "^q-", "definition": definition })).await;
    };
    limit(3).await;
    await_total(&api, "dead", "ready", 2).await;
    cluster[0].kill().await;
    limit(1).await;
    await_total(&api, "dead", "ready", 6).await;
    api.delete("policies/%2F/short").await;
    client.send("q-shared", 4..6).await;
    assert_eq!(client.depth("q-private").await, 1);
    assert_eq!(client.drain("q-shared").await, all(3..6));
}
