//! Counters and gauges with their recent history, from which rates and charts are computed.
//!
//! Time is cut into slots of five seconds. A value is stored only for a slot in which it changes, so an idle object
//! costs no work and almost no memory.

use std::collections::VecDeque;
use std::ops::{AddAssign, Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The length of a slot, which is the smallest distance between two samples.
pub const SLOT: Duration = Duration::from_secs(SLOT_SECONDS as u64);
const SLOT_SECONDS: u32 = 5;

/// How many slots back the history of a queue, an exchange, a connection or a channel goes.
pub(super) const OBJECT_SLOTS_MAX: u32 = 600 / SLOT_SECONDS;
/// How many slots back the history of a virtual host goes, and so that of the cluster.
pub(super) const VHOST_SLOTS_MAX: u32 = 3600 / SLOT_SECONDS;

/// Something that is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    /// Messages that came in.
    Published,
    /// Copies of published messages that went to queues.
    Routed,
    /// Publishes that were confirmed to their publisher, by an ack or a nack.
    Confirmed,
    /// Publishes that reached no queue, and were returned.
    Returned,
    /// Publishes that reached no queue, and were dropped.
    Dropped,
    /// Deliveries to consumers that acknowledge.
    Delivered,
    /// Deliveries to consumers in no-ack mode.
    DeliveredNoAck,
    /// Gets that need an acknowledgement.
    Fetched,
    /// Gets in no-ack mode.
    FetchedNoAck,
    /// Gets that found nothing.
    FetchedNothing,
    /// Deliveries and gets whose message may have been seen before.
    Redelivered,
    /// Deliveries and gets that were acknowledged.
    Acked,
    /// Bytes from clients.
    BytesIn,
    /// Bytes to clients.
    BytesOut,
    /// Messages that wait for a consumer. This measure and those after it are gauges, which also go down.
    Ready,
    /// Messages that consumers hold.
    Unacked,
    /// Delayed messages that are not due yet.
    Delayed,
    /// Messages that wait for another queue to take them.
    Waiting,
}

impl Measure {
    pub(super) const DEPTHS: [Self; 4] = [Self::Ready, Self::Unacked, Self::Delayed, Self::Waiting];
    const ALL: [Self; 18] = [
        Self::Published,
        Self::Routed,
        Self::Confirmed,
        Self::Returned,
        Self::Dropped,
        Self::Delivered,
        Self::DeliveredNoAck,
        Self::Fetched,
        Self::FetchedNoAck,
        Self::FetchedNothing,
        Self::Redelivered,
        Self::Acked,
        Self::BytesIn,
        Self::BytesOut,
        Self::Ready,
        Self::Unacked,
        Self::Delayed,
        Self::Waiting,
    ];
}

/// A number for each measure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters([u64; Measure::ALL.len()]);

impl Counters {
    /// Counters with these values, and zero for every other measure.
    pub fn of(numbers: impl IntoIterator<Item = (Measure, u64)>) -> Self {
        let mut counters = Self::default();
        for (measure, number) in numbers {
            counters[measure] += number;
        }
        counters
    }

    fn iter(&self) -> impl Iterator<Item = (Measure, u64)> {
        Measure::ALL.into_iter().map(|measure| (measure, self[measure]))
    }
}

impl Index<Measure> for Counters {
    type Output = u64;

    fn index(&self, measure: Measure) -> &u64 {
        &self.0[measure as usize]
    }
}

impl IndexMut<Measure> for Counters {
    fn index_mut(&mut self, measure: Measure) -> &mut u64 {
        &mut self.0[measure as usize]
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, number)| *sum += number);
    }
}

/// Which past samples a reader wants, in addition to the current values and rates.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sampling {
    /// The samples of queue depths.
    pub depths: Span,
    /// The samples of message counts.
    pub messages: Span,
    /// The samples of byte counts.
    pub bytes: Span,
}

impl Sampling {
    /// The span that applies to a measure.
    pub fn span(&self, measure: Measure) -> Span {
        match measure {
            Measure::BytesIn | Measure::BytesOut => self.bytes,
            _ if Measure::DEPTHS.contains(&measure) => self.depths,
            _ => self.messages,
        }
    }
}

