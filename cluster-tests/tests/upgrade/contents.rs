//! One of everything that a cluster stores, to be checked after an upgrade.

use lapin::BasicProperties;
use warren_cluster_tests::{
    Client, Node, dead_letters_to, definitions, eventually, expect_definitions, text, with_delay, with_header, with_ttl,
};

const DAY_MS: u64 = 24 * 3600 * 1000;
/// Short enough to pass while a test runs.
const SOON_MS: u64 = 3000;

/// One set of definitions, queues and messages, whose names all start with this prefix.
pub(crate) struct Contents(&'static str);

impl Contents {
    pub(crate) async fn store(name: &'static str, node: &Node) -> Self {
        let contents = Self(name);
        node.api().post("definitions", definitions(name)).await;
        let client = node.client().await;
        contents.declare(&client).await;
        contents.publish(&client).await;

        // The first message is acknowledged, the second dies, and the third is requeued when the client closes.
        let mut inbox = client.consume(&contents.name("work"), 3).await;
        let received = inbox.take(3).await;
        received[0].ack().await.unwrap();
        received[1].reject().await.unwrap();
        client.close().await.unwrap();
        contents
    }

    fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.0)
    }

    async fn declare(&self, client: &Client) {
        for queue in ["rejected", "expired", "due", "bound"] {
            client.declare(&self.name(queue)).await;
        }
        client.declare_with(&self.name("work"), &dead_letters_to(&self.name("rejected"))).await;
        client.declare_with(&self.name("expiring"), &dead_letters_to(&self.name("expired"))).await;
        client.declare_with(&self.name("priorities"), &[("x-max-priority", 9.into())]).await;
        client.declare_with(&self.name("unique"), &[("x-message-deduplication", true.into())]).await;
        client.declare_with(&self.name("short"), &[("x-max-length", 3.into())]).await;
        client.declare_delayed_exchange(&self.name("later")).await;
        client.bind(&self.name("due"), &self.name("later"), "").await;
        client.declare_exchange(&self.name("topics"), "topic", &[]).await;
        client.bind(&self.name("bound"), &self.name("topics"), "order.#").await;
    }

    async fn publish(&self, client: &Client) {
        client.send(&self.name("work"), 0..200).await;
        client.send(&self.name("short"), 0..5).await;
        for (number, priority) in [(0, 1), (1, 8), (2, 4)] {
            let properties = BasicProperties::default().with_priority(priority);
            client.send_with(("", &self.name("priorities")), number, properties).await;
        }
        client.send_with(("", &self.name("unique")), 0, with_key("a")).await;
        for (number, ms) in [(0, SOON_MS), (1, DAY_MS)] {
            client.send_with(("", &self.name("expiring")), number, with_ttl(ms)).await;
            client.send_with((&self.name("later"), ""), number, with_delay(ms)).await;
        }
    }

    /// Checks that all of it is there and still works, which uses the messages up.
    pub(crate) async fn verify(self, node: &Node) {
        expect_definitions(node, self.0).await;
        let client = node.client().await;
        client.send_with(("", &self.name("unique")), 1, with_key("a")).await;
        client.send_with(("", &self.name("unique")), 2, with_key("b")).await;
        client.send_with((&self.name("topics"), "order.new"), 7, BasicProperties::default()).await;
        client.send(&self.name("short"), 5..6).await;
        for queue in ["rejected", "expired", "due"] {
            eventually(&self.name(queue), async || client.depth(&self.name(queue)).await > 0).await;
        }
        let delayed = node.api().get(&format!("exchanges/%2F/{}/messages", self.name("later"))).await;
        assert_eq!(delayed["total_count"], 1, "{delayed}");
        assert_eq!(client.depth(&self.name("short")).await, 3);
        let short = client.consume(&self.name("short"), 3).await.take(3).await;
        assert_eq!(short.iter().map(|received| received.number).collect::<Vec<_>>(), [3, 4, 5]);
        client.close().await.unwrap();

        let expected = [
            ("work", (2..200).collect()),
            ("rejected", vec![1]),
            ("expiring", vec![1]),
            ("expired", vec![0]),
            ("due", vec![0]),
            ("priorities", vec![1, 2, 0]),
            ("unique", vec![0, 2]),
            ("bound", vec![7]),
        ];
        for (queue, numbers) in expected {
            let queue = self.name(queue);
            assert_eq!(node.client().await.drain(&queue).await, numbers, "{queue}");
        }
    }
}

fn with_key(key: &str) -> BasicProperties {
    with_header("x-deduplication-header", text(key))
}
