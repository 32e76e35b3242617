//! Publishers that send more than a node can hold, stop in the middle, or never read their answers.

use futures_util::FutureExt;
use futures_util::future::{join_all, select_all};
use lapin::BasicProperties;
use warren_cluster_tests::{Load, eventually, text, with_ttl};

use crate::raw_client::{RawClient, message};
use crate::usage::UsageMonitor;
use crate::{LARGEST_BODY_BYTES, MIB, SMALL_MEMORY_BYTES, assert_undisturbed, bystanders, small_node, standalone_node};

#[tokio::test]
async fn the_largest_messages_from_many_publishers_at_once_take_turns() {
    const PUBLISHERS: u32 = 24;
    let cluster = small_node().await;
    let node = &cluster[0];
    let bystanders = bystanders(node).await;
    let usage = UsageMonitor::of(node).await;
    let client = node.client().await;
    let queues = ["first", "second", "third"];
    for queue in queues {
        client.declare(queue).await;
    }

    let messages = queues.map(|queue| message(queue, 7, LARGEST_BODY_BYTES));
    let publish = async |frames: &Vec<u8>| {
        let mut raw = RawClient::open(node).await;
        raw.select_confirms().await;
        raw.write(frames).await;
        raw.await_confirm().await;
    };
    let large = join_all(messages.iter().cycle().take(PUBLISHERS as usize).map(publish));
    tokio::join!(large, client.send("first", 0..100), bystanders.progress());
    usage.assert_never_grew_by(SMALL_MEMORY_BYTES);

    assert_eq!(join_all(queues.map(|queue| client.depth(queue))).await.iter().sum::<u32>(), PUBLISHERS + 100);
    assert_undisturbed(bystanders, node).await;
    usage.await_release().await;
}

#[tokio::test]
async fn the_largest_message_fans_out_a_few_copies_at_a_time_from_a_channel_a_transaction_and_a_queue() {
    let cluster = small_node().await;
    let node = &cluster[0];
    let bystanders = bystanders(node).await;
    let usage = UsageMonitor::of(node).await;
    let client = node.client().await.with_body_bytes(LARGEST_BODY_BYTES);
    let queues: Vec<_> = (0..20).map(|number| format!("copy-{number}")).collect();
    for queue in &queues {
        client.declare(queue).await;
        client.bind(queue, "amq.fanout", "").await;
    }
    client.declare_with("dying", &[("x-dead-letter-exchange", text("amq.fanout"))]).await;

    client.send_with(("amq.fanout", ""), 0, BasicProperties::default()).await;
    let in_transaction = client.connection().create_channel().await.unwrap();
    in_transaction.tx_select().await.unwrap();
    let options = lapin::options::BasicPublishOptions::default();
    let properties = BasicProperties::default();
    let body = vec![0; LARGEST_BODY_BYTES];
    in_transaction.basic_publish("amq.fanout".into(), "".into(), options, &body, properties).await.unwrap();
    in_transaction.tx_commit().await.unwrap();
    client.send_with(("", "dying"), 2, with_ttl(0)).await;
    for queue in &queues {
        eventually("all three copies", async || client.depth(queue).await == 3).await;
    }
    usage.assert_never_grew_by(SMALL_MEMORY_BYTES);
    assert_undisturbed(bystanders, node).await;
}

#[tokio::test]
async fn messages_that_stop_in_the_middle_hold_up_no_small_one_and_a_large_one_only_for_a_while() {
    let cluster = small_node().await;
    let node = &cluster[0];
    let bystanders = bystanders(node).await;
    let usage = UsageMonitor::of(node).await;
    let frames = message("orders", 7, LARGEST_BODY_BYTES);
    let all_but_the_end = &frames[..frames.len() - 100];
    let client = node.client().await.with_body_bytes(LARGEST_BODY_BYTES);
    client.declare("orders").await;

    // Two spend the budget, and the third is first in line.
    let mut stalled = join_all([(); 3].map(|()| RawClient::open(node))).await;
    for raw in &mut stalled {
        raw.write(all_but_the_end).await;
    }
    let mut kept_waiting = join_all([(); 30].map(|()| RawClient::open(node))).await;
    join_all(kept_waiting.iter_mut().map(|raw| raw.try_write(all_but_the_end))).await;
    bystanders.progress().await;
    usage.assert_never_grew_by(128 * MIB);
    drop(kept_waiting);

    client.send("orders", 0..1).await;
    // The clients stalled at about the same time, and only as many are closed as it takes to make room.
    let (code, ..) = select_all(stalled.iter_mut().map(|raw| Box::pin(raw.closed_with()))).await;
    assert_eq!(code, 506);
    drop(stalled);
    assert_eq!(client.depth("orders").await, 1);
    assert_undisturbed(bystanders, node).await;
    usage.await_release().await;
}

#[tokio::test]
async fn a_publisher_that_an_alarm_has_blocked_may_stop_in_the_middle_of_a_message() {
    let cluster = standalone_node(|node| _ = node.command.env("WARREN_MEMORY_BYTES_MAX", "1")).await;
    let node = &cluster[0];
    // A publish may get through before the alarm is raised. Without a queue, it would be returned.
    node.client().await.declare("orders").await;
    let beginning = &message("orders", 7, LARGEST_BODY_BYTES)[..200 << 10];
    let mut blocked = RawClient::open(node).await;
    let is_blocked = async || node.api().get("connections").await[0]["state"] == "blocked";
    eventually("the alarm to hold a publish", async || {
        blocked.write(&message("orders", 1, 64)).await;
        is_blocked().await
    })
    .await;
    blocked.write(beginning).await;

    // This client stalls later, and no alarm has blocked it.
    let mut other = RawClient::open(node).await;
    other.write(beginning).await;
    assert_eq!(other.closed_with().await, 506);
    assert_eq!(blocked.closed_with().now_or_never(), None);
}

#[tokio::test]
async fn publishers_that_never_read_their_confirms_and_returns_are_held_up_alone() {
    const PUBLISHERS: u32 = 32;
    let cluster = small_node().await;
    let node = &cluster[0];
    let client = node.client().await;
    client.declare("shared").await;
    client.declare("orders").await;
    let bystanders = Load::start("shared", node, node).await;
    let usage = UsageMonitor::of(node).await;

    let stored = message("orders", 1, 64).repeat(100);
    let returned = message("nowhere", 2, 1 << 20);
    let publish = async |_| {
        let mut raw = RawClient::open(node).await;
        raw.select_confirms().await;
        raw.write(&stored).await;
        for _ in 0..64 {
            if !raw.try_write(&returned).await {
                return raw;
            }
        }
        panic!("the node has read 64 MiB from a client that takes none of it back");
    };
    let not_reading = join_all((0..PUBLISHERS).map(publish)).await;
    bystanders.progress().await;
    usage.assert_never_grew_by(SMALL_MEMORY_BYTES);

    eventually("their messages to be stored", async || client.depth("orders").await == PUBLISHERS * 100).await;
    drop(not_reading);
    assert_undisturbed(bystanders, node).await;
    usage.await_release().await;
}
