//! Finds the queues that a message reaches.
//!
//! [`Routes::find`] starts at the exchange that the message was published to, and follows bindings and alternate
//! exchanges through the catalog's [`Vhost`]. The `matching` module says which bindings of each exchange match.
//!
//! This runs for every message. With a reused [`Routes`], it allocates only to decode headers, to pass from one
//! exchange to another, to search a large index, or for a long key or several keys.

#[cfg(test)]
mod tests;

use std::cell::LazyCell;
use std::collections::BTreeSet;

use crate::QueueId;
use crate::catalog::Vhost;
pub use crate::matching::{ExchangeKind, HASH_HEADER, HASH_PROPERTY, Routable};
use crate::matching::{Target, Walk};

/// A step that a message takes out of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RoutingStep<'a> {
    /// By a binding, into a queue.
    Queue(QueueId),
    /// By a binding, to another exchange.
    Exchange(&'a str),
    /// To its alternate exchange, since no binding matches.
    Alternate(&'a str),
    /// Into its hidden queue.
    Delay,
}

/// The buffers for routing, and its result. Reuse one for message after message.
#[derive(Debug, Default)]
pub struct Routes {
    queues: Vec<QueueId>,
    walk: Walk,
}

impl Routes {
    /// The queues that a message sent to `exchange` reaches, each once, in the order of their ids.
    ///
    /// `keys` are its routing key and those of its `CC` and `BCC` headers. An exchange that does not exist leads
    /// nowhere. A delayed exchange, however it is reached, sends a delayed message only to its hidden queue.
    pub fn find(
        &mut self,
        vhost: &Vhost,
        exchange: &str,
        keys: &[impl AsRef<[u8]>],
        message: &impl Routable,
    ) -> &[QueueId] {
        self.follow(vhost, exchange, keys, message, |_, _| ())
    }

    /// Like [`Self::find`], and also reports each step with the exchange that it leaves. A step may be reported more
    /// than once.
    pub fn follow<'a>(
        &mut self,
        vhost: &'a Vhost,
        exchange: &'a str,
        keys: &[impl AsRef<[u8]>],
        message: &impl Routable,
        mut report: impl FnMut(&'a str, RoutingStep<'a>),
    ) -> &[QueueId] {
        self.queues.clear();
        if exchange.is_empty() {
            let names = keys.iter().filter_map(|key| str::from_utf8(key.as_ref()).ok());
            self.queues.extend(names.filter_map(|name| vhost.queue_id(name)));
            for &id in &self.queues {
                report(exchange, RoutingStep::Queue(id));
            }
        } else {
            self.follow_bindings(vhost, exchange, keys, message, report);
        }
        self.queues.sort_unstable();
        self.queues.dedup();
        &self.queues
    }

    fn follow_bindings<'a>(
        &mut self,
        vhost: &'a Vhost,
        first: &'a str,
        keys: &[impl AsRef<[u8]>],
        message: &impl Routable,
        mut report: impl FnMut(&'a str, RoutingStep<'a>),
    ) {
        let headers = LazyCell::new(|| message.headers());
        let mut exchanges = PendingExchanges { first, seen: BTreeSet::new(), pending: Vec::new() };
        let mut next = Some(first);
        while let Some(name) = next {
            if let Some(hidden) = vhost.delay_of(name).filter(|_| message.is_delayed()) {
                report(name, RoutingStep::Delay);
                self.queues.push(hidden);
            } else if let Some(exchange) = vhost.find_exchange(name) {
                let mut matched = false;
                exchange.router.route(keys, message, &headers, &mut self.walk, |target| {
                    matched = true;
                    match target {
                        Target::Queue(id) => {
                            let id = vhost.current_id(*id);
                            report(name, RoutingStep::Queue(id));
                            self.queues.push(id);
                        }
                        Target::Exchange(other) => {
                            report(name, RoutingStep::Exchange(&other.name));
                            exchanges.visit(&other.name);
                        }
                    }
                });
                // As in RabbitMQ, a matching binding is enough, even if it leads to no queue in the end.
                if !matched && let Some(alternate) = &exchange.alternate {
                    report(name, RoutingStep::Alternate(alternate));
                    exchanges.visit(alternate);
                }
            }
            next = exchanges.pending.pop();
        }
    }
}

/// The exchanges that a message has yet to visit. It visits each only once, so a cycle of bindings ends.
struct PendingExchanges<'a> {
    /// Kept out of `seen`, so that a message that passes only one exchange allocates nothing.
    first: &'a str,
    seen: BTreeSet<&'a str>,
    pending: Vec<&'a str>,
}

impl<'a> PendingExchanges<'a> {
    fn visit(&mut self, exchange: &'a str) {
        if exchange != self.first && self.seen.insert(exchange) {
            self.pending.push(exchange);
        }
    }
}
