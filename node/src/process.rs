//! The process itself: how it is asked to stop, what a panic does to it, and its limits.

use std::num::NonZero;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;
use std::{env, io, panic, process, thread};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The thread that runs sled. Its owner catches its panics, because the store can be rebuilt from the log.
const CATALOG_STORE_THREAD: &str = "catalog-store";

/// How long a node may take to stop. This is less than the ten seconds after which Docker kills a container.
const STOP_LIMIT: Duration = Duration::from_secs(9);
const LAST_LINE_LIMIT: Duration = Duration::from_millis(200);

/// Makes a panic abort the process, since a panic is a broken invariant. The other nodes take over from a dead node,
/// but not from one that has lost a task and still answers their pings.
pub(crate) fn abort_on_panic() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print(info);
        if thread::current().name() != Some(CATALOG_STORE_THREAD) {
            process::abort();
        }
    }));
}

/// How many cores this process may use.
pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// A node leaves one core to the log's writer, the pings and the kernel. With two cores, a message then stays on one
/// thread instead of waking a second at each step.
pub(crate) fn default_threads() -> usize {
    (cores() - 1).max(1)
}

/// Runs a command on a new runtime with this many threads.
pub(crate) fn block_on(threads: usize, command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.context("cannot start threads")?;
    let result = runtime.block_on(command);
    // Dropping the runtime would wait for blocking calls, such as a name look-up or a write to a failed disk.
    runtime.shutdown_background();
    result
}

/// Every client takes a file descriptor, and the usual soft limit is only 1024.
pub(crate) fn raise_open_files_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, ?limit, "cannot raise the limit on open files");
    }
}

/// Replaces this process by `program`, with the same arguments, so that a restart needs no service manager. Returns
/// only on failure. For the data directory this is the same as a kill.
pub(crate) fn restart(program: &Path) -> io::Error {
    let mut arguments = env::args_os();
    process::Command::new(program).arg0(arguments.next().unwrap_or_default()).args(arguments).exec()
}

/// Exits the process [`STOP_LIMIT`] after a signal or after `stopping`, even if something hangs. For the data directory
/// that is the same as a kill. The timer has its own thread and runtime, which end with the process.
pub(crate) fn limit_time_to_stop(stopping: CancellationToken) -> anyhow::Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_io().build().context("cannot start a runtime")?;
    let mut requests = {
        let _within = runtime.enter();
        StopRequests::listen()?
    };
    thread::spawn(move || {
        runtime.block_on(stopping.run_until_cancelled(requests.signal()));
        thread::sleep(STOP_LIMIT);
        // Logging gets its own thread, because writing the log may be what hangs.
        thread::spawn(|| tracing::error!("stopped at once, after {STOP_LIMIT:?}; that loses no confirmed message"));
        thread::sleep(LAST_LINE_LIMIT);
        process::exit(1);
    });
    Ok(())
}

/// From here on SIGHUP does nothing. Log rotation and closed terminals send it, and neither should end a node.
pub(crate) fn ignore_hangups() -> anyhow::Result<()> {
    // Tokio keeps its handler even after the stream is dropped.
    signal(SignalKind::hangup()).map(drop).context("cannot handle SIGHUP")
}

/// The ways in which the process is asked to stop.
pub(crate) struct StopRequests {
    terminate: Signal,
    interrupt: Signal,
    input_closed: CancellationToken,
}

impl StopRequests {
    /// From here on SIGTERM and SIGINT no longer end the process by themselves.
    pub(crate) fn listen() -> anyhow::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate()).context("cannot handle SIGTERM")?,
            interrupt: signal(SignalKind::interrupt()).context("cannot handle SIGINT")?,
            input_closed: CancellationToken::new(),
        })
    }

    /// Also treats the end of standard input as a request to stop. A parent's end of a pipe closes however the parent
    /// dies.
    pub(crate) fn include_end_of_input(&self) {
        let closed = self.input_closed.clone();
        // The read cannot be cancelled, so this thread ends with the process.
        thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink()); // A broken input has ended too.
            closed.cancel();
        });
    }

    /// Waits for a request of any kind.
    pub(crate) async fn any(&mut self) {
        let input_closed = self.input_closed.clone();
        input_closed.run_until_cancelled(self.signal()).await;
    }

    /// Waits for a signal that has not been reported yet.
    pub(crate) async fn signal(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
