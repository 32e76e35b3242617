//! Scripts for the queue. Each line is one entry from node 1, or from the node that it names, and shows its effects.

#![expect(clippy::needless_raw_string_hashes, reason = "`make bless` writes them")]

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use expect_test::{Expect, expect};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::Boot;
use crate::session::Batch;

/// The nodes around a queue, as far as the queue can tell.
#[derive(Default)]
struct Stage {
    queue: Queue,
    names: Vec<String>,
    nodes: BTreeMap<u64, Caller>,
}

#[derive(Default)]
struct Caller {
    boot: u64,
    next: u64,
    received: DeliveryId,
    last: Option<(u64, Op, Vec<String>)>,
}

impl Stage {
    fn origin(&mut self, node: u64) -> Origin {
        Origin { node: NodeId(node), boot: Boot(self.nodes.entry(node).or_default().boot) }
    }

    fn play(&mut self, line: &str) -> String {
        let (node, line) = line.split_once(": ").map_or((1, line), |(node, rest)| (node[1..].parse().unwrap(), rest));
        let words: Vec<_> = line.split(' ').collect();
        let caller = self.nodes.entry(node).or_default();
        let (number, op, bodies) = match words[0] {
            "restart" => {
                *caller = Caller { boot: caller.boot + 1, ..Caller::default() };
                (0, Op::Inspect, Vec::new())
            }
            "resend" => caller.last.clone().unwrap(),
            "skip" => (caller.next + 1, Op::Publish(vec![Terms::default()]), vec![words[1].to_owned()]),
            "publish" => {
                let bodies: Vec<_> = words[1..].iter().map(ToString::to_string).collect();
                (caller.next, Op::Publish(vec![Terms::default(); bodies.len()]), bodies)
            }
            _ => (caller.next, self.parse(&words), Vec::new()),
        };
        let (origin, first_body) = (self.origin(node), self.names.len() as u64);
        let sizes = bodies
            .iter()
            .map(|name| if name.starts_with("big") { u32::try_from(CREDIT_BYTES / 2).unwrap() } else { 10 });
        let batch = Batch { origin, first: number, seen: number, ops: vec![op.clone()] };
        self.queue.apply(Entry { stamp: Timestamp(0), batches: vec![batch] }, (first_body..).map(MessageId).zip(sizes));
        self.names.extend(bodies.clone());
        let caller = self.nodes.get_mut(&node).unwrap();
        (caller.next, caller.last) = (self.queue.sessions.progress(origin).unwrap().next, Some((number, op, bodies)));
        self.effects(origin, number)
    }

    fn parse(&mut self, words: &[&str]) -> Op {
        let number = |at: usize| words[at].trim_start_matches(['c', 'd', 'n']).parse::<u64>().unwrap();
        let settle = |how| Op::Settle((1..words.len()).map(|at| DeliveryId(number(at))).collect(), how);
        let subscription =
            |exclusive| Subscription { prefetch: number(2).try_into().unwrap(), exclusive, ..Subscription::default() };
        let cancel =
            |requeue| Op::Cancel { consumer: ConsumerId(number(1)), passed_on: DeliveryId(number(3)), requeue };
        match words[0] {
            "subscribe" => Op::Subscribe(ConsumerId(number(1)), subscription(words.contains(&"alone"))),
            "prefetch" => Op::Prefetch(ConsumerId(number(1)), subscription(false).prefetch),
            "credit" => Op::Credit(ConsumerId(number(1)), cost(CREDIT_BYTES / 2)),
            "ack" => settle(Settlement::Accept),
            "reject" => settle(Settlement::Reject),
            "requeue" => settle(Settlement::Requeue),
            "cancel" => cancel(false),
            "close" => cancel(true),
            "get" => Op::Get(ConsumerId(number(1))),
            "inspect" => Op::Inspect,
            "purge" => Op::Purge,
            "seal" => Op::Seal { if_empty: words.contains(&"if-empty"), if_unused: words.contains(&"if-unused") },
            "evict" => {
                let origin = self.origin(number(1));
                Op::Evict { origin, next: self.nodes[&number(1)].next - u64::from(words.contains(&"late")) }
            }
            other => panic!("no such step: {other}"),
        }
    }

