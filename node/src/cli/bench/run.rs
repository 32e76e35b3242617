//! Takes the clients through a run: connect, warm up, measure, wait for the messages in flight, and close.

use std::convert::Infallible;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use warren_proto::amqp091::types::ShortString;

use super::consumer::Consumer;
use super::load::Load;
use super::message::random_body;
use super::nodes::Nodes;
use super::publisher::Publisher;
use super::report::{self, Report};
use super::results::RunResults;
use super::schedule::Schedule;
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::process::StopRequests;

const LOGINS_AT_ONCE_MAX: usize = 16;
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);
const DRAIN_POLL_PAUSE: Duration = Duration::from_millis(20);

/// What the clients share. Each takes the lock once for a batch.
pub(super) struct RunState {
    began: Instant,
    pub(super) results: Mutex<RunResults>,
    /// The clients close once this is cancelled, and end before that only by failing.
    pub(super) finished: CancellationToken,
    /// One for each publisher.
    wakers: Vec<Notify>,
}

pub(super) async fn measure(
    load: &Load,
    nodes: &Nodes,
    queues: &[ShortString],
    stop: &mut StopRequests,
    is_quiet: bool,
) -> anyhow::Result<Report> {
    let (publishers, consumers) = unless_stopped(stop, open_clients(load, nodes, queues)).await?;
    let broker = publishers[0].broker().to_owned();
    let run = Arc::new(RunState::new(load));
    let mut tasks = JoinSet::new();
    let cpu_before = cpu_time();
    for consumer in consumers {
        let run = run.clone();
        tasks.spawn(async move { consumer.run(&run).await });
    }
    for publisher in publishers {
        let run = run.clone();
        tasks.spawn(async move { publisher.run(&run).await });
    }
    let stop_waking = CancellationToken::new();
    let _stop_waking_on_return = stop_waking.clone().drop_guard();
    if let Some(schedule) = load.schedule() {
        let run = run.clone();
        thread::spawn(move || run.wake_publishers(schedule, &stop_waking));
    }

    tokio::select! {
        ended = run.run_to_end(load, nodes.timeout, stop) => ended?,
        Some(failed) = tasks.join_next() => failed??,
        never = run.show_progress(), if !is_quiet => match never {},
    }
    let cpu = cpu_time().saturating_sub(cpu_before);
    run.finished.cancel();
    let closing = async {
        while let Some(closed) = tasks.join_next().await {
            closed??;
        }
        Ok(())
    };
    unless_stopped(stop, closing).await?;
    Ok(Report::new(broker, load, &run.results.lock(), cpu))
}

/// With three nodes, a queue's leader, its publisher and its consumer are each on a different node.
async fn open_clients(
    load: &Load,
    nodes: &Nodes,
    queues: &[ShortString],
) -> anyhow::Result<(Vec<Publisher>, Vec<Consumer>)> {
    let body = &random_body(load.size);
    let publisher = async |index| Publisher::open(nodes.connect(index + 1).await?, index, load, queues, body).await;
    let consumer = async |index| Consumer::open(nodes.connect(index + 2).await?, index, load, queues, body).await;
    Ok((open_each(load.publishers, publisher).await?, open_each(load.consumers, consumer).await?))
}

async fn open_each<T>(count: usize, open: impl AsyncFn(usize) -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
    stream::iter(0..count).map(|index| open(index)).buffered(LOGINS_AT_ONCE_MAX).try_collect().await
}

impl RunState {
    fn new(load: &Load) -> Self {
        let results = RunResults::new(load).into();
        let wakers = (0..load.publishers).map(|_| Notify::new()).collect();
        Self { began: Instant::now(), results, finished: CancellationToken::new(), wakers }
    }

    pub(super) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Waits until a message of this publisher has fallen due.
    pub(super) async fn wait_until_due(&self, publisher: usize) {
        self.wakers[publisher].notified().await;
    }

    /// Gives the cues. It takes a thread, because tokio's timers are up to a millisecond late, and that would be
    /// charged to the broker.
    fn wake_publishers(&self, schedule: Schedule, stop_waking: &CancellationToken) {
        let mut next = 0;
        while !stop_waking.is_cancelled() {
            thread::sleep(schedule.due(next).saturating_sub(self.now()));
            let slots = schedule.slots_before(self.now());
            for slot in (next..slots).take(self.wakers.len()) {
                self.wakers[schedule.publisher_of(slot)].notify_one();
            }
            next = slots;
        }
    }

    /// The first request to stop ends the publishing early. The next gives up the audit.
    async fn run_to_end(&self, load: &Load, timeout: Duration, stop: &mut StopRequests) -> anyhow::Result<()> {
        let end = self.began + self.results.lock().span.end;
        tokio::select! {
            () = sleep_until(end.into()) => {}
            () = stop.signal() => self.results.lock().cut_short(self.now()),
        }
        unless_stopped(stop, self.drain(timeout, load.lost_after)).await
    }

    async fn drain(&self, timeout: Duration, lost_after: Duration) -> anyhow::Result<()> {
        self.wait_for_zero(Duration::MAX, |results| results.publishing as u64).await;
        let unconfirmed = self.wait_for_zero(timeout, RunResults::unconfirmed).await;
        let missing = match unconfirmed {
            0 => self.wait_for_zero(lost_after, |results| results.audit.undelivered()).await,
            _ => unconfirmed,
        };
        if let Some(reason) = self.results.lock().blocked.as_ref().filter(|_| missing > 0) {
            return Err(Exit::TempFail.because(format_args!("the broker has blocked the publishers: {reason}")));
        }
        let reason = format!("{unconfirmed} messages are unconfirmed, and no confirm has come for {timeout:?}");
        ensure!(unconfirmed == 0, Exit::TempFail.because(reason));
        Ok(())
    }

    /// Waits until a count is 0 or has stood still for too long, and gives it.
    async fn wait_for_zero(&self, stall_max: Duration, count: impl Fn(&RunResults) -> u64) -> u64 {
        let mut left = count(&self.results.lock());
        let mut changed = Instant::now();
        while left > 0 && changed.elapsed() < stall_max {
            sleep(DRAIN_POLL_PAUSE).await;
            let latest = count(&self.results.lock());
            if latest != left {
                (left, changed) = (latest, Instant::now());
            }
        }
        left
    }

    async fn show_progress(&self) -> Infallible {
        let mut last = Duration::ZERO;
        loop {
            sleep(PROGRESS_PERIOD).await;
            let now = self.now();
            let line = report::progress(&mut self.results.lock(), last..now);
            output::print_stderr(line);
            last = now;
        }
    }
}

pub(super) async fn unless_stopped<T>(
    stop: &mut StopRequests,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        () = stop.signal() => Err(interrupted()),
    }
}

pub(super) fn interrupted() -> anyhow::Error {
    Exit::Failure.because("interrupted")
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
