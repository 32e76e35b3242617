//! Messages, on connections and queues that last for the whole run.
//!
//! Each tick publishes a batch and consumes exactly that, so a message that is lost, repeated, altered or out of order
//! fails the run at once. At the end every queue must be empty.

use futures_util::future::join_all;
use lapin::BasicProperties;
use lapin::options::{BasicGetOptions, BasicNackOptions, BasicPublishOptions};
use lapin::types::AMQPValue;
use warren_cluster_tests::{
    Client, Cluster, Inbox, Received, dead_letters_to, in_time, text, with_delay, with_header, with_ttl,
};

use crate::ticker::Ticker;

const PREFETCH: u16 = 100;
const LARGE_BYTES: usize = 512 << 10;
const HELD_NUMBER: u64 = 1 << 60;

/// One message is held unacknowledged all the while, at the front of the busiest queue. It must not pin the log.
pub(crate) async fn small_messages(cluster: &Cluster, mut ticker: Ticker) {
    let publisher = declare(cluster, 0, "small", &[]).await;
    publisher.send("small", HELD_NUMBER..HELD_NUMBER + 1).await;
    let holder = cluster[0].client().await;
    assert_eq!(get(&holder, "small", BasicGetOptions { no_ack: false }).await, HELD_NUMBER);

    let mut consumer = Consumer::start(cluster, 2, "small").await;
    while let Some(numbers) = ticker.batch(50).await {
        publisher.send("small", numbers.clone()).await;
        consumer.accept(numbers).await;
    }
    holder.close().await.expect("a clean close");
    ack(expect(&mut consumer.inbox, [HELD_NUMBER], true).await).await;
    consumer.finish(publisher).await;
}

pub(crate) async fn large_messages(cluster: &Cluster, mut ticker: Ticker) {
    let publisher = declare(cluster, 1, "large", &[]).await.with_body_bytes(LARGE_BYTES);
    let mut consumer = Consumer::start(cluster, 0, "large").await;
    while let Some(numbers) = ticker.batch(1).await {
        publisher.send("large", numbers.clone()).await;
        consumer.accept(numbers).await;
    }
    consumer.finish(publisher).await;
}

pub(crate) async fn requeues(cluster: &Cluster, mut ticker: Ticker) {
    let publisher = declare(cluster, 2, "requeued", &[("x-delivery-limit", 5.into())]).await;
    let mut consumer = Consumer::start(cluster, 1, "requeued").await;
    while let Some(numbers) = ticker.batch(10).await {
        publisher.send("requeued", numbers.clone()).await;
        expect(&mut consumer.inbox, numbers.clone(), false).await;
        let all = BasicNackOptions { multiple: true, requeue: true };
        consumer.client.channel().basic_nack(0, all).await.expect("the consumer goes on");
        ack(expect(&mut consumer.inbox, numbers, true).await).await;
    }
    consumer.finish(publisher).await;
}

pub(crate) async fn priorities(cluster: &Cluster, mut ticker: Ticker) {
    let publisher = declare(cluster, 0, "ranked", &[("x-max-priority", 9.into())]).await;
    let getter = cluster[2].client().await;
    while let Some(numbers) = ticker.batch(3).await {
        let ranked =
            numbers.clone().zip(0..).map(|(number, rank)| (number, BasicProperties::default().with_priority(rank)));
        send_all(&publisher, ("", "ranked"), ranked).await;
        for number in numbers.rev() {
            assert_eq!(get(&getter, "ranked", BasicGetOptions { no_ack: true }).await, number);
        }
    }
    expect_empty(getter, "ranked").await;
    publisher.close().await.expect("a clean close");
}

/// Each message expires in one queue, is rejected from a second, and is accepted from a third.
pub(crate) async fn dead_letters(cluster: &Cluster, mut ticker: Ticker) {
    let publisher = declare(cluster, 0, "expiring", &dead_letters_to("expired")).await;
    declare(cluster, 1, "expired", &dead_letters_to("rejected")).await.close().await.expect("a clean close");
    let other = declare(cluster, 2, "rejected", &[]).await;
    let mut rejecter = Consumer::start(cluster, 2, "expired").await;
    let mut consumer = Consumer::start(cluster, 0, "rejected").await;
    while let Some(numbers) = ticker.batch(10).await {
        send_all(&publisher, ("", "expiring"), numbers.clone().map(|number| (number, with_ttl(50)))).await;
        for received in expect(&mut rejecter.inbox, numbers.clone(), false).await {
            received.reject().await.expect("the consumer goes on");
        }
        consumer.accept(numbers).await;
    }
    rejecter.finish(publisher).await;
    consumer.finish(other).await;
}

pub(crate) async fn delays(cluster: &Cluster, mut ticker: Ticker) {
    let publisher = declare(cluster, 2, "due", &[]).await;
    let mut consumer = Consumer::start(cluster, 1, "due").await;
    consumer.client.declare_delayed_exchange("later").await;
    publisher.bind("due", "later", "").await;
    while let Some(numbers) = ticker.batch(10).await {
        send_all(&publisher, ("later", ""), numbers.clone().map(|number| (number, with_delay(100)))).await;
        consumer.accept(numbers).await;
    }
    consumer.finish(publisher).await;
}

