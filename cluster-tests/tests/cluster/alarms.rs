//! Disks that fill up, and memory that runs short.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use lapin::BasicProperties;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use warren_cluster_tests::{Client, Cluster, Node, Ports, all, eventually, text, with_delay, with_ttl};

const QUEUE: &str = "orders";
const DISK_FREE_MIN: (&str, &str) = ("WARREN_DISK_FREE_BYTES_MIN", "134217728");

/// A real file system, for as long as the value lives.
pub(crate) struct Mount(PathBuf);

impl Mount {
    /// A file system of 320 MiB.
    fn small(at: &Path) -> Option<Self> {
        Self::new(at, "tmpfs", "size=320m")
    }

    /// Returns `None` without the right to mount, and the test is then skipped.
    pub(crate) fn new(at: &Path, kind: &str, options: &str) -> Option<Self> {
        fs::create_dir_all(at).unwrap();
        let mount = Command::new("mount").args(["-t", kind, "-o", options, kind]).arg(at).output();
        if !mount.is_ok_and(|output| output.status.success()) {
            // Straight to the stream, which the test harness does not capture.
            writeln!(io::stderr(), "skipped: this test needs the right to mount a file system").unwrap();
            return None;
        }
        Some(Self(at.to_owned()))
    }

    /// Takes all free space, as another program might.
    fn fill(&self) {
        let mut filler = File::options().create(true).append(true).open(self.0.join("ballast")).unwrap();
        let full = io::copy(&mut io::repeat(1).take(1 << 30), &mut filler).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
    }

    fn remove_filler(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("-l").arg(&self.0).status(); // A failure must not hide the test's own.
    }
}

/// A running standalone node whose data is on a [`Mount::small`]. The fields are dropped in this order.
struct SmallDiskNode {
    node: Node,
    disk: Mount,
    _data: TempDir,
    _ports: Ports,
}

impl SmallDiskNode {
    async fn start() -> Option<Self> {
        let ports = Ports::claim().await;
        let data = TempDir::new().unwrap();
        let disk = Mount::small(data.path())?;
        let mut node = Node::new(0, &ports, data.path());
        node.command.envs([DISK_FREE_MIN]);
        node.start().await;
        Some(Self { node, disk, _data: data, _ports: ports })
    }
}

async fn await_spare_segments(node: &Node) {
    eventually("the spare segments", async || node.data_dir.join("0000000004.log").exists()).await;
}

#[tokio::test]
async fn a_backlog_that_fills_the_disk_holds_publishers_until_consumers_have_freed_it() {
    let Some(small) = SmallDiskNode::start().await else { return };
    let node = &small.node;
    let publisher = node.client().await.with_body_bytes(1 << 20);
    publisher.declare(QUEUE).await;

    // This is more than the whole disk holds, so it can finish only if space is freed.
    let publishing = async {
        for number in 0..340 {
            publisher.send(QUEUE, number..number + 1).await;
        }
    };
    let consuming = async {
        eventually("connection.blocked", async || publisher.is_blocked()).await;
        let consumer = node.client().await;
        let mut inbox = consumer.consume(QUEUE, 10).await;
        for number in 0..340 {
            let received = inbox.take_one().await;
            assert_eq!(received.number, number);
            received.ack().await.unwrap();
        }
    };
    tokio::join!(publishing, consuming);
    eventually("connection.unblocked", async || !publisher.is_blocked()).await;
}

/// Binds more queues to `amq.fanout` than a small disk has room for with 4 MiB each.
async fn wide_fan_out(client: &Client) -> Vec<String> {
    let queues: Vec<_> = (0..90).map(|number| format!("copy-{number}")).collect();
    for queue in &queues {
        client.declare(queue).await;
        client.bind(queue, "amq.fanout", "").await;
    }
    queues
}

/// Takes the one message that each queue gets, in whatever order they get it.
async fn take_every_copy(consumer: &Client, queues: &[String]) {
    let take = async |queue: &String| consumer.consume(queue, 1).await.take_one().await.ack().await.unwrap();
    join_all(queues.iter().map(take)).await;
}

#[tokio::test]
async fn one_message_whose_copies_exceed_the_disk_goes_out_as_consumers_make_room() {
    let Some(small) = SmallDiskNode::start().await else { return };
    let node = &small.node;
    let publisher = node.client().await.with_body_bytes(4 << 20);
    let queues = wide_fan_out(&publisher).await;

    let consuming = async {
        eventually("connection.blocked", async || publisher.is_blocked()).await;
        take_every_copy(&node.client().await, &queues).await;
    };
    tokio::join!(publisher.send_with(("amq.fanout", ""), 0, BasicProperties::default()), consuming);
    eventually("connection.unblocked", async || !publisher.is_blocked()).await;
}

