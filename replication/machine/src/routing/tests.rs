use std::collections::BTreeSet;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::ExchangeKind::{ConsistentHash, Direct, Fanout};
use super::{HASH_HEADER, HASH_PROPERTY};
use crate::catalog::fixture::{Sample, bind, binding, delete_exchange, exchange, table, unbind};
use crate::catalog::{ALTERNATE_EXCHANGE, Binding, Catalog, Command, ExchangeRecord, Home, Refusal};
use crate::maps::searches;
use crate::{NodeId, Table, Value};

fn unread() -> Table {
    panic!("headers were decoded with no headers exchange on the way")
}

fn topic_matches(pattern: &str, key: &str) -> bool {
    let mut catalog = Catalog::sample();
    catalog.given([bind(binding("amq.topic", "q1", pattern))]);
    catalog.reached("amq.topic", &[key], unread) == "q1"
}

#[test]
fn every_routing_key_counts_and_each_queue_gets_one_copy() {
    let mut catalog = Catalog::sample();
    let bindings = [("q1", "a"), ("q1", "b"), ("q2", "b"), ("q3", "#")];
    catalog.given(bindings.map(|(queue, key)| bind(binding("amq.direct", queue, key))));
    assert_eq!(catalog.reached("amq.direct", &["a"], unread), "q1");
    assert_eq!(catalog.reached("amq.direct", &["a", "b", "c"], unread), "q1 q2");
    assert_eq!(catalog.reached("", &["q3", "q1", "q3", "q9"], unread), "q1 q3");
}

#[test]
fn a_queue_stays_bound_until_its_last_binding_goes() {
    let mut catalog = Catalog::sample();
    let [first, second] = ["a", "b"].map(|key| binding("amq.fanout", "q1", key));
    catalog.given([bind(first.clone()), bind(second.clone()), bind(second.clone()), unbind(first)]);
    assert_eq!(catalog.reached("amq.fanout", &["c"], unread), "q1");
    catalog.given([unbind(second)]);
    assert_eq!(catalog.reached("amq.fanout", &["c"], unread), "");
}

#[test]
fn star_matches_one_word_and_hash_any_number() {
    let cases = [
        ("eu.*", "eu.paid", true),
        ("eu.*", "eu", false),
        ("eu.*", "eu.", true),
        ("eu.#", "eu", true),
        ("#.paid", "eu.fr.paid", true),
        ("eu*", "eur", false),
        ("", "", true),
        ("#", "", true),
        ("*", "", false),
        ("*.*", ".", true),
    ];
    for (pattern, key, expected) in cases {
        assert_eq!(topic_matches(pattern, key), expected, "{pattern:?} against {key:?}");
    }
}

#[test]
fn a_pattern_full_of_hashes_is_matched_without_backtracking() {
    assert!(!topic_matches(&("#.a.".repeat(60) + "b"), &"a.".repeat(127)));
}

#[test]
fn a_key_costs_two_searches_for_each_node_of_the_trie_however_many_words_it_has() {
    const PATTERNS: u64 = 50;
    const HASHES: u64 = 20;
    let mut catalog = Catalog::sample();
    // Each pattern has a first word of its own. A key that has all those words reaches every `#` of every pattern.
    let tail = "#.a.".repeat(usize::try_from(HASHES).unwrap());
    catalog.given((0..PATTERNS).map(|number| bind(binding("amq.topic", "q1", &format!("#.{number}.{tail}end")))));
    let nodes = 2 + PATTERNS * (2 * HASHES + 2);
    let first_words = (0..PATTERNS).join(".");
    for repeats in [20, 200] {
        let key = format!("{first_words}.{}end", "b.a.".repeat(repeats));
        let before = searches();
        assert_eq!(catalog.reached("amq.topic", &[&key], unread), "q1");
        let count = searches() - before;
        assert!(count <= 2 * nodes, "{count} searches in {nodes} nodes, with {repeats} repeats");
    }
}

#[test]
fn headers_match_by_the_mode_of_the_binding() {
    let wanted = [("size", Value::Int(1)), ("signed", Value::Void), ("x-region", "eu".into())];
    let plain = [("size", Value::Int(1)), ("signed", false.into())];
    let region = [("size", Value::Int(2)), ("x-region", Value::Binary("eu".into()))];
    let cases: [(&str, &[_], bool); 8] = [
        ("all", &plain, true),
        ("all", &plain[..1], false),
        ("any", &plain[..1], true),
        ("any", &region, false),
        ("all-with-x", &plain, false),
        ("all-with-x", &wanted, true),
        ("any-with-x", &region, true),
        ("any-with-x", &[], false),
    ];
    for (mode, headers, expected) in cases {
        let mut catalog = Catalog::sample();
        let mut arguments = table(&wanted);
        arguments.insert("x-match".into(), mode.into());
        catalog.given([bind(Binding { arguments, ..binding("amq.headers", "q1", "") })]);
        assert_eq!(catalog.reached("amq.headers", &[""], || table(headers)) == "q1", expected, "{mode} {headers:?}");
    }
}

