//! What a node can tell of itself to those who watch it.

use std::sync::atomic::Ordering;

use prometheus::{Histogram, HistogramOpts};

use crate::{Alarm, Node};

/// The bounds, in seconds, of the buckets of every histogram of latencies.
pub const LATENCY_BUCKETS: [f64; 14] =
    [0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

/// How a node stands.
pub struct NodeStats {
    /// On the disk of its log.
    pub disk_free_bytes: u64,
    /// Below this, the disk alarm is raised.
    pub disk_free_bytes_min: u64,
    /// Whether it is.
    pub low_on_disk: bool,
    /// Whether the memory alarm is.
    pub low_on_memory: bool,
    /// How many times its replicas have stood for election since it started.
    pub elections: u64,
    /// How long its log has taken to write and sync each frame.
    pub syncs: Histogram,
}

pub(crate) fn sync_histogram() -> Histogram {
    let options = HistogramOpts::new("warren_log_sync_seconds", "Time that one write and sync of the log takes");
    Histogram::with_opts(options.buckets(LATENCY_BUCKETS.to_vec())).expect("a valid histogram")
}

impl Node {
    /// How it stands.
    pub fn node_stats(&self) -> NodeStats {
        let (core, health) = (&self.core, &self.core.health);
        NodeStats {
            disk_free_bytes: core.log.free_bytes(),
            disk_free_bytes_min: health.disk_free_bytes_min,
            low_on_disk: core
                .peers
                .with_view(|view| view.member(core.id).is_some_and(|me| me.alarm == Some(Alarm::Disk))),
            low_on_memory: health.is_low_on_memory(),
            elections: health.elections.load(Ordering::Relaxed),
            syncs: core.log.syncs().clone(),
        }
    }
}
