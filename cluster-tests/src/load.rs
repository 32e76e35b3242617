//! A steady stream of messages through one queue, with a record of what became of them.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use lapin::{Confirmation, PublisherConfirm};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::wait::{DEADLINE, POLL_INTERVAL};
use crate::{Client, History, Node, in_time};

const MESSAGES_MAX: u64 = 200_000;
const UNCONFIRMED_MAX: usize = 100;
const PREFETCH: u16 = 50;
/// This rate keeps messages in flight at all times, and leaves the cores of a small machine to the nodes.
const BURST_MESSAGES: u64 = 5;
const BURST_INTERVAL: Duration = Duration::from_millis(10);
/// Above this backlog the publisher slows down. On a busy machine the consumer would otherwise never catch up.
const BACKLOG_MESSAGES: usize = 200;
const BURST_INTERVAL_WITH_BACKLOG: Duration = Duration::from_millis(250);
/// How many further messages count as progress.
const PROGRESS_MESSAGES: u64 = 100;
/// How long a roaming client waits for a node to let it in.
const CONNECT_WAIT_MAX: Duration = Duration::from_secs(5);

type Recorder = watch::Sender<History>;
type Answer = lapin::Result<Confirmation>;

/// A publisher and a consumer. Nothing is sent twice.
pub struct Load {
    queue: String,
    history: Recorder,
    publisher: ClientTask,
    consumer: ClientTask,
}

impl Load {
    /// Starts the stream through a queue that exists, and waits until it flows. Neither client reconnects.
    pub async fn start(queue: &str, publish_on: &Node, consume_on: &Node) -> Self {
        let history = Recorder::default();
        let publisher = publish_on.client().await;
        let consumer = consume_on.client().await;
        let load = Self {
            queue: queue.to_owned(),
            publisher: ClientTask::spawn(&history, |stop| {
                publish(publisher, queue.to_owned(), history.clone(), stop, BURST_MESSAGES)
            }),
            consumer: ClientTask::spawn(&history, |stop| consume(consumer, queue.to_owned(), history.clone(), stop)),
            history,
        };
        load.progress().await;
        load
    }

    /// Like [`Self::start`], with clients that go on to the next of `urls` when they lose their node. The publisher
    /// begins at the first, and the consumer at the second.
    pub async fn roaming(queue: &str, urls: &[String]) -> Self {
        Self::roaming_in_bursts_of(BURST_MESSAGES, queue, urls).await
    }

    /// Like [`Self::roaming`], at a fifth of the rate, for a test with many loads.
    pub async fn roaming_at_low_rate(queue: &str, urls: &[String]) -> Self {
        Self::roaming_in_bursts_of(1, queue, urls).await
    }

    async fn roaming_in_bursts_of(burst: u64, queue: &str, urls: &[String]) -> Self {
        let publish = move |client, queue, history, stop| publish(client, queue, history, stop, burst);
        let history = Recorder::default();
        let reconnector = |first_url| Reconnector {
            urls: urls.to_vec(),
            first_url,
            queue: queue.to_owned(),
            history: history.clone(),
        };
        let load = Self {
            queue: queue.to_owned(),
            publisher: ClientTask::spawn(&history, |stop| reconnector(0).run(publish, stop)),
            consumer: ClientTask::spawn(&history, |stop| reconnector(1).run(consume, stop)),
            history,
        };
        load.progress().await;
        load
    }

    /// Waits until messages that are published from now on have been confirmed and delivered.
    pub async fn progress(&self) {
        let goal = self.history.borrow().published + PROGRESS_MESSAGES;
        let mut history = self.history.subscribe();
        let reached = history.wait_for(|history| {
            let delivered = history.delivered.last().map(|(number, _)| number);
            !history.errors.is_empty() || history.confirmed.last().min(delivered) >= Some(&goal)
        });
        let what = format!("progress on {}", self.queue);
        let errors = in_time(&what, reached).await.expect("the recorder is alive").errors.clone();
        assert!(errors.is_empty(), "instead of {what}: {errors:?}");
    }

    /// How many confirms there have been so far.
    pub fn confirmed(&self) -> usize {
        self.history.borrow().confirmed.len()
    }

    /// How many deliveries there have been so far.
    pub fn delivered(&self) -> usize {
        self.history.borrow().delivered.len()
    }

    /// Ends the stream, and empties the queue through `node` to find what is missing or left over.
    pub async fn finish(self, node: &Node) -> History {
        self.finish_through(node.client().await).await
    }

    /// Like [`Self::finish`], through a connection that is open.
    pub async fn finish_through(self, client: Client) -> History {
        self.publisher.stop().await;
        let mut watched = self.history.subscribe();
        let caught_up = watched.wait_for(|history| !history.errors.is_empty() || history.undelivered().is_empty());
        // If a message never comes, the history's checks will name it.
        let _ = timeout(DEADLINE, caught_up).await.map(drop);
        self.consumer.stop().await;

        let mut history = self.history.borrow().clone();
        collect_rest(client, &self.queue, &mut history).await;
        history
    }
}

