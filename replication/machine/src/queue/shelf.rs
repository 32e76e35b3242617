//! A sorted collection that is dense in memory and cheap to copy.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const CHUNK_ITEMS_MAX: usize = 256;

/// Something that carries the key that it is sorted by.
pub(super) trait Keyed: Copy {
    type Key: Ord;

    fn key(&self) -> Self::Key;
}

/// Items in the order of their keys, which are unique. Chunks are copied on write, so a checkpoint of millions stalls
/// nothing, and each has little more room than items. No chunk is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Shelf<T> {
    chunks: VecDeque<Arc<VecDeque<T>>>,
    len: u64,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), len: 0 }
    }
}

impl<T: Keyed> Shelf<T> {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn first(&self) -> Option<T> {
        self.chunks.front().map(|chunk| chunk[0])
    }

    pub(super) fn get(&self, key: &T::Key) -> Option<T> {
        self.find(key).map(|(chunk, at)| self.chunks[chunk][at])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = T> {
        self.chunks.iter().flat_map(|chunk| chunk.iter().copied())
    }

    /// The items whose keys are this one or greater.
    pub(super) fn iter_from(&self, key: &T::Key) -> impl Iterator<Item = T> + use<'_, T> {
        let (chunk, at) = self.place_of(key);
        self.chunks.range(chunk..).flat_map(|chunk| chunk.iter().copied()).skip(at)
    }

    pub(super) fn insert(&mut self, item: T) {
        self.len += 1;
        let (index, at) = self.place_of(&item.key());
        // Items that come in order fill each chunk, instead of leaving halves behind.
        let overflows_last = at == CHUNK_ITEMS_MAX && index + 1 == self.chunks.len();
        let Some(chunk) = self.chunks.get_mut(index).filter(|_| !overflows_last) else {
            return self.chunks.push_back(Arc::new([item].into()));
        };
        let chunk = Arc::make_mut(chunk);
        if chunk.len() == chunk.capacity() {
            chunk.reserve_exact(chunk.len() / 8 + 2);
        }
        chunk.insert(at, item);
        if chunk.len() > CHUNK_ITEMS_MAX {
            let upper = chunk.split_off(CHUNK_ITEMS_MAX / 2);
            chunk.shrink_to_fit();
            self.chunks.insert(index + 1, Arc::new(upper));
        }
    }

    pub(super) fn remove(&mut self, key: &T::Key) -> Option<T> {
        self.find(key).and_then(|(chunk, at)| self.remove_at(chunk, at))
    }

    pub(super) fn pop_first_if(&mut self, wanted: impl FnOnce(T) -> bool) -> Option<T> {
        if wanted(self.first()?) { self.remove_at(0, 0) } else { None }
    }

    /// Removes the items that are `wanted`, and returns them.
    pub(super) fn extract(&mut self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let found: Vec<_> = self.iter().filter(wanted).collect();
        found.iter().filter_map(|item| self.remove(&item.key())).collect()
    }

    fn remove_at(&mut self, index: usize, at: usize) -> Option<T> {
        let chunk = Arc::make_mut(&mut self.chunks[index]);
        let item = chunk.remove(at)?;
        self.len -= 1;
        if chunk.is_empty() {
            self.chunks.remove(index);
        } else if chunk.capacity() > 2 * chunk.len() + 8 {
            chunk.shrink_to_fit();
        }
        Some(item)
    }

    fn find(&self, key: &T::Key) -> Option<(usize, usize)> {
        let (chunk, at) = self.place_of(key);
        (self.chunks.get(chunk)?.get(at)?.key() == *key).then_some((chunk, at))
    }

    /// The chunk, and the place in it, where this key is or belongs.
    fn place_of(&self, key: &T::Key) -> (usize, usize) {
        let index = self.chunks.partition_point(|chunk| chunk[0].key() <= *key).saturating_sub(1);
        (index, self.chunks.get(index).map_or(0, |chunk| chunk.partition_point(|item| item.key() < *key)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    impl Keyed for u64 {
        type Key = Self;

        fn key(&self) -> Self {
            *self
        }
    }

    #[test]
    fn it_stays_sorted_and_dense_and_leaves_its_copies_alone() {
        let (mut shelf, mut model) = (Shelf::default(), BTreeSet::new());
        for key in (0..20_000).map(|n| n * 7919 % 20_011).chain(30_000..31_000).chain((40_000..41_000).rev()) {
            shelf.insert(key);
            model.insert(key);
        }
        assert!(shelf.chunks.iter().map(|chunk| chunk.capacity()).sum::<usize>() < model.len() * 9 / 8);
        let copy = shelf.clone();
        assert!(shelf.extract(|key| key % 3 == 0).iter().eq(model.iter().filter(|&key| key % 3 == 0)));
        assert_eq!((shelf.get(&3), shelf.remove(&3), shelf.get(&4)), (None, None, Some(4)));
        assert!(shelf.iter_from(&9999).eq(model.range(9999..).copied().filter(|key| key % 3 != 0)));
        assert!(copy.iter().eq(model.iter().copied()));
    }
}
