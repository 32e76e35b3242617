//! What a run tells the user, while it lasts and at its end.

use std::ops::Range;
use std::time::Duration;

use anyhow::ensure;
use serde::Serialize;
use serde_json::json;

use super::load::Load;
use super::meter::Reading;
use super::results::RunResults;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};

const COLUMNS: [&str; 7] = ["messages", "per_second", "p50_ms", "p90_ms", "p99_ms", "p999_ms", "max_ms"];

/// The final report. `docs/reference/commands.md` describes its fields.
#[derive(Debug, Serialize)]
pub(super) struct Report {
    broker: String,
    load: Load,
    measured_seconds: f64,
    confirmed: Option<Reading>,
    delivered: Reading,
    published: u64,
    unsent: u64,
    lost: u64,
    duplicated: u64,
    damaged: u64,
    own_cpu_ns_per_message: Option<u128>,
}

impl Report {
    /// `cpu` is the CPU time that this process has used for the run.
    pub(super) fn new(broker: String, load: &Load, results: &RunResults, cpu: Duration) -> Self {
        let span = results.span.end.saturating_sub(results.span.start);
        let audit = &results.audit;
        Self {
            broker,
            load: load.clone(),
            measured_seconds: span.as_secs_f64(),
            confirmed: results.confirms.as_ref().map(|confirms| confirms.read(span)),
            delivered: results.deliveries.read(span),
            published: audit.published,
            unsent: results.unsent,
            lost: audit.undelivered(),
            duplicated: audit.duplicated,
            damaged: audit.damaged,
            own_cpu_ns_per_message: cpu.as_nanos().checked_div(audit.published.into()),
        }
    }

    pub(super) fn print(&self, output: &Output) -> anyhow::Result<()> {
        if output.is_json() {
            return output::json(self);
        }
        let Self { broker, measured_seconds, published, unsent, .. } = self;
        output.info(format_args!("{broker}, measured for {measured_seconds:.1} s"))?;
        let row = |(name, reading): (&str, Option<&Reading>)| {
            let mut row = json!(reading?);
            row["messages"] = name.into();
            Some(row)
        };
        let readings = [("confirmed", self.confirmed.as_ref()), ("delivered", Some(&self.delivered))];
        output.table(&COLUMNS, &readings.into_iter().filter_map(row).collect::<Vec<_>>())?;
        output.info(format_args!("{published} published: {}", self.findings()))?;
        if *unsent > 0 {
            output::print_stderr(format_args!("The rate was not kept: {unsent} messages were due and never sent."));
        }
        Ok(())
    }

    pub(super) fn check_audit(&self) -> anyhow::Result<()> {
        let is_clean = self.lost == 0 && self.duplicated == 0 && self.damaged == 0;
        ensure!(is_clean, Exit::Software.because(format_args!("the audit has failed: {}", self.findings())));
        Ok(())
    }

    fn findings(&self) -> String {
        format!("{} lost, {} duplicated, {} damaged", self.lost, self.duplicated, self.damaged)
    }
}

/// A line of progress for the period `since`.
pub(super) fn progress(results: &mut RunResults, since: Range<Duration>) -> String {
    let now = since.end;
    let span = since.end.saturating_sub(since.start);
    let confirms = results.confirms.as_mut().map(|confirms| confirms.take_recent(span).per_second);
    let confirmed = confirms.map(|rate| format!("{rate:>7} confirmed/s  ")).unwrap_or_default();
    let Reading { per_second, p50_ms, p99_ms, .. } = results.deliveries.take_recent(span);
    let [p50, p99] = [p50_ms, p99_ms].map(|ms| ms.map_or_else(|| "-".to_owned(), |ms| format!("{ms:.2}")));
    let note = match &results.blocked {
        Some(reason) => format!("  blocked: {reason}"),
        None if since.start < results.span.start => "  warming up".to_owned(),
        None if since.start >= results.span.end => "  draining".to_owned(),
        None => String::new(),
    };
    format!(
        "{:>4} s  {confirmed}{per_second:>7} delivered/s  p50 {p50:>7} ms  p99 {p99:>7} ms  {:>7} in flight{note}",
        now.as_secs(),
        results.audit.undelivered()
    )
}
