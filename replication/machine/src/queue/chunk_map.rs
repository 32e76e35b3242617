//! A sorted map on [`SortedChunks`], and so cheap to clone. It is stored as a plain map, without its chunks.

use std::fmt::{self, Debug};
use std::marker::PhantomData;

use serde::de::{MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::sorted_chunks::{Keyed, SortedChunks};

pub(super) trait Key: Copy + Debug + Ord {}

impl<T: Copy + Debug + Ord> Key for T {}

#[derive(Clone, Debug)]
pub(super) struct ChunkMap<K: Key, V: Copy>(SortedChunks<(K, V)>);

impl<K: Key, V: Copy> Keyed for (K, V) {
    type Key = K;

    fn key(&self) -> K {
        self.0
    }
}

impl<K: Key, V: Copy> Default for ChunkMap<K, V> {
    fn default() -> Self {
        Self(SortedChunks::default())
    }
}

impl<K: Key, V: Copy> ChunkMap<K, V> {
    pub(super) fn len(&self) -> u64 {
        self.0.len()
    }

    pub(super) fn first(&self) -> Option<(K, V)> {
        self.0.first()
    }

    pub(super) fn get(&self, key: K) -> Option<V> {
        self.0.get(&key).map(|(_, value)| value)
    }

    pub(super) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.0.get_mut(&key).map(|(_, value)| value)
    }

    /// Adds a key, which must not be in the map.
    pub(super) fn insert(&mut self, key: K, value: V) {
        self.0.insert((key, value));
    }

    /// Adds a key, or replaces its value.
    pub(super) fn set(&mut self, key: K, value: V) {
        match self.get_mut(key) {
            Some(old) => *old = value,
            None => self.insert(key, value),
        }
    }

    pub(super) fn remove(&mut self, key: K) -> Option<V> {
        self.0.remove(&key).map(|(_, value)| value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (K, V)> {
        self.0.iter()
    }

    /// The entries with this key or a greater one.
    pub(super) fn iter_from(&self, key: K) -> impl Iterator<Item = (K, V)> {
        self.0.iter_from(&key)
    }
}

impl<K: Key, V: Copy + PartialEq> PartialEq for ChunkMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<K: Key + Serialize, V: Copy + Serialize> Serialize for ChunkMap<K, V> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(usize::try_from(self.len()).ok())?;
        for (key, value) in self.iter() {
            map.serialize_entry(&key, &value)?;
        }
        map.end()
    }
}

impl<'de, K: Key + Deserialize<'de>, V: Copy + Deserialize<'de>> Deserialize<'de> for ChunkMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(MapVisitor(PhantomData))
    }
}

struct MapVisitor<K, V>(PhantomData<(K, V)>);

impl<'de, K: Key + Deserialize<'de>, V: Copy + Deserialize<'de>> Visitor<'de> for MapVisitor<K, V> {
    type Value = ChunkMap<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut map = ChunkMap::default();
        while let Some((key, value)) = entries.next_entry()? {
            map.set(key, value);
        }
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_map_is_stored_as_a_plain_map_and_equals_what_is_read_back() {
        let mut map = ChunkMap::default();
        let mut plain = BTreeMap::new();
        for n in 0..3000_u32 {
            map.set(n * 7919 % 1009, n);
            plain.insert(n * 7919 % 1009, n);
        }
        let bytes = postcard::to_stdvec(&map).unwrap();
        assert_eq!(bytes, postcard::to_stdvec(&plain).unwrap());
        assert_eq!(postcard::from_bytes::<ChunkMap<u32, u32>>(&bytes).unwrap(), map);
    }
}
