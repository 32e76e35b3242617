//! Tests of the catalog's commands. This file covers queues, exchanges and bindings, and checks with random commands
//! that the reported changes rebuild the catalog.

mod access;
mod growth;
mod hidden;
mod policies;
mod recovery;
mod review;

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::fixture::{
    CLIENT, bind, binding, delete_exchange, delete_policy, exchange, owner, policy, queue, table, unbind, user, vhost,
};
use super::*;
use crate::routing::ExchangeKind::{Direct, Fanout, Headers, Topic};
use crate::{Table, Value};

fn exclusive(name: &str, owner: Owner) -> Command {
    Command::DeclareQueue(QueueDeclaration { home: Home::Local(owner), ..queue(name) })
}

fn auto_delete(name: &str) -> Command {
    Command::DeclareExchange(ExchangeRecord { auto_delete: true, ..exchange(name, Fanout) })
}

fn has_exchange(catalog: &Catalog, name: &str) -> bool {
    catalog.vhost(DEFAULT_VHOST).unwrap().exchange(name).is_ok()
}

fn differing_field(outcome: Option<Outcome>) -> Option<String> {
    match outcome.expect("a redeclare needs no write") {
        Ok(_) => None,
        Err(Refusal::Inequivalent(difference)) => Some(difference.field),
        Err(other) => panic!("{other:?}"),
    }
}

#[test]
fn a_queue_declared_after_its_deletion_has_a_new_id_and_no_bindings() {
    let mut catalog = Catalog::sample();
    let declare = Command::DeclareQueue(queue("q3"));
    assert_eq!(catalog.run(declare.clone()), Ok(Done::Queue { id: QueueId(3), created: false }));
    catalog.given([bind(binding("amq.fanout", "q3", "")), Command::DeleteQueue(QueueId(3))]);
    assert_eq!(catalog.run(declare), Ok(Done::Queue { id: QueueId(4), created: true }));
    catalog.given([Command::DeleteQueue(QueueId(3))]);
    assert_eq!(catalog.reached("", &["q3"], Table::new), "q3");
    assert_eq!(catalog.reached("amq.fanout", &[""], Table::new), "");
}

#[test]
fn a_redeclared_queue_must_agree_in_its_flags_and_known_arguments() {
    let with = |name, value: Value| QueueDeclaration { arguments: table(&[(name, value)]), ..queue("q1") };
    let cases = [
        (QueueDeclaration { durable: false, ..queue("q1") }, Some("durable")),
        (QueueDeclaration { auto_delete: true, ..queue("q1") }, Some("auto_delete")),
        (with("x-max-length", 5.into()), Some("x-max-length")),
        (with("x-queue-type", "quorum".into()), Some("x-queue-type")),
        (with("x-queue-type", "classic".into()), None),
        (with("team", "billing".into()), None),
    ];
    for (declaration, expected) in cases {
        let outcome = Catalog::sample().preview(&Command::DeclareQueue(declaration));
        assert_eq!(differing_field(outcome).as_deref(), expected);
    }
}

#[test]
fn a_redeclared_exchange_must_agree_in_its_kind_flags_and_alternate() {
    let same = || exchange("amq.direct", Direct);
    let cases = [
        (ExchangeRecord { kind: Topic, ..same() }, Some("type")),
        (ExchangeRecord { durable: false, ..same() }, Some("durable")),
        (ExchangeRecord { auto_delete: true, ..same() }, Some("auto_delete")),
        (ExchangeRecord { internal: true, ..same() }, Some("internal")),
        (ExchangeRecord { arguments: table(&[(ALTERNATE_EXCHANGE, "x".into())]), ..same() }, Some(ALTERNATE_EXCHANGE)),
        (ExchangeRecord { arguments: table(&[("team", "billing".into())]), ..same() }, None),
    ];
    for (declaration, expected) in cases {
        let outcome = Catalog::sample().preview(&Command::DeclareExchange(declaration));
        assert_eq!(differing_field(outcome).as_deref(), expected);
    }
}

