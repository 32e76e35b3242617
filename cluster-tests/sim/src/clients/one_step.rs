//! Clients that take one step at a time on a queue of their own, and so know the one right answer to each step. They
//! check that no shortcut shows: neither a count that was answered without an entry, nor a lookahead.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::protocol::{AMQPClass, queue};
use rand::seq::IndexedRandom;
use rand::{random_bool, random_range};
use tokio::time::{sleep, timeout};

use super::connection::{Broken, Connection, Delivery, Event, method};
use super::{Clients, table};
use crate::machine::system::now;

/// A worker earns a lookahead with its eighth quick step.
const STEPS_BEFORE_LOOKAHEAD: usize = 7;
/// A lookahead whose node cannot be reached for 500 ms is given up, which clients may notice. So their steps are
/// checked only for a shorter time.
const CHECKED_FOR: Duration = Duration::from_millis(240);
const BACKLOG: u8 = 40;
const LATE_MESSAGE: u8 = 200;

/// What another client does while the worker is busy with a message.
#[derive(Clone, Copy, Debug)]
enum Interruption {
    Count,
    Purge,
    HigherPriority,
    Get,
    Consume,
}

pub(super) async fn run(clients: Clients) {
    clients.repeat_with_queue_name(round).await;
}

async fn round(clients: &Clients, name: &str) -> Result<(), Broken> {
    // The queue's first leader is on the owner's node.
    let mut owner = Connection::open(clients).await;
    let mut other = Connection::open(clients).await;
    other.call_in_time(method!(Confirm::confirm::Select)).await?;
    let arguments = table([("x-max-priority", 1.into())]);
    owner.call_in_time(method!(Queue::queue::Declare { queue: name, arguments: arguments })).await?;
    if random_bool(0.5) {
        poll(clients, name, &mut owner, &mut other).await?;
    } else {
        publish(&mut other, name, 0..BACKLOG, 0).await?;
        Worker::start(clients, name).await?.work(other).await?;
    }
    owner.call_in_time(method!(Queue::queue::Delete { queue: name })).await.map(drop)
}

/// Checks that a poll on one node sees what was confirmed on another, whatever the faults.
async fn poll(
    clients: &Clients,
    name: &str,
    poller: &mut Connection,
    publisher: &mut Connection,
) -> Result<(), Broken> {
    for confirmed in 0..random_range(2..8) {
        for _ in 0..2 {
            let found = count(poller, name).await?;
            assert!(found == confirmed, "polls: n{} counts {found} of {confirmed} messages", poller.id.machine);
        }
        clients.stopping.run_until_cancelled(sleep(Duration::from_millis(random_range(0..300)))).await;
        publish(publisher, name, 0..1, 0).await?;
    }
    Ok(())
}

struct Worker<'a> {
    connection: Connection,
    queue: &'a str,
    /// `None` for a worker that uses gets.
    prefetch: Option<u16>,
    /// The tags of its unacked deliveries.
    held: VecDeque<u64>,
    /// The messages that must be ready, in order.
    ready: VecDeque<u8>,
    checked_since: Duration,
}

impl<'a> Worker<'a> {
    async fn start(clients: &Clients, queue: &'a str) -> Result<Self, Broken> {
        let mut worker = Self {
            connection: Connection::open(clients).await,
            queue,
            prefetch: random_bool(0.6).then(|| random_range(1..4)),
            held: VecDeque::new(),
            ready: (0..BACKLOG).collect(),
            checked_since: now(),
        };
        if let Some(prefetch) = worker.prefetch {
            subscribe(&mut worker.connection, queue, prefetch).await?;
        }
        for _ in 0..worker.prefetch.unwrap_or(1) {
            worker.receive().await?;
        }
        Ok(worker)
    }

    async fn work(mut self, mut other: Connection) -> Result<(), Broken> {
        // The first get was a step too.
        for _ in usize::from(self.prefetch.is_none())..STEPS_BEFORE_LOOKAHEAD {
            self.step().await?;
        }
        if !self.is_checked() {
            return Ok(());
        }
        self.checked_since = now();
        for _ in 0..random_range(2..12) {
            self.step().await?;
        }
        if let Ok(event) = timeout(Duration::from_millis(4), self.connection.event()).await {
            event?;
            self.check(false, "a consumer has got more than its prefetch");
        }
        self.interrupt(&mut other).await?;
        if self.is_checked() { self.step().await } else { Ok(()) }
    }

