//! In some runs, publishers and consumers take breaks together, so that faults strike queues that are unloaded.

use std::sync::OnceLock;
use std::time::Duration;

use rand::{random_bool, random_range};
use tokio::time::Instant;

const ACTIVE_TIME: Duration = Duration::from_millis(1200);

pub(crate) struct IdleSchedule {
    /// A shift and a break. Breaks end before, while and after their queues are unloaded.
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

    /// The first moment from `at` on that is not in a break.
    pub(super) fn next_active_time(&self, at: Instant) -> Instant {
        let rest = self
            .phase(at)
            .filter(|&(phase, _)| phase >= ACTIVE_TIME)
            .map(|(phase, period)| period.saturating_sub(phase));
        at + rest.unwrap_or_default()
    }

    /// How much of `stay` comes before the next break.
    pub(super) fn cap_to_active_time(&self, stay: Duration) -> Duration {
        self.phase(Instant::now()).map_or(stay, |(phase, _)| stay.min(ACTIVE_TIME.saturating_sub(phase)))
    }

    fn phase(&self, at: Instant) -> Option<(Duration, Duration)> {
        let (period, since) = (self.period?, at - *self.began.get_or_init(Instant::now));
        Some((Duration::from_nanos_u128(since.as_nanos() % period.as_nanos()), period))
    }
}
