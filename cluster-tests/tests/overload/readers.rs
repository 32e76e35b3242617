//! Clients that ask for messages and do not read them.

use futures_util::future::join_all;
use warren_cluster_tests::{Cluster, all, eventually};

use crate::raw_client::{Delivered, RawClient};
use crate::usage::UsageMonitor;
use crate::{LARGEST_BODY_BYTES, MIB, SMALL_MEMORY, SMALL_MEMORY_BYTES, assert_undisturbed, bystanders, small_node};

const BODY_BYTES: usize = 32 << 10;
const MESSAGES_PER_MIB: u64 = MIB / BODY_BYTES as u64;

#[tokio::test]
async fn what_consumers_do_not_read_goes_to_one_that_does_on_another_node() {
    const MESSAGES: u64 = 80 * MESSAGES_PER_MIB;
    let mut cluster = Cluster::prepare().await;
    cluster[1].command.envs([SMALL_MEMORY]);
    cluster.start_all().await;
    cluster.declare_on(0, "orders").await;
    let client = cluster[0].client().await.with_body_bytes(BODY_BYTES);

    // These consumers' credit covers the whole backlog several times.
    let mut not_reading = join_all([(); 2].map(|()| RawClient::open(&cluster[1]))).await;
    for raw in &mut not_reading {
        for _ in 0..20 {
            raw.consume("orders").await;
        }
    }
    let consumers = async || cluster[1].api().get("consumers").await.as_array().unwrap().len();
    eventually("the consumers", async || consumers().await == 40).await;
    client.send("orders", 0..MESSAGES).await;

    // The consumers that do not read may keep what the node has budget for, and what their sockets hold.
    let reader = cluster[2].client().await;
    let mut inbox = reader.consume("orders", 100).await;
    let mut numbers = Vec::new();
    let mut unflagged = Vec::new();
    for _ in 0..32 * MESSAGES_PER_MIB {
        let received = inbox.take_one().await;
        if !received.redelivered {
            unflagged.push(received.number);
        }
        received.ack().await.unwrap();
        numbers.push(received.number);
    }
    assert!(unflagged.is_sorted(), "{unflagged:?}");
    reader.close().await.unwrap();

    drop(not_reading);
    let unacknowledged = async || u64::from(client.depth("orders").await) + (numbers.len() as u64) < MESSAGES;
    eventually("the rest to be requeued", async || !unacknowledged().await).await;
    numbers.extend(cluster[2].client().await.drain("orders").await);
    numbers.sort_unstable();
    assert_eq!(numbers, all(0..MESSAGES));
}

#[tokio::test]
async fn consumers_that_were_paused_for_not_reading_miss_nothing_when_they_read_again() {
    const MESSAGES: u64 = 10 * MESSAGES_PER_MIB;
    let cluster = small_node().await;
    let node = &cluster[0];
    let client = node.client().await.with_body_bytes(BODY_BYTES);
    let queues: Vec<_> = (0..10).map(|number| format!("orders-{number}")).collect();
    let mut not_reading = Vec::new();
    for queue in &queues {
        client.declare(queue).await;
        let mut raw = RawClient::open(node).await;
        raw.consume(queue).await;
        client.send(queue, 0..MESSAGES).await;
        not_reading.push(raw);
    }
    // With its credit and its socket, a consumer takes all but the last 2 MiB at least, unless it has been paused.
    let some_went_back = async || {
        let depths = join_all(queues.iter().map(|queue| client.depth(queue))).await;
        depths.into_iter().any(|depth| u64::from(depth) > MESSAGES / 2)
    };
    eventually("deliveries to go back", some_went_back).await;

    let read_all = async |mut raw: RawClient| {
        for number in 0..MESSAGES {
            assert_eq!(raw.receive().await, Delivered { number, redelivered: false });
        }
    };
    join_all(not_reading.into_iter().map(read_all)).await;
}

#[tokio::test]
async fn the_largest_messages_wait_in_their_queue_for_clients_that_do_not_read_to_be_dropped() {
    const CLIENTS: u64 = 20;
    let mut cluster = small_node().await;
    let client = cluster[0].client().await.with_body_bytes(LARGEST_BODY_BYTES);
    client.declare("orders").await;
    for number in 0..CLIENTS {
        client.send("orders", number..number + 1).await;
    }
    let bystanders = bystanders(&cluster[0]).await;
    let usage = UsageMonitor::of(&cluster[0]).await;

    let mut not_reading = join_all((0..CLIENTS).map(|_| RawClient::open(&cluster[0]))).await;
    for pair in not_reading.chunks_mut(2) {
        pair[0].consume("orders").await;
        pair[1].get("orders").await;
    }
    bystanders.progress().await;
    cluster[0].process().await_output("dropping a client that does not read").await;
    usage.assert_never_grew_by(SMALL_MEMORY_BYTES);

    drop(not_reading);
    eventually("all to be requeued", async || u64::from(client.depth("orders").await) == CLIENTS).await;
    assert_undisturbed(bystanders, &cluster[0]).await;
    usage.await_release().await;
}

#[tokio::test]
async fn gets_of_more_than_a_node_can_hold_are_all_answered() {
    const CLIENTS: u64 = 12;
    let cluster = small_node().await;
    let client = cluster[0].client().await.with_body_bytes(LARGEST_BODY_BYTES / 2);
    // Any return that counted would drop its message.
    client.declare_with("orders", &[("x-delivery-limit", 0.into())]).await;
    client.send("orders", 0..CLIENTS).await;
    let mut getters = join_all((0..CLIENTS).map(|_| RawClient::open(&cluster[0]))).await;
    for raw in &mut getters {
        raw.get("orders").await;
    }
    let mut numbers = Vec::new();
    // A message that was requeued for lack of memory is flagged if a later one was fetched meanwhile, so the last never
    // is.
    for Delivered { number, redelivered } in join_all(getters.iter_mut().map(RawClient::receive)).await {
        assert!(!redelivered || number < CLIENTS - 1);
        numbers.push(number);
    }
    numbers.sort_unstable();
    assert_eq!(numbers, all(0..CLIENTS));
}
