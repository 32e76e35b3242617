//! What ordinary applications do: one step at a time, through an ordinary client library.

use std::time::{Duration, Instant};

use lapin::options::QueueDeclareOptions;
use warren_cluster_tests::{Client, text};

const QUEUE: &str = "steps";
/// A worker that has emptied its queue refills it with this many messages, while the clock stands still.
const BACKLOG: u64 = 20_000;

#[derive(Clone, Copy)]
pub(super) enum Step {
    ConfirmEach,
    Work {
        prefetch: u16,
    },
    GetAndAck,
    PollEmpty,
    PollDepth,
    /// Declares an exchange and a queue that exist, and binds them again.
    DeclareAgain,
    /// Declares an exclusive queue, binds it and deletes it.
    TemporaryQueue,
}

impl Step {
    /// Takes this step over and over for `duration`, and returns the steps a second.
    pub(super) async fn rate(self, url: &str, queue_type: &str, duration: Duration) -> f64 {
        let client = Client::connect(url).await.with_body_bytes(1024);
        let mut steps = 0_u32;
        let mut elapsed = Duration::ZERO;
        while elapsed < duration {
            declare(&client, queue_type).await;
            if matches!(self, Self::Work { .. } | Self::GetAndAck) {
                client.send(QUEUE, 0..BACKLOG).await;
            }
            let worker = Client::connect(url).await.with_body_bytes(1024);
            let mut inbox = None;
            if let Self::Work { prefetch } = self {
                inbox = Some(worker.consume(QUEUE, prefetch).await);
            }
            let began = Instant::now();
            for _ in (0..BACKLOG).take_while(|_| elapsed + began.elapsed() < duration) {
                match &mut inbox {
                    Some(inbox) => inbox.take_one().await.ack().await.expect("the consumer goes on"),
                    None => self.call(&worker, queue_type).await,
                }
                steps += 1;
            }
            elapsed += began.elapsed();
            worker.close().await.expect("a clean close");
            client.delete(QUEUE).await;
        }
        f64::from(steps) / elapsed.as_secs_f64()
    }

    async fn call(self, client: &Client, queue_type: &str) {
        match self {
            Self::ConfirmEach => client.send(QUEUE, 0..1).await,
            Self::Work { .. } => unreachable!("a consumer calls nothing"),
            Self::GetAndAck => client.get(QUEUE).await.expect("a backlog").ack().await.expect("the channel is open"),
            Self::PollEmpty => assert!(client.get(QUEUE).await.is_none()),
            Self::PollDepth => assert_eq!(client.depth(QUEUE).await, 0),
            Self::DeclareAgain => {
                client.declare_exchange("steps", "direct", &[]).await;
                declare(client, queue_type).await;
                client.bind(QUEUE, "steps", "key").await;
            }
            Self::TemporaryQueue => {
                client.try_declare("temporary", QueueDeclareOptions::exclusive()).await.expect("the name is free");
                client.bind("temporary", "amq.topic", "events.#").await;
                client.delete("temporary").await;
            }
        }
    }
}

async fn declare(client: &Client, queue_type: &str) {
    client.declare_with(QUEUE, &[("x-queue-type", text(queue_type))]).await;
}
