//! A sorted collection that is dense in memory and cheap to copy.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::mem::take;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use super::unstored::Unstored;
use super::work_counter;

const CHUNK_ITEMS_MAX: usize = 256;

/// An item that contains the key by which it is sorted.
pub(super) trait Keyed: Copy {
    type Key: Copy + Debug + Ord;

    fn key(&self) -> Self::Key;
}

/// Items sorted by their keys, which are unique.
///
/// Chunks are copied on write, so the clone for a checkpoint is quick even with millions of items. A chunk is never
/// empty. It has little spare capacity, unless it is the last of several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SortedChunks<T: Keyed> {
    chunks: VecDeque<Chunk<T>>,
    len: u64,
    /// The chunk that was changed last. The next change is often in the same one.
    #[serde(skip)]
    last_changed: Unstored<usize>,
}

/// Consecutive items. Only `items` is stored.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "VecDeque<T>", bound(deserialize = "T: Deserialize<'de>"))]
struct Chunk<T: Keyed> {
    /// The key of its first item, so that a search among the chunks follows no pointer.
    first: T::Key,
    items: Arc<VecDeque<T>>,
}

impl<T: Keyed> TryFrom<VecDeque<T>> for Chunk<T> {
    type Error = &'static str;

    fn try_from(items: VecDeque<T>) -> Result<Self, Self::Error> {
        Ok(Self { first: items.front().ok_or("a chunk is empty")?.key(), items: Arc::new(items) })
    }
}

impl<T: Keyed + Serialize> Serialize for Chunk<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.items.serialize(to)
    }
}

impl<T: Keyed + PartialEq> PartialEq for Chunk<T> {
    fn eq(&self, other: &Self) -> bool {
        self.items == other.items
    }
}

impl<T: Keyed> Default for SortedChunks<T> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), len: 0, last_changed: Unstored(0) }
    }
}

impl<T: Keyed> SortedChunks<T> {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn first(&self) -> Option<T> {
        self.chunks.front().map(|chunk| chunk.items[0])
    }

    pub(super) fn get(&self, key: &T::Key) -> Option<T> {
        self.find(key).map(|(chunk, at)| self.chunks[chunk].items[at])
    }

    /// The caller must not change the item's key.
    pub(super) fn get_mut(&mut self, key: &T::Key) -> Option<&mut T> {
        let (chunk, at) = self.find_to_change(key)?;
        Some(&mut Arc::make_mut(&mut self.chunks[chunk].items)[at])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = T> {
        self.iter_at(0, 0)
    }

    /// The items whose keys are this one or greater.
    pub(super) fn iter_from(&self, key: &T::Key) -> impl Iterator<Item = T> + use<'_, T> {
        let (chunk, at) = self.place_of(key);
        self.iter_at(chunk, at)
    }

    fn iter_at(&self, chunk: usize, mut at: usize) -> impl Iterator<Item = T> {
        let items = self.chunks.range(chunk..).flat_map(move |chunk| chunk.items.range(take(&mut at)..));
        items.copied().inspect(|_| work_counter::count())
    }

    pub(super) fn insert(&mut self, item: T) {
        self.len += 1;
        let (index, at) = self.place_of(&item.key());
        self.last_changed.0 = index;
        // An item past a full last chunk starts a new one. Splitting would leave every chunk half empty when items come
        // in order, and so the new chunk is likely to fill.
        let overflows_last = at == CHUNK_ITEMS_MAX && index + 1 == self.chunks.len();
        let Some(chunk) = self.chunks.get_mut(index).filter(|_| !overflows_last) else {
            let mut items = VecDeque::with_capacity(if overflows_last { CHUNK_ITEMS_MAX } else { 1 });
            items.push_back(item);
            return self.chunks.push_back(Chunk { first: item.key(), items: Arc::new(items) });
        };
        if at == 0 {
            chunk.first = item.key();
        }
        let items = Arc::make_mut(&mut chunk.items);
        if items.len() == items.capacity() {
            items.reserve_exact(items.len() / 8 + 2);
        }
        items.insert(at, item);
        if items.len() > CHUNK_ITEMS_MAX {
            let upper = items.split_off(CHUNK_ITEMS_MAX / 2);
            items.shrink_to_fit();
            self.chunks.insert(index + 1, Chunk { first: upper[0].key(), items: Arc::new(upper) });
        }
    }

