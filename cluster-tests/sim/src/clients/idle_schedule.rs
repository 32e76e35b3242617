//! In some runs, publishers and consumers go idle together, so that faults also hit queues that are unloaded.

use std::sync::OnceLock;
use std::time::Duration;

use rand::{random_bool, random_range};
use tokio::time::Instant;

const ACTIVE_TIME: Duration = Duration::from_millis(1200);

pub(crate) struct IdleSchedule {
    /// [`ACTIVE_TIME`] plus one idle period. The length varies, so that clients resume before, while and after their
    /// queues are unloaded.
    period: Option<Duration>,
    began: OnceLock<Instant>,
}

impl Default for IdleSchedule {
    fn default() -> Self {
        let period = random_bool(0.3).then(|| ACTIVE_TIME + Duration::from_millis(random_range(1000..4000)));
        Self { period, began: OnceLock::new() }
    }
}

impl IdleSchedule {
    pub(crate) fn has_idle_periods(&self) -> bool {
        self.period.is_some()
    }

    /// The first moment from `at` on that is not in an idle period.
    pub(super) fn next_active_time(&self, at: Instant) -> Instant {
        match self.phase(at) {
            Some((phase, period)) if phase >= ACTIVE_TIME => at + period.saturating_sub(phase),
            _ => at,
        }
    }

    /// How much of `duration` comes before the next idle period.
    pub(super) fn cap_to_active_time(&self, duration: Duration) -> Duration {
        match self.phase(Instant::now()) {
            Some((phase, _)) => duration.min(ACTIVE_TIME.saturating_sub(phase)),
            None => duration,
        }
    }

    /// How far into its period `at` is, and the period's length. `None` if this run has no idle periods.
    fn phase(&self, at: Instant) -> Option<(Duration, Duration)> {
        let period = self.period?;
        let since = at - *self.began.get_or_init(Instant::now);
        Some((Duration::from_nanos_u128(since.as_nanos() % period.as_nanos()), period))
    }
}