/// Evenly spaced samples, going back from the start of the present slot. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    samples: u32,
    step_slots: u32,
}

impl Span {
    /// The step is rounded up to whole slots, and the age is cut to an hour.
    pub fn new(age_seconds: u32, step_seconds: u32) -> Self {
        let step_slots = step_seconds.div_ceil(SLOT_SECONDS).max(1);
        Self { samples: (age_seconds / SLOT_SECONDS).min(VHOST_SLOTS_MAX) / step_slots + 1, step_slots }
    }

    /// Leaves out the samples that are older than `age`.
    #[must_use]
    pub fn within(self, age: Duration) -> Self {
        let slots = u32::try_from(age.as_secs() / SLOT.as_secs()).unwrap_or(u32::MAX);
        Self { samples: self.samples.min((slots / self.step_slots.max(1)).saturating_add(1)), ..self }
    }

    /// How many slots back each sample lies, newest first.
    pub fn ages(self) -> impl Iterator<Item = u32> {
        (0..self.samples).map(move |sample| sample * self.step_slots)
    }
}

/// The current time, as histories measure it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) slot: u32,
    /// The time since the previous slot began. Rates are computed over this period.
    pub(super) elapsed: Duration,
}

/// One object's series: one for each measure that has ever been other than zero.
#[derive(Debug, Default)]
pub(super) struct History(Vec<Series>);

#[derive(Debug)]
struct Series {
    measure: Measure,
    value: u64,
    /// Each slot in which the value changed, with the value at the start of that slot.
    changes: VecDeque<(u32, u64)>,
}

impl Series {
    fn at_start_of(&self, slot: u32) -> u64 {
        let next_change = self.changes.get(self.changes.partition_point(|&(changed_in, _)| changed_in < slot));
        next_change.map_or(self.value, |&(_, before)| before)
    }
}

impl History {
    /// A history in which these values have always held, so that they show no rate.
    pub(super) fn starting_at(values: &Counters) -> Self {
        let values = values.iter().filter(|&(_, value)| value > 0);
        Self(values.map(|(measure, value)| Series { measure, value, changes: VecDeque::new() }).collect())
    }

    pub(super) fn value(&self, measure: Measure) -> u64 {
        self.0.iter().find(|series| series.measure == measure).map_or(0, |series| series.value)
    }

    pub(super) fn set(&mut self, slot: u32, measure: Measure, value: u64) {
        match self.0.iter_mut().find(|series| series.measure == measure) {
            Some(series) if series.value != value => {
                if series.changes.back().is_none_or(|&(changed_in, _)| changed_in < slot) {
                    series.changes.push_back((slot, series.value));
                }
                series.value = value;
            }
            None if value > 0 => self.0.push(Series { measure, value, changes: [(slot, 0)].into() }),
            _ => {}
        }
    }

    pub(super) fn set_all(&mut self, slot: u32, values: &Counters) {
        values.iter().for_each(|(measure, value)| self.set(slot, measure, value));
    }

    pub(super) fn add(&mut self, slot: u32, counters: &Counters) {
        for (measure, more) in counters.iter().filter(|&(_, more)| more > 0) {
            self.set(slot, measure, self.value(measure) + more);
        }
    }

    /// Drops the changes before `slot`. Earlier samples then repeat the oldest value that is kept.
    pub(super) fn forget_before(&mut self, slot: u32) {
        for Series { changes, .. } in &mut self.0 {
            changes.drain(..changes.partition_point(|&(changed_in, _)| changed_in < slot));
            changes.shrink_to(2 * changes.len());
        }
    }

    /// A rate covers the previous slot and the elapsed part of the current one, so it shows a change at once.
    #[expect(clippy::cast_precision_loss, reason = "no count comes near 2^52")]
    pub(super) fn read(&self, now: Moment, sampling: &Sampling) -> Trends {
        let read = |series: &Series| {
            let ago = |slots| series.at_start_of(now.slot.saturating_sub(slots));
            let rate = (series.value as f64 - ago(1) as f64) / now.elapsed.as_secs_f64();
            let samples = sampling.span(series.measure).ages().map(ago).collect();
            (series.measure, Trend { value: series.value, rate, samples })
        };
        Trends(self.0.iter().map(read).collect())
    }
}

