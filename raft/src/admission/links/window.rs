//! Limits the bytes that are on a connection before the peer confirms that it has read them.
//!
//! Bytes that have been handed to a connection can no longer be overtaken, and its buffers hold megabytes, which is
//! many seconds on a slow link. So the sender regularly asks for a receipt, and measures its delay. With each round
//! trip the window moves towards the size at which receipts would have the target delay, but it at most doubles.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

const BYTES_MIN: usize = 32 << 10;
const BYTES_MAX: usize = 16 << 20;
/// How long bytes may wait in buffers, on top of the round trip itself. Half a round trip, if that is longer.
const DELAY_MAX: Duration = Duration::from_millis(50);
/// A window that has held nothing back for this long is halved, since its size says little of what the link can carry
/// now.
const UNUSED_MAX: Duration = Duration::from_secs(1);

pub(crate) struct Window {
    bytes_max: usize,
    /// Sent, and covered by no receipt so far.
    in_flight_bytes: usize,
    /// Sent since the last request for a receipt.
    unasked_bytes: usize,
    awaited: VecDeque<Awaited>,
    /// The round trip with empty buffers.
    base_delay: Duration,
    /// When the window last held something back, or was halved because it had not.
    used_at: Instant,
    /// The window has held something back since the last request for a receipt.
    was_used: bool,
    /// The state when the sender last found the window full, until the sender asks again.
    when_full: Option<Full>,
}

/// A receipt that has been asked for.
struct Awaited {
    asked_at: Instant,
    bytes: usize,
    was_used: bool,
    was_smallest: bool,
}

struct Full {
    bytes_max: usize,
    in_flight_bytes: usize,
    receipts: usize,
}

