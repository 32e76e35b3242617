//! Acknowledgements that come after their queue has taken the deliveries back.

use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicGetOptions, BasicNackOptions, BasicPublishOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel};
use warren_cluster_tests::{Client, Cluster, Node, all, eventually, in_time, refusal};

use crate::transactions::transaction;

const QUEUE: &str = "jobs";
const HOLDERS: u64 = 5;

/// Clients of one node that hold one message each, under the delivery tag 1.
struct Holders {
    consumer: Client,
    getter: Client,
    /// Closes its connection without closing its channel first.
    leaver: Client,
    committer: (Client, Channel),
    /// Requeues its message, which the queue has already done anyway.
    requeuer: Client,
    _inbox: lapin::Consumer,
}

async fn get(channel: &Channel) {
    in_time("basic.get-ok", channel.basic_get(QUEUE.into(), BasicGetOptions::default())).await.unwrap().unwrap();
}

async fn ack(channel: &Channel) {
    channel.basic_ack(1, BasicAckOptions::default()).await.unwrap();
}

impl Holders {
    async fn start(node: &Node) -> Self {
        let getter = node.client().await;
        let leaver = node.client().await;
        let requeuer = node.client().await;
        let consumer = node.client().await;
        let committer = node.client().await;
        let in_transaction = transaction(&committer).await;
        getter.send(QUEUE, 0..HOLDERS).await;
        for channel in [getter.channel(), leaver.channel(), requeuer.channel(), &in_transaction] {
            get(channel).await;
        }
        let options = BasicConsumeOptions::default();
        let arguments = FieldTable::default();
        let mut inbox = consumer.channel().basic_consume(QUEUE.into(), "".into(), options, arguments).await.unwrap();
        in_time("a delivery", futures_util::StreamExt::next(&mut inbox)).await.unwrap().unwrap();
        Self { consumer, getter, leaver, committer: (committer, in_transaction), requeuer, _inbox: inbox }
    }

    async fn answer(&self) {
        let in_transaction = &self.committer.1;
        for channel in [self.consumer.channel(), self.getter.channel(), self.leaver.channel(), in_transaction] {
            ack(channel).await;
        }
        let options = BasicPublishOptions::default();
        let output = HOLDERS.to_be_bytes();
        let published =
            in_transaction.basic_publish("".into(), QUEUE.into(), options, &output, BasicProperties::default());
        published.await.unwrap();
        let requeue = BasicNackOptions { requeue: true, ..BasicNackOptions::default() };
        self.requeuer.channel().basic_nack(1, requeue).await.unwrap();
    }

    async fn expect_errors(self) {
        let left = in_time("an answer to connection.close", self.leaver.connection().close(200, "done".into())).await;
        for closed in [self.consumer.close().await, self.getter.close().await, left] {
            let (code, text) = refusal(&closed.unwrap_err());
            assert!(code == 320 && text.contains("have not counted: queue 'jobs'"), "{code} {text}");
        }
        let committed = in_time("an answer to tx.commit", self.committer.1.tx_commit()).await;
        assert_eq!(refusal(&committed.unwrap_err()).0, 406);
        self.requeuer.close().await.unwrap();
    }
}

async fn await_requeue(client: &Client) {
    eventually("all deliveries to be requeued", async || u64::from(client.depth(QUEUE).await) == HOLDERS).await;
}

#[tokio::test]
async fn acks_after_the_node_has_timed_out_get_an_error_instead_of_close_ok_or_commit_ok() {
    let mut cluster = Cluster::start().await;
    let observer = cluster[0].client().await;
    observer.declare(QUEUE).await;
    let holders = Holders::start(&cluster[1]).await;
    cluster[1].freeze();
    holders.answer().await;
    await_requeue(&observer).await;
    cluster[1].thaw();

    holders.expect_errors().await;
    assert_eq!(cluster[1].client().await.drain(QUEUE).await, all(0..HOLDERS));
}

#[tokio::test]
async fn acks_after_a_time_out_get_an_error_instead_of_close_ok_or_commit_ok() {
    let cluster = Cluster::start().await;
    let observer = cluster[0].client().await;
    observer.declare_with(QUEUE, &[("x-consumer-timeout", AMQPValue::LongInt(3000))]).await;
    let holders = Holders::start(&cluster[1]).await;
    await_requeue(&observer).await;
    holders.answer().await;

    holders.expect_errors().await;
    assert_eq!(observer.drain(QUEUE).await, all(0..HOLDERS));
}