    fn effects(&mut self, origin: Origin, number: u64) -> String {
        let mut effects = Vec::new();
        for (&node, caller) in &mut self.nodes {
            let holder = self.queue.holder(Origin { node: NodeId(node), boot: Boot(caller.boot) });
            for (id, Held { consumer, message }) in
                holder.into_iter().flat_map(|it| it.held_after(caller.received)).collect::<Vec<_>>()
            {
                let name = &self.names[usize::try_from(message.id.0).unwrap()];
                effects.push(format!("d{} c{} {name}{}", id.0, consumer.0, "'".repeat(message.returns as usize)));
                caller.received = id;
            }
        }
        let outcomes = &self.queue.sessions.progress(origin).unwrap().outcomes;
        effects.extend(outcomes.iter().filter(|(of, _)| *of == number).map(|(_, outcome)| match outcome {
            Outcome::Refused(refusal) => refusal.to_string(),
            Outcome::Counts(Counts { ready, consumers, .. }) => format!("{ready} ready for {consumers}"),
            Outcome::Overflowed(places) => format!("{places:?}"),
        }));
        if effects.is_empty() { "nothing".to_owned() } else { effects.join(", ") }
    }
}

/// `d1 c2 a'` is delivery 1, to consumer 2, of message `a`, which has been returned once.
fn check_on(queue: Queue, script: &Expect) {
    let (mut stage, mut actual) = (Stage { queue, ..Stage::default() }, String::new());
    for step in script.data().lines().filter_map(|line| Some(line.split_once("=>")?.0.trim())) {
        writeln!(actual, "{step:22} => {}", stage.play(step)).unwrap();
    }
    script.assert_eq(&actual);
}

fn check(script: &Expect) {
    check_on(Queue::new(false), script);
}

