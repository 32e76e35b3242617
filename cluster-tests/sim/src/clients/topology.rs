//! The queues and exchanges that last for a whole run, and the ways that messages take through them.

use amq_protocol::protocol::AMQPClass;
use amq_protocol::types::{AMQPValue, FieldTable};

use super::connection::method;
use super::table;

/// One way for a message to go.
pub(crate) struct Route {
    pub(super) exchange: &'static str,
    pub(super) key: &'static str,
    /// Where consumers must find it.
    pub(crate) queues: &'static [&'static str],
    /// It passes through them one after the other.
    pub(crate) is_chain: bool,
    /// One channel's messages come in the order of their publishing.
    pub(crate) keeps_order: bool,
}

const fn direct(queue: &'static [&'static str; 1], keeps_order: bool) -> Route {
    Route { exchange: "", key: queue[0], queues: queue, is_chain: false, keeps_order }
}

/// Its consumers reject everything. That goes on to `expiring`, and from there to `dead`.
pub(super) const REJECTING: &str = "rejecting";
pub(super) const DELAYING: &str = "delaying";
pub(super) const EXPIRING: &str = "expiring";
/// It de-duplicates, so its publishers send again what was not confirmed.
pub(super) const UNIQUE: &str = "unique";

pub(super) static ROUTES: [Route; 6] = [
    direct(&["plain"], true),
    direct(&["ranked"], false),
    direct(&[UNIQUE], false),
    Route { exchange: "amq.fanout", key: "", queues: &["plain", "twin"], is_chain: false, keeps_order: true },
    Route { exchange: "", key: REJECTING, queues: &[REJECTING, "dead"], is_chain: true, keeps_order: false },
    Route { exchange: DELAYING, key: "", queues: &["due"], is_chain: false, keeps_order: false },
];

/// The queues that have consumers.
pub(super) const CONSUMED: [&str; 7] = ["plain", "twin", "ranked", UNIQUE, REJECTING, "dead", "due"];

pub(super) fn declarations() -> Vec<AMQPClass> {
    let text = |text: &str| AMQPValue::LongString(text.into());
    let queue = |name: &str, arguments: FieldTable| {
        method!(Queue::queue::Declare { queue: name, durable: true, arguments: arguments })
    };
    let bind = |queue: &str, exchange: &str| method!(Queue::queue::Bind { queue: queue, exchange: exchange });
    let dead_letters = |to| [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(to))];
    let delaying = table([("x-delayed-type", text("fanout"))]);
    vec![
        queue("plain", FieldTable::default()),
        queue("twin", FieldTable::default()),
        queue("dead", FieldTable::default()),
        queue("due", FieldTable::default()),
        queue("ranked", table([("x-max-priority", 3.into())])),
        queue(UNIQUE, table([("x-message-deduplication", true.into()), ("x-cache-ttl", 3_600_000.into())])),
        queue(REJECTING, table(dead_letters(EXPIRING))),
        queue(EXPIRING, table(dead_letters("dead").into_iter().chain([("x-message-ttl", 300.into())]))),
        method!(Exchange::exchange::Declare { exchange: DELAYING, kind: "x-delayed-message", arguments: delaying }),
        bind("plain", "amq.fanout"),
        bind("twin", "amq.fanout"),
        bind("due", DELAYING),
    ]
}