#[test]
fn each_mistake_gets_its_own_refusal() {
    let mut catalog = Catalog::sample();
    catalog.given([Command::DeclareExchange(exchange("x", Headers)), bind(binding("x", "q1", ""))]);
    catalog.given([exclusive("qx", owner(2, 1, 1))]);
    let locked = |queue: &str| Refusal::Locked { queue: queue.into() };
    let cases = [
        (Command::DeclareQueue(QueueDeclaration { vhost: "other".into(), ..queue("q1") }), Refusal::NoVhost),
        (Command::DeclareQueue(queue("qx")), locked("qx")),
        (exclusive("qx", CLIENT), locked("qx")),
        (exclusive("q1", CLIENT), locked("q1")),
        (exclusive("q9", owner(1, 0, 1)), Refusal::OwnerGone),
        (bind(binding("x", "qx", "")), locked("qx")),
        (unbind(binding("x", "qx", "")), locked("qx")),
        (bind(binding("y", "q9", "")), Refusal::NotFound(Resource::Exchange("y".into()))),
        (bind(binding("x", "q9", "")), Refusal::NotFound(Resource::Queue("q9".into()))),
        (bind(binding("x", "", "")), Refusal::DefaultExchange),
        (unbind(binding("", "q1", "q1")), Refusal::DefaultExchange),
        (Command::DeclareExchange(exchange("", Direct)), Refusal::DefaultExchange),
        (delete_exchange("", false), Refusal::DefaultExchange),
        (Command::DeclareExchange(exchange("amq.x", Direct)), Refusal::ReservedName { exchange: "amq.x".into() }),
        (delete_exchange("amq.topic", false), Refusal::SystemExchange { exchange: "amq.topic".into() }),
        (delete_exchange("x", true), Refusal::ExchangeInUse { exchange: "x".into() }),
        (
            bind(Binding { arguments: table(&[("x-match", "most".into())]), ..binding("x", "q1", "") }),
            Refusal::InvalidMatch("most".into()),
        ),
        (
            Command::DeclareExchange(ExchangeRecord {
                arguments: table(&[(ALTERNATE_EXCHANGE, 1.into())]),
                ..exchange("y", Direct)
            }),
            Refusal::InvalidAlternate { exchange: "y".into(), value: 1.into() },
        ),
    ];
    for (command, expected) in cases {
        assert_eq!(catalog.run(command.clone()), Err(expected), "{command:?}");
    }
}

#[test]
fn clients_cannot_publish_to_the_trace_exchange() {
    let catalog = Catalog::sample();
    let refusal = catalog.vhost(DEFAULT_VHOST).unwrap().exchange_for_publishing("amq.rabbitmq.trace");
    assert_eq!(refusal, Err(Refusal::InternalExchange { exchange: "amq.rabbitmq.trace".into() }));
}

#[test]
fn exclusive_queues_end_with_their_connection_or_their_boot() {
    let owners = [("a", owner(2, 1, 1)), ("b", owner(2, 1, 2)), ("c", owner(2, 2, 1)), ("d", owner(3, 1, 1))];
    let cases = [
        (Command::Disconnect(owner(2, 1, 1)), "bcd"),
        (Command::NodeStarted(owner(2, 2, 0).origin), "cd"),
        (Command::NodeTimedOut(owner(2, 1, 0).origin), "cd"),
        (Command::NodeTimedOut(owner(2, 2, 0).origin), "d"),
    ];
    for (command, expected) in cases {
        let mut catalog = Catalog::sample();
        catalog.given(owners.map(|(name, owner)| exclusive(name, owner)));
        catalog.given([command]);
        assert_eq!(catalog.queues().skip(3).map(|queue| queue.name.as_str()).collect::<String>(), expected);
        assert_eq!(catalog.has_local_queues(NodeId(2)), expected != "d");
    }
}

