//! Delivery tags, and the deliveries that a client has yet to answer.

use std::collections::BTreeMap;
use std::mem;

#[derive(Debug)]
pub(super) struct Unacked<T> {
    last_tag: u64,
    by_tag: BTreeMap<u64, T>,
}

impl<T> Default for Unacked<T> {
    fn default() -> Self {
        Self { last_tag: 0, by_tag: BTreeMap::new() }
    }
}

impl<T> Unacked<T> {
    /// Gives out the next tag. A delivery that needs no answer has nothing to keep under it.
    pub(super) fn next_tag(&mut self, keep: Option<T>) -> u64 {
        self.last_tag += 1;
        if let Some(delivery) = keep {
            self.by_tag.insert(self.last_tag, delivery);
        }
        self.last_tag
    }

    /// Takes out what an answer covers, oldest first. `None` means that `tag` names no delivery that awaits an answer.
    pub(super) fn take(&mut self, tag: u64, multiple: bool) -> Option<impl Iterator<Item = (u64, T)> + use<'_, T>> {
        let tags = match (tag, multiple) {
            (0, true) => 0..=u64::MAX,
            _ if !self.by_tag.contains_key(&tag) => return None,
            (_, true) => 0..=tag,
            (_, false) => tag..=tag,
        };
        Some(self.by_tag.extract_if(tags, |_, _| true))
    }

    /// Undoes [`Self::take`].
    pub(super) fn restore(&mut self, taken: impl Iterator<Item = (u64, T)>) {
        self.by_tag.extend(taken);
    }

    pub(super) fn take_all(&mut self) -> Vec<T> {
        mem::take(&mut self.by_tag).into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_delivery_is_answered_once() {
        let mut unacked = Unacked::default();
        let tags = [Some('a'), Some('b'), None, Some('d'), Some('e'), Some('f')].map(|keep| unacked.next_tag(keep));
        assert_eq!(tags, [1, 2, 3, 4, 5, 6]);
        let answers = [
            (2, false, Some("b")),
            (2, false, None),
            (2, true, None),
            (3, false, None),
            (7, true, None),
            (0, false, None),
            (4, true, Some("ad")),
            (0, true, Some("ef")),
            (0, true, Some("")),
        ];
        for (tag, multiple, expected) in answers {
            let taken = unacked.take(tag, multiple).map(|taken| taken.map(|(_, name)| name).collect::<String>());
            assert_eq!(taken.as_deref(), expected, "tag {tag}, multiple {multiple}");
        }
    }
}