/// The task of a publisher or a consumer. Its error, if any, goes into the history.
struct ClientTask {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl ClientTask {
    fn spawn<F>(history: &Recorder, run: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let history = history.clone();
        let running = run(stop.clone());
        let task = tokio::spawn(async move {
            if let Err(error) = running.await {
                history.send_modify(|history| history.errors.push(error));
            }
        });
        Self { stop, task: AbortOnDropHandle::new(task) }
    }

    async fn stop(self) {
        self.stop.cancel();
        in_time("a client to get its last answers", self.task).await.expect("the client's task does not panic");
    }
}

/// Runs a client on one node after the other, going on to the next whenever the connection is lost.
struct Reconnector {
    urls: Vec<String>,
    first_url: usize,
    queue: String,
    history: Recorder,
}

impl Reconnector {
    async fn run<F>(
        self,
        run_client: impl Fn(Client, String, Recorder, CancellationToken) -> F,
        stop: CancellationToken,
    ) -> Result<(), String>
    where
        F: Future<Output = Result<(), String>>,
    {
        for url in self.urls.iter().cycle().skip(self.first_url) {
            if stop.is_cancelled() {
                break;
            }
            if let Ok(Ok(client)) = timeout(CONNECT_WAIT_MAX, Client::try_connect(url)).await {
                match run_client(client, self.queue.clone(), self.history.clone(), stop.clone()).await {
                    Ok(()) => break,
                    Err(_) => self.history.send_modify(|history| history.lost_connections += 1),
                }
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

/// Publishes until `stop`. A second confirm for a message makes lapin close the channel, so it shows as an error.
async fn publish(
    client: Client,
    queue: String,
    history: Recorder,
    stop: CancellationToken,
    burst: u64,
) -> Result<(), String> {
    let mut unconfirmed = VecDeque::new();
    let mut result = Ok(());
    let first = history.borrow().published;
    for number in first..MESSAGES_MAX {
        if stop.is_cancelled() || result.is_err() {
            break;
        }
        history.send_modify(|history| history.published += 1);
        match client.publish("", &queue, number).await {
            Ok(confirm) => unconfirmed.push_back((number, confirm)),
            Err(error) => result = Err(format!("publishing {number}: {error}")),
        }
        while result.is_ok()
            && let Some((oldest, answer)) = next_answer(&mut unconfirmed).await
        {
            result = record_answer(oldest, answer, &history);
        }
        if number % burst == 0 {
            let has_backlog = history.borrow().backlog() > BACKLOG_MESSAGES;
            sleep(if has_backlog { BURST_INTERVAL_WITH_BACKLOG } else { BURST_INTERVAL }).await;
        }
    }
    // Even after an error: the confirms that came just before it are the ones most likely to be false.
    for (number, confirm) in unconfirmed {
        result = result.and(record_answer(number, confirm.await, &history));
    }
    result?;
    client.close().await.map_err(|error| format!("closing the publisher: {error}"))
}

/// The answer to the oldest publish, if it has come. Waits for it only when [`UNCONFIRMED_MAX`] is reached.
async fn next_answer(unconfirmed: &mut VecDeque<(u64, PublisherConfirm)>) -> Option<(u64, Answer)> {
    let is_full = unconfirmed.len() == UNCONFIRMED_MAX;
    let (_, confirm) = unconfirmed.front_mut()?;
    let answer = if is_full { confirm.await } else { confirm.now_or_never()? };
    unconfirmed.pop_front().map(|(number, _)| (number, answer))
}

fn record_answer(number: u64, answer: Answer, history: &Recorder) -> Result<(), String> {
    match answer {
        Ok(Confirmation::Ack(None)) => {
            history.send_modify(|history| history.confirmed.push(number));
            Ok(())
        }
        other => Err(format!("instead of the confirm of {number}: {other:?}")),
    }
}

async fn consume(client: Client, queue: String, history: Recorder, stop: CancellationToken) -> Result<(), String> {
    let mut inbox = client.try_consume(&queue, PREFETCH).await.map_err(|error| format!("subscribing: {error}"))?;
    let mut last: Option<Instant> = None;
    while let Some(next) = stop.run_until_cancelled(inbox.next()).await {
        let received = next.ok_or("the consumer was cancelled or disconnected")?;
        let pause = last.replace(Instant::now()).map(|last| last.elapsed()).unwrap_or_default();
        history.send_modify(|history| {
            history.delivered.push((received.number, received.redelivered));
            history.longest_pause = history.longest_pause.max(pause);
        });
        received.ack().await.map_err(|error| format!("acknowledging {}: {error}", received.number))?;
    }
    client.close().await.map_err(|error| format!("closing the consumer: {error}"))
}

async fn collect_rest(client: Client, queue: &str, history: &mut History) {
    let mut inbox = client.consume(queue, PREFETCH).await;
    // What a dead node's consumer held is requeued only once that node is timed out, so wait before marking the end.
    let mut missing = history.undelivered();
    while !missing.is_empty()
        && let Ok(Some(received)) = timeout(DEADLINE, inbox.next()).await
    {
        missing.remove(&received.number);
        history.delivered.push((received.number, received.redelivered));
        received.ack().await.expect("the consumer goes on");
    }
    client.mark_end(queue).await;
    while let Some(received) = inbox.next_before_end().await {
        history.delivered.push((received.number, received.redelivered));
    }
    client.close().await.expect("a clean close");
}