#[test]
fn consumers_take_turns_within_their_prefetch() {
    check(&expect![[r#"
        subscribe c1 1         => nothing
        n2: subscribe c2 2     => nothing
        publish a b c d e      => d1 c1 a, d1 c2 b, d2 c2 c
        n2: ack d1             => d3 c2 d
        prefetch c1 2          => d2 c1 e
    "#]]);
}

#[test]
fn a_consumer_that_passes_nothing_on_is_sent_no_more_than_its_credit() {
    check(&expect![[r#"
        publish big1 big2 big3 => nothing
        subscribe c1 0         => d1 c1 big1, d2 c1 big2
        ack d1 d2              => nothing
        credit c1              => d3 c1 big3
    "#]]);
}

#[test]
fn a_requeued_message_keeps_its_turn_and_a_stale_ack_is_harmless() {
    check(&expect![[r#"
        publish a b c          => nothing
        get c1                 => d1 c1 a, 2 ready for 0
        get c2                 => d2 c2 b, 1 ready for 0
        requeue d2 d1          => nothing
        subscribe c3 2         => d3 c3 a', d4 c3 b'
        ack d1 d2              => nothing
        reject d3              => d5 c3 c
    "#]]);
}

#[test]
fn only_what_reached_the_client_comes_back_flagged() {
    check(&expect![[r#"
        publish a b c          => nothing
        subscribe c1 0         => d1 c1 a, d2 c1 b, d3 c1 c
        cancel c1 after d1     => nothing
        subscribe c2 0         => d4 c2 b, d5 c2 c
        n2: subscribe c3 0     => nothing
        close c2 after d4      => d1 c3 b', d2 c3 c
        requeue d1             => d3 c3 a'
    "#]]);
}

#[test]
fn a_resend_gets_its_first_outcome_and_nothing_passes_a_gap() {
    check(&expect![[r#"
        publish a              => nothing
        resend                 => nothing
        skip x                 => nothing
        publish b              => nothing
        purge                  => 2 ready for 0
        n2: publish c          => nothing
        resend                 => 2 ready for 0
        inspect                => 1 ready for 0
    "#]]);
}

#[test]
fn a_node_that_restarts_or_is_evicted_gives_up_what_it_held() {
    check(&expect![[r#"
        publish a b            => nothing
        n2: subscribe c2 1     => d1 c2 a
        n3: subscribe c3 1     => d1 c3 b
        subscribe c1 0         => nothing
        n2: restart            => d1 c1 a', 0 ready for 2
        evict n3 late          => nothing
        evict n3               => d2 c1 b'
        n3: ack d1             => nothing
        n3: publish c          => d3 c1 c
    "#]]);
}

#[test]
fn an_exclusive_consumer_is_alone() {
    check(&expect![[r#"
        subscribe c1 0 alone   => nothing
        subscribe c2 0         => in exclusive use
        close c1 after d0      => nothing
        subscribe c3 0         => nothing
        subscribe c4 0 alone   => in exclusive use
    "#]]);
}

#[test]
fn a_queue_is_sealed_only_if_the_conditions_hold() {
    check(&expect![[r#"
        publish a b            => nothing
        subscribe c1 1         => d1 c1 a
        seal if-empty          => not empty
        seal if-unused         => in use
        close c1 after d1      => nothing
        seal if-unused         => 2 ready for 0
        get c2                 => deleted
    "#]]);
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer_and_not_with_a_get() {
    let script = expect![[r#"
        publish a              => nothing
        get c1                 => d1 c1 a, 0 ready for 0
        close c1 after d0      => nothing
        subscribe c2 0         => d2 c2 a
        subscribe c3 0         => nothing
        close c2 after d2      => d3 c3 a'
        close c3 after d3      => deleted
    "#]];
    check_on(Queue::new(true), &script);
}

#[test]
fn a_backlog_of_many_chunks_keeps_its_order_and_its_copies_apart() {
    let ids = || (0..10_000).map(|n| MessageId(n * 3 + ((n / 9000) << 40)));
    let mut backlog = Backlog::default();
    ids().for_each(|id| backlog.push(id, 2));
    let copy = backlog.clone();
    assert!(std::iter::from_fn(|| backlog.pop()).map(|message| message.id).eq(ids()));
    assert!(copy.fresh().map(|message| message.id).eq(ids()));
    assert_eq!((backlog.bytes(), copy.bytes()), (0, 20_000));
}

fn any_step() -> impl Strategy<Value = String> {
    (1..3, 0..9, 1..4_u64, 1..12_u64).prop_map(|(node, kind, few, many)| {
        let step = match kind {
            0 | 1 => "publish m m".to_owned(),
            2 => format!("subscribe c{few} {}", many % 3),
            3 => format!("ack d{many}"),
            4 => format!("requeue d{many}"),
            5 => format!("close c{few} after d{many}"),
            6 => format!("get c{}", 10 + many),
            7 => "restart".to_owned(),
            _ => format!("evict n{few}"),
        };
        format!("n{node}: {step}")
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn only_an_ack_removes_a_message_and_a_checkpoint_changes_nothing(steps in prop::collection::vec(any_step(), 0..60)) {
        let (mut stage, mut live) = (Stage::default(), BTreeSet::new());
        for step in steps {
            let node = step[1..2].parse().unwrap();
            let (origin, published) = (stage.origin(node), stage.names.len() as u64);
            let acked = step.split_once("ack d").and_then(|(_, id)| stage.queue.holder(origin)?.held.get(&DeliveryId(id.parse().ok()?)));
            acked.inspect(|held| _ = live.remove(&held.message.id));
            stage.play(&step);
            live.extend((published..stage.names.len() as u64).map(MessageId));

            let queue = &stage.queue;
            prop_assert!(queue.messages().map(|message| message.id).eq(live.iter().copied()));
            prop_assert_eq!(queue.live_bytes(), 10 * live.len() as u64);
            prop_assert!(queue.ready.len() == 0 || !queue.consumers.any_waiting());
            prop_assert_eq!(&postcard::from_bytes::<Queue>(&postcard::to_stdvec(queue).unwrap()).unwrap(), queue);
        }
    }
}
