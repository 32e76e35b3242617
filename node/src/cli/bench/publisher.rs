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
use super::load::{Load, share};
use super::message::{Stamp, Template};
use super::run::Run;
use super::schedule::Schedule;
use super::tally::Tally;
use super::window::Window;

/// No message is added while this much waits for the socket.
const BATCH_BYTES: usize = 256 << 10;

/// How soon a publisher that nothing else wakes notices the end of the run, or room in the backlog.
const GLANCE_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Publisher {
    connection: Connection,
    index: usize,
    template: Template,
    window: Option<Window>,
    schedule: Option<Schedule>,
    next_slot: u64,
    is_retired: bool,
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
        let template = Template::new(share(queues, index, load.publishers), body, connection.frame_max);
        let (window, schedule) = (load.has_confirms().then(|| Window::new(load.confirms)), load.schedule());
        Ok(Self { connection, index, template, window, schedule, next_slot: index as u64, is_retired: false })
    }

    pub(super) fn broker(&self) -> &str {
        &self.connection.broker
    }

    pub(super) async fn run(mut self, run: &Run) -> anyhow::Result<()> {
        let outcome = match run.finished.run_until_cancelled(self.work(run)).await {
            Some(Err(error)) => Err(error),
            None => self.connection.close().await,
        };
        outcome.with_context(|| format!("a publisher on {} has failed", self.connection.node))
    }

    async fn work(&mut self, run: &Run) -> anyhow::Result<Infallible> {
        let mut glances = interval(GLANCE_PERIOD);
        glances.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.pass(run)?;
            tokio::select! {
                exchanged = self.connection.exchange() => exchanged?,
                () = run.cue(self.index) => {}
                _ = glances.tick() => {}
            }
        }
    }

    /// One batch: the confirms that have been read, and the messages that there is now room for.
    fn pass(&mut self, run: &Run) -> anyhow::Result<()> {
        let now = run.now();
        let mut tally = run.tally.lock();
        self.take_confirms(&mut tally, now)?;
        let numbers = self.admit(&mut tally, now);
        drop(tally);
        for number in numbers {
            self.publish(number, now);
        }
        Ok(())
    }

    fn take_confirms(&mut self, tally: &mut Tally, now: Duration) -> anyhow::Result<()> {
        self.connection.receive(|incoming| {
            match (incoming, &mut self.window) {
                (Incoming::Confirm { tag, multiple }, Some(window)) => {
                    window.confirm(tag, multiple, |due| tally.confirmed(due, now))?;
                }
                (Incoming::Blockage(reason), _) => tally.blockage = reason,
                _ => {}
            }
            Ok(())
        })
    }

    /// The numbers of the messages to publish now. The first call after the end gives the last ones.
    fn admit(&mut self, tally: &mut Tally, now: Duration) -> Range<u64> {
        if self.is_retired {
            return 0..0;
        }
        let end = tally.span.end;
        let owed = match self.schedule {
            Some(schedule) => schedule.owed(self.next_slot, now.min(end)),
            None if now < end => u64::MAX,
            None => 0,
        };
        let numbers = tally.audit.admit(owed.min(self.room() as u64));
        if now >= end {
            self.is_retired = true;
            let arrears = |schedule: Schedule| {
                schedule.arrears(self.next_slot + (numbers.end - numbers.start) * schedule.publishers, end)
            };
            tally.retire(self.schedule.into_iter().flat_map(arrears));
        }
        numbers
    }

    fn room(&self) -> usize {
        let in_batch =
            BATCH_BYTES.saturating_sub(self.connection.output.pending_bytes()).div_ceil(self.template.bytes());
        self.window.as_ref().map_or(in_batch, |window| window.room().min(in_batch))
    }

    /// A message that has had to wait for room keeps the time that it was due, so the wait counts against the broker.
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
