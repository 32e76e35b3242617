//! The fields of a queue that monitoring tools read, asked of a node that has neither the queue's leader nor its
//! clients.

use lapin::BasicProperties;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use serde_json::{Value, json};
use warren_cluster_tests::{Cluster, eventually, table, text};

#[tokio::test]
async fn a_queue_shows_its_first_message_and_its_active_consumer() {
    let cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare_with("orders", &[("x-queue-type", text("quorum")), ("x-single-active-consumer", true.into())]).await;
    for number in 0..2 {
        client.send_with(("", "orders"), number, BasicProperties::default().with_timestamp(1000 + number)).await;
    }
    let api = cluster[2].api();
    let fields = ["head_message_timestamp", "single_active_consumer_tag", "consumer_capacity", "delivery_limit"];
    let in_list = async || {
        let list = api.get(&format!("queues?columns={}", fields.join(","))).await;
        fields.iter().map(|field| list[0][field].clone()).collect::<Value>()
    };
    assert_eq!(in_list().await, json!([1000, null, 0.0, "unlimited"]));

    let consumer = cluster[1].client().await;
    let options = BasicConsumeOptions::default();
    let _consuming =
        consumer.channel().basic_consume("orders".into(), "worker".into(), options, table(&[])).await.unwrap();
    eventually("the deliveries", async || in_list().await == json!([null, "worker", 1.0, "unlimited"])).await;
    eventually("the queue to be idle", async || api.get("queues/%2F/orders").await["idle_since"].is_string()).await;
}

#[tokio::test]
async fn an_exclusive_queue_shows_its_owner_and_its_exclusive_consumer() {
    let cluster = Cluster::start().await;
    let owner = cluster[1].client().await;
    owner.try_declare("private", QueueDeclareOptions { exclusive: true, ..Default::default() }).await.unwrap();
    let options = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let _consuming = owner.channel().basic_consume("private".into(), "only".into(), options, table(&[])).await.unwrap();

    let api = cluster[0].api();
    let queue = api.get("queues/%2F/private").await;
    assert_eq!(queue["exclusive_consumer_tag"], "only");
    assert_eq!(queue["owner_pid_details"]["name"], api.get("connections").await[0]["name"]);
}
