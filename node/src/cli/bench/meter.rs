//! The rate and the latencies of one kind of event, in memory that does not grow.

use std::ops::Range;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

/// Longer latencies are recorded as this.
const LATENCY_MAX: Duration = Duration::from_hours(24);
const SIGNIFICANT_DIGITS: u8 = 3;

/// An event counts toward the rate if it happens in the measured span, and toward the latencies if it was due in it.
/// So a slow message is never left out for having missed the end.
#[derive(Debug)]
pub(super) struct Meter {
    pub(super) total: u64,
    measured: u64,
    latencies: Latencies,
    recent: Latencies,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Reading {
    pub(super) per_second: u64,
    pub(super) p50_ms: Option<f64>,
    p90_ms: Option<f64>,
    pub(super) p99_ms: Option<f64>,
    p999_ms: Option<f64>,
    max_ms: Option<f64>,
}

impl Meter {
    pub(super) fn new() -> Self {
        Self { total: 0, measured: 0, latencies: Latencies::new(), recent: Latencies::new() }
    }

    pub(super) fn record(&mut self, due: Duration, now: Duration, span: &Range<Duration>) {
        let latency = now.saturating_sub(due);
        self.total += 1;
        self.measured += u64::from(span.contains(&now));
        self.recent.record(latency, 1);
        if span.contains(&due) {
            self.latencies.record(latency, 1);
        }
    }

    /// Messages that were due but never sent count with the time that they had waited by the end.
    pub(super) fn record_unsent(&mut self, due: Duration, count: u64, span: &Range<Duration>) {
        if span.contains(&due) {
            self.latencies.record(span.end.saturating_sub(due), count);
        }
    }

    pub(super) fn read(&self, span: Duration) -> Reading {
        self.latencies.read(self.measured, span)
    }

    /// A reading of the events since the last call, which was `span` ago.
    pub(super) fn take_recent(&mut self, span: Duration) -> Reading {
        let reading = self.recent.read(self.recent.0.len(), span);
        self.recent.0.reset();
        reading
    }
}

/// A histogram of latencies, in microseconds.
#[derive(Debug)]
struct Latencies(Histogram<u64>);

impl Latencies {
    fn new() -> Self {
        Self(Histogram::new_with_max(micros(LATENCY_MAX), SIGNIFICANT_DIGITS).expect("the bounds are valid"))
    }

    fn record(&mut self, latency: Duration, count: u64) {
        self.0.saturating_record_n(micros(latency), count);
    }

    #[expect(clippy::cast_precision_loss, reason = "a day's microseconds fit")]
    fn read(&self, events: u64, span: Duration) -> Reading {
        let at = |quantile| (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile) as f64 / 1000.0);
        Reading {
            per_second: events.saturating_mul(1_000_000).checked_div(micros(span)).unwrap_or_default(),
            p50_ms: at(0.5),
            p90_ms: at(0.9),
            p99_ms: at(0.99),
            p999_ms: at(0.999),
            max_ms: at(1.0),
        }
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// To the nearest ten milliseconds, which is coarser than the histogram.
    fn rounded(reading: &Reading) -> [Option<f64>; 3] {
        [reading.p50_ms, reading.p90_ms, reading.max_ms].map(|ms| ms.map(|ms| (ms / 10.0).round() * 10.0))
    }

    #[test]
    fn the_rate_is_of_what_happened_in_the_span_and_the_latencies_of_what_was_due_in_it() {
        let mut meter = Meter::new();
        let span = 1000 * MS..2000 * MS;
        for (due, now) in [(0, 10), (100, 1010), (200, 1020), (1500, 1520), (1990, 2490)] {
            meter.record(due * MS, now * MS, &span);
        }
        let reading = meter.read(1000 * MS);
        assert_eq!((meter.total, reading.per_second), (5, 3));
        assert_eq!(rounded(&reading), [Some(20.0), Some(500.0), Some(500.0)]);
        assert_eq!(meter.take_recent(2500 * MS).per_second, 2);
        assert_eq!(meter.take_recent(MS), Meter::new().read(Duration::ZERO));
    }

    #[test]
    fn a_stall_at_the_end_is_not_hidden_by_the_messages_that_it_held_back() {
        let mut meter = Meter::new();
        let span = Duration::ZERO..1000 * MS;
        (0..700).for_each(|due| meter.record(due * MS, due * MS + MS, &span));
        (700..1000).for_each(|due| meter.record_unsent(due * MS, 1, &span));
        assert_eq!(rounded(&meter.read(1000 * MS)), [Some(0.0), Some(200.0), Some(300.0)]);
    }
}
