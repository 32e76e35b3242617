//! A connection that publishes: by the schedule if there is one, and otherwise whenever it has room.

use std::convert::Infallible;
use std::ops::Range;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{MissedTickBehavior, interval};
use warren_proto::amqp091::protocol::{AMQPClass, confirm};
use warren_proto::amqp091::types::ShortString;

use super::connection::Connection;
use super::incoming::Incoming;
use super::load::{Load, queues_of_client};
use super::message::{Stamp, Template};
use super::results::RunResults;
use super::schedule::Schedule;
use super::state::RunState;
use super::window::Window;

/// No message is added while this many bytes wait for the socket.
const BATCH_BYTES: usize = 256 << 10;

/// How soon a publisher that nothing else wakes notices the end of the run, or room in the backlog.
const POLL_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Publisher {
    connection: Connection,
    index: usize,
    template: Template,
    window: Option<Window>,
    schedule: Option<Schedule>,
    next_slot: u64,
    is_finished: bool,
}

impl Publisher {
    pub(super) async fn open(
        mut connection: Connection,
        index: usize,
        load: &Load,
        queues: &[ShortString],
        body: &[u8],
    ) -> anyhow::Result<Self> {
        if load.has_confirms() {
            let select = AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select::default()));
            connection.call(&select).await.with_context(|| format!("cannot ask {} for confirms", connection.node))?;
        }
        let template = Template::new(queues_of_client(queues, index, load.publishers), body, connection.frame_max);
        let window = load.has_confirms().then(|| Window::new(load.confirms));
        let schedule = load.schedule();
        Ok(Self { connection, index, template, window, schedule, next_slot: index as u64, is_finished: false })
    }

    pub(super) fn broker(&self) -> &str {
        &self.connection.broker
    }

    pub(super) async fn run(mut self, run: &RunState) -> anyhow::Result<()> {
        let outcome = match run.finished.run_until_cancelled(self.work(run)).await {
            Some(Err(error)) => Err(error),
            None => self.connection.close().await,
        };
        outcome.with_context(|| format!("a publisher on {} has failed", self.connection.node))
    }

    async fn work(&mut self, run: &RunState) -> anyhow::Result<Infallible> {
        let mut ticks = interval(POLL_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.process_batch(run)?;
            tokio::select! {
                transferred = self.connection.transfer() => transferred?,
                () = run.wait_until_due(self.index) => {}
                _ = ticks.tick() => {}
            }
        }
    }

    /// One batch: the confirms that have been read, and the messages that there is now room for.
    fn process_batch(&mut self, run: &RunState) -> anyhow::Result<()> {
        let now = run.now();
        let mut results = run.results.lock();
        self.take_confirms(&mut results, now)?;
        let numbers = self.next_numbers(&mut results, now);
        drop(results);
        for number in numbers {
            self.publish(number, now);
        }
        Ok(())
    }

    fn take_confirms(&mut self, results: &mut RunResults, now: Duration) -> anyhow::Result<()> {
        self.connection.receive(|incoming| {
            match (incoming, &mut self.window) {
                (Incoming::Confirm { tag, multiple }, Some(window)) => {
                    window.confirm(tag, multiple, |due| results.confirmed(due, now))?;
                }
                (Incoming::Blocked(reason), _) => results.blocked = reason,
                _ => {}
            }
            Ok(())
        })
    }

    /// The numbers of the messages to publish now. The first call after the end of the run gives the last ones.
    fn next_numbers(&mut self, results: &mut RunResults, now: Duration) -> Range<u64> {
        if self.is_finished {
            return 0..0;
        }
        let end = results.span.end;
        let count_due = match self.schedule {
            Some(schedule) => schedule.count_due(self.next_slot, now.min(end)),
            None if now < end => u64::MAX,
            None => 0,
        };
        let numbers = results.audit.next_numbers(count_due.min(self.room() as u64));
        if now >= end {
            self.is_finished = true;
            let overdue = |schedule: Schedule| {
                schedule.overdue(self.next_slot + (numbers.end - numbers.start) * schedule.publishers, end)
            };
            results.finish_publisher(self.schedule.into_iter().flat_map(overdue));
        }
        numbers
    }

    /// How many more messages fit both the output buffer and the window of confirms.
    fn room(&self) -> usize {
        let in_batch =
            BATCH_BYTES.saturating_sub(self.connection.output.pending_bytes()).div_ceil(self.template.bytes());
        self.window.as_ref().map_or(in_batch, |window| window.room().min(in_batch))
    }

    /// A message that had to wait keeps the time at which it was due, so the wait counts toward the broker's latency.
    fn publish(&mut self, number: u64, now: Duration) {
        let mut due = now;
        if let Some(schedule) = self.schedule {
            due = schedule.due(self.next_slot);
            self.next_slot += schedule.publishers;
        }
        self.template.write(Stamp { number, due }, self.connection.output.buffer());
        if let Some(window) = &mut self.window {
            window.published(due);
        }
    }
}