/// Each message is published twice, under a key of its own.
pub(crate) async fn deduplication(cluster: &Cluster, mut ticker: Ticker) {
    let arguments = [("x-message-deduplication", true.into()), ("x-cache-size", 200.into())];
    let publisher = declare(cluster, 1, "unique", &arguments).await;
    let mut consumer = Consumer::start(cluster, 2, "unique").await;
    let keyed = |number: u64| (number, with_header("x-deduplication-header", text(&number.to_string())));
    while let Some(numbers) = ticker.batch(10).await {
        send_all(&publisher, ("", "unique"), numbers.clone().chain(numbers.clone()).map(keyed)).await;
        consumer.accept(numbers).await;
    }
    consumer.finish(publisher).await;
}

/// Each batch is published and rolled back, and then published and committed.
pub(crate) async fn transactions(cluster: &Cluster, mut ticker: Ticker) {
    let publisher = declare(cluster, 2, "committed", &[]).await;
    let mut consumer = Consumer::start(cluster, 0, "committed").await;
    let channel = publisher.connection().create_channel().await.expect("a channel");
    channel.tx_select().await.expect("tx.select-ok");
    let publish = async |numbers| {
        for number in numbers {
            let body = u64::to_be_bytes(number);
            let options = BasicPublishOptions::default();
            channel.basic_publish("".into(), "committed".into(), options, &body, BasicProperties::default()).await?;
        }
        lapin::Result::Ok(())
    };
    while let Some(numbers) = ticker.batch(10).await {
        let both = async {
            publish(numbers.clone()).await?;
            channel.tx_rollback().await?;
            publish(numbers.clone()).await?;
            channel.tx_commit().await
        };
        in_time("two transactions", both).await.expect("tx.commit-ok");
        consumer.accept(numbers).await;
    }
    consumer.finish(publisher).await;
}

/// A consumer with a connection of its own.
struct Consumer {
    client: Client,
    queue: &'static str,
    inbox: Inbox,
}

impl Consumer {
    async fn start(cluster: &Cluster, node: usize, queue: &'static str) -> Self {
        let client = cluster[node].client().await;
        Self { inbox: client.consume(queue, PREFETCH).await, client, queue }
    }

    async fn accept(&mut self, numbers: impl IntoIterator<Item = u64>) {
        accept(&mut self.inbox, numbers).await;
    }

    /// Closes, so that whatever it has been sent beyond the last batch is back in the queue for `other` to find.
    async fn finish(self, other: Client) {
        self.client.close().await.expect("a clean close");
        expect_empty(other, self.queue).await;
    }
}

/// Makes `leader` the first leader of a new queue, and returns a client of the next node.
pub(crate) async fn declare(cluster: &Cluster, leader: usize, queue: &str, arguments: &[(&str, AMQPValue)]) -> Client {
    let declarer = cluster[leader].client().await;
    declarer.declare_with(queue, arguments).await;
    declarer.close().await.expect("a clean close");
    cluster[Cluster::others(leader)[0]].client().await
}

/// Takes these messages and no others, each for the first time, and acknowledges them.
pub(crate) async fn accept(inbox: &mut Inbox, numbers: impl IntoIterator<Item = u64>) {
    ack(expect(inbox, numbers, false).await).await;
}

pub(crate) async fn expect_empty(client: Client, queue: &str) {
    assert_eq!(client.drain(queue).await, [0; 0], "left in {queue}");
}

async fn expect(inbox: &mut Inbox, numbers: impl IntoIterator<Item = u64>, redelivered: bool) -> Vec<Received> {
    let expected: Vec<_> = numbers.into_iter().map(|number| (number, redelivered)).collect();
    let taken = inbox.take(expected.len()).await;
    assert_eq!(taken.iter().map(|received| (received.number, received.redelivered)).collect::<Vec<_>>(), expected);
    taken
}

async fn ack(taken: Vec<Received>) {
    for received in taken {
        received.ack().await.expect("the consumer goes on");
    }
}

async fn send_all(client: &Client, to: (&str, &str), messages: impl Iterator<Item = (u64, BasicProperties)>) {
    let mut confirms = Vec::new();
    for (number, properties) in messages {
        confirms
            .push(in_time("room to publish", client.publish_with(to, number, properties)).await.expect("a channel"));
    }
    for confirm in in_time("confirms", join_all(confirms)).await {
        assert_eq!(confirm.expect("a confirm"), lapin::Confirmation::Ack(None));
    }
}

async fn get(client: &Client, queue: &str, options: BasicGetOptions) -> u64 {
    let got = in_time("basic.get-ok", client.channel().basic_get(queue.into(), options)).await.expect("an answer");
    u64::from_be_bytes(*got.expect("a message").data.first_chunk().expect("a number"))
}
