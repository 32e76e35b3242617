//! Which policy applies, and what it does to queues and exchanges.

use crate::catalog::fixture::{bind, binding, delete_policy, exchange, policy, queue, table, vhost};
use crate::catalog::*;
use crate::queue::{Overflow, Settings};
use crate::routing::ExchangeKind;
use crate::{QueueId, Table, Value, Version};

fn declare(name: &str, arguments: &[(&str, Value)]) -> Command {
    let arguments = table(arguments);
    let settings = Box::new(Settings::declared(&arguments).unwrap());
    Command::DeclareQueue(QueueDeclaration { arguments, settings, ..queue(name) })
}

fn record<'a>(catalog: &'a Catalog, name: &str) -> &'a QueueRecord {
    catalog.queue_named(DEFAULT_VHOST, name).unwrap()
}

#[test]
fn the_one_matching_policy_of_the_highest_priority_applies() {
    let mut catalog = Catalog::sample();
    let put = |name, pattern, priority| Command::PutPolicy(Policy { priority, ..policy(name, pattern, &[]) });
    let script = [
        (put("b", "^q", 0), "b b b"),
        (put("c", "q[12]", 1), "c c b"),
        (put("a", "q[23]", 0), "c c a"),
        (put("c", "q3", 1), "b a c"),
        (delete_policy("b"), "- a c"),
        (put("c", "q3", -1), "- a a"),
    ];
    for (command, expected) in script {
        catalog.given([command]);
        let found =
            ["q1", "q2", "q3"].map(|name| record(&catalog, name).effective_policy.policy.as_deref().unwrap_or("-"));
        assert_eq!(found.join(" "), expected);
    }
}

#[test]
fn a_policy_applies_to_the_kinds_that_it_names_and_never_to_the_default_exchange() {
    let cases = [
        (ApplyTo::All, "max-length", [true, true, true]),
        (ApplyTo::Queues, "max-length", [true, true, false]),
        (ApplyTo::ClassicQueues, "max-length", [true, false, false]),
        (ApplyTo::QuorumQueues, "max-length", [false, true, false]),
        (ApplyTo::Exchanges, "max-length", [false, false, true]),
        (ApplyTo::Streams, "max-length", [false, false, false]),
        (ApplyTo::Queues, "max-age", [false, false, false]),
    ];
    for (apply_to, key, expected) in cases {
        let mut catalog = Catalog::sample();
        let put = Command::PutPolicy(Policy { apply_to, ..policy("p", "", &[(key, 1.into())]) });
        catalog.given([put, declare("q4", &[(QUEUE_TYPE, "quorum".into())])]);
        let of_exchange = |name| catalog.vhost(DEFAULT_VHOST).unwrap().effective_policy_of_exchange(name).unwrap();
        let policies = [
            &*record(&catalog, "q1").effective_policy,
            &record(&catalog, "q4").effective_policy,
            of_exchange("amq.direct"),
        ];
        assert_eq!(policies.map(|it| it.policy.is_some()), expected, "{apply_to:?} with {key}");
        assert_eq!(of_exchange("").policy, None);
    }
}

#[test]
fn an_argument_a_policy_and_an_operator_policy_are_weighed_key_by_key() {
    let int = |it: i64| Some(Value::from(it));
    let text = |it: &str| Some(Value::from(it));
    let cases = [
        ("max-length", [int(4), int(3), int(5)], int(3)),
        ("max-length", [int(4), None, int(2)], int(2)),
        ("message-ttl", [int(0), int(3), None], int(0)),
        ("delivery-limit", [int(-1), int(7), int(-1)], int(7)),
        ("delivery-limit", [None, int(-1), None], int(-1)),
        ("target-group-size", [int(3), int(5), int(1)], int(5)),
        ("dead-letter-exchange", [text("own"), text("other"), None], text("own")),
        ("overflow", [None, text("reject-publish"), text("drop-head")], text("drop-head")),
    ];
    for (key, [argument, regular, operator], expected) in cases {
        let name = POLICY_KEYS.iter().find(|it| it.name == key).unwrap().argument;
        let mut catalog = Catalog::sample();
        catalog.given([declare("q4", &Vec::from_iter(argument.map(|value| (name, value))))]);
        for (tier, value) in [(Tier::Regular, regular), (Tier::Operator, operator)] {
            catalog.given(value.map(|value| Command::PutPolicy(Policy { tier, ..policy("p", "q4", &[(key, value)]) })));
        }
        assert_eq!(record(&catalog, "q4").effective(name), expected.as_ref(), "{key}");
    }
}

#[test]
fn a_policys_overflow_beats_the_argument_only_on_a_quorum_queue() {
    let mut catalog = Catalog::sample();
    catalog.given([Command::PutPolicy(policy("p", "", &[("overflow", "reject-publish".into())]))]);
    for (name, expected) in [("classic", Overflow::DropHead), ("quorum", Overflow::Refuse)] {
        catalog.given([declare(name, &[(QUEUE_TYPE, name.into()), ("x-overflow", "drop-head".into())])]);
        assert_eq!(record(&catalog, name).wanted_settings(Version::V2).overflow, expected);
    }
}

