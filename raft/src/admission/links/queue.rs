//! The order in which the messages of all groups use one link.
//!
//! - The messages of one group keep their order.
//! - The size classes that have something to send share the link's bytes equally.
//! - Within a class the groups take turns, one whole message each. So a receiver has at most one partly received
//!   message of each class.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use super::SizeClass;
use crate::GroupId;

pub(crate) struct SendQueue<T> {
    /// Only groups that have a message to send.
    groups: BTreeMap<GroupId, VecDeque<Queued<T>>>,
    classes: [Class; SizeClass::COUNT],
    /// The `sent_bytes` of the class that sent last, before that send. A class that was idle resumes from this level,
    /// so it cannot save up a share.
    level: u64,
}

struct Queued<T> {
    /// Taken with the message's first chunk.
    message: Option<T>,
    class: SizeClass,
    unsent_bytes: usize,
}

#[derive(Default)]
struct Class {
    /// The groups whose next message is of this class.
    turns: VecDeque<GroupId>,
    sent_bytes: u64,
}

/// What to send next: a message, or part of one.
#[derive(Debug, PartialEq)]
pub(crate) struct Chunk<T> {
    pub(crate) group: GroupId,
    pub(crate) class: SizeClass,
    /// `None` if this chunk continues the last message of its class.
    pub(crate) message: Option<T>,
    pub(crate) bytes: usize,
    pub(crate) is_last: bool,
}

impl<T> Default for SendQueue<T> {
    fn default() -> Self {
        Self { groups: BTreeMap::new(), classes: Default::default(), level: 0 }
    }
}

impl<T> SendQueue<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The groups that have something to send.
    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.groups.keys().copied()
    }

    pub(crate) fn push(&mut self, group: GroupId, message: T, bytes: usize) {
        let class = SizeClass::of(bytes);
        let messages = self.groups.entry(group).or_default();
        messages.push_back(Queued { message: Some(message), class, unsent_bytes: bytes });
        if messages.len() == 1 {
            self.schedule(group, class);
        }
    }

    /// The next chunk, of at most `bytes_max`. A message that has not been begun is dropped if `withdraw` returns true.
    pub(crate) fn pop(&mut self, bytes_max: usize, mut withdraw: impl FnMut(&T) -> bool) -> Option<Chunk<T>> {
        loop {
            let waiting = self.classes.iter_mut().filter(|class| !class.turns.is_empty());
            let class = waiting.min_by_key(|class| class.sent_bytes)?;
            let group = class.turns[0];
            let next = self.groups.get_mut(&group).and_then(VecDeque::front_mut).expect("a turn has a message");
            if next.message.as_ref().is_some_and(&mut withdraw) {
                self.end_turn(group);
                continue;
            }
            let bytes = next.unsent_bytes.min(bytes_max);
            next.unsent_bytes -= bytes;
            self.level = class.sent_bytes;
            class.sent_bytes += bytes as u64;
            let is_last = next.unsent_bytes == 0;
            let chunk = Chunk { group, class: next.class, message: next.message.take(), bytes, is_last };
            if is_last {
                self.end_turn(group);
            }
            return Some(chunk);
        }
    }

    /// Removes the group's first message, and schedules its next.
    fn end_turn(&mut self, group: GroupId) {
        let Entry::Occupied(mut messages) = self.groups.entry(group) else { return };
        if let Some(done) = messages.get_mut().pop_front() {
            self.classes[done.class.index()].turns.pop_front();
        }
        match messages.get().front().map(|next| next.class) {
            Some(class) => self.schedule(group, class),
            None => drop(messages.remove()),
        }
    }

    fn schedule(&mut self, group: GroupId, class: SizeClass) {
        let class = &mut self.classes[class.index()];
        class.sent_bytes = class.sent_bytes.max(self.level);
        class.turns.push_back(group);
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const FRAGMENT: usize = 16 << 10;

    /// How many bytes are sent until the group's next message is complete.
    fn bytes_until_sent(queue: &mut SendQueue<()>, group: u64) -> usize {
        let mut bytes = 0;
        loop {
            let chunk = queue.pop(FRAGMENT, |()| false).unwrap();
            bytes += chunk.bytes;
            if chunk.group == GroupId(group) && chunk.is_last {
                return bytes;
            }
        }
    }

    #[test]
    fn a_small_message_passes_any_number_of_large_ones_of_other_groups() {
        let mut queue = SendQueue::default();
        for group in 1..=1000 {
            queue.push(GroupId(group), (), if group % 2 == 0 { 16 << 20 } else { 100 << 10 });
        }
        bytes_until_sent(&mut queue, 1);
        queue.push(GroupId(0), (), 200);
        assert_eq!(bytes_until_sent(&mut queue, 0), 200);
    }

    #[test]
    fn a_flood_of_small_messages_starves_neither_a_large_one_nor_another_group() {
        let mut queue = SendQueue::default();
        for _ in 0..10_000 {
            queue.push(GroupId(1), (), 1000);
        }
        queue.push(GroupId(2), (), 1000);
        assert_eq!(bytes_until_sent(&mut queue, 2), 2000);
        queue.push(GroupId(3), (), 1 << 20);
        assert!(bytes_until_sent(&mut queue, 3) <= 2 << 20);
    }

    #[test]
    fn only_a_message_that_has_not_been_begun_can_be_withdrawn() {
        let mut queue = SendQueue::default();
        for name in ["begun", "withdrawn", "kept"] {
            queue.push(GroupId(1), name, 2 * FRAGMENT);
        }
        queue.pop(FRAGMENT, |_| false);
        let rest: Vec<_> = std::iter::from_fn(|| queue.pop(FRAGMENT, |&name| name != "kept")).collect();
        assert_eq!(rest.iter().map(|chunk| chunk.message).collect::<Vec<_>>(), [None, Some("kept"), None]);
    }

    #[test]
    fn each_group_keeps_its_order_and_each_class_has_one_message_begun() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut queue = SendQueue::default();
        let mut expected = <[VecDeque<_>; 8]>::default();
        let mut begun = [None; SizeClass::COUNT];
        for number in 0..20_000 {
            if number < 10_000 && rng.random_bool(0.1) {
                let group = rng.random_range(0..8);
                let bytes = 1 << rng.random_range(0..23);
                queue.push(GroupId(group as u64), (group, number, bytes), bytes);
                expected[group].push_back(number);
            }
            let Some(chunk) = queue.pop(rng.random_range(1..200_000), |_| false) else { continue };
            let slot = &mut begun[chunk.class.index()];
            assert_ne!(slot.is_some(), chunk.message.is_some());
            let (group, number, missing) = slot.take().or(chunk.message).unwrap();
            assert_eq!(chunk.is_last, missing == chunk.bytes);
            if chunk.is_last {
                assert_eq!(expected[group].pop_front(), Some(number));
            } else {
                *slot = Some((group, number, missing - chunk.bytes));
            }
        }
        assert!(queue.is_empty() && expected.iter().all(VecDeque::is_empty));
    }
}