impl Window {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            bytes_max: BYTES_MIN,
            in_flight_bytes: 0,
            unasked_bytes: 0,
            awaited: VecDeque::new(),
            base_delay: Duration::MAX,
            used_at: now,
            was_used: false,
            when_full: None,
        }
    }

    /// The size of the largest chunk to send now, or `None` if the sender must wait for a receipt. Call it only when
    /// there is something to send.
    pub(crate) fn room(&mut self, now: Instant) -> Option<usize> {
        // Receipts that come in a bunch were late because one of the nodes was busy, and the link was idle meanwhile.
        if let Some(full) = self.when_full.take()
            && full.receipts >= self.awaited.len() + 2
            && self.in_flight_bytes <= full.in_flight_bytes / 4
        {
            self.resize(2 * full.bytes_max);
        }
        while self.bytes_max > BYTES_MIN && now >= self.used_at + UNUSED_MAX {
            self.resize(self.bytes_max / 2);
            self.used_at += UNUSED_MAX;
        }
        if self.in_flight_bytes < self.bytes_max || self.awaited.is_empty() {
            return Some(self.bytes_max / 4);
        }
        self.held_back(now);
        let receipts = self.awaited.len();
        self.when_full = Some(Full { bytes_max: self.bytes_max, in_flight_bytes: self.in_flight_bytes, receipts });
        None
    }

    /// Records that the sender has had to split a message, or to wait.
    pub(crate) fn held_back(&mut self, now: Instant) {
        self.was_used = true;
        self.used_at = now;
    }

    /// Counts a chunk that is being sent. Returns true if a receipt is due, which the sender must then ask for.
    pub(crate) fn sent(&mut self, bytes: usize, now: Instant) -> bool {
        self.in_flight_bytes += bytes;
        self.unasked_bytes += bytes;
        // A window that has held nothing back needs few receipts, and each costs as much as a small message.
        let parts = if self.was_used || !self.awaited.is_empty() { 8 } else { 2 };
        let is_due = self.unasked_bytes >= self.bytes_max / parts;
        if is_due {
            self.await_receipt(now);
        }
        is_due
    }

    /// Counts a chunk for which the peer sends a receipt unasked.
    pub(crate) fn sent_with_receipt(&mut self, bytes: usize, now: Instant) {
        if !self.sent(bytes, now) {
            self.await_receipt(now);
        }
    }

    fn await_receipt(&mut self, now: Instant) {
        self.awaited.push_back(Awaited {
            asked_at: now,
            bytes: std::mem::take(&mut self.unasked_bytes),
            was_used: std::mem::take(&mut self.was_used),
            was_smallest: self.bytes_max == BYTES_MIN,
        });
    }

    /// Records that the oldest awaited receipt has arrived.
    pub(crate) fn received(&mut self, now: Instant) {
        let Some(receipt) = self.awaited.pop_front() else { return };
        self.in_flight_bytes -= receipt.bytes;
        let delay = now - receipt.asked_at;
        // A delay that persists at the smallest window is not caused by the window: the route may have become longer.
        let is_at_smallest_and_slow = receipt.was_smallest && receipt.bytes <= BYTES_MIN && delay > self.target_delay();
        if delay < self.base_delay || is_at_smallest_and_slow {
            self.base_delay = delay;
        }
        // The number of bytes that would have taken the target delay, at the rate that this receipt shows.
        let fitting = receipt.bytes as u128 * self.target_delay().as_micros() / delay.as_micros().max(1);
        let allowed = if receipt.was_used { 2 * receipt.bytes } else { receipt.bytes };
        let fitting = usize::try_from(fitting).unwrap_or(usize::MAX).min(allowed);
        self.resize((self.bytes_max + fitting).saturating_sub(receipt.bytes));
    }

    fn target_delay(&self) -> Duration {
        self.base_delay.saturating_add(DELAY_MAX.max(self.base_delay / 2))
    }

    fn resize(&mut self, bytes: usize) {
        self.bytes_max = bytes.clamp(BYTES_MIN, BYTES_MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A link under a sender that always has more, in steps of a millisecond.
    struct Model {
        window: Window,
        start: Instant,
        ms: usize,
        /// What the link has yet to carry of each chunk.
        buffered: VecDeque<usize>,
        /// When each receipt comes.
        receipts: VecDeque<usize>,
    }

    #[derive(Clone, Copy, Debug)]
    struct Conditions {
        mbit: usize,
        round_trip_ms: usize,
        /// The receiver runs once in this long.
        turn_ms: usize,
    }

    impl Model {
        fn new() -> Self {
            let start = Instant::now();
            Self { window: Window::new(start), start, ms: 0, buffered: VecDeque::new(), receipts: VecDeque::new() }
        }

        /// Returns the percentage of the link that was used, and the longest wait in its buffers in milliseconds.
        fn run(&mut self, link: Conditions, duration_ms: usize) -> (usize, usize) {
            let bytes_per_ms = link.mbit * 125;
            let mut carried = 0;
            let mut wait_ms = 0;
            for _ in 0..duration_ms {
                self.ms += 1;
                let now = self.start + Duration::from_millis(self.ms as u64);
                while self.receipts.pop_front_if(|due| *due <= self.ms).is_some() {
                    self.window.received(now);
                }
                while let Some(bytes) = self.window.room(now) {
                    self.window.held_back(now);
                    assert!(self.window.sent(bytes, now));
                    self.buffered.push_back(bytes);
                }
                wait_ms = wait_ms.max(self.buffered.iter().sum::<usize>() / bytes_per_ms);
                let mut capacity = bytes_per_ms;
                while let Some(rest) = self.buffered.pop_front_if(|rest| *rest <= capacity) {
                    capacity -= rest;
                    self.receipts.push_back(self.ms.next_multiple_of(link.turn_ms) + link.round_trip_ms);
                }
                if let Some(rest) = self.buffered.front_mut() {
                    *rest -= std::mem::take(&mut capacity);
                }
                carried += bytes_per_ms - capacity;
            }
            (100 * carried / (bytes_per_ms * duration_ms), wait_ms)
        }
    }

    #[test]
    fn the_window_fills_a_link_and_keeps_its_buffers_short_also_after_the_link_changes() {
        let mut model = Model::new();
        for (mbit, round_trip_ms) in [(10, 2), (100, 2), (1000, 1), (10, 2), (2, 2), (100, 200), (1000, 50)] {
            let link = Conditions { mbit, round_trip_ms, turn_ms: 1 };
            model.run(link, 20_000);
            let (used, wait_ms) = model.run(link, 5000);
            assert!(used >= 90 && wait_ms <= 250, "{link:?}: {used}% used, waits of {wait_ms} ms");
        }
    }

    #[test]
    fn a_busy_receiver_is_not_taken_for_a_slow_link() {
        let mut model = Model::new();
        model.run(Conditions { mbit: 100, round_trip_ms: 1, turn_ms: 1 }, 1000);
        let (used, _) = model.run(Conditions { mbit: 100, round_trip_ms: 1, turn_ms: 200 }, 10_000);
        assert!(used >= 80, "{used}% used");
    }

    #[test]
    fn a_large_window_does_not_outlast_a_pause() {
        let mut model = Model::new();
        model.run(Conditions { mbit: 10_000, round_trip_ms: 1, turn_ms: 1 }, 1000);
        assert_eq!(model.window.bytes_max, BYTES_MAX);
        model.window.room(model.start + Duration::from_secs(11));
        assert_eq!(model.window.bytes_max, BYTES_MIN);
    }
}
