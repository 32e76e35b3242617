//! The index of one exchange's bindings, in the form that the exchange's kind needs.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ptr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hash::{self, RendezvousHash};
use super::headers::{HeaderIndex, Mode};
use super::topic::{Trie, Walk};
use super::{InvalidBinding, Routable, Selector, Target};
use crate::Table;
use crate::multiset::{Multimap, Multiset, insert_under, remove_under};

/// How an exchange matches messages to bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    /// By the whole routing key.
    Direct,
    /// Every binding matches.
    Fanout,
    /// By a pattern over the dotted words of the routing key.
    Topic,
    /// By headers.
    Headers,
    /// One binding for each message, picked by a hash. A binding's key is its weight.
    ConsistentHash,
}

impl ExchangeKind {
    /// Every kind.
    pub const ALL: [Self; 5] = [Self::Direct, Self::Fanout, Self::Topic, Self::Headers, Self::ConsistentHash];

    /// The kind that clients know by this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// The kind's name in a declare.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
        }
    }

    /// Checks that an exchange of this kind can use a binding's key and arguments.
    pub(crate) fn check_binding(self, key: &[u8], arguments: &Table) -> Result<(), InvalidBinding> {
        match self {
            Self::Direct | Self::Fanout | Self::Topic => Ok(()),
            Self::Headers => Mode::of_table(arguments).map(drop),
            Self::ConsistentHash => hash::weight(key).map(drop),
        }
    }
}

/// Finds the targets of a message. A target is listed once for each of its bindings, since several may match the same
/// messages.
#[derive(Clone, Debug)]
pub(crate) struct Router {
    index: Index,
    /// The bindings of deleted targets, which [`Self::sweep`] has yet to remove from the index.
    retired: Multimap<Target, Selector>,
}

#[derive(Clone, Debug)]
enum Index {
    Direct(Multimap<Arc<[u8]>, Target>),
    Fanout(Multiset<Target>),
    Topic(Trie),
    Headers(HeaderIndex),
    ConsistentHash(RendezvousHash),
}

impl Router {
    pub(crate) fn new(kind: ExchangeKind, arguments: &Table) -> Self {
        let index = match kind {
            ExchangeKind::Direct => Index::Direct(Multimap::new()),
            ExchangeKind::Fanout => Index::Fanout(Multiset::default()),
            ExchangeKind::Topic => Index::Topic(Trie::default()),
            ExchangeKind::Headers => Index::Headers(HeaderIndex::default()),
            ExchangeKind::ConsistentHash => Index::ConsistentHash(RendezvousHash::new(arguments)),
        };
        Self { index, retired: Multimap::new() }
    }

    pub(crate) fn add(&mut self, selector: &Selector, destination_name: &str, target: Target) {
        let Selector { key, arguments } = selector;
        match &mut self.index {
            Index::Direct(by_key) => insert_under(by_key, Arc::clone(key), target),
            Index::Fanout(targets) => targets.insert(target),
            Index::Topic(trie) => trie.add(key, target),
            Index::Headers(index) => index.add(arguments, &target),
            Index::ConsistentHash(rendezvous) => rendezvous.add(key, destination_name, target),
        }
    }

    pub(crate) fn remove(&mut self, selector: &Selector, target: &Target) {
        let Selector { key, arguments } = selector;
        let was_bound = match &mut self.index {
            Index::Direct(by_key) => remove_under(by_key, key, target),
            Index::Fanout(targets) => targets.remove(target),
            Index::Topic(trie) => trie.remove(key, target),
            Index::Headers(index) => index.remove(arguments, target),
            Index::ConsistentHash(rendezvous) => rendezvous.remove(key, target),
        };
        assert!(was_bound, "only what was bound is unbound");
    }

    /// Stops routing to a deleted target. The time that this takes does not depend on the number of `selectors`.
    pub(crate) fn retire(&mut self, target: Target, selectors: Multiset<Selector>) {
        self.retired.insert(target, selectors);
    }

    /// Takes up to `bindings_max` retired bindings out of the index. Returns how much of that number is left.
    pub(crate) fn sweep(&mut self, mut bindings_max: usize) -> usize {
        while bindings_max > 0
            && let Some((target, selectors)) = self.retired.get_min()
        {
            let target = target.clone();
            let selector = selectors.last().expect("a multimap has no empty set").clone();
            self.remove(&selector, &target);
            remove_under(&mut self.retired, &target, &selector);
            bindings_max -= 1;
        }
        bindings_max
    }

    pub(crate) fn is_swept(&self) -> bool {
        self.retired.is_empty()
    }

    /// Reports the target of every binding that matches, perhaps more than once.
    pub(crate) fn route<'a>(
        &'a self,
        keys: &[impl AsRef<[u8]>],
        message: &impl Routable,
        headers: &LazyCell<Table, impl FnOnce() -> Table>,
        walk: &mut Walk,
        mut report: impl FnMut(&'a Target),
    ) {
        let is_bound = |target: &Target| !self.retired.contains_key(target);
        let mut found = |target: &'a Target| {
            if is_bound(target) {
                report(target);
            }
        };
        // A message may have thousands of keys that all match the same bindings, so each set of targets is visited
        // once.
        let has_one_key = keys.len() == 1;
        let mut seen = BTreeSet::new();
        let mut found_all = |targets: &'a Multiset<Target>| {
            if has_one_key || seen.insert(ptr::from_ref(targets)) {
                targets.iter().for_each(&mut found);
            }
        };
        let keys = keys.iter().map(AsRef::as_ref);
        match &self.index {
            Index::Direct(by_key) => keys.filter_map(|key| by_key.get(key)).for_each(found_all),
            Index::Fanout(targets) => targets.iter().for_each(found),
            Index::Topic(trie) => keys.for_each(|key| trie.route(key, walk, &mut found_all)),
            Index::Headers(index) if index.is_empty() => {}
            Index::Headers(index) => index.route(headers, found),
            Index::ConsistentHash(rendezvous) => {
                keys.take(1).filter_map(|key| rendezvous.pick(key, message, is_bound)).for_each(found);
            }
        }
    }
}
