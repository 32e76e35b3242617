//! What operations cost in a small catalog and in one of ten times its size.
//!
//! Work is counted as the items of maps that are iterated over, and as allocations. A scan shows in the first, and a
//! copy in the second.

use std::hint::black_box;

use super::exclusive;
use crate::catalog::fixture::{
    CLIENT, Sample, bind, binding, delete_exchange, delete_policy, exchange, owner, policy, queue, table, unbind, user,
    vhost,
};
use crate::catalog::*;
use crate::maps::visits;
use crate::placement::{self, MemberState, MemberStates, NodeMode};
use crate::routing::{ExchangeKind, Routes};
use crate::{NodeId, Table, Version};

const SMALL: usize = 200;
const LARGE: usize = 10 * SMALL;

fn work(job: impl FnOnce()) -> u64 {
    let before = visits();
    let allocations = allocation_counter::measure(job).count_total;
    allocations + visits() - before
}

/// As a node does it: on a clone, while the original is still in use.
fn work_of_applying(catalog: &Catalog, command: &Command) -> u64 {
    let command = command.clone();
    let mut changes = Vec::new();
    work(|| {
        catalog.clone().apply(command, &mut changes).unwrap();
        assert!(!changes.is_empty());
    })
}

/// A tree that is one level deeper is allowed for.
fn assert_constant(what: &str, [small, large]: [u64; 2]) {
    assert!(large <= 2 * small + 20, "{what} takes {small} steps, and {large} at ten times the size");
}

fn assert_linear(what: &str, [small, large]: [u64; 2]) {
    assert!(large <= 13 * small, "{what} takes {small} steps, and {large} at ten times the size");
}

/// The binding of this number from the exchange `x`. It is valid for any kind, and differs from all others.
fn numbered(kind: ExchangeKind, destination: &str, number: usize) -> Binding {
    match kind {
        ExchangeKind::Headers => {
            let arguments = table(&[("a-type", "order".into()), ("id", number.to_string().as_str().into())]);
            Binding { arguments, ..binding("x", destination, "") }
        }
        ExchangeKind::Topic => binding("x", destination, &format!("user.{number}.*.events.#")),
        _ => binding("x", destination, &(number + 1).to_string()),
    }
}

/// An exchange `x` with so many bindings to one destination.
fn bound_to_one(kind: ExchangeKind, destination: &str, size: usize) -> Catalog {
    let mut catalog = Catalog::sample();
    catalog.given([exchange("x", kind), exchange("y", ExchangeKind::Fanout)].map(Command::DeclareExchange));
    catalog.given((0..size).map(|number| bind(numbered(kind, destination, number))));
    catalog
}

/// So many of each kind of thing, most of them in the default virtual host.
fn large_catalog(size: usize) -> Catalog {
    let mut catalog = Catalog::sample();
    catalog.raise_version(Version::LATEST, &mut Vec::new());
    catalog.given([Command::PutVhost(vhost("small")), Command::PutPolicy(policy("p", "^none$", &[]))]);
    for number in 0..size {
        let [queue_name, name] = ["q", ""].map(|prefix| format!("{prefix}-{number}"));
        catalog.given([
            Command::DeclareQueue(queue(&queue_name)),
            exclusive(&format!("{queue_name}-own"), owner(1, 1, 100 + number as u64)),
            Command::DeclareExchange(exchange(&name, ExchangeKind::Direct)),
            bind(binding(&name, &queue_name, "k")),
            bind(binding("amq.topic", &queue_name, &format!("{number}.#"))),
            bind(binding(TRACE_EXCHANGE, &queue_name, &name)),
            Command::PutVhost(vhost(&name)),
            Command::PutUser(user(&name)),
            Command::PutPermission(Permission::full(&name, &name)),
            Command::PutPermission(Permission::full(&name, DEFAULT_VHOST)),
        ]);
    }
    catalog
}

