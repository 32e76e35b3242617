//! A map of bounded size that forgets what has not been used for longest, give or take.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem;

/// It holds at least this many entries before it forgets any, and at most twice as many.
const ENTRIES: usize = 4096;

pub(super) struct Recent<K, V> {
    young: HashMap<K, V>,
    /// What `young` held when it was last full, less what has been used since.
    old: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { young: HashMap::new(), old: HashMap::new() }
    }
}

impl<K: Copy + Eq + Hash, V> Recent<K, V> {
    pub(super) fn get(&mut self, key: K) -> Option<&V> {
        if let Some(value) = self.old.remove(&key) {
            self.insert(key, value);
        }
        self.young.get(&key)
    }

    pub(super) fn insert(&mut self, key: K, value: V) {
        self.old.remove(&key);
        if self.young.len() >= ENTRIES {
            self.old = mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_and_keeps_what_is_in_use() {
        let mut recent = Recent::default();
        for key in 0..5 * ENTRIES {
            recent.insert(key, ());
            assert!(recent.get(0).is_some() && recent.young.len() + recent.old.len() <= 2 * ENTRIES);
        }
        assert!(recent.get(1).is_none());
    }
}
