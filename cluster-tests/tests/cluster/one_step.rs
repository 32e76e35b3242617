//! Clients that take one step at a time need no round of Raft for each, and cannot tell.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::options::QueuePurgeOptions;
use lapin::types::AMQPValue;
use tokio::time::sleep;
use warren_cluster_tests::{Client, Cluster, Inbox, Received, all};

const BACKLOG: u64 = 1000;
/// Many more steps than it takes to earn a lookahead.
const STEPS: u64 = 200;
const SYNCS: &str = "warren_log_sync_seconds_count";

/// A worker with a prefetch of 1, which has acked [`STEPS`] messages of a backlog and holds the next.
struct Worker {
    _client: Client,
    inbox: Inbox,
    job: Received,
}

impl Worker {
    async fn start(cluster: &Cluster, node: usize, queue: &str) -> Self {
        let owner = cluster[0].client().await;
        owner.declare_with(queue, &[("x-max-priority", AMQPValue::LongInt(1))]).await;
        owner.send(queue, 0..BACKLOG).await;
        let client = cluster[node].client().await;
        let mut inbox = client.consume(queue, 1).await;
        let job = inbox.take_one().await;
        let mut worker = Self { _client: client, inbox, job };
        for number in 1..=STEPS {
            assert_eq!(worker.step().await, (number, false));
        }
        worker
    }

    async fn step(&mut self) -> (u64, bool) {
        self.job.ack().await.unwrap();
        self.job = self.inbox.take_one().await;
        (self.job.number, self.job.redelivered)
    }
}

#[tokio::test]
async fn a_slow_job_delays_no_other() {
    let cluster = Cluster::start().await;
    for (slow, quick) in [(0, 0), (0, 1), (1, 2)] {
        let queue = format!("jobs-{slow}-{quick}");
        let other = cluster[quick].client().await;
        let _busy = Worker::start(&cluster, slow, &queue).await;
        let mut inbox = other.consume(&queue, 1).await;
        for number in STEPS + 1..BACKLOG {
            let job = inbox.take_one().await;
            assert_eq!((job.number, job.redelivered), (number, false));
            job.ack().await.unwrap();
        }
    }
}

#[tokio::test]
async fn counts_priorities_gets_and_purges_on_any_node_see_the_whole_backlog() {
    let cluster = Cluster::start().await;
    for node in [1, 2] {
        let other = cluster[node].client().await;
        let ready = u32::try_from(BACKLOG - STEPS - 1).unwrap();

        let queue = format!("counted-{node}");
        let _worker = Worker::start(&cluster, 1, &queue).await;
        assert_eq!(other.depth(&queue).await, ready);

        let queue = format!("overtaken-{node}");
        let mut worker = Worker::start(&cluster, 1, &queue).await;
        other.send_with(("", &queue), BACKLOG, BasicProperties::default().with_priority(1)).await;
        assert_eq!(worker.step().await, (BACKLOG, false));

        let queue = format!("polled-{node}");
        let mut worker = Worker::start(&cluster, 1, &queue).await;
        assert_eq!(other.get(&queue).await.unwrap().number, STEPS + 1);
        assert_eq!(worker.step().await, (STEPS + 2, false));

        let queue = format!("purged-{node}");
        let mut worker = Worker::start(&cluster, 1, &queue).await;
        let purged = other.channel().queue_purge(queue.as_str().into(), QueuePurgeOptions::default()).await;
        assert_eq!(purged.unwrap(), ready);
        other.send(&queue, BACKLOG..BACKLOG + 1).await;
        assert_eq!(worker.step().await, (BACKLOG, false));
    }
}

#[tokio::test]
async fn the_crash_of_a_workers_node_loses_no_job_and_flags_those_that_it_may_have_seen() {
    let mut cluster = Cluster::start().await;
    let _worker = Worker::start(&cluster, 1, "jobs").await;
    cluster[1].kill().await;
    let other = cluster[2].client().await;
    let mut inbox = other.consume("jobs", 0).await;
    let mut left = all(STEPS..BACKLOG);
    while !left.is_empty() {
        let job = inbox.take_one().await;
        assert!(job.number > STEPS || job.redelivered, "{job:?}");
        left.retain(|&number| number != job.number);
    }
}

#[tokio::test]
async fn a_worker_on_another_node_does_not_notice_the_leaders_crash() {
    let mut cluster = Cluster::start().await;
    let mut worker = Worker::start(&cluster, 1, "jobs").await;
    cluster[0].kill().await;
    for number in STEPS + 1..BACKLOG {
        assert_eq!(worker.step().await, (number, false));
    }
}

#[tokio::test]
async fn polls_and_repeated_declarations_write_nothing() {
    let cluster = Cluster::start().await;
    cluster.declare_on(0, "idle").await;
    for node in [0, 1] {
        let client = cluster[node].client().await;
        let step = async || {
            client.declare_exchange("events", "direct", &[]).await;
            client.declare("idle").await;
            client.bind("idle", "events", "key").await;
            assert_eq!(client.depth("idle").await, 0);
            assert!(client.get("idle").await.is_none());
        };
        step().await;
        let before = cluster[0].metric(SYNCS).await;
        for _ in 0..STEPS {
            step().await;
        }
        let written = cluster[0].metric(SYNCS).await - before;
        assert!(written < STEPS / 4, "{written} syncs");
    }
}

#[tokio::test]
async fn polls_keep_a_queue_from_expiring() {
    let cluster = Cluster::start().await;
    let client = cluster[1].client().await;
    client.declare_with("replies", &[("x-expires", AMQPValue::LongInt(2000))]).await;
    for _ in 0..300 {
        assert!(client.get("replies").await.is_none());
        sleep(Duration::from_millis(10)).await;
    }
}