#[test]
fn a_command_costs_what_it_concerns_however_much_else_there_is() {
    let catalogs = [SMALL, LARGE].map(large_catalog);
    let shared = QueueId(4);
    let own = QueueId(5);
    let constant = [
        Command::NodeStarted(owner(2, 1, 0).origin),
        Command::Disconnect(owner(1, 1, 100)),
        Command::AbandonQueue(own),
        Command::DeclareQueue(queue("q-new")),
        Command::DeleteQueue(shared),
        Command::ExpectHandOffs(shared),
        Command::RecoverQueue(RecoveryOrder { queue: shared, node: NodeId(1), has_survived: true }),
        Command::Place(PlacementChange::SetMode(vec![NodeId(1)], NodeMode::Drained)),
        Command::DeclareExchange(exchange("new", ExchangeKind::Topic)),
        delete_exchange("-0", false),
        bind(binding("amq.topic", "q1", "new")),
        unbind(binding("amq.topic", "q-0", "0.#")),
        Command::Batch(vec![bind(binding("amq.direct", "q1", "new"))]),
        Command::PutVhost(vhost("new")),
        Command::DeleteVhost("small".into()),
        Command::PutUser(user("new")),
        Command::DeleteUser("-0".into()),
        Command::PutPermission(Permission::full("-0", "small")),
        Command::SetLimit { holder: LimitScope::Vhost(DEFAULT_VHOST.into()), limit: Limit::Queues, value: Some(1) },
        Command::PutPolicy(Policy { vhost: "small".into(), ..policy("p", ".*", &[]) }),
    ];
    for command in constant {
        assert_constant(&format!("{command:?}"), catalogs.each_ref().map(|it| work_of_applying(it, &command)));
    }
    let linear = [
        Command::NodeTimedOut(CLIENT.origin),
        Command::DeleteVhost(DEFAULT_VHOST.into()),
        Command::PutPolicy(policy("all", ".*", &[("max-length", 1.into())])),
        delete_policy("p"),
    ];
    for command in linear {
        assert_linear(&format!("{command:?}"), catalogs.each_ref().map(|it| work_of_applying(it, &command)));
    }

    let of = |job: fn(&Catalog)| catalogs.each_ref().map(|catalog| work(|| job(catalog)));
    assert_constant("a clone", of(|catalog| drop(catalog.clone())));
    assert_constant("finding a user's virtual hosts", of(|catalog| assert_eq!(catalog.vhosts_of("-0").count(), 2)));
    let is_traced = |catalog: &Catalog| {
        assert!(!catalog.vhost(DEFAULT_VHOST).unwrap().is_bound_to_queue_with_prefix(TRACE_EXCHANGE, "tap"));
    };
    assert_constant("finding a tap", of(is_traced));
    assert_linear("loading", of(|catalog| drop(Catalog::from_records(catalog.records()))));
    assert_linear("planning", of(plan_for_a_new_node));
}

fn plan_for_a_new_node(catalog: &Catalog) {
    let states = MemberStates([1, 2].map(|node| (NodeId(node), MemberState::default())).into());
    let groups: Vec<_> = catalog.queues().filter_map(QueueRecord::group).collect();
    assert!(!placement::repair(&states, &groups, 32).is_empty());
    assert!(!placement::rebalance(&states, &groups, QueueId(u64::MAX), 32).is_empty());
}

#[test]
fn nothing_takes_longer_for_the_bindings_between_two_ends() {
    for kind in ExchangeKind::ALL {
        for (destination, delete) in [("q1", Command::DeleteQueue(QueueId(1))), ("y", delete_exchange("y", false))] {
            let catalogs = [SMALL, LARGE].map(|size| bound_to_one(kind, destination, size));
            let commands = [
                bind(numbered(kind, destination, LARGE)),
                unbind(numbered(kind, destination, 7)),
                Command::RecoverQueue(RecoveryOrder { queue: QueueId(1), node: NodeId(1), has_survived: true }),
                delete,
                delete_exchange("x", false),
                Command::DeleteVhost(DEFAULT_VHOST.into()),
            ];
            for command in commands {
                let steps = catalogs.each_ref().map(|catalog| work_of_applying(catalog, &command));
                assert_constant(&format!("{command:?} on a {kind:?} exchange"), steps);
            }
            if kind != ExchangeKind::Headers {
                let Binding { destination, key, .. } = numbered(kind, destination, 7);
                let find = |it: &Catalog| it.vhost(DEFAULT_VHOST).unwrap().bindings_with_key("x", &destination, &key);
                let steps = catalogs.each_ref().map(|catalog| work(|| assert_eq!(find(catalog).len(), 1)));
                assert_constant("finding a binding", steps);
            }
        }
    }
}

