//! A sorted collection that may hold an item more than once, for indexes that have very many small ones.

use std::iter;
use std::sync::Arc;

use itertools::{Either, Itertools};

use crate::maps::OrdMap;

/// Up to this many items are kept in a slice, which each change copies. More go into a tree.
const SLICE_ITEMS_MAX: usize = 32;

/// A single item needs no allocation, and a clone takes constant time at any size.
#[derive(Clone, Debug)]
pub(crate) enum Multiset<T: Ord> {
    One(T),
    /// Sorted.
    Few(Arc<[T]>),
    /// Each item with its count, which is never 0.
    Many(Arc<OrdMap<T, usize>>),
}

impl<T: Ord> Default for Multiset<T> {
    fn default() -> Self {
        Self::Few(Arc::default())
    }
}

impl<T: Ord + Clone> Multiset<T> {
    pub(crate) fn insert(&mut self, item: T) {
        if let Self::Many(counts) = self {
            return count_in(Arc::make_mut(counts), item);
        }
        let items = self.as_slice();
        if items.is_empty() {
            *self = Self::One(item);
        } else if items.len() < SLICE_ITEMS_MAX {
            let (before, after) = items.split_at(items.partition_point(|other| *other < item));
            *self = Self::Few(before.iter().cloned().chain(iter::once(item)).chain(after.iter().cloned()).collect());
        } else {
            let mut counts = OrdMap::new();
            for item in items.iter().cloned().chain([item]) {
                count_in(&mut counts, item);
            }
            *self = Self::Many(Arc::new(counts));
        }
    }

    /// Removes one occurrence of an item. Returns whether there was one.
    pub(crate) fn remove(&mut self, item: &T) -> bool {
        if let Self::Many(counts) = self {
            let counts = Arc::make_mut(counts);
            let Some((item, count)) = counts.remove_with_key(item) else { return false };
            if count > 1 {
                counts.insert(item, count - 1);
            }
            return true;
        }
        let items = self.as_slice();
        let Ok(place) = items.binary_search(item) else { return false };
        *self = match items.len() {
            1 => Self::default(),
            2 => Self::One(items[1 - place].clone()),
            _ => Self::Few(items[..place].iter().chain(&items[place + 1..]).cloned().collect()),
        };
        true
    }

    pub(crate) fn contains(&self, item: &T) -> bool {
        match self {
            Self::Many(counts) => counts.contains_key(item),
            _ => self.as_slice().binary_search(item).is_ok(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.size() == 0
    }

    /// An estimate of the number of items: a large multiset counts equal items once.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Many(counts) => counts.len(),
            _ => self.as_slice().len(),
        }
    }

    /// The greatest item.
    pub(crate) fn last(&self) -> Option<&T> {
        match self {
            Self::Many(counts) => counts.get_max().map(|(item, _)| item),
            _ => self.as_slice().last(),
        }
    }

    /// Each item once, in order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        match self {
            Self::Many(counts) => Either::Left(counts.keys()),
            _ => Either::Right(self.as_slice().iter().dedup()),
        }
    }

    /// Each item once, in order, starting at `first`.
    pub(crate) fn iter_from(&self, first: T) -> impl Iterator<Item = &T> {
        match self {
            Self::Many(counts) => Either::Left(counts.range(first..).map(|(item, _)| item)),
            _ => Either::Right(self.as_slice().iter().dedup().skip_while(move |&item| *item < first)),
        }
    }

    fn as_slice(&self) -> &[T] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::Few(items) => items,
            Self::Many(_) => unreachable!("a large multiset is no slice"),
        }
    }
}

fn count_in<T: Ord + Clone>(counts: &mut OrdMap<T, usize>, item: T) {
    if let Some(earlier) = counts.insert(item.clone(), 1) {
        counts.insert(item, earlier + 1);
    }
}

/// A multiset for each key. None of them is empty.
pub(crate) type Multimap<K, T> = OrdMap<K, Multiset<T>>;

pub(crate) fn insert_under<K: Ord + Clone, T: Ord + Clone>(map: &mut Multimap<K, T>, key: K, item: T) {
    match map.get_mut(&key) {
        Some(items) => items.insert(item),
        None => {
            map.insert(key, Multiset::One(item));
        }
    }
}

/// Returns whether the item was there.
pub(crate) fn remove_under<K, Q, T>(map: &mut Multimap<K, T>, key: &Q, item: &T) -> bool
where
    K: Ord + Clone + std::borrow::Borrow<Q>,
    Q: Ord + ?Sized,
    T: Ord + Clone,
{
    let Some(items) = map.get_mut(key) else { return false };
    let was_there = items.remove(item);
    if items.is_empty() {
        map.remove(key);
    }
    was_there
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_multiset_agrees_with_a_sorted_list(steps in prop::collection::vec((prop::bool::weighted(0.6), 0..12_u8), 200)) {
            let mut multiset = Multiset::default();
            let mut list = Vec::new();
            for (adds, item) in steps {
                if adds {
                    multiset.insert(item);
                    list.push(item);
                    list.sort_unstable();
                } else {
                    let removed = list.binary_search(&item).map(|place| list.remove(place));
                    prop_assert_eq!(multiset.remove(&item), removed.is_ok());
                }
                prop_assert!(multiset.iter().eq(list.iter().dedup()));
                prop_assert!(multiset.iter_from(item).eq(list.iter().dedup().filter(|&&other| other >= item)));
                prop_assert_eq!((multiset.last(), multiset.contains(&item)), (list.last(), list.contains(&item)));
            }
        }
    }
}
