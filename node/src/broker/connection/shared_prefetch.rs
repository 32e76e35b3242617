//! Divides the prefetch of a whole channel among its consumers, whose queues know nothing of each other.
//!
//! While there is room for all, every consumer is **open**: its queue may send it as much as the whole channel may
//! hold. That costs nothing, and is all that a channel with one consumer ever needs.
//!
//! If a delivery arrives for which the channel has no room, it goes back to its queue, and its consumer gets a
//! **window**: an exact number of deliveries that it may hold. From then on, a consumer that settles a delivery gets a
//! window too, and each free place goes to the smallest window. A consumer whose queue turns out to be empty is opened
//! again, so that it keeps no place from the others.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use warren_machine::ConsumerId;

#[derive(Default)]
pub(super) struct SharedPrefetch {
    /// 0 means any number.
    limit: u16,
    /// How many deliveries count towards `limit`, including those of consumers that have ended.
    unsettled: usize,
    members: BTreeMap<ConsumerId, Member>,
    /// The windows that may grow, in the order in which they are given places.
    line: BTreeSet<(Window, ConsumerId)>,
    window_count: usize,
    /// The places in all windows that no delivery has taken.
    promised: usize,
    last_turn: u64,
    /// The consumers whose queues may have to be told of another limit.
    changed: BTreeSet<ConsumerId>,
}

#[derive(Clone, Copy)]
struct Member {
    /// The consumer's own prefetch. 0 means any number.
    own_limit: u16,
    /// Its deliveries take no place, but they too wait while the channel is full.
    auto_settle: bool,
    unsettled: usize,
    /// `None` while the consumer is open.
    window: Option<Window>,
    /// Whether it has had no delivery since [`SharedPrefetch::begin_idle_check`].
    seems_idle: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Window {
    size: usize,
    /// Of two windows of one size, the one that has waited longer grows first.
    turn: u64,
}

/// What a consumer's queue may send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueueLimit {
    Nothing,
    /// Up to this many unsettled deliveries. 0 means any number.
    Prefetch(u16),
}

impl Member {
    fn promised(&self) -> usize {
        self.window.map_or(0, |window| window.size.saturating_sub(self.unsettled))
    }

    fn window_if_it_may_grow(&self) -> Option<Window> {
        self.window.filter(|window| self.own_limit == 0 || window.size < self.own_limit.into())
    }
}

impl SharedPrefetch {
    pub(super) fn add(&mut self, id: ConsumerId, own_limit: u16, auto_settle: bool) {
        self.members.insert(id, Member { own_limit, auto_settle, unsettled: 0, window: None, seems_idle: false });
    }

    /// Its unsettled deliveries go on counting.
    pub(super) fn remove(&mut self, id: ConsumerId) {
        self.set_window(id, None);
        self.members.remove(&id);
        self.changed.remove(&id);
    }

