//! The queues and exchanges that last for a whole run, and the routes that messages take through them.

use std::collections::BTreeSet;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::types::{AMQPValue, FieldTable};
use rand::seq::IndexedRandom;
use rand::{random_bool, random_range};

use super::connection::method;
use super::table;

/// Where a message is published, and where it must arrive.
pub(crate) struct Route {
    pub(super) exchange: &'static str,
    pub(super) key: &'static str,
    /// The queues in which consumers must find the message.
    pub(crate) queues: &'static [&'static str],
    /// The message passes through `queues` one after the other, by dead-lettering.
    pub(crate) is_chain: bool,
    pub(crate) order: Order,
}

impl Route {
    /// Whether its messages pass from one Raft group to another.
    pub(crate) fn hands_off(&self) -> bool {
        self.is_chain || self.exchange == DELAYING || self.key == WIDE_SOURCE
    }
}

/// In which order a queue must deliver a route's messages.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Any,
    /// Each channel's messages come in the order of their publishing.
    Published,
    /// Higher priorities come first.
    ByPriority,
}

const fn direct(queue: &'static [&'static str; 1], order: Order) -> Route {
    Route { exchange: "", key: queue[0], queues: queue, is_chain: false, order }
}

/// A queue whose consumers reject everything. Its dead letters go to [`EXPIRING`], and from there to `dead`.
pub(super) const REJECTING: &str = "rejecting";
pub(super) const DELAYING: &str = "delaying";
const DUE: &str = "due";
pub(super) const EXPIRING: &str = "expiring";
/// A queue that de-duplicates, so its publishers resend what was not confirmed.
pub(super) const DEDUPLICATING: &str = "unique";
/// A queue with a length limit, which nacks what it has no room for.
pub(super) const LIMITED: &str = "narrow";

static ROUTES: [Route; 7] = [
    direct(&["plain"], Order::Published),
    direct(&["ranked"], Order::ByPriority),
    direct(&[DEDUPLICATING], Order::Any),
    direct(&[LIMITED], Order::Published),
    Route { exchange: "amq.fanout", key: "", queues: &["plain", "twin"], is_chain: false, order: Order::Published },
    Route { exchange: "", key: REJECTING, queues: &[REJECTING, "dead"], is_chain: true, order: Order::Any },
    Route { exchange: DELAYING, key: "", queues: &[DUE], is_chain: false, order: Order::Any },
];

/// A queue that is filled in bursts, and emptied by a consumer that is quick enough to earn a lookahead.
pub(super) const BACKLOG: &str = "backlog";
pub(super) static BACKLOG_ROUTE: Route = direct(&[BACKLOG], Order::Published);

const WIDE: &str = "wide";
const WIDE_QUEUES: [&str; 8] = ["wide-0", "wide-1", "wide-2", "wide-3", "wide-4", "wide-5", "wide-6", "wide-7"];
/// A queue whose messages expire at once, and are dead-lettered to all the wide queues.
pub(super) const WIDE_SOURCE: &str = "spilling";

/// Fan-outs to many queues. Only some runs have them, since they are slow.
pub(super) static WIDE_ROUTES: [Route; 2] = [
    Route { exchange: WIDE, key: "", queues: &WIDE_QUEUES, is_chain: false, order: Order::Published },
    Route { exchange: "", key: WIDE_SOURCE, queues: &WIDE_QUEUES, is_chain: false, order: Order::Any },
];

/// The routes that one run uses. They are few, so that each is busy enough for faults to hit messages in flight.
pub(super) struct Topology {
    routes: Vec<&'static Route>,
    has_backlog: bool,
}

impl Default for Topology {
    fn default() -> Self {
        let mut routes: Vec<_> = ROUTES.choose_multiple(&mut rand::rng(), random_range(1..=3)).collect();
        if random_bool(0.05) {
            routes.extend(&WIDE_ROUTES);
        }
        Self { routes, has_backlog: random_bool(0.25) }
    }
}

impl Topology {
    pub(super) fn any_route(&self) -> &'static Route {
        self.routes.choose(&mut rand::rng()).expect("there are routes")
    }

    /// The queues that have consumers.
    pub(super) fn consumed(&self) -> BTreeSet<&'static str> {
        self.routes.iter().flat_map(|route| route.queues).copied().chain(self.has_backlog.then_some(BACKLOG)).collect()
    }

    pub(super) fn delays(&self) -> bool {
        self.consumed().contains(DUE)
    }

    pub(super) fn is_wide(&self) -> bool {
        self.consumed().contains(WIDE_QUEUES[0])
    }

    pub(super) fn declarations(&self) -> Vec<AMQPClass> {
        let mut methods = Vec::new();
        if self.is_wide() {
            methods.extend(declarations(WIDE_SOURCE));
        }
        for queue in self.consumed() {
            methods.extend(declarations(queue));
        }
        methods
    }
}

/// The methods that declare a queue, and the exchanges, bindings and queues that belong to its route.
fn declarations(name: &str) -> Vec<AMQPClass> {
    let text = |text: &str| AMQPValue::LongString(text.into());
    let queue = |name: &str, arguments: FieldTable| {
        method!(Queue::queue::Declare { queue: name, durable: true, arguments: arguments })
    };
    let bind = |exchange: &str| method!(Queue::queue::Bind { queue: name, exchange: exchange });
    let dead_letters = |to| [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(to))];
    let plain = queue(name, FieldTable::default());
    match name {
        "plain" | "twin" => vec![plain, bind("amq.fanout")],
        "ranked" => vec![queue(name, table([("x-max-priority", 3.into())]))],
        DEDUPLICATING => {
            vec![queue(name, table([("x-message-deduplication", true.into()), ("x-cache-ttl", 3_600_000.into())]))]
        }
        LIMITED => vec![queue(name, table([("x-max-length", 3.into()), ("x-overflow", text("reject-publish"))]))],
        REJECTING => vec![
            queue(name, table(dead_letters(EXPIRING))),
            queue(EXPIRING, table(dead_letters("dead").into_iter().chain([("x-message-ttl", 300.into())]))),
        ],
        DUE => {
            let arguments = table([("x-delayed-type", text("fanout"))]);
            let kind = "x-delayed-message";
            vec![
                plain,
                method!(Exchange::exchange::Declare { exchange: DELAYING, kind: kind, arguments: arguments }),
                bind(DELAYING),
            ]
        }
        WIDE_SOURCE => vec![
            method!(Exchange::exchange::Declare { exchange: WIDE, kind: "fanout" }),
            queue(name, table([("x-dead-letter-exchange", text(WIDE)), ("x-message-ttl", 0.into())])),
        ],
        _ if WIDE_QUEUES.contains(&name) => vec![plain, bind(WIDE)],
        _ => vec![plain],
    }
}