#[tokio::test]
async fn dead_letters_that_fan_out_stop_at_the_reserve_and_go_on_as_consumers_make_room() {
    let Some(small) = SmallDiskNode::start().await else { return };
    let node = &small.node;
    let client = node.client().await.with_body_bytes(4 << 20);
    let queues = wide_fan_out(&client).await;
    client.declare_with(QUEUE, &[("x-dead-letter-exchange", text("amq.fanout"))]).await;
    client.send_with(("", QUEUE), 0, with_ttl(0)).await;

    let free_mib = async || node.api().get(&format!("nodes/{}", node.name)).await["disk_free"].as_u64().unwrap() >> 20;
    eventually("the disk to fill", async || free_mib().await < 96).await;
    let watch = async {
        loop {
            assert!(free_mib().await >= 64);
            sleep(Duration::from_millis(200)).await;
        }
    };
    let _: Result<(), _> = timeout(Duration::from_secs(3), watch).await;
    take_every_copy(&client, &queues).await;
}

#[tokio::test]
async fn a_node_restarts_on_a_disk_that_something_else_has_filled_and_serves_consumers() {
    let Some(mut small) = SmallDiskNode::start().await else { return };
    let SmallDiskNode { node, disk, .. } = &mut small;
    let client = node.client().await;
    client.declare(QUEUE).await;
    client.send(QUEUE, 0..50).await;
    await_spare_segments(node).await;
    node.kill().await;
    disk.fill();

    node.start().await;
    node.process().await_output("the disk alarm is raised").await;
    let publisher = node.client().await;
    let consumer = node.client().await;
    let confirmed = publisher.begin_sending(QUEUE, 50..51).await;
    eventually("connection.blocked", async || publisher.is_blocked()).await;
    for (received, number) in consumer.consume(QUEUE, 50).await.take(50).await.iter().zip(0..) {
        assert_eq!(received.number, number);
        received.ack().await.unwrap();
    }
    consumer.close().await.unwrap();

    disk.remove_filler();
    confirmed.await;
    assert_eq!(node.client().await.drain(QUEUE).await, [50]);
}

#[tokio::test]
async fn delayed_messages_still_reach_their_consumers_during_a_disk_alarm() {
    let Some(mut small) = SmallDiskNode::start().await else { return };
    let SmallDiskNode { node, disk, .. } = &mut small;
    let client = node.client().await;
    client.declare(QUEUE).await;
    client.declare_delayed_exchange("later").await;
    client.bind(QUEUE, "later", "").await;
    await_spare_segments(node).await;
    for number in 0..10 {
        client.send_with(("later", ""), number, with_delay(5000)).await;
    }
    disk.fill();
    node.process().await_output("the disk alarm is raised").await;
    assert_eq!(client.consume(QUEUE, 10).await.take(10).await.len(), 10);
}

#[tokio::test]
async fn one_full_node_blocks_nobody_and_catches_up_when_it_has_room() {
    let mut cluster = Cluster::prepare().await;
    let Some(disk) = Mount::small(&cluster[2].data_dir) else { return };
    cluster[2].command.envs([DISK_FREE_MIN]);
    cluster.start_all().await;
    cluster.declare_on(2, QUEUE).await;
    disk.fill();
    cluster[2].process().await_output("the disk alarm is raised").await;

    // More than its spare segments hold.
    cluster[2].client().await.with_body_bytes(1 << 20).send(QUEUE, 0..140).await;
    disk.remove_filler();
    assert_eq!(cluster.drain_the_last_nodes_copy(QUEUE, 140).await, all(0..141));
}

#[tokio::test]
async fn a_node_that_is_low_on_memory_holds_its_own_publishers_and_nobody_else() {
    let mut cluster = Cluster::prepare().await;
    cluster[0].command.env("WARREN_MEMORY_BYTES_MAX", "1");
    cluster.start_all().await;
    cluster.declare_on(0, QUEUE).await;
    let held = cluster[0].client().await;
    let _unconfirmed = held.begin_sending(QUEUE, 100..101).await;
    eventually("connection.blocked", async || held.is_blocked()).await;

    cluster[1].client().await.send(QUEUE, 0..10).await;
    let consumer = cluster[0].client().await;
    let numbers: Vec<_> = consumer.consume(QUEUE, 10).await.take(10).await.iter().map(|it| it.number).collect();
    assert_eq!(numbers, all(0..10));
}
