//! Carries out a command that the preview has let through, as records put and removed.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{
    Binding, Catalog, Change, Command, DEFAULT_VHOST, Done, ExchangeRecord, Owner, QueueDeclaration, QueueRecord,
    Record, Resource, connections_up_to,
};
use crate::routing::ExchangeKind;
use crate::{Origin, QueueId, Table};

const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

/// What every virtual host starts with.
const STANDARD_EXCHANGES: [(&str, ExchangeKind); 7] = [
    ("", ExchangeKind::Direct),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    (TRACE_EXCHANGE, ExchangeKind::Topic),
];

/// A catalog that cannot be changed without the change being noted.
pub(super) struct Edit<'a> {
    pub(super) catalog: &'a mut Catalog,
    pub(super) changes: &'a mut Vec<Change>,
}

impl Edit<'_> {
    pub(super) fn carry_out(mut self, command: Command) -> Done {
        match command {
            Command::Arrive(origin) => self.arrive(origin),
            Command::Abandon(origin) => self.end_exclusive_queues(connections_up_to(origin), |_| true),
            Command::Disconnect(owner) => self.end_exclusive_queues(owner..=owner, |_| true),
            Command::DeclareQueue(declaration) => return self.create_queue(declaration),
            Command::DeleteQueue(id) => self.delete_queue(id),
            Command::DeclareExchange(exchange) => self.put(Record::Exchange(exchange)),
            Command::DeleteExchange { vhost, name, .. } => self.delete_exchanges(&vhost, vec![name]),
            Command::Bind { binding, .. } => self.put(Record::Binding(Arc::new(binding))),
            Command::Unbind { binding, .. } => {
                let vhost = binding.vhost.clone();
                let spent = self.unbind(vec![Arc::new(binding)]);
                self.delete_exchanges(&vhost, spent);
            }
        }
        Done::Applied
    }

    fn arrive(&mut self, origin: Origin) {
        if self.catalog.boots.is_empty() {
            self.create_vhost(DEFAULT_VHOST);
        }
        if let Some(&boot) = self.catalog.boots.get(&origin.node) {
            self.remove(Record::Node(Origin { boot, ..origin }));
        }
        self.put(Record::Node(origin));
        self.end_exclusive_queues(connections_up_to(origin), |owner| owner.origin != origin);
    }

    fn create_vhost(&mut self, vhost: &str) {
        self.put(Record::Vhost(vhost.to_owned()));
        for (name, kind) in STANDARD_EXCHANGES {
            self.put(Record::Exchange(ExchangeRecord {
                vhost: vhost.to_owned(),
                name: name.to_owned(),
                kind,
                durable: true,
                auto_delete: false,
                internal: name == TRACE_EXCHANGE,
                arguments: Table::new(),
            }));
        }
    }

    fn create_queue(&mut self, declaration: QueueDeclaration) -> Done {
        let QueueDeclaration { vhost, name, durable, auto_delete, arguments, home } = declaration;
        let last = self.catalog.last_queue_id;
        if let Some(last) = last {
            self.remove(Record::LastQueueId(last));
        }
        let id = QueueId(last.unwrap_or_default().0 + 1);
        self.put(Record::LastQueueId(id));
        self.put(Record::Queue(QueueRecord { id, vhost, name, durable, auto_delete, arguments, home }));
        Done::Queue { id, created: true }
    }

    fn end_exclusive_queues(&mut self, among: RangeInclusive<Owner>, gone: impl Fn(Owner) -> bool) {
        let ended: Vec<_> = self.catalog.owned_by(among).filter(|&(owner, _)| gone(owner)).collect();
        for (_, id) in ended {
            self.delete_queue(id);
        }
    }

    fn delete_queue(&mut self, id: QueueId) {
        let queue = self.catalog.queues[&id].clone();
        let spent = self.unbind(self.bindings_to(&queue.vhost, &Resource::Queue(queue.name.clone())));
        self.delete_exchanges(&queue.vhost, spent);
        self.remove(Record::Queue(queue));
    }

    /// Deletes exchanges, then the auto-delete exchanges that led only to them, and so on.
    fn delete_exchanges(&mut self, vhost: &str, mut doomed: Vec<String>) {
        while let Some(name) = doomed.pop() {
            // In a cycle, an exchange can be doomed twice.
            let Some(exchange) = self.catalog.vhosts[vhost].find_exchange(&name) else { continue };
            let (record, outbound) = (exchange.record.clone(), exchange.outbound.iter().cloned().collect());
            self.unbind(outbound);
            doomed.extend(self.unbind(self.bindings_to(vhost, &Resource::Exchange(name))));
            self.remove(Record::Exchange(record));
        }
    }

    /// Removes bindings, and names the auto-delete exchanges that have lost their last.
    fn unbind(&mut self, bindings: Vec<Arc<Binding>>) -> Vec<String> {
        let mut spent = Vec::new();
        for binding in bindings {
            self.remove(Record::Binding(Arc::clone(&binding)));
            let source = &self.catalog.vhosts[&binding.vhost].exchanges[&binding.source];
            if source.record.auto_delete && source.outbound.is_empty() {
                spent.push(binding.source.clone());
            }
        }
        spent
    }

    fn bindings_to(&self, vhost: &str, destination: &Resource) -> Vec<Arc<Binding>> {
        self.catalog.vhosts[vhost].bindings_to(destination).cloned().collect()
    }

    fn put(&mut self, record: Record) {
        self.catalog.insert(record.clone());
        self.changes.push(Change::Put(record));
    }

    fn remove(&mut self, record: Record) {
        self.catalog.remove(&record);
        self.changes.push(Change::Remove(record));
    }
}
