//! `imbl`'s map and set, which also count the items that are iterated over, and the searches by `get_next`.

use std::borrow::Borrow;
use std::cell::Cell;
use std::ops::{Deref, DerefMut, RangeBounds};

thread_local! {
    static VISITS: Cell<u64> = const { Cell::new(0) };
    static SEARCHES: Cell<u64> = const { Cell::new(0) };
}

/// How often this thread has called [`OrdMap::get_next`] so far.
pub(crate) fn searches() -> u64 {
    SEARCHES.get()
}

/// How many items of any map or set this thread has iterated over so far.
pub(crate) fn visits() -> u64 {
    VISITS.get()
}

fn counted<I: Iterator>(items: I) -> impl Iterator<Item = I::Item> {
    items.inspect(|_| VISITS.set(VISITS.get() + 1))
}

#[derive(Clone, Debug)]
pub(crate) struct OrdMap<K: Ord, V>(imbl::OrdMap<K, V>);

impl<K: Ord, V> OrdMap<K, V> {
    pub(crate) fn new() -> Self {
        Self(imbl::OrdMap::new())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        counted(self.0.iter())
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        counted(self.0.keys())
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        counted(self.0.values())
    }

    pub(crate) fn range<R: RangeBounds<Q>, Q: Ord + ?Sized>(&self, range: R) -> impl Iterator<Item = (&K, &V)>
    where
        K: Borrow<Q>,
    {
        counted(self.0.range(range))
    }

    pub(crate) fn get_next<Q: Ord + ?Sized>(&self, key: &Q) -> Option<(&K, &V)>
    where
        K: Borrow<Q>,
    {
        SEARCHES.set(SEARCHES.get() + 1);
        self.0.get_next(key)
    }
}

impl<K: Ord, V> Default for OrdMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord, V> Deref for OrdMap<K, V> {
    type Target = imbl::OrdMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K: Ord, V> DerefMut for OrdMap<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OrdSet<T: Ord>(imbl::OrdSet<T>);

impl<T: Ord> OrdSet<T> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        counted(self.0.iter())
    }

    pub(crate) fn range(&self, range: impl RangeBounds<T>) -> impl Iterator<Item = &T> {
        counted(self.0.range(range))
    }
}

impl<T: Ord> Default for OrdSet<T> {
    fn default() -> Self {
        Self(imbl::OrdSet::new())
    }
}

impl<T: Ord> Deref for OrdSet<T> {
    type Target = imbl::OrdSet<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Ord> DerefMut for OrdSet<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
