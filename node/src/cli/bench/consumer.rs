//! A connection that consumes, checks each body, and acknowledges many at once.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use tokio::time::{MissedTickBehavior, interval};
use warren_proto::amqp091::protocol::{AMQPClass, basic};
use warren_proto::amqp091::types::ShortString;

use super::connection::{CHANNEL, Connection};
use super::incoming::Incoming;
use super::load::{Load, queues_of_client};
use super::message::BodyCheck;
use super::state::RunState;

/// A consumer acknowledges when it holds a tenth of its prefetch, and at least this often.
const ACK_PERIOD: Duration = Duration::from_secs(1);
const ACKS_PER_PREFETCH: u16 = 10;

pub(super) struct Consumer {
    connection: Connection,
    body: Bytes,
    /// The tag of the latest delivery, and the check of its body while that is arriving.
    arriving: (u64, Option<BodyCheck>),
    /// The tag of the latest delivery that is complete.
    received: u64,
    unacked: usize,
    ack_at: usize,
}

impl Consumer {
    pub(super) async fn open(
        mut connection: Connection,
        index: usize,
        load: &Load,
        queues: &[ShortString],
        body: &Bytes,
    ) -> anyhow::Result<Self> {
        let qos = basic::AMQPMethod::Qos(basic::Qos { prefetch_count: load.prefetch, global: false });
        let consume = |queue: &ShortString| {
            basic::AMQPMethod::Consume(basic::Consume { queue: queue.clone(), ..basic::Consume::default() })
        };
        for method in [qos].into_iter().chain(queues_of_client(queues, index, load.consumers).map(consume)) {
            let called = connection.call(&AMQPClass::Basic(method)).await;
            called.with_context(|| format!("cannot consume on {}", connection.node))?;
        }
        let ack_at = load.prefetch.div_ceil(ACKS_PER_PREFETCH).into();
        Ok(Self { connection, body: body.clone(), arriving: (0, None), received: 0, unacked: 0, ack_at })
    }

    pub(super) async fn run(mut self, run: &RunState) -> anyhow::Result<()> {
        let outcome = match run.finished.run_until_cancelled(self.work(run)).await {
            Some(Err(error)) => Err(error),
            None => {
                self.acknowledge();
                self.connection.close().await
            }
        };
        outcome.with_context(|| format!("a consumer on {} has failed", self.connection.node))
    }

    async fn work(&mut self, run: &RunState) -> anyhow::Result<Infallible> {
        let mut ticks = interval(ACK_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.take_deliveries(run)?;
            if self.unacked >= self.ack_at {
                self.acknowledge();
            }
            tokio::select! {
                transferred = self.connection.transfer() => transferred?,
                _ = ticks.tick() => self.acknowledge(),
            }
        }
    }

    fn take_deliveries(&mut self, run: &RunState) -> anyhow::Result<()> {
        let now = run.now();
        let mut results = run.results.lock();
        let (tag, check) = &mut self.arriving;
        self.connection.receive(|incoming| {
            match (incoming, check.as_mut()) {
                (Incoming::Deliver { tag: next }, _) => *tag = next,
                (Incoming::Header { body_bytes }, _) => *check = Some(BodyCheck::new(body_bytes)),
                (Incoming::Body(piece), Some(check)) => check.add_piece(piece, &self.body),
                _ => {}
            }
            if let Some(complete) = check.take_if(|check| check.is_complete()) {
                results.delivered(complete.finish(&self.body), now);
                self.received = *tag;
                self.unacked += 1;
            }
            Ok(())
        })
    }

    fn acknowledge(&mut self) {
        if std::mem::take(&mut self.unacked) > 0 {
            self.connection.output.ack(CHANNEL, self.received, true);
        }
    }
}
