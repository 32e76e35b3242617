//! Executes a command that has passed the preview, by putting and removing records.

use std::sync::Arc;

use super::{
    Binding, Budget, Catalog, Change, Command, DEFAULT_VHOST, Done, ExchangeRecord, Owner, QUEUE_TYPE,
    QueueDeclaration, QueueRecord, Record, Resource, Revision, Role, VhostUpdate, connections_up_to,
};
use crate::matching::ExchangeKind;
use crate::{Origin, QueueId, Table, Version};

/// Where a virtual host that is tracing sends copies of its messages.
pub const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

/// Where the cluster publishes its events. Only the default virtual host has it, from version 2 on.
pub const EVENT_EXCHANGE: &str = "amq.rabbitmq.event";

/// What every virtual host starts with.
pub const STANDARD_EXCHANGES: [(&str, ExchangeKind); 7] = [
    ("", ExchangeKind::Direct),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    (TRACE_EXCHANGE, ExchangeKind::Topic),
];

/// Changes a catalog, and reports each change to its records in `changes`.
pub(super) struct Edit<'a> {
    pub(super) catalog: &'a mut Catalog,
    pub(super) changes: &'a mut Vec<Change>,
    pub(super) budget: &'a mut Budget,
}

impl Edit<'_> {
    pub(super) fn execute(mut self, command: Command) -> Done {
        match command {
            Command::NodeStarted(origin) => self.node_started(origin),
            Command::NodeTimedOut(origin) => self.node_timed_out(origin),
            Command::AbandonQueue(id) => self.abandon_queue(id),
            Command::Disconnect(owner) => self.disconnect(owner),
            Command::DeclareQueue(declaration) => {
                return Done::Queue { id: self.create_queue(declaration, Role::Named), created: true };
            }
            Command::DeleteQueue(id) => self.delete_queue(id),
            Command::ForgetQueue(id) => {
                self.forget_queue(id);
            }
            Command::ExpectHandOffs(id) => {
                let old = QueueRecord::clone(&self.catalog.queues[&id]);
                self.replace(Record::Queue(old.clone()), Record::Queue(QueueRecord { expects_hand_offs: true, ..old }));
            }
            Command::RecoverQueue(order) => return Done::Queue { id: self.recover_queue(order), created: true },
            Command::Place(change) => {
                let (old, new) = self.catalog.replacement_by(&change).expect("the preview found something to do");
                self.changes.extend(old.map(Change::Remove));
                self.put(new);
            }
            Command::DeclareExchange(exchange) => self.create_exchange(exchange),
            Command::DeleteExchange { vhost, name, .. } => self.delete_exchanges(&vhost, vec![name]),
            Command::Bind { binding, .. } => self.put(Record::Binding(Arc::new(binding))),
            Command::Unbind { binding, .. } => self.unbind(binding),
            Command::ContinueReview(vhost) => self.continue_review(&vhost),
            administration => return self.administer(administration),
        }
        Done::Applied
    }

    fn node_started(&mut self, origin: Origin) {
        if self.catalog.revision() == Revision::default() {
            self.administer(Command::PutVhost(VhostUpdate {
                name: DEFAULT_VHOST.to_owned(),
                description: Some("Default virtual host".to_owned()),
                ..VhostUpdate::default()
            }));
        }
        if let Some(&boot) = self.catalog.boots.get(&origin.node) {
            self.remove(Record::Node(Origin { boot, ..origin }));
        }
        self.put(Record::Node(origin));
        self.forget_local_queues(origin, |owner| owner.origin != origin);
    }

    fn node_timed_out(&mut self, origin: Origin) {
        if let Some(&earlier) = self.catalog.abandoned.get(&origin.node) {
            self.remove(Record::Abandoned(origin.node, earlier));
        }
        self.put(Record::Abandoned(origin.node, self.catalog.last_queue_id.unwrap_or_default()));
        self.forget_local_queues(origin, |_| true);
    }

    fn abandon_queue(&mut self, id: QueueId) {
        let owner = self.catalog.queues[&id].home.owner().expect("the preview has found it to be exclusive");
        self.delete_queue(id);
        self.put(Record::AbandonedQueue(owner, id));
    }

    pub(super) fn create_standard_exchanges(&mut self, vhost: &str) {
        for (name, kind) in STANDARD_EXCHANGES {
            self.put(Record::Exchange(built_in_exchange(vhost, name, kind)));
        }
        if vhost == DEFAULT_VHOST {
            self.create_event_exchange();
        }
    }

    /// Does nothing unless the exchange is missing, and the catalog should have it.
    pub(super) fn create_event_exchange(&mut self) {
        let is_missing = self.catalog.vhost(DEFAULT_VHOST).is_ok_and(|vhost| vhost.exchange(EVENT_EXCHANGE).is_err());
        if is_missing && self.catalog.version() >= Version::V2 {
            self.create_exchange(built_in_exchange(DEFAULT_VHOST, EVENT_EXCHANGE, ExchangeKind::Topic));
        }
    }

    fn create_exchange(&mut self, exchange: ExchangeRecord) {
        if let Some(home) = exchange.delay.clone() {
            let hidden = QueueDeclaration {
                vhost: exchange.vhost.clone(),
                name: exchange.name.clone(),
                durable: true,
                auto_delete: false,
                arguments: Table::new(),
                settings: Box::default(),
                home,
            };
            self.create_queue(hidden, Role::Delay);
        }
        let vhost = exchange.vhost.clone();
        let name = exchange.name.clone();
        self.put(Record::Exchange(exchange));
        self.apply_policies_to_new_exchange(&vhost, &name);
    }

    pub(super) fn issue_queue_id(&mut self) -> QueueId {
        let last = self.catalog.last_queue_id;
        if let Some(last) = last {
            self.remove(Record::LastQueueId(last));
        }
        let id = QueueId(last.unwrap_or_default().0 + 1);
        self.put(Record::LastQueueId(id));
        id
    }

    fn create_queue(&mut self, declaration: QueueDeclaration, role: Role) -> QueueId {
        let declaration =
            QueueDeclaration { home: self.catalog.without_removed_nodes(declaration.home), ..declaration };
        let id = self.issue_queue_id();
        let vhost = &self.catalog.vhosts[&declaration.vhost];
        let default_type = vhost.default_type_for(&declaration).filter(|_| role == Role::Named);
        let mut queue = QueueRecord::new(id, declaration, role);
        queue.version = self.catalog.version();
        if let Some(default_type) = default_type {
            queue.arguments.insert(QUEUE_TYPE.to_owned(), default_type.name().into());
            // The declared settings did not know the type. The type adds a default delivery limit to a queue with dead
            // letters, so such a queue needs a first revision of its settings.
            queue.settings_revision = queue.settings.dead_letters.is_some().into();
        }
        if role == Role::Named {
            queue = self.apply_policies_to_new_queue(queue);
        }
        self.put(Record::Queue(queue));
        id
    }

    fn disconnect(&mut self, owner: Owner) {
        for id in self.catalog.queues_of(owner).collect::<Vec<_>>() {
            self.delete_queue(id);
        }
        for (_, id) in self.catalog.abandoned_of(owner..=owner).collect::<Vec<_>>() {
            self.remove(Record::AbandonedQueue(owner, id));
        }
    }

    /// Removes exclusive queues whose node has gone. They cannot drain, because their only replica was on that node.
    fn forget_local_queues(&mut self, up_to: Origin, gone: impl Fn(Owner) -> bool) {
        let owned = self.catalog.owned_by(connections_up_to(up_to));
        for (_, id) in owned.filter(|&(owner, _)| gone(owner)).collect::<Vec<_>>() {
            self.forget_queue(id);
        }
        let abandoned = self.catalog.abandoned_of(connections_up_to(up_to));
        for (owner, id) in abandoned.filter(|&(owner, _)| gone(owner)).collect::<Vec<_>>() {
            self.remove(Record::AbandonedQueue(owner, id));
        }
    }

    /// Removes a queue, or hides it if it may have messages to hand off.
    fn delete_queue(&mut self, id: QueueId) {
        let queue = self.forget_queue(id);
        if queue.hands_off() {
            self.put(Record::Queue(QueueRecord { draining: true, ..queue }));
        }
    }

    /// Removes a queue with its bindings, and returns its record.
    fn forget_queue(&mut self, id: QueueId) -> QueueRecord {
        let queue = QueueRecord::clone(&self.catalog.queues[&id]);
        if queue.is_visible() {
            let unused = self.unbind_all_to(&queue.vhost, &Resource::Queue(queue.name.clone()));
            self.delete_exchanges(&queue.vhost, unused);
        }
        self.remove(Record::Queue(queue.clone()));
        queue
    }

    /// Deletes exchanges, then the auto-delete exchanges that led only to them, and so on.
    fn delete_exchanges(&mut self, vhost: &str, mut to_delete: Vec<String>) {
        while let Some(name) = to_delete.pop() {
            // In a cycle of bindings, an exchange can be listed twice.
            let Some(exchange) = self.catalog.vhosts[vhost].find_exchange(&name) else { continue };
            let record = ExchangeRecord::clone(&exchange.record);
            self.set_exchange_policy(vhost, &name, Arc::default());
            let outbound = self.catalog.vhost_mut(vhost).unlink_source(&name);
            self.changes.push(Change::RemoveBindings(outbound));
            to_delete.extend(self.unbind_all_to(vhost, &Resource::Exchange(name)));
            if let Some(id) = self.catalog.vhosts[vhost].delay_of(&record.name) {
                self.delete_queue(id);
            }
            self.remove(Record::Exchange(record));
        }
    }

    fn unbind(&mut self, binding: Binding) {
        let binding = Arc::new(binding);
        self.remove(Record::Binding(Arc::clone(&binding)));
        if self.is_unused_auto_delete(&binding.vhost, &binding.source) {
            self.delete_exchanges(&binding.vhost, vec![binding.source.clone()]);
        }
    }

    /// Removes the bindings to a destination that is about to be deleted. Returns the auto-delete exchanges that have
    /// lost their last binding.
    fn unbind_all_to(&mut self, vhost: &str, destination: &Resource) -> Vec<String> {
        let mut sources: Vec<_> = self.catalog.vhosts[vhost].sources_of(destination).map(str::to_owned).collect();
        for source in &sources {
            self.catalog.unswept.insert(vhost.to_owned());
            let removed = self.catalog.vhost_mut(vhost).unlink_destination(source, destination);
            self.changes.push(Change::RemoveBindings(removed));
        }
        sources.retain(|source| self.is_unused_auto_delete(vhost, source));
        sources
    }

    /// Whether an exchange that has just lost a binding is to be deleted for that.
    fn is_unused_auto_delete(&self, vhost: &str, exchange: &str) -> bool {
        let exchange = &self.catalog.vhosts[vhost].exchanges[exchange];
        exchange.record.auto_delete && exchange.outbound.is_empty()
    }

    pub(super) fn put(&mut self, record: Record) {
        self.catalog.insert(record.clone());
        self.changes.push(Change::Put(record));
    }

    /// Replaces a record with one that has the same key. The indexes that refer to it stay as they are.
    pub(super) fn replace(&mut self, old: Record, new: Record) {
        self.changes.push(Change::Remove(old));
        self.put(new);
    }

    pub(super) fn remove(&mut self, record: Record) {
        self.catalog.remove(&record);
        self.changes.push(Change::Remove(record));
    }
}

fn built_in_exchange(vhost: &str, name: &str, kind: ExchangeKind) -> ExchangeRecord {
    ExchangeRecord {
        vhost: vhost.to_owned(),
        name: name.to_owned(),
        kind,
        delay: None,
        durable: true,
        auto_delete: false,
        internal: [TRACE_EXCHANGE, EVENT_EXCHANGE].contains(&name),
        arguments: Table::new(),
    }
}
