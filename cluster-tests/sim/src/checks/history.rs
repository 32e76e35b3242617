//! Records what clients do and see, and checks the promises as each event is recorded.
//!
//! A delivery can wait in a paused node while its message goes to other consumers. So a message that must not be
//! delivered any more counts as a violation only on connections that were opened later.

use std::collections::BTreeMap;
use std::time::Duration;

use super::body;
use crate::clients::{Order, Route};
use crate::machine::disk::Disk;
use crate::machine::system::now;

/// How far the nodes' clocks can drift apart in a run.
const CLOCK_SLACK: Duration = Duration::from_millis(300);

/// Identifies one client connection, with the machine that it goes to and the time at which it was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConnectionId {
    pub(crate) number: u64,
    pub(crate) machine: usize,
    pub(crate) opened_at: Duration,
}

/// Every published message, and what has happened to it in each of its queues.
#[derive(Default)]
pub(crate) struct History {
    /// Indexed by message number. Numbers rise in the order of publishing.
    messages: Vec<Message>,
    /// By message number and queue.
    copies: BTreeMap<(u64, &'static str), QueuedCopy>,
    /// By consumer and publisher: the last message that the consumer got without the `redelivered` flag.
    latest: BTreeMap<(ConnectionId, ConnectionId), u64>,
    /// By queue and publisher: each unflagged delivery that had the highest number so far, with its time.
    furthest: BTreeMap<(&'static str, ConnectionId), Vec<(Duration, u64)>>,
    /// Each queue's consumers, and the time until which each may hold deliveries.
    consumers: BTreeMap<&'static str, BTreeMap<ConnectionId, Duration>>,
    disks: Vec<Disk>,
    /// The machine that no fault touches, if this run has one.
    spared: Option<usize>,
    deliveries: usize,
}

struct Message {
    route: &'static Route,
    publisher: ConnectionId,
    published_at: Duration,
    delay: Duration,
    outcome: PublishOutcome,
    /// A restore may have undone only the source queue's side of the message's hand-off.
    may_be_doubled: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum PublishOutcome {
    Unknown,
    ConfirmedAt(Duration),
    /// Rolled back, or nacked.
    Refused,
}

/// A message in one queue, from its first delivery on.
#[derive(Default)]
struct QueuedCopy {
    was_delivered_as_new: bool,
    /// A consumer has acked or rejected the message, though that answer may have been lost.
    is_answered: bool,
    /// Since when the answer is known to be committed.
    gone_since: Option<Duration>,
    /// The client of the spared node that holds the message, and since when.
    holder: Option<(ConnectionId, Duration)>,
}

impl History {
    pub(crate) fn add_disk(&mut self, disk: Disk) {
        self.disks.push(disk);
    }

    /// Records that no fault will touch this machine or take its quorum, so its clients must notice nothing.
    pub(crate) fn spare(&mut self, machine: usize) {
        self.spared = Some(machine);
    }

    pub(crate) fn spares_a_node(&self) -> bool {
        self.spared.is_some()
    }

    /// Records that all disks were restored, the oldest from a copy made at `oldest`. Anything since then may be
    /// undone, including one side of a hand-off between two queues.
    pub(crate) fn restored_to(&mut self, oldest: Duration) {
        for (number, message) in (0..).zip(&mut self.messages) {
            message.may_be_doubled = message.route.hands_off();
            let is_kept =
                matches!(message.outcome, PublishOutcome::ConfirmedAt(at) if at < oldest) && !message.route.hands_off();
            if !is_kept && message.outcome != PublishOutcome::Refused {
                message.outcome = PublishOutcome::Unknown;
                self.copies.retain(|&(other, _), _| other != number);
            }
        }
        for copy in self.copies.values_mut() {
            *copy = QueuedCopy { is_answered: copy.is_answered, ..QueuedCopy::default() };
        }
        self.latest.clear();
        self.furthest.clear();
    }

    /// Records a message that is about to be published, and returns its number.
    pub(crate) fn publish(&mut self, publisher: ConnectionId, route: &'static Route, delay: Duration) -> u64 {
        self.messages.push(Message {
            route,
            publisher,
            published_at: now(),
            delay,
            outcome: PublishOutcome::Unknown,
            may_be_doubled: false,
        });
        self.messages.len() as u64 - 1
    }

    fn message(&mut self, number: u64) -> &mut Message {
        let message = usize::try_from(number).ok().and_then(|number| self.messages.get_mut(number));
        message.unwrap_or_else(|| panic!("message {number} was never published"))
    }

    pub(crate) fn confirmed(&mut self, number: u64) {
        let disks = self.disks.iter().filter(|disk| disk.has_synced(number)).count();
        assert!(disks >= 2, "promise 1: message {number} is confirmed, and synced on {disks} disks");
        self.message(number).outcome = PublishOutcome::ConfirmedAt(now());
    }

    /// Records that the message was rolled back or nacked, so it must be in no queue.
    pub(crate) fn refused(&mut self, number: u64) {
        let is_unseen =
            self.message(number).route.queues.iter().all(|&queue| !self.copies.contains_key(&(number, queue)));
        assert!(is_unseen, "promise 3: message {number} is refused after it was delivered");
        self.message(number).outcome = PublishOutcome::Refused;
    }

    pub(crate) fn subscribe(&mut self, id: ConnectionId, queue: &'static str) {
        self.consumers.entry(queue).or_default().insert(id, Duration::MAX);
    }

    /// Checks and records a delivery. Returns the message's number.
    pub(crate) fn delivered(&mut self, to: ConnectionId, queue: &'static str, body: &[u8], redelivered: bool) -> u64 {
        let number = body::find_all(body).first().copied().filter(|&number| body == body::of(number));
        let number = number.unwrap_or_else(|| panic!("{queue} has delivered a body that nobody published"));
        let what = format!("message {number} in {queue}, on n{},", to.machine);
        let &mut Message { route, publisher, published_at, delay, outcome, may_be_doubled } = self.message(number);
        assert!(route.queues.contains(&queue), "{what} was not routed there");
        assert!(outcome != PublishOutcome::Refused, "{what} was rolled back or nacked");
        assert!(now() + CLOCK_SLACK >= published_at + delay, "{what} comes before its delay of {delay:?} is over");

        let copy = self.copies.entry((number, queue)).or_default();
        if may_be_doubled {
            *copy = QueuedCopy { is_answered: copy.is_answered, ..QueuedCopy::default() };
        }
        assert!(
            copy.gone_since.is_none_or(|since| to.opened_at < since),
            "promise 6: {what} is back after ack and close-ok"
        );
        let is_held_elsewhere = copy.holder.is_some_and(|(holder, since)| holder == to || since < to.opened_at);
        assert!(!is_held_elsewhere, "promise 3: {what} is still held by a client of the spared node");
        if self.spared == Some(to.machine) {
            copy.holder = Some((to, now()));
        }
        if !redelivered {
            let was_new = std::mem::replace(&mut copy.was_delivered_as_new, true);
            assert!(!was_new, "promises 3, 4 and 7: {what} is stored twice, or redelivered without the flag");
            if route.order == Order::Published {
                let latest = self.record_unflagged(to, queue, publisher, number);
                assert!(
                    latest < Some(number),
                    "promises 3, 4 and 6: {what} comes after {latest:?} of the same channel"
                );
            }
            if route.order == Order::ByPriority
                && let Some(passed_over) = self.higher_priority_waiting(to, queue, number)
            {
                panic!("{what} comes before message {passed_over}, whose priority is higher");
            }
        }
        self.deliveries += 1;
        number
    }

    /// Records an unflagged delivery. Returns the publisher's latest unflagged message that the consumer may have had
    /// before: on this connection, or on any other before this one was opened.
    fn record_unflagged(
        &mut self,
        to: ConnectionId,
        queue: &'static str,
        publisher: ConnectionId,
        number: u64,
    ) -> Option<u64> {
        let furthest = self.furthest.entry((queue, publisher)).or_default();
        let before_connecting = furthest.iter().rev().find(|(at, _)| *at < to.opened_at).map(|&(_, number)| number);
        if furthest.last().is_none_or(|&(_, last)| last < number) {
            furthest.push((now(), number));
        }
        self.latest.insert((to, publisher), number).max(before_connecting)
    }

    /// Whether the consumer has been the queue's only one since `since`. If not, another may hold messages that this
    /// consumer has not seen.
    fn is_alone(&self, consumer: ConnectionId, queue: &str, since: Duration) -> bool {
        self.consumers[queue].iter().all(|(&other, &until)| other == consumer || until < since)
    }

    /// Finds a message of higher priority than `number` that was waiting when the consumer connected, and still waits.
    fn higher_priority_waiting(&self, consumer: ConnectionId, queue: &'static str, number: u64) -> Option<u64> {
        if !self.is_alone(consumer, queue, consumer.opened_at) {
            return None;
        }
        let waits = |(other, message): &(u64, &Message)| {
            message.route.queues == [queue]
                && matches!(message.outcome, PublishOutcome::ConfirmedAt(at) if at < consumer.opened_at)
                && body::priority_of(*other) > body::priority_of(number)
                && !self.copies.contains_key(&(*other, queue))
        };
        (0..).zip(&self.messages).find(waits).map(|(other, _)| other)
    }

    /// Records that a consumer is about to answer a delivery. `is_final` is false for a requeue.
    pub(crate) fn answer(&mut self, by: ConnectionId, queue: &'static str, number: u64, is_final: bool) {
        let copy = self.copies.get_mut(&(number, queue)).expect("the message was delivered");
        copy.is_answered |= is_final;
        copy.holder.take_if(|(holder, _)| *holder == by);
    }

    /// Records that a consumer is about to disconnect, which releases the messages that it holds.
    pub(crate) fn leave(&mut self, id: ConnectionId) {
        for copy in self.copies.values_mut() {
            copy.holder.take_if(|(holder, _)| *holder == id);
        }
    }

    /// Records that a consumer got `close-ok`, which proves that its final answers to `answered` are committed.
    pub(crate) fn closed(&mut self, id: ConnectionId, queue: &'static str, answered: &[u64]) {
        self.consumers.entry(queue).or_default().insert(id, now());
        for &number in answered {
            self.copies.entry((number, queue)).or_default().gone_since.get_or_insert_with(now);
        }
    }

    /// Fails the run if the broker has closed the connection or channel, or cancelled the consumer, of a spared client.
    pub(crate) fn closed_by_broker(&self, id: ConnectionId, how: &str) {
        assert!(self.spared != Some(id.machine), "promise 3: a client of the spared node has met this: {how}");
    }

    /// Checks that every message that was confirmed, or seen in a queue, has been consumed from all of its queues.
    pub(crate) fn check_all_consumed(&self) -> Result<(), String> {
        let mut missing = Vec::new();
        for (number, Message { route, outcome, .. }) in (0..).zip(&self.messages) {
            // A message that reached one queue of a chain must reach all later ones.
            let mut is_owed = matches!(outcome, PublishOutcome::ConfirmedAt(_));
            for &queue in route.queues {
                let copy = self.copies.get(&(number, queue));
                if copy.map_or(is_owed, |copy| !copy.is_answered) {
                    missing.push((number, queue));
                }
                is_owed |= route.is_chain && copy.is_some();
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let first = &missing[..missing.len().min(5)];
        Err(format!("promises 1, 7 and 8: {} messages are lost or stuck, such as {first:?}", missing.len()))
    }

    pub(crate) fn summary(&self) -> String {
        let confirms =
            self.messages.iter().filter(|message| matches!(message.outcome, PublishOutcome::ConfirmedAt(_))).count();
        format!("{confirms} of {} messages confirmed, {} deliveries", self.messages.len(), self.deliveries)
    }
}
