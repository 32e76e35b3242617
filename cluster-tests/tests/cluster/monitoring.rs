//! What the API and the metrics show of a running cluster, and of one that lacks a node.

use lapin::message::Delivery;
use lapin::options::{BasicGetOptions, BasicPublishOptions};
use lapin::types::AMQPValue;
use lapin::{BasicProperties, Connection, ConnectionProperties};
use reqwest::Method;
use serde_json::{Value, json};
use warren_cluster_tests::{
    Api, Client, Cluster, Node, address, dead_letters_to, eventually, refusal, text, with_delay,
};

const TRACE: &str = "amq.rabbitmq.trace";

/// Checks the fields that `expected` has, at any depth.
#[track_caller]
fn assert_has(found: &Value, expected: &Value) {
    fn part(found: &Value, like: &Value) -> Value {
        match like.as_object() {
            Some(fields) => fields.iter().map(|(name, like)| (name.clone(), part(&found[name], like))).collect(),
            None => found.clone(),
        }
    }
    assert_eq!(&part(found, expected), expected, "in {found}");
}

/// One field of each item of a list.
async fn column(api: &Api, path: &str, field: &str) -> Value {
    api.get(path).await.as_array().expect("a list").iter().map(|item| item[field].clone()).collect()
}

async fn missing_nodes(api: &Api, path: &str) -> Option<String> {
    let response = api.request(Method::GET, path).send().await.unwrap();
    assert_eq!(response.status(), 200, "{path}");
    Some(response.headers().get("warren-missing-nodes")?.to_str().unwrap().to_owned())
}