    async fn interrupt(&mut self, other: &mut Connection) -> Result<(), Broken> {
        use Interruption::{Consume, Count, Get, HigherPriority, Purge};
        let ready = u32::try_from(self.ready.len()).expect("the backlog is short");
        let interruption =
            *[Count, Purge, HigherPriority, Get, Consume].choose(&mut rand::rng()).expect("there are some");
        match interruption {
            Count => {
                let found = count(other, self.queue).await?;
                self.check(found == ready, &format!("{found} of {ready} messages are counted"));
            }
            Purge => {
                let purged = other.call(method!(Queue::queue::Purge { queue: self.queue })).await?;
                let AMQPClass::Queue(queue::AMQPMethod::PurgeOk(purged)) = purged else {
                    panic!("that is no purge-ok")
                };
                self.check(purged.message_count == ready, &format!("{purged:?} has missed some of {ready} messages"));
                publish(other, self.queue, LATE_MESSAGE..LATE_MESSAGE + 1, 0).await?;
                self.ready = [LATE_MESSAGE].into();
            }
            HigherPriority => {
                publish(other, self.queue, LATE_MESSAGE..LATE_MESSAGE + 1, 1).await?;
                self.ready.push_front(LATE_MESSAGE);
            }
            Get => {
                let delivery = other.get(self.queue).await?;
                self.check_next(delivery.as_ref());
            }
            Consume => {
                subscribe(other, self.queue, 1).await?;
                let delivery = next_delivery(other).await?;
                self.check_next(Some(&delivery));
            }
        }
        Ok(())
    }

    async fn step(&mut self) -> Result<(), Broken> {
        if let Some(tag) = self.held.pop_front() {
            self.connection.send(method!(Basic::basic::Ack { delivery_tag: tag })).await?;
        }
        self.receive().await
    }

    async fn receive(&mut self) -> Result<(), Broken> {
        let delivery = match self.prefetch {
            Some(_) => Some(next_delivery(&mut self.connection).await?),
            None => self.connection.get(self.queue).await?,
        };
        self.check_next(delivery.as_ref());
        self.held.extend(delivery.map(|delivery| delivery.tag));
        Ok(())
    }

    fn check_next(&mut self, delivery: Option<&Delivery>) {
        let expected = self.ready.pop_front().map(|message| (message, false));
        let found = delivery.map(|delivery| (delivery.body[0], delivery.redelivered));
        self.check(found == expected, &format!("(message, redelivered) is {found:?}, not {expected:?}"));
    }

    fn check(&self, holds: bool, failure: &str) {
        assert!(holds || !self.is_checked(), "lookahead on n{}: {failure}", self.connection.id.machine);
    }

    fn is_checked(&self) -> bool {
        now() < self.checked_since + CHECKED_FOR
    }
}

async fn subscribe(connection: &mut Connection, queue: &str, prefetch: u16) -> Result<(), Broken> {
    connection.call_in_time(method!(Basic::basic::Qos { prefetch_count: prefetch })).await?;
    connection.call_in_time(method!(Basic::basic::Consume { queue: queue })).await.map(drop)
}

async fn next_delivery(connection: &mut Connection) -> Result<Delivery, Broken> {
    let Event::Delivery(delivery) = connection.event().await? else { panic!("a consumer gets only deliveries") };
    Ok(delivery)
}

async fn count(connection: &mut Connection, queue: &str) -> Result<u32, Broken> {
    let found = connection.call_in_time(method!(Queue::queue::Declare { queue: queue, passive: true })).await?;
    let AMQPClass::Queue(queue::AMQPMethod::DeclareOk(found)) = found else { panic!("that is no declare-ok") };
    Ok(found.message_count)
}

/// Publishes messages whose bodies are their numbers, and waits for the confirms.
async fn publish(connection: &mut Connection, queue: &str, numbers: Range<u8>, priority: u8) -> Result<(), Broken> {
    for number in numbers {
        let properties = AMQPProperties::default().with_priority(priority);
        connection.publish(method!(Basic::basic::Publish { routing_key: queue }), properties, vec![number]).await?;
    }
    let last = connection.published;
    while !matches!(connection.event().await?, Event::Confirm { tags, is_ack: true } if tags.contains(&last)) {}
    Ok(())
}