    pub(super) fn remove(&mut self, key: &T::Key) -> Option<T> {
        self.find_to_change(key).and_then(|(chunk, at)| self.remove_at(chunk, at))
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
        let chunk = &mut self.chunks[index];
        let items = Arc::make_mut(&mut chunk.items);
        let item = items.remove(at)?;
        self.len -= 1;
        if items.is_empty() {
            self.chunks.remove(index);
            return Some(item);
        }
        if at == 0 {
            chunk.first = items[0].key();
        }
        if items.capacity() > 2 * items.len() + 8 {
            items.shrink_to_fit();
        }
        Some(item)
    }

    fn find(&self, key: &T::Key) -> Option<(usize, usize)> {
        Some(self.place_of(key)).filter(|&place| self.has_at(place, key))
    }

    fn find_to_change(&mut self, key: &T::Key) -> Option<(usize, usize)> {
        let place = self.place_of(key);
        self.last_changed.0 = place.0;
        self.has_at(place, key).then_some(place)
    }

    fn has_at(&self, (chunk, at): (usize, usize), key: &T::Key) -> bool {
        self.chunks.get(chunk).and_then(|chunk| chunk.items.get(at)).is_some_and(|item| item.key() == *key)
    }

    /// The index of the chunk, and the index within it, where this key is or belongs. Most items are added at the back
    /// and removed at the front, so those positions are tried before a binary search.
    fn place_of(&self, key: &T::Key) -> (usize, usize) {
        work_counter::count();
        if self.chunks.front().is_none_or(|front| *key <= front.first) {
            return (0, 0);
        }
        let index = self.chunk_of(key);
        let Chunk { first, items } = &self.chunks[index];
        if first == key {
            (index, 0)
        } else if items[items.len() - 1].key() < *key {
            (index, items.len())
        } else {
            (index, items.partition_point(|item| item.key() < *key))
        }
    }

    /// The last chunk that starts at this key or before it. There must be one.
    fn chunk_of(&self, key: &T::Key) -> usize {
        let is_not_past_key = |index| self.chunks.get(index).is_some_and(|chunk: &Chunk<T>| chunk.first <= *key);
        for guess in [self.last_changed.0, self.chunks.len() - 1] {
            if is_not_past_key(guess) && !is_not_past_key(guess + 1) {
                return guess;
            }
        }
        self.chunks.partition_point(|chunk| chunk.first <= *key) - 1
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
    fn the_items_stay_sorted_and_dense_and_a_clone_is_unaffected() {
        let mut sorted = SortedChunks::default();
        let mut model = BTreeSet::new();
        for key in (0..20_000).map(|n| n * 7919 % 20_011).chain(30_000..31_000).chain((40_000..41_000).rev()) {
            sorted.insert(key);
            model.insert(key);
        }
        assert!(sorted.chunks.iter().map(|chunk| chunk.items.capacity()).sum::<usize>() < model.len() * 9 / 8);
        let copy = sorted.clone();
        assert!(sorted.extract(|key| key % 3 == 0).iter().eq(model.iter().filter(|&key| key % 3 == 0)));
        assert_eq!((sorted.get(&3), sorted.remove(&3), sorted.get(&4)), (None, None, Some(4)));
        assert!(sorted.iter_from(&9999).eq(model.range(9999..).copied().filter(|key| key % 3 != 0)));
        assert!(copy.iter().eq(model.iter().copied()));
    }
}