#[test]
fn the_bindings_of_a_deleted_destination_match_nothing_and_take_nothing_from_its_successor() {
    for kind in super::ExchangeKind::ALL {
        let mut catalog = Catalog::sample();
        let arguments = table(&[(ALTERNATE_EXCHANGE, "amq.fanout".into())]);
        catalog.given([Command::DeclareExchange(ExchangeRecord { arguments, ..exchange("x", kind) })]);
        let declare_y = || [Command::DeclareExchange(exchange("y", Fanout)), bind(binding("y", "q1", ""))];
        catalog.given(
            declare_y().into_iter().chain([bind(binding("x", "y", "1")), bind(binding("amq.fanout", "q2", ""))]),
        );
        assert_eq!(catalog.reached("x", &["1"], Table::new), "q1", "{kind:?}");

        catalog.given([delete_exchange("y", false)].into_iter().chain(declare_y()));
        assert_eq!(catalog.reached("x", &["1"], Table::new), "q2", "{kind:?}");
        catalog.given([bind(binding("x", "y", "1"))]);
        catalog.sweep(usize::MAX);
        assert_eq!(catalog.reached("x", &["1"], Table::new), "q1", "{kind:?}");
    }
}

#[test]
fn a_cycle_of_exchanges_is_passed_once() {
    let mut catalog = Catalog::sample();
    catalog.given(["x", "y"].map(|name| Command::DeclareExchange(exchange(name, Fanout))));
    let bindings = [("x", "y"), ("y", "x"), ("y", "y"), ("x", "q1"), ("y", "q1"), ("y", "q2")];
    catalog.given(bindings.map(|(source, destination)| bind(binding(source, destination, ""))));
    assert_eq!(catalog.reached("x", &[""], unread), "q1 q2");
}

#[test]
fn an_alternate_exchange_takes_only_what_no_binding_matches() {
    let mut catalog = Catalog::sample();
    catalog.given([("x", "y"), ("y", "x")].map(|(name, alternate)| {
        let arguments = table(&[(ALTERNATE_EXCHANGE, alternate.into())]);
        Command::DeclareExchange(ExchangeRecord { arguments, ..exchange(name, Direct) })
    }));
    let bindings = [("x", "q1", "a"), ("y", "q2", "a"), ("y", "q2", "b"), ("x", "amq.fanout", "c"), ("y", "q2", "c")];
    catalog.given(bindings.map(|(source, destination, key)| bind(binding(source, destination, key))));
    assert_eq!(["a", "b", "c", "d"].map(|key| catalog.reached("x", &[key], unread)), ["q1", "q2", "", ""]);
}

fn naive_match(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        (["#", rest @ ..], _) => (0..=key.len()).any(|taken| naive_match(rest, &key[taken..])),
        ([wanted, pattern @ ..], [word, key @ ..]) => (*wanted == "*" || wanted == word) && naive_match(pattern, key),
        _ => pattern.is_empty() && key.is_empty(),
    }
}

fn any_words() -> impl Strategy<Value = Vec<&'static str>> {
    let words = prop::collection::vec(select(&["a", "a", "a-", "b", "!", "", "*", "#", "#"][..]), 0..6);
    words.prop_filter("one empty word would read as none", |words| words != &[""])
}

fn any_headers() -> impl Strategy<Value = Table> {
    let values = select(vec![Value::Void, Value::Int(1), "v".into(), Value::Binary("v".into())]);
    prop::collection::btree_map(select(&["a", "b", "x-c"][..]).prop_map(str::to_owned), values, 0..4)
}

