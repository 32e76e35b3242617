//! Lets Ctrl-C interrupt a step of a run.

use crate::cli::exit::Exit;
use crate::process::StopRequests;

/// The outcome of `work`, or an error if a signal comes first.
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