async fn scrape(api: &Api, path: &str) -> (u16, String) {
    let response = api.request(Method::GET, &format!("../{path}")).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// The sum of one series over some nodes.
async fn metric(nodes: &[Node], series: &str) -> u64 {
    let mut sum = 0;
    for node in nodes {
        sum += node.metric(series).await;
    }
    sum
}

async fn add_user(api: &Api, name: &str, tag: &str) -> Api {
    api.put(&format!("users/{name}"), json!({ "password": "secret", "tags": tag })).await;
    api.permit_all("%2F", name).await;
    api.as_user(name, "secret")
}

async fn connect(node: &Node, user: &str) -> Client {
    let url = format!("amqp://{user}:secret@{}", address(node.amqp_port));
    let properties = ConnectionProperties::default().with_connection_name(user.into());
    Client::over(Connection::connect(&url, properties).await.unwrap()).await.unwrap()
}

#[tokio::test]
async fn every_node_shows_the_whole_cluster_as_it_is_now() {
    let cluster = Cluster::start().await;
    let publisher = cluster[1].client().await;
    let consumer = cluster[2].client().await;
    publisher.declare("orders").await;
    publisher.send("orders", 0..10).await;
    let options = BasicPublishOptions::default();
    let properties = BasicProperties::default();
    let unroutable = publisher.channel().basic_publish("amq.direct".into(), "none".into(), options, b"", properties);
    unroutable.await.unwrap().await.unwrap();
    let mut inbox = consumer.consume("orders", 3).await;
    inbox.take(3).await[0].ack().await.unwrap();
    inbox.take(1).await;

    // Nothing below waits: whatever a client has been told is already counted.
    let depths = json!({ "messages": 9, "messages_ready": 6, "messages_unacknowledged": 3 });
    let counts = json!({ "publish": 11, "confirm": 11, "drop_unroutable": 1, "deliver_get": 4, "ack": 1 });
    for api in cluster.nodes.iter().map(Node::api) {
        let queue = api.get("queues/%2F/orders?lengths_age=60&lengths_incr=5").await;
        assert_has(&queue, &depths);
        assert_has(&queue, &json!({ "consumers": 1, "message_bytes": 9 * 64, "message_stats": { "publish": 10 } }));
        assert_has(&queue["consumer_details"][0], &json!({ "prefetch_count": 3, "channel_details": { "node": "n3" } }));
        assert_eq!(queue["messages_details"]["samples"].as_array().unwrap().len(), 13);
        assert!(queue["oldest_message_age_ms"].is_u64() && queue["leader"].is_string(), "{queue}");

        let totals = json!({ "connections": 2, "channels": 2, "consumers": 1, "queues": 1 });
        let overview = json!({ "queue_totals": depths, "message_stats": counts, "object_totals": totals });
        assert_has(&api.get("overview").await, &overview);
        assert_has(&api.get("vhosts/%2F").await, &json!({ "messages": 9, "message_stats": counts }));
        let exchange = json!({ "message_stats": { "publish_in": 1, "publish_out": 0 } });
        assert_has(&api.get("exchanges/%2F/amq.direct").await, &exchange);
        assert_eq!(column(&api, "channels?sort=node", "messages_unacknowledged").await, json!([0, 3]));
        assert_eq!(missing_nodes(&api, "queues").await, None);
    }
    let sums = [
        ("rabbitmq_queues", 1),
        ("rabbitmq_queue_messages_ready", 6),
        ("rabbitmq_connections", 2),
        ("rabbitmq_global_messages_received_total", 11),
        ("rabbitmq_global_messages_unroutable_dropped_total", 1),
        ("warren_replicas", 3),
    ];
    for (series, expected) in sums {
        assert_eq!(metric(&cluster.nodes, series).await, expected, "{series}");
    }
    assert!(metric(&cluster.nodes, "warren_confirm_latency_seconds_count").await > 0);

    let api = cluster[0].api();
    eventually("a rate", async || {
        publisher.send("orders", 0..5).await;
        api.get("queues/%2F/orders").await["message_stats"]["publish_details"]["rate"].as_f64() > Some(0.0)
    })
    .await;

    let name = column(&api, "connections?sort=node", "name").await[1].as_str().unwrap().to_owned();
    let failure = consumer.failure();
    let close = api.request(Method::DELETE, &format!("connections/{name}"));
    assert_eq!(close.header("x-reason", "maintenance").send().await.unwrap().status(), 204);
    assert_eq!(refusal(&failure.await), (320, "CONNECTION_FORCED - maintenance".to_owned()));
    eventually("its consumer to go", async || api.get("consumers").await == json!([])).await;
    publisher.delete("orders").await;
    eventually("the totals to lose it", async || api.get("overview").await["queue_totals"]["messages"] == 0).await;
}

#[tokio::test]
async fn a_frozen_or_dead_node_makes_an_answer_partial() {
    let mut cluster = Cluster::start().await;
    let api = cluster[0].api();
    let clients = [cluster[0].client().await, cluster[2].client().await];
    clients[1].declare("orders").await;
    clients[0].send("orders", 0..5).await;

    cluster[2].freeze();
    assert_has(&api.get("queues/%2F/orders").await, &json!({ "state": "running" }));
    for path in ["overview", "nodes", "connections", "channels", "consumers", "queues", "exchanges", "vhosts"] {
        assert_eq!(missing_nodes(&api, path).await.as_deref(), Some("n3"), "{path}");
    }
    assert_eq!(column(&api, "nodes", "running").await, json!([true, true, false]));
    assert_eq!(column(&api, "connections", "node").await, json!(["n1"]));
    eventually("a new leader", async || metric(&cluster.nodes[..2], "warren_queues_under_replicated").await == 1).await;
    let overview = json!({ "missing_nodes": ["n3"], "queue_totals": { "messages": 5 } });
    assert_has(&api.get("overview").await, &overview);
    assert_eq!(metric(&cluster.nodes[..1], "warren_nodes_reachable").await, 2);
    assert!(metric(&cluster.nodes[..2], "warren_elections_total").await > 0);

    cluster[2].thaw();
    eventually("a whole answer", async || missing_nodes(&api, "connections").await.is_none()).await;
    eventually("no lag", async || metric(&cluster.nodes, "warren_queue_replica_lag_entries").await == 0).await;
    eventually("one leader", async || api.get("overview").await["queue_totals"]["messages"] == 5).await;

    cluster[1].kill().await;
    cluster[2].kill().await;
    cluster[0].await_health(503).await;
    assert_eq!(api.get("overview").await["missing_nodes"], json!(["n2", "n3"]));
    assert_has(&api.get("queues/%2F/orders").await, &json!({ "messages": 5, "state": "minority", "online": ["n1"] }));
    assert_eq!(metric(&cluster.nodes[..1], "warren_catalog_current").await, 0);
}

#[tokio::test]
async fn names_in_metrics_stay_text_and_need_a_login() {
    let cluster = Cluster::of(1).await;
    let api = cluster[0].api();
    let client = cluster[0].client().await;
    let name = "hidden\"} 7 # \\n 注文";
    client.declare(name).await;
    client.send(name, 0..2).await;
    client.declare_delayed_exchange("hidden-too").await;
    client.send_with(("hidden-too", "key"), 0, with_delay(3_600_000)).await;
    assert_eq!(api.get("exchanges/%2F/hidden-too").await["messages_delayed"], 1);

    let (_, page) = scrape(&api, "metrics/per-object").await;
    let lines = [
        r#"rabbitmq_queue_messages_ready{vhost="/",queue="hidden\"} 7 # \\n 注文"} 2"#,
        r#"warren_exchange_messages_delayed{vhost="/",exchange="hidden-too"} 1"#,
    ];
    assert!(lines.iter().all(|&line| page.lines().any(|found| found == line)), "{page}");

    for unauthorised in [api.as_user("nobody", ""), add_user(&api, "ann", "management").await] {
        assert_eq!(scrape(&unauthorised, "metrics/per-object").await.0, 401);
        let (status, page) = scrape(&unauthorised, "metrics").await;
        assert!(
            status == 200 && page.contains("\nwarren_queue_messages_delayed 1\n") && !page.contains("hidden"),
            "{page}"
        );
    }
}

#[tokio::test]
async fn users_who_may_not_monitor_see_and_close_only_their_own_connections() {
    let cluster = Cluster::of(1).await;
    let admin = cluster[0].api();
    let ann = add_user(&admin, "ann", "management").await;
    let bob = add_user(&admin, "bob", "monitoring").await;
    let clients = [connect(&cluster[0], "ann").await, connect(&cluster[0], "bob").await];
    clients[0].declare_with("jobs", &[("x-single-active-consumer", AMQPValue::Boolean(true))]).await;
    let _inboxes = [clients[0].consume("jobs", 1).await, clients[1].consume("jobs", 1).await];

    assert_eq!(column(&bob, "connections?sort=user", "user_provided_name").await, json!(["ann", "bob"]));
    let statuses = column(&bob, "consumers?sort=channel_details.user", "activity_status").await;
    assert_eq!(statuses, json!(["single_active", "waiting"]));
    for path in ["connections", "channels", "vhosts/%2F/connections", "vhosts/%2F/channels"] {
        assert_eq!(column(&ann, path, "user").await, json!(["ann"]), "{path}");
    }
    assert_eq!(column(&ann, "consumers", "active").await, json!([true]));
    assert_eq!(ann.get("overview").await["object_totals"]["connections"], 1);

    let names = column(&bob, "connections?sort=user", "name").await;
    let [own, other] = [0, 1].map(|index| names[index].as_str().unwrap());
    assert_eq!(ann.get(&format!("channels/{own} (1)")).await["consumer_details"][0]["queue"]["name"], "jobs");
    let refused = [
        (&ann, Method::GET, format!("connections/{other}"), 404),
        (&ann, Method::GET, format!("connections/{other}/channels"), 404),
        (&ann, Method::GET, format!("channels/{other} (1)"), 404),
        (&ann, Method::DELETE, "connections/username/bob".to_owned(), 401),
        (&bob, Method::DELETE, format!("connections/{own}"), 404),
    ];
    for (api, method, path, expected) in refused {
        assert_eq!(api.call(method, &path, None).await.0, expected, "{path}");
    }
    ann.delete("connections/username/ann").await;
    eventually("one to close", async || column(&bob, "connections", "user").await == json!(["bob"])).await;
}

#[tokio::test]
async fn tracing_copies_each_publish_and_delivery_once() {
    let cluster = Cluster::of(1).await;
    let api = cluster[0].api();
    let client = cluster[0].client().await;
    let get = async |queue: &str| -> Option<Delivery> {
        Some(client.channel().basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.unwrap()?.delivery)
    };
    client.declare("orders").await;
    client.declare("dead").await;
    let dead_lettering = dead_letters_to("dead");
    client.declare_with("trace", &dead_lettering).await;
    client.bind("trace", TRACE, "#").await;
    client.send("orders", 0..1).await;
    api.put("vhosts/%2F", json!({ "tracing": true })).await;

    client.send("orders", 1..2).await;
    get("orders").await.unwrap();
    api.post("queues/%2F/orders/get", json!({ "count": 1, "ackmode": "ack_requeue_false" })).await;
    let message = json!({ "routing_key": "none", "payload": "", "payload_encoding": "string", "properties": {} });
    api.post("exchanges/%2F/amq.topic/publish", message).await;

    let published = get("trace").await.unwrap();
    assert_eq!((published.routing_key.as_str(), &published.data[..8]), ("publish.", &1_u64.to_be_bytes()[..]));
    let headers = published.properties.headers().as_ref().unwrap().inner();
    assert_eq!((&headers["user"], &headers["node"]), (&text("guest"), &text("n1")));
    assert_eq!(headers["routed_queues"], AMQPValue::FieldArray(vec![text("orders")].into()));
    for key in ["deliver.orders", "deliver.orders"] {
        assert_eq!(get("trace").await.unwrap().routing_key.as_str(), key);
    }

    // A trace message is never traced itself, even after it has been dead-lettered.
    api.post("queues/%2F/trace/get", json!({ "count": 1, "ackmode": "reject_requeue_false" })).await;
    eventually("the copy to die", async || get("dead").await.is_some()).await;
    api.put("vhosts/%2F", json!({ "tracing": false })).await;
    client.send("orders", 2..3).await;
    assert_eq!(client.depth("trace").await, 0);
    assert_eq!(api.get("overview").await["message_stats"]["deliver_get"], 7);
}
