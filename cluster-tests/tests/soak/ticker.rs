//! How often a workload is repeated, and until when.

use std::ops::Range;
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

/// A missed tick is skipped, so a slow machine gets less load and never a burst.
pub(crate) struct Ticker {
    name: &'static str,
    interval: Interval,
    end: Instant,
    count: u64,
    planned: u128,
}

impl Ticker {
    pub(crate) fn new(name: &'static str, period: Duration, end: Instant) -> Self {
        let mut interval = interval(period);
        interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let planned = (end - Instant::now()).as_nanos().div_ceil(period.as_nanos());
        Self { name, interval, end, count: 0, planned }
    }

    /// Waits for the next tick, and returns its number. Once the time is up, prints how many ticks there were.
    pub(crate) async fn tick(&mut self) -> Option<u64> {
        if self.interval.tick().await >= self.end {
            println!("{:>20}: {} times, of {} that were planned", self.name, self.count, self.planned);
            return None;
        }
        self.count += 1;
        Some(self.count - 1)
    }

    /// Like [`Self::tick`], but returns `count` message numbers that no other tick gets.
    pub(crate) async fn batch(&mut self, count: u64) -> Option<Range<u64>> {
        self.tick().await.map(|tick| tick * count..(tick + 1) * count)
    }
}