#[test]
fn the_revision_moves_only_when_other_settings_are_wanted_and_the_declared_ones_stay() {
    let mut catalog = Catalog::sample();
    let put = |definition: &[(&str, Value)]| Command::PutPolicy(policy("p", "q1", definition));
    let script = [
        (put(&[("ha-mode", "all".into()), ("queue-mode", "lazy".into())]), 0, None),
        (put(&[("max-length", 2.into())]), 1, Some(2)),
        (put(&[("max-length", 2.into()), ("target-group-size", 5.into())]), 1, Some(2)),
        (delete_policy("p"), 2, None),
    ];
    for (command, revision, length_max) in script {
        catalog.given([command]);
        let queue = record(&catalog, "q1");
        assert_eq!((queue.settings_revision, queue.wanted_settings(Version::V2).length_max), (revision, length_max));
        assert_eq!(*queue.settings, Settings::default());
    }
}

#[test]
fn a_queue_declared_under_a_policy_wants_it_from_its_first_record() {
    let mut catalog = Catalog::sample();
    let mut changes = Vec::new();
    let definition = [("overflow", "reject-publish".into()), ("dead-letter-routing-key", "k".into())];
    catalog.given([Command::PutPolicy(policy("p", "q4", &definition))]);
    catalog.apply(declare("q4", &[("x-max-length", 1.into())]), &mut changes).unwrap();
    let queues =
        changes.iter().filter_map(|it| if let Change::Put(Record::Queue(queue)) = it { Some(queue) } else { None });
    let wanted = Settings { length_max: Some(1), overflow: Overflow::Refuse, ..Settings::default() };
    assert_eq!(
        queues.map(|it| (it.settings_revision, it.wanted_settings(Version::V2))).collect::<Vec<_>>(),
        [(1, wanted)]
    );
}

#[test]
fn a_quorum_queue_by_default_has_the_delivery_limit_of_one_by_argument() {
    let mut catalog = Catalog::sample();
    let default = VhostUpdate { default_queue_type: Some(QueueType::Quorum), ..vhost(DEFAULT_VHOST) };
    catalog.given([Command::PutVhost(default), declare("q4", &[("x-dead-letter-exchange", "x".into())])]);
    let queue = record(&catalog, "q4");
    assert_eq!((queue.settings_revision, queue.wanted_settings(Version::V2).delivery_limit), (1, Some(20)));
}

#[test]
fn a_change_rewrites_only_the_queues_that_it_affects() {
    let mut catalog = Catalog::sample();
    let mut changes = Vec::new();
    catalog.given([Command::PutPolicy(Policy { priority: 1, ..policy("first", "q1", &[]) })]);
    catalog.apply(Command::PutPolicy(policy("second", "q[12]", &[])), &mut changes).unwrap();
    let queues =
        changes.iter().filter_map(|it| if let Change::Put(Record::Queue(queue)) = it { Some(queue) } else { None });
    assert_eq!(queues.map(|it| it.name.as_str()).collect::<Vec<_>>(), ["q2"]);
}

#[test]
fn a_queue_drains_even_if_its_dead_letter_policy_has_gone() {
    let mut catalog = Catalog::sample();
    catalog.given([Command::PutPolicy(policy("p", "q1", &[("dead-letter-exchange", "x".into())])), delete_policy("p")]);
    catalog.given([Command::ExpectHandOffs(QueueId(2))]);
    catalog.given([1, 2, 3].map(QueueId).map(Command::DeleteQueue));
    assert_eq!([1, 2, 3].map(|id| catalog.was_deleted(QueueId(id))), [false, false, true]);
}

#[test]
fn a_policy_gives_an_alternate_exchange_to_those_without_their_own() {
    let mut catalog = Catalog::sample();
    let own = table(&[(ALTERNATE_EXCHANGE, "amq.topic".into())]);
    catalog.given([
        Command::DeclareExchange(exchange("before", ExchangeKind::Direct)),
        Command::DeclareExchange(ExchangeRecord { arguments: own, ..exchange("own", ExchangeKind::Direct) }),
        bind(binding("amq.fanout", "q1", "")),
        bind(binding("amq.topic", "q2", "#")),
        Command::PutPolicy(policy("p", r"^(?!amq\.)", &[(ALTERNATE_EXCHANGE, "amq.fanout".into())])),
        Command::DeclareExchange(exchange("after", ExchangeKind::Direct)),
    ]);
    let reached = |catalog: &Catalog| ["before", "own", "after"].map(|name| catalog.reached(name, &["k"], Table::new));
    assert_eq!(reached(&catalog), ["q1", "q2", "q1"]);
    assert_eq!(reached(&Catalog::from_records(catalog.records())), ["q1", "q2", "q1"]);
    catalog.given([delete_policy("p")]);
    assert_eq!(reached(&catalog), ["", "q2", ""]);
}