#[test]
fn an_abandoned_queue_ends_alone_and_is_remembered_until_its_owner_has_gone() {
    let ann = owner(2, 1, 1);
    let bob = owner(2, 1, 2);
    for end in
        [Command::Disconnect(ann), Command::NodeStarted(owner(2, 2, 0).origin), Command::NodeTimedOut(ann.origin)]
    {
        let mut catalog = Catalog::sample();
        catalog.given([exclusive("lost", ann), exclusive("deleted", bob)]);
        catalog.given([4, 4, 1].map(QueueId).map(Command::AbandonQueue));
        assert_eq!([1, 4, 5].map(|id| catalog.was_deleted(QueueId(id))), [false, true, false]);
        catalog.given([Command::DeleteQueue(QueueId(5)), Command::AbandonQueue(QueueId(5))]);
        assert!(catalog.was_abandoned(ann, QueueId(4)) && !catalog.was_abandoned(bob, QueueId(5)));
        assert!(catalog.has_local_queues(NodeId(2)));

        catalog.given([end]);
        assert!(!catalog.records().any(|record| matches!(record, Record::AbandonedQueue(..))));
    }
}

#[test]
fn an_auto_delete_exchange_goes_with_its_last_binding_and_not_before() {
    let mut catalog = Catalog::sample();
    catalog.given([auto_delete("x"), unbind(binding("x", "q1", "never bound"))]);
    catalog.given([bind(binding("x", "q1", "")), bind(binding("x", "q2", "")), Command::DeleteQueue(QueueId(1))]);
    assert!(has_exchange(&catalog, "x"));
    catalog.given([unbind(binding("x", "q2", ""))]);
    assert!(!has_exchange(&catalog, "x"));
}

#[test]
fn a_long_chain_of_auto_delete_exchanges_routes_and_is_deleted_without_recursion() {
    let mut catalog = Catalog::sample();
    let mut head = "q1".to_owned();
    for link in (0..10_000).map(|number| format!("x{number}")) {
        catalog.given([auto_delete(&link), bind(binding(&link, &head, ""))]);
        head = link;
    }
    assert_eq!(catalog.reached(&head, &[""], Table::new), "q1");
    catalog.given([Command::DeleteQueue(QueueId(1))]);
    assert!(!has_exchange(&catalog, &head));
}

const EXCHANGES: &[&str] = &["x1", "x2", "x3"];
const KEYS: &[&str] = &["a", "a.b", "#", "#.#"];

fn any_command() -> impl Strategy<Value = Command> {
    let owners = || (1..3u64, 1..4u64, 1..3u64).prop_map(|(node, boot, connection)| owner(node, boot, connection));
    let queues = || select(&["q1", "q2"][..]);
    let bindings = || {
        let ends = (select(EXCHANGES), prop_oneof![queues(), select(EXCHANGES)], select(KEYS));
        ends.prop_map(|(source, destination, key)| binding(source, destination, key))
    };
    let exchanges = (select(EXCHANGES), select(&[Direct, Fanout, Topic, Headers][..]), any::<bool>());
    prop_oneof![
        1 => owners().prop_map(|owner| Command::NodeStarted(owner.origin)),
        1 => owners().prop_map(|owner| Command::NodeTimedOut(owner.origin)),
        1 => owners().prop_map(Command::Disconnect),
        2 => queues().prop_map(|name| Command::DeclareQueue(queue(name))),
        1 => (queues(), owners()).prop_map(|(name, owner)| exclusive(name, owner)),
        1 => (1..6u64).prop_map(|id| Command::AbandonQueue(QueueId(id))),
        2 => (1..8u64).prop_map(|id| Command::RecoverQueue(RecoveryOrder { queue: QueueId(id), node: NodeId(1), has_survived: false })),
        2 => (1..6u64).prop_map(|id| Command::DeleteQueue(QueueId(id))),
        4 => exchanges.prop_map(|(name, kind, auto_delete)| {
            Command::DeclareExchange(ExchangeRecord { auto_delete, ..exchange(name, kind) })
        }),
        1 => (select(EXCHANGES), any::<bool>()).prop_map(|(name, if_unused)| delete_exchange(name, if_unused)),
        8 => bindings().prop_map(bind),
        4 => bindings().prop_map(unbind),
    ]
}

