//! A policy is in force on every node once it is answered, and stays so through failovers and restarts.

use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use serde_json::{Value, json};
use warren_cluster_tests::{Client, Cluster, Node, address, all, eventually, in_time, text};

const POLICY: &str = "policies/%2F/p";

async fn set_policy(node: &Node, pattern: &str, definition: Value) {
    node.api().put(POLICY, json!({ "pattern": pattern, "definition": definition })).await;
}

/// How many of six messages the queue keeps.
async fn capacity(client: &Client, queue: &str) -> u32 {
    while client.try_get(queue).await.unwrap() {}
    client.send(queue, 0..6).await;
    client.depth(queue).await
}

#[tokio::test]
async fn a_changed_policy_applies_to_the_next_publish_on_any_node() {
    let cluster = Cluster::start().await;
    let clients = [cluster[0].client().await, cluster[1].client().await, cluster[2].client().await];
    for round in 0..9 {
        let limit = 1 + round % 5;
        let publisher = &clients[round / 3];
        set_policy(&cluster[round % 3], "^q", json!({ "max-length": limit })).await;
        let new = format!("q{round}");
        clients[(round + 1) % 3].declare(&new).await;
        for queue in [&new, "q0"] {
            assert_eq!(capacity(publisher, queue).await as usize, limit, "{queue} in round {round}");
        }
    }
    cluster[1].api().delete(POLICY).await;
    assert_eq!(capacity(&clients[2], "q0").await, 6);
}

#[tokio::test]
async fn a_policy_that_takes_several_entries_to_apply_is_in_force_everywhere_once_it_is_answered() {
    const NAMES: usize = 50;
    // This pattern can be so slow that one entry matches it against fewer than twenty names.
    const COSTLY: &str = "^(?:q|x|z(?:.?){400}b)";
    let cluster = Cluster::start().await;
    let import = async |node: &Node, prefix: &str| {
        let queue = |number| json!({ "vhost": "/", "name": format!("q-{prefix}-{number}") });
        let exchange = |number| json!({ "vhost": "/", "name": format!("x-{prefix}-{number}"), "type": "direct" });
        let queues: Value = (0..NAMES).map(queue).collect();
        let exchanges: Value = (0..NAMES).map(exchange).collect();
        node.api().post("definitions", json!({ "queues": queues, "exchanges": exchanges })).await;
    };
    let with_policy = async |node: &Node| {
        let mut with_policy = 0;
        for list in ["exchanges", "queues"] {
            let items = node.api().get(list).await;
            with_policy += items.as_array().unwrap().iter().filter(|item| item["policy"] == "p").count();
        }
        with_policy
    };
    import(&cluster[0], "before").await;
    set_policy(&cluster[1], COSTLY, json!({ "queue-mode": "lazy" })).await;
    assert_eq!(with_policy(&cluster[2]).await, 2 * NAMES);
    import(&cluster[2], "after").await;
    assert_eq!(with_policy(&cluster[0]).await, 4 * NAMES);
    cluster[0].api().delete(POLICY).await;
    assert_eq!(with_policy(&cluster[1]).await, 0);
}

#[tokio::test]
async fn publishes_that_take_turns_at_a_costly_topic_permission_arrive_in_order() {
    let cluster = Cluster::start().await;
    let api = cluster[0].api();
    let client = cluster[0].client().await;
    client.declare("q").await;
    api.post("bindings/%2F/e/amq.topic/q/q", json!({ "routing_key": "#" })).await;
    let permission = json!({ "exchange": "amq.topic", "write": "^(?:k|z(?:.?){400}b)", "read": ".*" });
    api.put("topic-permissions/%2F/guest", permission).await;
    let mut confirms = Vec::new();
    for number in 0..100 {
        confirms.push(client.publish("amq.topic", &format!("k{number}"), number).await.unwrap());
    }
    for confirm in confirms {
        assert!(in_time("a confirm", confirm).await.unwrap().is_ack());
    }
    assert_eq!(client.drain("q").await, all(0..100));
}

