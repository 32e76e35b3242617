//! How often a habit is repeated, and until when.

use std::ops::Range;
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

/// A beat that is late is not made up for, so a slow machine gets less load and never a burst.
pub(crate) struct Pace {
    name: &'static str,
    ticks: Interval,
    end: Instant,
    beats: u64,
    beats_max: u128,
}

impl Pace {
    pub(crate) fn new(name: &'static str, period: Duration, end: Instant) -> Self {
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self { name, ticks, end, beats: 0, beats_max: (end - Instant::now()).as_nanos().div_ceil(period.as_nanos()) }
    }

    /// Waits for the next beat, and tells its number. Once the time is up, it prints how many there were.
    pub(crate) async fn beat(&mut self) -> Option<u64> {
        if self.ticks.tick().await >= self.end {
            println!("{:>20}: {} times, of {} that were planned", self.name, self.beats, self.beats_max);
            return None;
        }
        self.beats += 1;
        Some(self.beats - 1)
    }

    /// Like [`Self::beat`], with `count` numbers for messages that no other beat gets.
    pub(crate) async fn batch(&mut self, count: u64) -> Option<Range<u64>> {
        self.beat().await.map(|beat| beat * count..(beat + 1) * count)
    }
}
