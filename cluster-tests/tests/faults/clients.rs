//! Clients that stay on one node through a fault, and must get an answer in the end.

use futures_util::FutureExt;
use lapin::options::QueueDeclareOptions;
use lapin::{BasicProperties, Confirmation, PublisherConfirm};
use warren_cluster_tests::{Client, Inbox, in_time};

use crate::cluster::{self, Queue};

/// A consumer that sends nothing, so only the broker can tell it that something is wrong.
pub(crate) struct IdleConsumer {
    pub(crate) node: usize,
    queue: String,
    inbox: Option<Inbox>,
    client: Client,
    last_sent: u64,
}

impl IdleConsumer {
    pub(crate) async fn to(queue: &Queue, node: usize) -> Self {
        Self::start(queue.name.clone(), node, cluster::client(node).await).await
    }

    pub(crate) async fn to_exclusive(queue: String, node: usize) -> Self {
        let client = cluster::client(node).await;
        client.try_declare(&queue, QueueDeclareOptions::exclusive()).await.expect("an exclusive queue");
        Self::start(queue, node, client).await
    }

    async fn start(queue: String, node: usize, client: Client) -> Self {
        Self { node, inbox: Some(client.consume(&queue, 10).await), queue, client, last_sent: 0 }
    }

    /// Sends the consumer a message. False if it is cancelled or disconnected instead. If it gets nothing, the test
    /// fails.
    pub(crate) async fn hears_from(&mut self, sender: &Client) -> bool {
        self.last_sent += 1;
        // An exclusive queue may be gone, so the message may come back.
        let confirm = sender.publish("", &self.queue, self.last_sent).await.expect("room to publish");
        in_time(&format!("a confirm from {}", self.queue), confirm).await.expect("the sender is undisturbed");
        self.hears(Some(self.last_sent)).await
    }

    pub(crate) async fn await_cancel(&mut self) {
        self.hears(None).await;
    }

    async fn hears(&mut self, number: Option<u64>) -> bool {
        let what = format!("a delivery or a cancel for the consumer of {} on n{}", self.queue, self.node + 1);
        while let Some(inbox) = &mut self.inbox {
            match in_time(&what, inbox.next()).await {
                Some(received) if Some(received.number) == number => return true,
                Some(_) => {}
                None => self.inbox = None,
            }
        }
        false
    }

    pub(crate) async fn leave(self) {
        let _ = self.client.close().await; // The client may have been disconnected.
    }
}

/// A publish on a node that may have to hold it until the fault is over.
pub(crate) struct HeldPublish {
    pub(crate) node: usize,
    what: String,
    confirm: PublisherConfirm,
    client: Client,
}

impl HeldPublish {
    pub(crate) async fn publish(to: (&str, &str), node: usize, client: Client) -> Self {
        let confirm = client.publish_with(to, 0, BasicProperties::default()).await;
        let what = format!("an answer from n{} to a publish to {to:?}", node + 1);
        Self { node, what, confirm: confirm.expect("room to publish"), client }
    }

    pub(crate) fn expect_no_answer(&mut self) {
        let answer = (&mut self.confirm).now_or_never();
        assert!(answer.is_none(), "without a majority, there was {}: {answer:?}", self.what);
    }

    /// Checks that the publish is routed and confirmed after the fault, unless its node was killed.
    pub(crate) async fn expect_answer(self, was_killed: bool) {
        let answer = in_time(&self.what, self.confirm).await;
        assert!(was_killed || matches!(answer, Ok(Confirmation::Ack(None))), "{}: {answer:?}", self.what);
        let _ = self.client.close().await;
    }
}