#[tokio::test]
async fn a_policy_survives_failovers_and_a_returning_leader_does_not_bring_back_the_old_one() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, "q").await;
    set_policy(&cluster[0], "^q", json!({ "max-length": 1 })).await;
    cluster[0].client().await.send("q", 0..3).await;

    cluster[0].kill().await;
    assert_eq!(capacity(&cluster[1].client().await, "q").await, 1);
    set_policy(&cluster[1], "^q", json!({ "max-length": 4 })).await;
    cluster[1].client().await.send("q", 10..16).await;

    for node in [1, 2] {
        cluster[node].kill().await;
    }
    cluster.start_all().await;
    let client = cluster[0].client().await;
    assert_eq!(client.depth("q").await, 4);
    cluster[2].api().delete(POLICY).await;
    assert_eq!(client.drain("q").await, all(12..16));
}

#[tokio::test]
async fn dead_letters_of_a_policy_arrive_after_both_the_policy_and_their_queue_have_gone() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let full = json!({ "pattern": "^dead$", "definition": { "max-length": 0, "overflow": "reject-publish" } });
    cluster[0].api().put("policies/%2F/full", full).await;
    client.declare("dead").await;
    client.bind("dead", "amq.fanout", "").await;
    client.declare("source").await;
    client.send("source", 0..5).await;

    set_policy(&cluster[0], "^source$", json!({ "max-length": 2, "dead-letter-exchange": "amq.fanout" })).await;
    eventually("the oldest to die", async || client.depth("source").await == 2).await;
    cluster[0].api().delete(POLICY).await;
    client.delete("source").await;
    assert_eq!(client.depth("dead").await, 0);

    cluster[0].api().delete("policies/%2F/full").await;
    eventually("the dead letters", async || client.depth("dead").await == 3).await;
    assert_eq!(client.drain("dead").await, all(0..3));
}

#[tokio::test]
async fn a_dead_letter_names_the_exchange_and_key_that_routed_it_though_the_policy_has_changed_since() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let send_to = async |exchange: &str, key: &str| {
        let definition = json!({ "message-ttl": 0, "dead-letter-exchange": exchange, "dead-letter-routing-key": key });
        set_policy(&cluster[0], "^source$", definition).await;
    };
    client.declare_with("dead", &[("x-max-length", 1.into()), ("x-overflow", text("reject-publish"))]).await;
    client.bind("dead", "amq.direct", "old").await;
    client.bind("dead", "amq.topic", "new").await;
    client.declare("source").await;
    client.send("dead", 0..1).await;
    send_to("amq.direct", "old").await;
    client.send("source", 1..2).await;
    let waiting = async || cluster[0].api().get("queues/%2F/source/messages?state=waiting").await;
    eventually("the letter to be routed", async || waiting().await["items"][0]["waiting"]["target"] == "dead").await;
    send_to("amq.topic", "new").await;
    client.send("source", 2..3).await;

    for expected in [("", "dead"), ("amq.direct", "old"), ("amq.topic", "new")] {
        eventually("the next letter", async || client.depth("dead").await == 1).await;
        let dead_letter =
            client.channel().basic_get("dead".into(), BasicGetOptions { no_ack: true }).await.unwrap().unwrap();
        assert_eq!((dead_letter.exchange.as_str(), dead_letter.routing_key.as_str()), expected);
    }
}

#[tokio::test]
async fn an_exclusive_queue_that_a_policy_expires_leaves_its_connection_open() {
    let cluster = Cluster::of(1).await;
    let client = Client::connect(&format!("amqp://guest:guest@{}?heartbeat=2", address(cluster[0].amqp_port))).await;
    client.try_declare("mine", QueueDeclareOptions::exclusive()).await.unwrap();
    set_policy(&cluster[0], "^mine$", json!({ "expires": 1 })).await;
    eventually("the queue to expire", async || cluster[0].api().get("queues").await == json!([])).await;

    // A connection checks its exclusive queues twice in each heartbeat interval, so this queue outlasts one check.
    client.declare_with("clock", &[("x-expires", 1500.into())]).await;
    eventually("the clock to expire", async || cluster[0].api().get("queues").await == json!([])).await;
    client.close().await.unwrap();
}
