//! An exchange, with the bindings of which it is the source.
//!
//! There may be millions of bindings, so none is kept as a [`Binding`], which has its own copy of three names.

use std::fmt;
use std::sync::Arc;

use itertools::Either;

use super::{ALTERNATE_EXCHANGE, Binding, EffectivePolicy, ExchangeRecord, Resource};
use crate::Value;
use crate::matching::{ExchangeId, Router, Selector};
use crate::multiset::{Multimap, Multiset};

#[derive(Clone, Debug)]
pub(crate) struct Exchange {
    pub(crate) record: Arc<ExchangeRecord>,
    pub(super) id: Arc<ExchangeId>,
    pub(crate) router: Router,
    /// Its bindings, by destination.
    pub(super) outbound: Multimap<Arc<Resource>, Selector>,
    pub(super) effective_policy: Arc<EffectivePolicy>,
    /// The exchange that gets the messages which no binding matches. It need not exist.
    pub(crate) alternate: Option<String>,
}

impl Exchange {
    /// An exchange with no bindings and no policy.
    pub(super) fn new(record: ExchangeRecord, serial: u64) -> Self {
        let mut exchange = Self {
            id: Arc::new(ExchangeId { name: record.name.clone(), serial }),
            router: Router::new(record.kind, &record.arguments),
            record: Arc::new(record),
            outbound: Multimap::new(),
            effective_policy: Arc::default(),
            alternate: None,
        };
        exchange.set_policy(Arc::default());
        exchange
    }

    pub(super) fn set_policy(&mut self, effective_policy: Arc<EffectivePolicy>) {
        let alternate = effective_policy.effective(ALTERNATE_EXCHANGE, &self.record.arguments);
        self.alternate = alternate.and_then(Value::as_str).map(str::to_owned);
        self.effective_policy = effective_policy;
    }

    /// The exchange's bindings, in order of destination, key and arguments.
    pub(super) fn bindings(&self) -> impl Iterator<Item = BindingRef> {
        self.outbound.iter().flat_map(|(destination, selectors)| refer_to(&self.record, destination, selectors.iter()))
    }

    pub(super) fn bindings_to<'a>(&'a self, destination: &Resource) -> impl Iterator<Item = BindingRef> + use<'a> {
        let found = self.outbound.get_key_value(destination).into_iter();
        found.flat_map(|(destination, selectors)| refer_to(&self.record, destination, selectors.iter()))
    }

    /// The bindings with this destination and key. They differ only in their arguments.
    pub(super) fn bindings_with_key(&self, destination: &Resource, key: &[u8]) -> Vec<BindingRef> {
        let Some((destination, selectors)) = self.outbound.get_key_value(destination) else { return Vec::new() };
        let from_key = selectors.iter_from(Selector::new(key, &crate::Table::new()));
        refer_to(&self.record, destination, from_key.take_while(|selector| *selector.key == *key)).collect()
    }
}

fn refer_to<'a>(
    source: &'a Arc<ExchangeRecord>,
    destination: &'a Arc<Resource>,
    selectors: impl Iterator<Item = &'a Selector>,
) -> impl Iterator<Item = BindingRef> {
    selectors.map(|selector| BindingRef {
        source: Arc::clone(source),
        destination: Arc::clone(destination),
        selector: selector.clone(),
    })
}

/// A binding that shares its memory with the catalog, so that a list of very many is cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindingRef {
    source: Arc<ExchangeRecord>,
    destination: Arc<Resource>,
    selector: Selector,
}

impl BindingRef {
    /// The queue or exchange that the binding leads to.
    pub fn destination(&self) -> &Resource {
        &self.destination
    }

    /// A copy of all its fields.
    pub fn to_binding(&self) -> Binding {
        Binding {
            vhost: self.source.vhost.clone(),
            source: self.source.name.clone(),
            destination: Resource::clone(&self.destination),
            key: self.selector.key.to_vec(),
            arguments: self.selector.table(),
        }
    }
}

/// The bindings that were removed with a queue or an exchange. Making this takes constant time, but dropping it may
/// free every binding.
#[derive(Clone)]
pub struct RemovedBindings(Removed);

#[derive(Clone)]
enum Removed {
    /// All bindings from one exchange.
    From(Arc<Exchange>),
    /// All bindings from one exchange to one destination.
    Between(Arc<ExchangeRecord>, Arc<Resource>, Multiset<Selector>),
}

impl RemovedBindings {
    pub(super) fn from_exchange(source: Arc<Exchange>) -> Self {
        Self(Removed::From(source))
    }

    pub(super) fn between(source: &Exchange, destination: Arc<Resource>, selectors: Multiset<Selector>) -> Self {
        Self(Removed::Between(Arc::clone(&source.record), destination, selectors))
    }

    /// Each removed binding.
    pub fn bindings(&self) -> impl Iterator<Item = BindingRef> {
        match &self.0 {
            Removed::From(source) => Either::Left(source.bindings()),
            Removed::Between(source, destination, selectors) => {
                Either::Right(refer_to(source, destination, selectors.iter()))
            }
        }
    }
}

impl PartialEq for RemovedBindings {
    fn eq(&self, other: &Self) -> bool {
        self.bindings().eq(other.bindings())
    }
}

impl Eq for RemovedBindings {}

impl fmt::Debug for RemovedBindings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.bindings().map(|binding| binding.to_binding())).finish()
    }
}