/// A measure's current value, its rate and its past samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trend {
    /// The current value.
    pub value: u64,
    /// The change per second, over the last five to ten seconds.
    pub rate: f64,
    /// The values at the times of [`Span::ages`]. Missing samples count as zero.
    pub samples: Vec<u64>,
}

impl AddAssign<&Self> for Trend {
    fn add_assign(&mut self, other: &Self) {
        self.value += other.value;
        self.rate += other.rate;
        self.samples.resize(self.samples.len().max(other.samples.len()), 0);
        self.samples.iter_mut().zip(&other.samples).for_each(|(sum, sample)| *sum += sample);
    }
}

/// The trends of one object, or of several added up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trends(Vec<(Measure, Trend)>);

impl Trends {
    /// The sum of some measures.
    pub fn sum(&self, measures: &[Measure]) -> Trend {
        let mut sum = Trend::default();
        for (measure, trend) in &self.0 {
            if measures.contains(measure) {
                sum += trend;
            }
        }
        sum
    }
}

impl AddAssign<Self> for Trends {
    fn add_assign(&mut self, other: Self) {
        for (measure, trend) in other.0 {
            match self.0.iter_mut().find(|(known, _)| *known == measure) {
                Some((_, sum)) => *sum += &trend,
                None => self.0.push((measure, trend)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Measure::{Published, Ready};
    use super::*;

    fn trend(history: &History, slot: u32, measure: Measure, span: Span) -> Trend {
        let sampling = Sampling { depths: span, messages: span, bytes: span };
        history.read(Moment { slot, elapsed: 2 * SLOT }, &sampling).sum(&[measure])
    }

    #[test]
    fn every_measure_has_its_own_counter() {
        assert!(Measure::ALL.into_iter().enumerate().all(|(index, measure)| measure as usize == index));
    }

    #[test]
    fn a_rate_shows_at_once_and_ends_within_two_slots() {
        let mut history = History::default();
        history.add(7, &Counters::of([(Published, 30)]));
        history.add(7, &Counters::of([(Published, 20)]));
        let at = |slot| trend(&history, slot, Published, Span::default());
        assert_eq!([7, 8, 9].map(at), [5.0, 5.0, 0.0].map(|rate| Trend { value: 50, rate, samples: Vec::new() }));
    }

    #[test]
    fn samples_give_the_value_at_the_start_of_each_slot() {
        let mut history = History::starting_at(&Counters::of([(Ready, 9)]));
        for (slot, value) in [(2, 4), (2, 5), (5, 0), (6, 1)] {
            history.set(slot, Ready, value);
        }
        assert_eq!(trend(&history, 6, Ready, Span::new(30, 5)).samples, [0, 5, 5, 5, 9, 9, 9]);
        assert_eq!(trend(&history, 7, Ready, Span::new(60, 12)).samples, [1, 5, 9, 9, 9]);
        history.forget_before(3);
        assert_eq!(trend(&history, 6, Ready, Span::new(30, 5)).samples, [0, 5, 5, 5, 5, 5, 5]);
    }

    #[test]
    fn a_value_that_does_not_change_stores_no_samples() {
        let mut history = History::default();
        (1..100).for_each(|slot| history.set_all(slot, &Counters::of([(Ready, 3)])));
        assert_eq!(history.0.iter().map(|series| series.changes.len()).collect::<Vec<_>>(), [1]);
        history.forget_before(2);
        assert_eq!(history.0[0].changes.capacity(), 0);
    }

    #[test]
    fn no_request_gets_more_than_an_hour_of_samples() {
        let cases = [((60, 5), 13), ((60, 0), 13), ((0, 5), 1), ((u32::MAX, 1), 721), ((u32::MAX, u32::MAX), 1)];
        for ((age, step), expected) in cases {
            assert_eq!(Span::new(age, step).ages().count(), expected, "{age} by {step}");
        }
    }
}
