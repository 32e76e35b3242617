//! Waiting for the cluster, with a bar on a terminal.

use std::time::Duration;

use anyhow::ensure;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, sleep};
use warren_replication::ClusterStatus;

use crate::cli::client::{Api, Target};
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};

const POLL_PAUSE: Duration = Duration::from_millis(200);
/// After this long without progress, the cluster's notes are printed.
const STALL: Duration = Duration::from_secs(15);

pub(super) struct Watcher<'a> {
    api: &'a Api,
    /// The time limit. Moving data can take any time, so there is none unless `--timeout` is given.
    limit: Duration,
    is_quiet: bool,
}

impl<'a> Watcher<'a> {
    pub(super) fn new(api: &'a Api, target: &Target, output: &Output) -> Self {
        Self { api, limit: target.timeout_or(Duration::MAX), is_quiet: output.is_json() }
    }

    /// Polls the cluster's status until `left` returns `None`. Otherwise `left` says how much work remains.
    pub(super) async fn until(
        &self,
        left: impl Fn(&ClusterStatus) -> anyhow::Result<Option<usize>>,
    ) -> anyhow::Result<ClusterStatus> {
        let began = Instant::now();
        let mut bar = None;
        let mut stall = Stall::default();
        loop {
            let status: ClusterStatus = self.api.get(&["cluster"]).await?;
            let Some(left) = left(&status)? else { return Ok(status) };
            let notes = status.notes.join(" ");
            let reason = format!("timed out waiting; the change continues in the cluster. {notes}");
            ensure!(began.elapsed() < self.limit, Exit::TempFail.because(reason.trim_end()));

            let bar = bar.get_or_insert_with(|| self.bar());
            draw(bar, left as u64, &status);
            if stall.is_new((left, status.copied_bytes)) {
                bar.suspend(|| output::print_stderr(format_args!("Still waiting. {notes}")));
            }
            sleep(POLL_PAUSE).await;
        }
    }

    fn bar(&self) -> ProgressBar {
        let style =
            ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}").expect("it is a template");
        let bar = if self.is_quiet { ProgressBar::hidden() } else { ProgressBar::new(0) };
        bar.with_style(style).with_finish(ProgressFinish::AndClear)
    }
}

/// The bar's length is the most work that has been left at any time.
fn draw(bar: &ProgressBar, left: u64, status: &ClusterStatus) {
    let length = left.max(bar.length().unwrap_or_default());
    bar.set_length(length);
    bar.set_position(length - left);
    bar.set_message(match status.copying_bytes {
        0 => output::printable(status.notes.first().map_or("", String::as_str)),
        total => format!("copying, {} of {}", HumanBytes(status.copied_bytes), HumanBytes(total)),
    });
}

/// Tracks how long there has been no progress.
#[derive(Default)]
struct Stall {
    progress: Option<(usize, u64)>,
    /// When progress was last made. `None` once the stall has been reported.
    since: Option<Instant>,
}

impl Stall {
    /// True once for each stall, when `progress` has not changed for [`STALL`].
    fn is_new(&mut self, progress: (usize, u64)) -> bool {
        if self.progress.replace(progress) != Some(progress) {
            self.since = Some(Instant::now());
        }
        self.since.take_if(|since| since.elapsed() >= STALL).is_some()
    }
}
