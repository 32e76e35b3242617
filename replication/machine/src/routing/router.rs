//! The bindings of one exchange, arranged for the way in which it matches.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Routable;
use super::hash::{self, Lottery};
use super::headers::Pattern;
use super::topic::{Trie, Walk};
use crate::catalog::{Binding, ExchangeRecord, Refusal};
use crate::{QueueId, Table};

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

    /// What clients call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
        }
    }

    /// Whether an exchange of this kind can make sense of a binding.
    pub(crate) fn check_binding(self, binding: &Binding) -> Result<(), Refusal> {
        match self {
            Self::Direct | Self::Fanout | Self::Topic => Ok(()),
            Self::Headers => Pattern::parse(&binding.arguments).map(drop),
            Self::ConsistentHash => hash::weight(&binding.key).map(drop),
        }
    }
}

/// Where a binding leads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Queue(QueueId),
    Exchange(String),
}

/// The targets of bindings that match alike. Several may share one, by differing in what the exchange ignores.
#[derive(Clone, Debug, Default)]
pub(crate) struct Targets(BTreeMap<Target, usize>);

impl Targets {
    pub(super) fn add(&mut self, target: Target) {
        *self.0.entry(target).or_default() += 1;
    }

    pub(super) fn remove(&mut self, target: &Target) {
        let bindings = self.0.get_mut(target).expect("only what was bound is unbound");
        *bindings -= 1;
        if *bindings == 0 {
            self.0.remove(target);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Target> {
        self.0.keys()
    }
}

/// An index from messages to targets.
#[derive(Clone, Debug)]
pub(crate) enum Router {
    Direct(BTreeMap<Vec<u8>, Targets>),
    Fanout(Targets),
    Topic(Trie),
    Headers(BTreeMap<Pattern, Targets>),
    ConsistentHash(Lottery),
}

impl Router {
    pub(crate) fn new(exchange: &ExchangeRecord) -> Self {
        match exchange.kind {
            ExchangeKind::Direct => Self::Direct(BTreeMap::new()),
            ExchangeKind::Fanout => Self::Fanout(Targets::default()),
            ExchangeKind::Topic => Self::Topic(Trie::default()),
            ExchangeKind::Headers => Self::Headers(BTreeMap::new()),
            ExchangeKind::ConsistentHash => Self::ConsistentHash(Lottery::new(&exchange.arguments)),
        }
    }

    pub(crate) fn add(&mut self, binding: &Binding, target: Target) {
        let Binding { key, arguments, .. } = binding;
        match self {
            Self::Direct(by_key) => by_key.entry(key.clone()).or_default().add(target),
            Self::Fanout(targets) => targets.add(target),
            Self::Topic(trie) => trie.add(key, target),
            Self::Headers(by_pattern) => by_pattern.entry(checked_pattern(arguments)).or_default().add(target),
            Self::ConsistentHash(lottery) => lottery.add(binding, target),
        }
    }

    pub(crate) fn remove(&mut self, binding: &Binding, target: Target) {
        let Binding { key, arguments, .. } = binding;
        match self {
            Self::Direct(by_key) => remove_from(by_key, key, &target),
            Self::Fanout(targets) => targets.remove(&target),
            Self::Topic(trie) => trie.remove(key, &target),
            Self::Headers(by_pattern) => remove_from(by_pattern, &checked_pattern(arguments), &target),
            Self::ConsistentHash(lottery) => lottery.remove(binding, target),
        }
    }

    /// Reports the target of every binding that matches, perhaps more than once.
    pub(super) fn route<'a>(
        &'a self,
        keys: &[impl AsRef<[u8]>],
        message: &impl Routable,
        headers: &LazyCell<Table, impl FnOnce() -> Table>,
        walk: &mut Walk,
        mut found: impl FnMut(&'a Target),
    ) {
        let keys = keys.iter().map(AsRef::as_ref);
        match self {
            Self::Direct(by_key) => keys.filter_map(|key| by_key.get(key)).flat_map(Targets::iter).for_each(found),
            Self::Fanout(targets) => targets.iter().for_each(found),
            Self::Topic(trie) => keys.for_each(|key| trie.route(key, walk, &mut found)),
            Self::Headers(by_pattern) => {
                let matching = by_pattern.iter().filter(|(pattern, _)| pattern.matches(headers));
                matching.flat_map(|(_, targets)| targets.iter()).for_each(found);
            }
            Self::ConsistentHash(lottery) => keys.take(1).filter_map(|key| lottery.draw(key, message)).for_each(found),
        }
    }
}

fn checked_pattern(arguments: &Table) -> Pattern {
    Pattern::parse(arguments).expect("a binding is checked before it is stored")
}

fn remove_from<K: Ord>(index: &mut BTreeMap<K, Targets>, key: &K, target: &Target) {
    let targets = index.get_mut(key).expect("only what was bound is unbound");
    targets.remove(target);
    if targets.is_empty() {
        index.remove(key);
    }
}