fn any_administration() -> impl Strategy<Value = Command> {
    let users = || select(&["ann", "bob"][..]);
    let policies = || select(&["p1", "p2"][..]);
    let definitions = select(vec![("max-length", Value::from(1)), (ALTERNATE_EXCHANGE, "x1".into())]);
    let limit =
        |value| Command::SetLimit { holder: LimitScope::Vhost(DEFAULT_VHOST.into()), limit: Limit::Queues, value };
    prop_oneof![
        3 => any::<Option<bool>>().prop_map(|tracing| Command::PutVhost(VhostUpdate { tracing, ..vhost(DEFAULT_VHOST) })),
        1 => Just(Command::DeleteVhost(DEFAULT_VHOST.into())),
        1 => prop::option::of(0..3_i64).prop_map(limit),
        1 => users().prop_map(|name| Command::FirstUser(user(name))),
        2 => users().prop_map(|name| Command::PutUser(user(name))),
        1 => users().prop_map(|name| Command::DeleteUser(name.into())),
        2 => users().prop_map(|name| Command::PutPermission(Permission::full(name, DEFAULT_VHOST))),
        5 => (policies(), select(&["", "1", "2"][..]), definitions, 0..2_i64).prop_map(|(name, pattern, key, priority)| {
            Command::PutPolicy(Policy { priority, ..policy(name, pattern, &[key]) })
        }),
        2 => policies().prop_map(delete_policy),
        3 => prop::collection::vec(any_command(), 0..4).prop_map(Command::Batch),
    ]
}

fn any_commands() -> impl Strategy<Value = Vec<Command>> {
    prop::collection::vec(prop_oneof![3 => any_command(), 1 => any_administration()], 100)
}

fn encode(record: &Record) -> Vec<u8> {
    postcard::to_stdvec(record).unwrap()
}

fn store_changes(store: &mut BTreeSet<Vec<u8>>, changes: Vec<Change>) {
    for change in changes {
        change.for_each_record(|record, is_put| {
            assert!(if is_put { store.insert(encode(&record)) } else { store.remove(&encode(&record)) }, "{record:?}");
        });
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_store_that_follows_the_changes_rebuilds_the_catalog(commands in any_commands(), raised_at in 0..150_usize) {
        let mut catalog = Catalog::default();
        let mut store = BTreeSet::new();
        for (step, command) in commands.into_iter().enumerate() {
            if step == raised_at {
                let mut changes = Vec::new();
                catalog.raise_version(Version::LATEST, &mut changes);
                store_changes(&mut store, changes);
            }
            // Reversed, the store yields bindings before their ends.
            let stored = store.iter().rev().map(|bytes: &Vec<u8>| postcard::from_bytes(bytes).unwrap());
            let mut rebuilt = Catalog::from_records(stored);
            catalog.sweep(store.len() % 2);
            let needs_write = catalog.preview(&command).is_none();
            let mut changes = Vec::new();
            let mut rebuilt_changes = Vec::new();
            let outcome = catalog.apply(command.clone(), &mut changes);
            prop_assert_eq!(&rebuilt.apply(command, &mut rebuilt_changes), &outcome);
            prop_assert_eq!(&rebuilt_changes, &changes);
            prop_assert_eq!(needs_write && outcome.is_ok(), !changes.is_empty());
            store_changes(&mut store, changes);
            prop_assert_eq!(&store, &catalog.records().map(|record| encode(&record)).collect());
            let Ok(vhost) = catalog.vhost(DEFAULT_VHOST) else { continue };
            for queue in catalog.queues_in(vhost) {
                prop_assert_eq!(&*queue.effective_policy, &vhost.effective_policy_for_queue(&queue.name, &queue.arguments));
            }
            for exchange in EXCHANGES {
                prop_assert_eq!(vhost.effective_policy_of_exchange(exchange), rebuilt.vhosts[DEFAULT_VHOST].effective_policy_of_exchange(exchange));
                prop_assert_eq!(catalog.reached(exchange, KEYS, Table::new), rebuilt.reached(exchange, KEYS, Table::new));
            }
        }
    }
}