fn naive_headers_match(mode: &str, wanted: &Table, headers: &Table) -> bool {
    let as_text =
        |value: &Value| if let Value::Binary(bytes) = value { Value::Text(bytes.clone()) } else { value.clone() };
    let mut conditions = wanted.iter().filter(|(name, _)| mode.ends_with("-x") || !name.starts_with("x-"));
    let is_met = |(name, value): (&String, &Value)| {
        headers.get(name).is_some_and(|header| *value == Value::Void || as_text(header) == as_text(value))
    };
    if mode.starts_with("all") { conditions.all(is_met) } else { conditions.any(is_met) }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_index_of_headers_agrees_with_trying_every_binding(
        candidates in prop::collection::vec(
            (select(&["q1", "q2", "q3"][..]), select(&["all", "any", "all-with-x", "any-with-x"][..]), any_headers()),
            8,
        ),
        steps in prop::collection::vec((0..8usize, any_headers()), 30),
    ) {
        let mut catalog = Catalog::sample();
        let mut bound = BTreeSet::new();
        for (toggled, headers) in steps {
            let (queue, mode, mut arguments) = candidates[toggled].clone();
            arguments.insert("x-match".into(), mode.into());
            let binding = Binding { arguments, ..binding("amq.headers", queue, &toggled.to_string()) };
            if bound.remove(&toggled) {
                catalog.given([unbind(binding)]);
            } else {
                bound.insert(toggled);
                catalog.given([bind(binding)]);
            }
            let matching = bound.iter().map(|&it| &candidates[it]).filter(|it| naive_headers_match(it.1, &it.2, &headers));
            let expected = Vec::from_iter(matching.map(|it| it.0).collect::<BTreeSet<_>>());
            prop_assert_eq!(catalog.reached("amq.headers", &[""], || headers.clone()), expected.join(" "));
        }
    }

    #[test]
    fn the_trie_agrees_with_trying_every_pattern(
        candidates in prop::collection::vec((select(&["q1", "q2", "q3"][..]), any_words()), 8),
        steps in prop::collection::vec((0..8usize, any_words()), 40),
    ) {
        let mut catalog = Catalog::sample();
        let mut bound = BTreeSet::new();
        for (toggled, key) in steps {
            let candidate @ (queue, pattern) = &candidates[toggled];
            let binding = binding("amq.topic", queue, &pattern.join("."));
            if bound.remove(candidate) {
                catalog.given([unbind(binding)]);
            } else {
                bound.insert(candidate);
                catalog.given([bind(binding)]);
            }
            let mut expected: Vec<_> =
                bound.iter().filter(|(_, pattern)| naive_match(pattern, &key)).map(|(queue, _)| *queue).collect();
            expected.dedup();
            prop_assert_eq!(catalog.reached("amq.topic", &[&key.join(".")], unread), expected.join(" "));
        }
    }
}

#[test]
fn a_delayed_exchange_keeps_a_delayed_message_however_it_is_reached() {
    let mut catalog = Catalog::sample();
    let alternate = |name: &str| table(&[(ALTERNATE_EXCHANGE, name.into())]);
    let delay = Some(Home::Replicated(vec![NodeId(1)]));
    let exchanges = [
        ExchangeRecord { delay, arguments: alternate("amq.fanout"), ..exchange("later", Direct) },
        ExchangeRecord { arguments: alternate("later"), ..exchange("front", Direct) },
    ];
    catalog.given(exchanges.map(Command::DeclareExchange));
    let bindings = [("later", "q1", "a"), ("amq.fanout", "q2", ""), ("front", "later", "a"), ("front", "q3", "a")];
    catalog.given(bindings.map(|(source, destination, key)| bind(binding(source, destination, key))));
    let reached = |delayed| {
        let sent = [("later", "a"), ("later", "b"), ("front", "a"), ("front", "b"), ("", "later")];
        sent.map(|(exchange, key)| catalog.reached_by(exchange, &[key], &Sample { headers: unread, delayed }))
    };
    assert_eq!(reached(true), ["later", "later", "q3 later", "later", ""]);
    assert_eq!(reached(false), ["q1", "q2", "q1 q3", "q2", ""]);
}

#[test]
fn hashed_shares_follow_the_weights_and_a_new_queue_takes_keys_only_for_itself() {
    let mut catalog = Catalog::sample();
    catalog.given([Command::DeclareExchange(exchange("x", ConsistentHash))]);
    catalog.given([bind(binding("x", "q1", "1")), bind(binding("x", "q2", "3"))]);
    let scatter =
        |catalog: &Catalog| -> Vec<_> { (0..4000).map(|n| catalog.reached("x", &[&n.to_string()], unread)).collect() };
    let before = scatter(&catalog);
    assert!((900..1100).contains(&before.iter().filter(|&queue| queue == "q1").count()));
    catalog.given([bind(binding("x", "q3", "4"))]);
    let moved: Vec<_> = scatter(&catalog).into_iter().zip(&before).filter(|(now, was)| now != *was).collect();
    assert!((1900..2100).contains(&moved.len()) && moved.iter().all(|(now, _)| now == "q3"));
    catalog.given([unbind(binding("x", "q3", "4"))]);
    assert_eq!(scatter(&catalog), before);
    assert_eq!(catalog.run(bind(binding("x", "q3", "0"))), Err(Refusal::WeightNotPositive));
    assert_eq!(catalog.run(bind(binding("x", "q3", "many"))), Err(Refusal::WeightNotANumber("many".into())));
}

#[test]
fn a_header_or_a_property_can_be_hashed_in_place_of_the_key() {
    for argument in [HASH_HEADER, HASH_PROPERTY] {
        let mut catalog = Catalog::sample();
        let arguments = table(&[(argument, "tenant".into())]);
        catalog.given([Command::DeclareExchange(ExchangeRecord { arguments, ..exchange("x", ConsistentHash) })]);
        catalog.given(["q1", "q2"].map(|queue| bind(binding("x", queue, "1"))));
        let reached =
            |key: i64, tenant: i64| catalog.reached("x", &[&key.to_string()], || table(&[("tenant", tenant.into())]));
        assert_eq!((0..20).map(|key| reached(key, 0)).collect::<BTreeSet<_>>().len(), 1);
        assert_eq!((0..20).map(|tenant| reached(0, tenant)).collect::<BTreeSet<_>>().len(), 2);
    }
}