#[test]
fn a_further_binding_copies_only_one_path_of_each_tree() {
    const SAMPLES: usize = 50;
    for kind in [ExchangeKind::Direct, ExchangeKind::Topic] {
        let bytes = [SMALL, LARGE, 10 * LARGE].map(|size| {
            let catalog = bound_to_one(kind, "q1", size);
            let bind_each = || {
                for number in size..size + SAMPLES {
                    catalog.clone().given([bind(numbered(kind, "q1", number))]);
                }
            };
            allocation_counter::measure(bind_each).bytes_total
        });
        // A tree has about one more level at ten times the size.
        assert!(bytes[2] <= 2 * bytes[0], "{kind:?}: {bytes:?} bytes at three sizes");
    }
}

#[test]
fn routing_takes_no_longer_for_bindings_that_lead_to_no_further_queue() {
    let headers = || table(&[("a-type", "order".into()), ("id", "7".into())]);
    for kind in ExchangeKind::ALL {
        let steps = [SMALL, LARGE].map(|size| {
            let catalog = bound_to_one(kind, "q1", size);
            let vhost = catalog.vhost(DEFAULT_VHOST).unwrap();
            let message = Sample { headers, delayed: false };
            let keys = ["7", "user.7.eu.events.paid"];
            work(|| assert_eq!(Routes::default().find(vhost, "x", &keys, &message), [QueueId(1)]))
        });
        assert_constant(&format!("routing by a {kind:?} exchange"), steps);
    }
}

#[test]
fn a_binding_is_followed_once_however_many_keys_of_a_message_match_it() {
    let mut catalog = Catalog::sample();
    for name in (0..SMALL).map(|number| format!("q-{number}")) {
        catalog.given([Command::DeclareQueue(queue(&name))]);
        catalog.given([bind(binding("amq.direct", &name, "k")), bind(binding("amq.topic", &name, "#"))]);
    }
    let vhost = catalog.vhost(DEFAULT_VHOST).unwrap();
    let message = Sample { headers: Table::new, delayed: false };
    for exchange in ["amq.direct", "amq.topic"] {
        let steps = [10, 100].map(|keys| {
            let keys = vec!["k"; keys];
            work(|| assert_eq!(Routes::default().find(vhost, exchange, &keys, &message).len(), SMALL))
        });
        assert_constant(exchange, steps);
    }
}

#[test]
fn loading_matches_no_policy_against_any_name() {
    let steps = [10, 100].map(|policies| {
        let mut catalog = large_catalog(SMALL);
        catalog.given((0..policies).map(|number| Command::PutPolicy(policy(&number.to_string(), "^-1", &[]))));
        let records: Vec<_> = catalog.records().collect();
        let before = visits();
        drop(Catalog::from_records(records));
        visits() - before
    });
    assert_constant("loading", steps);
}

#[test]
fn a_binding_takes_a_few_hundred_bytes_and_gives_them_back() {
    for kind in ExchangeKind::ALL {
        let mut catalog = bound_to_one(kind, "q1", 0);
        let bind_all = || catalog.given((0..LARGE).map(|number| bind(numbered(kind, "q1", number))));
        let taken = allocation_counter::measure(bind_all).bytes_current;
        let bytes_max = if kind == ExchangeKind::Headers { 400 } else { 250 };
        assert!(taken <= bytes_max * i64::try_from(LARGE).unwrap(), "{kind:?}: {taken} bytes for {LARGE}");

        let freed = allocation_counter::measure(|| {
            catalog.given([Command::DeleteQueue(QueueId(1))]);
            black_box(catalog.reached("x", &["7"], Table::new));
            for _ in 0..LARGE / 100 {
                assert!(!catalog.is_swept());
                catalog.sweep(100);
            }
        });
        assert!(catalog.is_swept() && -freed.bytes_current > taken * 9 / 10, "{kind:?}: {freed:?} of {taken}");
    }
}