    pub(super) fn set_limit(&mut self, limit: u16) {
        if mem::replace(&mut self.limit, limit) == limit {
            return;
        }
        self.changed.extend(self.members.keys());
        if limit == 0 {
            for id in self.changed.clone() {
                self.set_window(id, None);
            }
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.limit > 0 && self.unsettled >= self.limit.into()
    }

    /// Whether it is worth asking this consumer's queue for a delivery.
    pub(super) fn has_room_for(&self, id: ConsumerId) -> bool {
        !self.is_full() && self.members.get(&id).is_none_or(|member| member.window.is_none() || member.promised() > 0)
    }

    pub(super) fn note_delivered(&mut self, id: ConsumerId) {
        let Some(&Member { auto_settle, .. }) = self.members.get(&id) else { return };
        if !auto_settle {
            self.unsettled += 1;
            self.update(id, |member| {
                member.unsettled += 1;
                member.seems_idle = false;
            });
        }
    }

    pub(super) fn note_settled(&mut self, id: ConsumerId) {
        self.unsettled -= 1;
        self.update(id, |member| member.unsettled -= 1);
        if self.window_count > 0
            && let Some(member) = self.members.get(&id)
        {
            let size = member.window.map_or(0, |window| window.size.saturating_sub(1)).max(member.unsettled);
            self.set_window(id, Some(size));
        }
    }

    /// Notes that deliveries have gone back to a consumer's queue, because the channel was full.
    pub(super) fn note_given_back(&mut self, id: ConsumerId) {
        self.set_window(id, self.members.get(&id).map(|member| member.unsettled));
    }

    /// Gives out the free places. Returns the consumers whose limits may have changed since the last call.
    pub(super) fn divide(&mut self) -> Vec<(ConsumerId, QueueLimit)> {
        while self.unsettled + self.promised < self.limit.into()
            && let Some(&(window, id)) = self.line.first()
        {
            self.set_window(id, Some(window.size.max(self.members[&id].unsettled) + 1));
        }
        // A window that has the whole channel to itself limits nothing.
        if self.window_count == 1
            && let Some(&(window, id)) = self.line.first()
            && window.size == usize::from(self.limit)
        {
            self.set_window(id, None);
        }
        mem::take(&mut self.changed).into_iter().map(|id| (id, self.queue_limit(&self.members[&id]))).collect()
    }

    /// The prefetch that the queue of an open consumer enforces.
    pub(super) fn open_prefetch(&self, own_limit: u16, auto_settle: bool) -> u16 {
        match (own_limit, self.limit) {
            _ if auto_settle => own_limit,
            (0, limit) | (limit, 0) => limit,
            (own_limit, limit) => own_limit.min(limit),
        }
    }

    fn queue_limit(&self, member: &Member) -> QueueLimit {
        let open = self.open_prefetch(member.own_limit, member.auto_settle);
        match member.window {
            Some(Window { size: 0, .. }) => QueueLimit::Nothing,
            Some(Window { size, .. }) if !member.auto_settle => QueueLimit::Prefetch(size.try_into().unwrap_or(open)),
            _ => QueueLimit::Prefetch(open),
        }
    }

    /// Whether a place is promised to some consumer, whose queue may be empty.
    pub(super) fn needs_idle_check(&self) -> bool {
        self.promised > 0
    }

    /// Returns the consumers that have been promised a place. Call [`Self::end_idle_check`] when their queues have had
    /// the time to fill it.
    pub(super) fn begin_idle_check(&mut self) -> Vec<ConsumerId> {
        let mut checked = Vec::new();
        for (&id, member) in &mut self.members {
            member.seems_idle = member.promised() > 0;
            if member.seems_idle {
                checked.push(id);
            }
        }
        checked
    }

    /// Opens the consumers that have taken no place since the check began.
    pub(super) fn end_idle_check(&mut self) {
        let idle: Vec<_> = self.members.iter().filter(|(_, member)| member.seems_idle).map(|(&id, _)| id).collect();
        for id in idle {
            self.set_window(id, None);
        }
    }

    fn set_window(&mut self, id: ConsumerId, size: Option<usize>) {
        self.last_turn += 1;
        let window = size.map(|size| Window { size, turn: self.last_turn });
        self.update(id, |member| member.window = window);
        if self.members.contains_key(&id) {
            self.changed.insert(id);
        }
    }

    /// Changes a member, if it has not ended, and keeps the line and the sums in step with it.
    fn update(&mut self, id: ConsumerId, change: impl FnOnce(&mut Member)) {
        let Some(member) = self.members.get_mut(&id) else { return };
        let before = *member;
        change(member);
        self.promised = self.promised - before.promised() + member.promised();
        if before.window == member.window {
            return;
        }
        self.window_count =
            self.window_count - usize::from(before.window.is_some()) + usize::from(member.window.is_some());
        if let Some(window) = before.window_if_it_may_grow() {
            self.line.remove(&(window, id));
        }
        if let Some(window) = member.window_if_it_may_grow() {
            self.line.insert((window, id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::QueueLimit::{Nothing, Prefetch};
    use super::*;

    const A: ConsumerId = ConsumerId(1);
    const B: ConsumerId = ConsumerId(2);

    /// A has filled the channel, and a delivery for B has gone back.
    fn contended(limit: u16) -> SharedPrefetch {
        let mut shared = SharedPrefetch::default();
        shared.set_limit(limit);
        shared.add(A, 0, false);
        shared.add(B, 0, false);
        (0..limit).for_each(|_| shared.note_delivered(A));
        assert!(shared.is_full());
        shared.note_given_back(B);
        assert_eq!(shared.divide(), [(B, Nothing)]);
        shared
    }

    #[test]
    fn an_open_consumer_gets_the_lower_of_the_two_prefetches() {
        let cases =
            [(0, 0, false, 0), (5, 0, false, 5), (0, 3, false, 3), (5, 3, false, 3), (2, 3, false, 2), (0, 3, true, 0)];
        for (own, limit, auto_settle, expected) in cases {
            let mut shared = SharedPrefetch::default();
            shared.set_limit(limit);
            assert_eq!(shared.open_prefetch(own, auto_settle), expected, "{own} and {limit}");
        }
    }

    #[test]
    fn two_consumers_take_turns_at_one_place() {
        let mut shared = contended(1);
        shared.note_settled(A);
        assert_eq!(shared.divide(), [(A, Nothing), (B, Prefetch(1))]);
        assert_eq!([A, B].map(|id| shared.has_room_for(id)), [false, true]);
        shared.note_delivered(B);
        shared.note_settled(B);
        assert_eq!(shared.divide(), [(A, Prefetch(1)), (B, Nothing)]);
    }

    #[test]
    fn busy_consumers_come_to_equal_windows_that_then_stay() {
        let mut shared = contended(4);
        (0..4).for_each(|_| shared.note_settled(A));
        assert_eq!(shared.divide(), [(A, Prefetch(2)), (B, Prefetch(2))]);
        for id in [A, A, B, B] {
            shared.note_delivered(id);
        }
        for id in [A, B, B, A] {
            shared.note_settled(id);
            assert_eq!(shared.divide(), [(id, Prefetch(2))]);
            shared.note_delivered(id);
        }
    }

    #[test]
    fn a_consumer_with_an_empty_queue_keeps_no_place() {
        let mut shared = contended(2);
        shared.note_settled(A);
        assert_eq!(shared.divide(), [(A, Prefetch(1)), (B, Prefetch(1))]);
        assert_eq!(shared.begin_idle_check(), [B]);
        shared.end_idle_check();
        assert_eq!(shared.divide(), [(A, Prefetch(2)), (B, Prefetch(2))]);
        assert!(!shared.needs_idle_check());
    }

    #[test]
    fn the_deliveries_of_a_consumer_that_has_ended_count_until_they_are_settled() {
        let mut shared = contended(2);
        shared.remove(A);
        assert_eq!(shared.divide(), []);
        shared.note_settled(A);
        assert_eq!(shared.divide(), [(B, Prefetch(1))]);
    }

    #[test]
    fn lifting_the_limit_opens_every_consumer() {
        let mut shared = contended(1);
        shared.set_limit(0);
        assert_eq!(shared.divide(), [(A, Prefetch(0)), (B, Prefetch(0))]);
    }
}
