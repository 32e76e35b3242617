//! The histogram of the log's syncs.

use prometheus::{Histogram, HistogramOpts};

/// The bounds, in seconds, of the buckets of every histogram of latencies.
pub const LATENCY_BUCKETS: [f64; 14] =
    [0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

pub(super) fn sync_histogram() -> Histogram {
    let options = HistogramOpts::new("warren_log_sync_seconds", "Time that one write and sync of the log takes");
    Histogram::with_opts(options.buckets(LATENCY_BUCKETS.to_vec())).expect("a valid histogram")
}
