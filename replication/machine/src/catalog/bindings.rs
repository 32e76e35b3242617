//! The bindings of a virtual host, indexed by source and by destination.
//!
//! A deleted queue or exchange can have millions of bindings, so deleting it takes only one step for each source. The
//! routers of those sources skip the dead bindings until [`Catalog::sweep`] has removed them, a few at a time.

use std::sync::Arc;

use super::exchange::Exchange;
use super::{Binding, BindingRef, Catalog, RemovedBindings, Resource, Vhost};
use crate::QueueId;
use crate::matching::{Selector, Target};
use crate::multiset::{Multiset, insert_under, remove_under};

impl Vhost {
    /// The virtual host's bindings, in order of source. The implicit bindings of the default exchange are not included.
    pub fn bindings(&self) -> impl Iterator<Item = BindingRef> {
        self.exchanges.values().flat_map(|exchange| exchange.bindings())
    }

    /// The bindings that lead out of an exchange.
    pub fn bindings_from(&self, source: &str) -> impl Iterator<Item = BindingRef> + use<'_> {
        self.find_exchange(source).into_iter().flat_map(Exchange::bindings)
    }

    /// The bindings that lead into a queue or an exchange.
    pub fn bindings_to<'a>(&'a self, destination: &'a Resource) -> impl Iterator<Item = BindingRef> {
        self.sources_of(destination).flat_map(|source| self.bindings_between(source, destination))
    }

    /// The bindings that lead from an exchange into a queue or an exchange.
    pub fn bindings_between(&self, source: &str, destination: &Resource) -> impl Iterator<Item = BindingRef> + use<'_> {
        self.find_exchange(source).map(|source| source.bindings_to(destination)).into_iter().flatten()
    }

    /// The [`Self::bindings_between`] two ends that have this key.
    pub fn bindings_with_key(&self, source: &str, destination: &Resource, key: &[u8]) -> Vec<BindingRef> {
        self.find_exchange(source).map(|source| source.bindings_with_key(destination, key)).unwrap_or_default()
    }

    /// Whether an exchange is the source of a binding.
    pub fn has_bindings_from(&self, source: &str) -> bool {
        self.find_exchange(source).is_some_and(|source| !source.outbound.is_empty())
    }

    /// Whether an exchange is bound to a queue whose name starts with `prefix`.
    pub fn is_bound_to_queue_with_prefix(&self, source: &str, prefix: &str) -> bool {
        let Some(source) = self.find_exchange(source).filter(|source| !source.outbound.is_empty()) else {
            return false;
        };
        let first = source.outbound.get_next(&Resource::Queue(prefix.to_owned())).map(|(first, _)| &**first);
        matches!(first, Some(Resource::Queue(name)) if name.starts_with(prefix))
    }

    pub(super) fn has_binding(&self, binding: &Binding) -> bool {
        let selectors = self.find_exchange(&binding.source).and_then(|it| it.outbound.get(&binding.destination));
        selectors.is_some_and(|selectors| selectors.contains(&Selector::new(&binding.key, &binding.arguments)))
    }

    /// The exchanges that are bound to a queue or an exchange, in order of name.
    pub(super) fn sources_of(&self, destination: &Resource) -> impl Iterator<Item = &str> + use<'_> {
        let sources = self.inbound.get(destination).into_iter().flat_map(Multiset::iter);
        sources.map(|source| source.name.as_str())
    }

    /// Adds a binding to both indexes, and to the router of its source.
    pub(super) fn link(&mut self, binding: &Binding) {
        let target = self.target_of(&binding.destination);
        let selector = Selector::new(&binding.key, &binding.arguments);
        let source = self.exchanges.get_mut(&binding.source).map(Arc::make_mut).expect("a binding's source exists");
        let (Resource::Queue(destination_name) | Resource::Exchange(destination_name)) = &binding.destination;
        source.router.add(&selector, destination_name, target);
        if let Some(selectors) = source.outbound.get_mut(&binding.destination) {
            return selectors.insert(selector);
        }
        let destination = match self.inbound.get_key_value(&binding.destination) {
            Some((shared, _)) => Arc::clone(shared),
            None => Arc::new(binding.destination.clone()),
        };
        source.outbound.insert(Arc::clone(&destination), Multiset::One(selector));
        insert_under(&mut self.inbound, destination, Arc::clone(&source.id));
    }

    /// Undoes [`Self::link`].
    pub(super) fn unlink(&mut self, binding: &Binding) {
        let target = self.target_of(&binding.destination);
        let selector = Selector::new(&binding.key, &binding.arguments);
        let source = self.exchanges.get_mut(&binding.source).map(Arc::make_mut).expect("a binding's source exists");
        source.router.remove(&selector, &target);
        remove_under(&mut source.outbound, &binding.destination, &selector);
        if !source.outbound.contains_key(&binding.destination) {
            remove_under(&mut self.inbound, &binding.destination, &source.id);
        }
    }

    /// Removes all bindings from one source to a destination that is about to be deleted.
    pub(super) fn unlink_destination(&mut self, source: &str, destination: &Resource) -> RemovedBindings {
        let target = self.target_of(destination);
        let source = self.exchanges.get_mut(source).map(Arc::make_mut).expect("a binding's source exists");
        let (destination, selectors) = source.outbound.remove_with_key(destination).expect("the two are bound");
        source.router.retire(target, selectors.clone());
        self.unswept.insert(source.id.name.clone());
        remove_under(&mut self.inbound, &*destination, &source.id);
        RemovedBindings::between(source, destination, selectors)
    }

    /// Removes all bindings from an exchange that is about to be deleted.
    pub(super) fn unlink_source(&mut self, source: &str) -> RemovedBindings {
        let source = self.exchanges.get_mut(source).expect("the exchange exists");
        let unbound = Arc::new(Exchange::new((*source.record).clone(), source.id.serial));
        let source = std::mem::replace(source, unbound);
        for destination in source.outbound.keys() {
            remove_under(&mut self.inbound, &**destination, &source.id);
        }
        RemovedBindings::from_exchange(source)
    }

    /// The id by which routers know a queue. A recovery gives a queue a new id, but does not rewrite its bindings.
    pub(super) fn routed_id(&self, id: QueueId) -> QueueId {
        self.routed_ids.get(&id).copied().unwrap_or(id)
    }

    /// The id that a queue has now, given the one by which routers know it.
    pub(crate) fn current_id(&self, routed: QueueId) -> QueueId {
        self.current_ids.get(&routed).copied().unwrap_or(routed)
    }

    pub(super) fn set_routed_id(&mut self, current: QueueId, routed: QueueId) {
        self.routed_ids.insert(current, routed);
        self.current_ids.insert(routed, current);
    }

    fn target_of(&self, destination: &Resource) -> Target {
        match destination {
            Resource::Queue(name) => Target::Queue(self.routed_id(self.queues[name])),
            Resource::Exchange(name) => Target::Exchange(Arc::clone(&self.exchanges[name].id)),
        }
    }

    /// Frees up to `bindings_max` dead bindings, and returns how much of that number is left.
    fn sweep(&mut self, mut bindings_max: usize) -> usize {
        while bindings_max > 0
            && let Some(name) = self.unswept.get_min().cloned()
        {
            let router = &mut self
                .exchanges
                .get_mut(&name)
                .map(Arc::make_mut)
                .expect("a deleted exchange is not in `unswept`")
                .router;
            bindings_max = router.sweep(bindings_max);
            if router.is_swept() {
                self.unswept.remove(&name);
            }
        }
        bindings_max
    }
}

impl Catalog {
    /// Adds a binding to a catalog that [`Self::from_records`] has rebuilt from all its other records. A loader can so
    /// add bindings one by one, and never hold all their records at once.
    pub fn restore_binding(&mut self, binding: &Binding) {
        self.vhost_mut(&binding.vhost).link(binding);
    }

    /// Frees up to `bindings_max` bindings whose destination has been deleted. Sweeping changes no result of any
    /// command, so each replica does it at its own pace.
    pub fn sweep(&mut self, mut bindings_max: usize) {
        while bindings_max > 0
            && let Some(name) = self.unswept.get_min().cloned()
        {
            let vhost = self.vhost_mut(&name);
            bindings_max = vhost.sweep(bindings_max);
            if vhost.unswept.is_empty() {
                self.unswept.remove(&name);
            }
        }
    }

    /// Whether [`Self::sweep`] has nothing to do.
    pub fn is_swept(&self) -> bool {
        self.unswept.is_empty()
    }
}
