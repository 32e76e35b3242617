//! Deliveries that go back without having reached a client, and the order of those that are not flagged.

use std::collections::{BTreeMap, VecDeque};

use expect_test::expect;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::script::{Runner, check, check_with, with_dead_letters};
use crate::Version;
use crate::queue::{Kind, Retry, RetryAfter, Settings};

#[test]
fn what_never_reached_a_client_is_flagged_only_if_another_consumer_has_overtaken_it() {
    check(&expect![[r#"
        subscribe c1 0         => nothing
        publish a b            => d1 c1 a, d2 c1 b
        subscribe c2 1         => nothing
        publish c d e          => d3 c1 c, d4 c2 d, d5 c1 e
        cancel c1 after d1     => nothing
        prefetch c2 0          => d6 c2 b*, d7 c2 c*, d8 c2 e
    "#]]);
}

#[test]
fn a_lone_consumers_pause_flags_nothing() {
    check(&expect![[r#"
        subscribe c1 0         => nothing
        publish a b c          => d1 c1 a, d2 c1 b, d3 c1 c
        pause c1 after d1      => void up to d3
        credit c1              => d4 c1 b, d5 c1 c
    "#]]);
}

#[test]
fn a_get_that_is_put_back_is_flagged_if_a_later_one_was_answered() {
    check(&expect![[r#"
        publish a b            => nothing
        get c1                 => d1 c1 a, 1 ready for 0
        cancel c1 after d0     => nothing
        get c2                 => d2 c2 a, 1 ready for 0
        get c3                 => d3 c3 b, 0 ready for 0
        cancel c2 after d0     => nothing
        get c4                 => d4 c4 a*, 0 ready for 0
    "#]]);
}

#[test]
fn the_flag_for_being_overtaken_counts_towards_no_limit_and_no_back_off() {
    let script = expect![[r#"
        subscribe c1 1         => nothing
        n2: subscribe c2 0     => nothing
        publish a b            => d1 c1 a, d1 c2 b
        close c1 after d0      => d2 c2 a*
        n2: requeue d2         => nothing
        at 11                  => d3 c2 a'
        n2: requeue d3         => a DeliveryLimit
    "#]];
    let retry = Some(Retry { after: RetryAfter::Any, min_ms: 10, max_ms: 50, growth_permille: None });
    check_with(Settings { delivery_limit: Some(1), retry, ..with_dead_letters() }, &script);
}

#[test]
fn an_entry_of_version_1_flags_nothing_for_being_overtaken() {
    let mut runner = Runner::new(Kind::Plain, Settings::default());
    runner.version = Version::V1;
    for line in ["subscribe c1 1", "subscribe c2 0", "publish a b"] {
        runner.play(line);
    }
    assert_eq!(runner.play("close c1 after d0"), "d3 c2 a");
}

#[derive(Clone, Debug)]
enum Action {
    Publish,
    Subscribe {
        prefetch: u32,
    },
    Get,
    /// The nth consumer passes a delivery on to its client, which answers with this verb.
    PassOn(usize, &'static str),
    Pause(usize),
    Resume(usize),
    /// The nth consumer ends with this verb.
    End(usize, &'static str),
}

#[derive(Default)]
struct Consumer {
    /// Each delivery that it has not passed on, with its message as a script shows it.
    waiting: VecDeque<(u64, String)>,
    passed_on: u64,
}

/// A node whose consumers and gets pass their deliveries on late, or never.
#[derive(Default)]
struct Clients {
    runner: Runner,
    consumers: BTreeMap<u64, Consumer>,
    last_consumer: u64,
    /// The messages that reached a client with no flag, by delivery.
    unflagged: BTreeMap<u64, u64>,
}

impl Clients {
    fn play(&mut self, line: &str) {
        for effect in self.runner.play(line).split(", ").filter(|effect| effect.starts_with('d')) {
            let (delivery, consumer, message) = effect.split(' ').collect_tuple().unwrap();
            let consumer = self.consumers.entry(consumer[1..].parse().unwrap()).or_default();
            consumer.waiting.push_back((delivery[1..].parse().unwrap(), message.to_owned()));
        }
    }

    fn begin(&mut self, verb: &str, prefetch: u32) {
        self.last_consumer += 1;
        self.consumers.insert(self.last_consumer, Consumer::default());
        self.play(&format!("{verb} c{} {prefetch}", self.last_consumer));
    }

    fn pass_on(&mut self, id: u64, verb: &str) {
        let consumer = self.consumers.get_mut(&id).unwrap();
        let Some((delivery, message)) = consumer.waiting.pop_front() else { return };
        consumer.passed_on = delivery;
        if let Ok(number) = message[1..].parse() {
            self.unflagged.insert(delivery, number);
        }
        self.play(&format!("{verb} d{delivery}"));
    }

    fn give_back(&mut self, id: u64, verb: &str) {
        let consumer = self.consumers.get_mut(&id).unwrap();
        consumer.waiting.clear();
        let passed_on = consumer.passed_on;
        self.play(&format!("{verb} c{id} after d{passed_on}"));
    }

    fn make(&mut self, step: &Action) {
        let ids: Vec<_> = self.consumers.keys().copied().collect();
        let pick = |nth: usize| ids[nth % ids.len()];
        match *step {
            Action::Publish => self.play(&format!("publish m{}", self.runner.names.len())),
            Action::Subscribe { prefetch } => self.begin("subscribe", prefetch),
            Action::Get => self.begin("get", 0),
            _ if ids.is_empty() => {}
            Action::PassOn(nth, verb) => self.pass_on(pick(nth), verb),
            Action::Pause(nth) => self.give_back(pick(nth), "pause"),
            Action::Resume(nth) => self.play(&format!("credit c{}", pick(nth))),
            Action::End(nth, verb) => {
                self.give_back(pick(nth), verb);
                self.consumers.remove(&pick(nth));
            }
        }
    }
}

fn any_action() -> impl Strategy<Value = Action> {
    let nth = || 0..12_usize;
    prop_oneof![
        8 => Just(Action::Publish),
        2 => (0..4_u32).prop_map(|prefetch| Action::Subscribe { prefetch }),
        1 => Just(Action::Get),
        8 => (nth(), select(vec!["ack", "ack", "requeue"])).prop_map(|(nth, verb)| Action::PassOn(nth, verb)),
        1 => nth().prop_map(Action::Pause),
        2 => nth().prop_map(Action::Resume),
        3 => (nth(), select(vec!["cancel", "close", "abandon"])).prop_map(|(nth, verb)| Action::End(nth, verb)),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 300, ..Config::default() })]

    #[test]
    fn unflagged_deliveries_reach_clients_in_order_whatever_goes_back(
        single_active_consumer in any::<bool>(),
        actions in prop::collection::vec(any_action(), 0..100),
    ) {
        let runner = Runner::new(Kind::Plain, Settings { single_active_consumer, ..Settings::default() });
        let mut clients = Clients { runner, ..Clients::default() };
        for step in &actions {
            clients.make(step);
        }
        prop_assert!(clients.unflagged.values().is_sorted_by(|a, b| a < b), "{:?}", clients.unflagged);
    }
}
