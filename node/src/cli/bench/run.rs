//! Takes the clients through a run: connect, warm up, measure, wait for the messages in flight, and close.

use std::convert::Infallible;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::time::{ClockId, clock_gettime};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use warren_proto::amqp091::types::ShortString;

use super::consumer::Consumer;
use super::interrupt::unless_stopped;
use super::load::Load;
use super::message::random_body;
use super::nodes::Nodes;
use super::publisher::Publisher;
use super::report::{self, Report};
use super::results::RunResults;
use super::state::RunState;
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::process::StopRequests;

const LOGINS_AT_ONCE_MAX: usize = 16;
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);
const DRAIN_POLL_PAUSE: Duration = Duration::from_millis(20);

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
        ended = run_to_end(&run, load, nodes.timeout, stop) => ended?,
        Some(failed) = tasks.join_next() => failed??,
        never = show_progress(&run), if !is_quiet => match never {},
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

/// Waits for the end of publishing, and then for the messages in flight. The first request to stop ends the publishing
/// early, and the next abandons the audit.
async fn run_to_end(run: &RunState, load: &Load, timeout: Duration, stop: &mut StopRequests) -> anyhow::Result<()> {
    let end = run.began + run.results.lock().span.end;
    tokio::select! {
        () = sleep_until(end.into()) => {}
        () = stop.signal() => run.results.lock().cut_short(run.now()),
    }
    unless_stopped(stop, drain(run, timeout, load.lost_after)).await
}

/// Waits for the publishers to finish, then for their confirms, and then for the deliveries.
async fn drain(run: &RunState, timeout: Duration, lost_after: Duration) -> anyhow::Result<()> {
    wait_for_zero(run, Duration::MAX, |results| results.publishing as u64).await;
    let unconfirmed = wait_for_zero(run, timeout, RunResults::unconfirmed).await;
    let missing = match unconfirmed {
        0 => wait_for_zero(run, lost_after, |results| results.audit.undelivered()).await,
        _ => unconfirmed,
    };
    if let Some(reason) = run.results.lock().blocked.as_ref().filter(|_| missing > 0) {
        return Err(Exit::TempFail.because(format_args!("the broker has blocked the publishers: {reason}")));
    }
    let reason = format!("{unconfirmed} messages are unconfirmed, and no confirm has come for {timeout:?}");
    ensure!(unconfirmed == 0, Exit::TempFail.because(reason));
    Ok(())
}

/// Waits until `count` is 0 or has not changed for `stall_max`, and returns its last value.
async fn wait_for_zero(run: &RunState, stall_max: Duration, count: impl Fn(&RunResults) -> u64) -> u64 {
    let mut left = count(&run.results.lock());
    let mut changed = Instant::now();
    while left > 0 && changed.elapsed() < stall_max {
        sleep(DRAIN_POLL_PAUSE).await;
        let latest = count(&run.results.lock());
        if latest != left {
            left = latest;
            changed = Instant::now();
        }
    }
    left
}

async fn show_progress(run: &RunState) -> Infallible {
    let mut last = Duration::ZERO;
    loop {
        sleep(PROGRESS_PERIOD).await;
        let now = run.now();
        let line = report::progress(&mut run.results.lock(), last..now);
        output::print_stderr(line);
        last = now;
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
