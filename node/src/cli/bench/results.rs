//! Everything that is measured in a run. Times are counted from its start.

use std::ops::Range;
use std::time::Duration;

use super::audit::Audit;
use super::load::Load;
use super::message::Stamp;
use super::meter::Meter;

#[derive(Debug)]
pub(super) struct RunResults {
    /// What is measured: from the end of the warm-up to the end of publishing.
    pub(super) span: Range<Duration>,
    pub(super) audit: Audit,
    pub(super) confirms: Option<Meter>,
    pub(super) deliveries: Meter,
    /// Messages that were due, and that their publishers had no room for before the end.
    pub(super) unsent: u64,
    /// Why the broker has blocked publishing, if it has.
    pub(super) blocked: Option<String>,
    /// How many publishers have not finished.
    pub(super) publishing: usize,
}

impl RunResults {
    pub(super) fn new(load: &Load) -> Self {
        Self {
            span: load.warmup..load.warmup + load.duration,
            audit: Audit::new(load.backlog_max()),
            confirms: load.has_confirms().then(Meter::new),
            deliveries: Meter::new(),
            unsent: 0,
            blocked: None,
            publishing: load.publishers,
        }
    }

    pub(super) fn confirmed(&mut self, due: Duration, now: Duration) {
        if let Some(confirms) = &mut self.confirms {
            confirms.record(due, now, &self.span);
        }
    }

    /// Records a delivery. `stamp` is `None` for a damaged message.
    pub(super) fn delivered(&mut self, stamp: Option<Stamp>, now: Duration) {
        let Some(Stamp { number, due }) = stamp else {
            self.audit.damaged += 1;
            return;
        };
        if self.audit.deliver(number) {
            self.deliveries.record(due, now, &self.span);
        }
    }

    /// Records that a publisher will send no more, and that its `overdue` messages were never sent.
    pub(super) fn finish_publisher(&mut self, overdue: impl Iterator<Item = (Duration, u64)>) {
        self.publishing -= 1;
        for (due, count) in overdue {
            self.unsent += count;
            for meter in self.confirms.iter_mut().chain([&mut self.deliveries]) {
                meter.record_unsent(due, count, &self.span);
            }
        }
    }

    pub(super) fn cut_short(&mut self, now: Duration) {
        self.span.end = self.span.end.min(now);
    }

    pub(super) fn unconfirmed(&self) -> u64 {
        self.confirms.as_ref().map_or(0, |confirms| self.audit.published - confirms.total)
    }
}
