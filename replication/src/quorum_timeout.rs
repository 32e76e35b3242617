//! How long to wait for a quorum. A client's request may take several waits, and they share one allowance.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout};

/// How long an operation waits for a quorum before it fails.
pub const QUORUM_TIMEOUT: Duration = Duration::from_secs(20);
/// What a wait gets when the allowance is spent, so that a quorum that has just come back can still answer.
const GRACE: Duration = Duration::from_millis(250);
/// How often a wait checks for progress.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

tokio::task_local! {
    static LEFT: Cell<Duration>;
}

/// What one request has left of [`QUORUM_TIMEOUT`]. Only waits for a quorum use it up, so a wait for an alarm to end
/// does not.
pub struct QuorumTimeout(Duration);

impl Default for QuorumTimeout {
    fn default() -> Self {
        Self(QUORUM_TIMEOUT)
    }
}

impl QuorumTimeout {
    /// Charges this request for the waits in the future that `poll` polls.
    pub fn charge<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        LEFT.sync_scope(Cell::new(self.0), || {
            let outcome = poll();
            self.0 = LEFT.with(Cell::get);
            outcome
        })
    }
}

/// Waits for as long as the current request has left. Outside a request, it waits for [`QUORUM_TIMEOUT`].
pub(crate) async fn with_quorum_timeout<F: Future>(answer: F) -> Result<F::Output, Elapsed> {
    with_quorum_timeout_while(answer, || false).await
}

/// Like [`with_quorum_timeout`], but time does not count while `is_progressing`.
pub(crate) async fn with_quorum_timeout_while<F: Future>(
    answer: F,
    is_progressing: impl Fn() -> bool,
) -> Result<F::Output, Elapsed> {
    let allowed = LEFT.try_with(Cell::get).unwrap_or(QUORUM_TIMEOUT);
    let (outcome, spent) = timeout_while(allowed.max(GRACE), answer, is_progressing).await;
    // Waits that run side by side cost only as much as the longest.
    let _ = LEFT.try_with(|left| left.set(left.get().min(allowed.saturating_sub(spent))));
    outcome
}

/// Like [`timeout`], but time does not count while `is_progressing`. Also returns the time that has counted.
///
/// Bytes for a failed node seem to be in transit until the failure is detected. So if a wait has made no progress for
/// half of its time, all of its time counts, and an outage is still reported at the limit.
pub(crate) async fn timeout_while<F: Future>(
    limit: Duration,
    answer: F,
    is_progressing: impl Fn() -> bool,
) -> (Result<F::Output, Elapsed>, Duration) {
    let mut answer = pin!(answer);
    let began = Instant::now();
    let mut standstill = Duration::ZERO;
    let mut spent = Duration::ZERO;
    loop {
        let checked_at = Instant::now();
        let outcome = timeout(limit.saturating_sub(spent).min(CHECK_PERIOD), &mut answer).await;
        if outcome.is_ok() || !is_progressing() {
            standstill += checked_at.elapsed();
        }
        spent = began.elapsed().min(2 * standstill);
        if outcome.is_ok() || spent >= limit {
            return (outcome, spent);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::sleep;

    use super::*;

    const PAUSE: Duration = Duration::from_millis(10);

    async fn charged<F: Future>(allowance: &mut QuorumTimeout, request: F) -> F::Output {
        let mut request = pin!(request);
        poll_fn(|cx| allowance.charge(|| request.as_mut().poll(cx))).await
    }

    #[tokio::test]
    async fn only_waits_for_a_quorum_use_it_up() {
        let mut allowance = QuorumTimeout::default();
        charged(&mut allowance, sleep(PAUSE)).await;
        assert_eq!(allowance.0, QUORUM_TIMEOUT);
        for _ in 0..2 {
            charged(&mut allowance, with_quorum_timeout(async { sleep(PAUSE).await })).await.unwrap();
        }
        assert!(allowance.0 + 2 * PAUSE <= QUORUM_TIMEOUT);
    }

    #[tokio::test]
    async fn a_wait_lasts_for_as_long_as_it_sees_progress() {
        let checks = Cell::new(0);
        let is_progressing = || checks.replace(checks.get() + 1) < 2;
        let waiting = with_quorum_timeout_while(std::future::pending::<()>(), is_progressing);
        assert!(charged(&mut QuorumTimeout(PAUSE), waiting).await.is_err());
        assert_eq!(checks.get(), 3);
    }

    #[tokio::test]
    async fn a_wait_gets_only_what_is_left() {
        let outcome = charged(&mut QuorumTimeout(PAUSE), with_quorum_timeout(sleep(QUORUM_TIMEOUT / 2))).await;
        assert!(outcome.is_err());
    }

    #[tokio::test]
    async fn a_moment_of_seeming_progress_does_not_put_off_the_limit() {
        let checks = Cell::new(0);
        let only_at_first = || checks.replace(checks.get() + 1) == 0;
        let (outcome, _) = timeout_while(3 * CHECK_PERIOD, std::future::pending::<()>(), only_at_first).await;
        assert!(outcome.is_err() && checks.get() <= 3);
    }
}
