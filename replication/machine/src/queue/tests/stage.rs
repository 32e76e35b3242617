//! Plays scripts. Each line is one entry from node 1, or from the node that it names, and shows its effects.
//!
//! - `publish a:ttl=5,size=20` gives a message terms: `ttl`, `at`, `delay`, `priority`, `key`, `size` and `head`.
//! - `at 6` moves the clock, and writes an entry only if the queue asks for one.
//! - `d1 c2 a'` is delivery 1, to consumer 2, of message `a`, which has been returned once.
//! - `a Expired` has joined the outbox.

use std::collections::BTreeMap;
use std::fmt::Write;

use expect_test::Expect;

use crate::queue::*;
use crate::session::{Batch, Entry};
use crate::{Boot, ConsumerId, DeliveryId, MessageId, NodeId, Origin, Timestamp};

/// The nodes around a queue, as far as the queue can tell.
#[derive(Default)]
pub(super) struct Stage {
    pub(super) queue: Queue,
    pub(super) names: Vec<String>,
    now: Timestamp,
    nodes: BTreeMap<u64, Caller>,
    last_departure: u64,
}

#[derive(Default)]
struct Caller {
    boot: u64,
    next: u64,
    received: DeliveryId,
    timed_out: usize,
    last: Option<(u64, Op, Vec<String>)>,
}

/// A script's line without its node, or one message of it.
#[derive(Clone, Copy)]
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn all(self) -> impl Iterator<Item = &'a str> {
        self.0.split([' ', ':', ','])
    }

    fn has(self, flag: &str) -> bool {
        self.all().any(|word| word == flag)
    }

    /// The words that are numbers, such as `3`, `c3` or `d3`.
    fn numbers(self) -> Vec<u64> {
        self.all().filter_map(|word| word.trim_start_matches(['c', 'd', 'n', 'q']).parse().ok()).collect()
    }

    fn option<T: std::str::FromStr>(self, name: &str) -> Option<T> {
        self.all().find_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    }

    fn terms(self) -> Terms {
        Terms {
            priority: self.option("priority"),
            ttl_ms: self.option("ttl"),
            not_before: self.option("at").map(Timestamp),
            delay_ms: self.option("delay"),
            key: self.option::<String>("key").map(|key| Fingerprint::of(key.as_bytes())),
            head_bytes: self.option("head").unwrap_or(0),
        }
    }

    fn size(self) -> u32 {
        let usual = if self.0.starts_with("big") { u32::try_from(CREDIT_BYTES / 2).unwrap() } else { 10 };
        self.option("size").unwrap_or(usual)
    }
}

impl Stage {
    pub(super) fn new(kind: Kind, settings: Settings) -> Self {
        let mut queue = Queue { kind, ..Queue::default() };
        queue.configure(settings);
        Self { queue, ..Self::default() }
    }

    pub(super) fn origin(&mut self, node: u64) -> Origin {
        Origin { node: NodeId(node), boot: Boot(self.nodes.entry(node).or_default().boot) }
    }

    pub(super) fn play(&mut self, line: &str) -> String {
        let (node, line) = line.split_once(": ").map_or((1, line), |(node, rest)| (node[1..].parse().unwrap(), rest));
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let (numbers, caller) = (Words(rest).numbers(), self.nodes.entry(node).or_default());
        let messages = || rest.split(' ').filter(|word| Words(word).numbers().is_empty()).map(str::to_owned).collect();
        let bodies: Vec<String> = if ["publish", "commit", "skip"].contains(&verb) { messages() } else { Vec::new() };
        let terms = bodies.iter().map(|body| Words(body).terms()).collect();
        let (number, op, bodies) = match verb {
            "at" => return self.advance(Timestamp(numbers[0])),
            "retire" => return self.lead(vec![Step::Retire]),
            "restart" => {
                *caller = Caller { boot: caller.boot + 1, ..Caller::default() };
                (0, Op::Inspect, bodies)
            }
            "resend" => caller.last.clone().unwrap(),
            "skip" => (caller.next + 1, Op::Publish(terms), bodies),
            "publish" => (caller.next, Op::Publish(terms), bodies),
            "commit" => {
                let acks = numbers.into_iter().map(|id| (DeliveryId(id), Settlement::Accept));
                (caller.next, Op::Commit(acks.collect(), terms), bodies)
            }
            _ => (caller.next, self.parse(verb, Words(rest)), bodies),
        };
        self.submit(node, number, op, bodies)
    }

    /// Plays an operation that scripts have no word for.
    pub(super) fn perform(&mut self, op: Op, bodies: &[&str]) -> String {
        let number = self.nodes.entry(1).or_default().next;
        self.submit(1, number, op, bodies.iter().map(ToString::to_string).collect())
    }

    pub(super) fn lead(&mut self, steps: Vec<Step>) -> String {
        self.queue.apply(Entry { stamp: self.now, steps, batches: Vec::new() }, std::iter::empty());
        self.effects(None)
    }

    fn advance(&mut self, now: Timestamp) -> String {
        self.now = now;
        if self.queue.next_deadline().is_some_and(|due| due <= now) { self.lead(Vec::new()) } else { "idle".to_owned() }
    }

    fn submit(&mut self, node: u64, number: u64, op: Op, bodies: Vec<String>) -> String {
        let (origin, ids) = (self.origin(node), (self.names.len() as u64..).map(MessageId));
        let batches = vec![Batch { origin, first: number, seen: number, ops: vec![op.clone()] }];
        let sizes = bodies.iter().map(|body| Words(body).size());
        self.queue.apply(Entry { stamp: self.now, steps: Vec::new(), batches }, ids.zip(sizes));
        self.names.extend(bodies.iter().filter_map(|body| Words(body).all().next().map(str::to_owned)));
        let (caller, progress) = (self.nodes.get_mut(&node).unwrap(), self.queue.sessions.progress(origin).unwrap());
        let outcome = progress.outcomes.iter().find(|(of, _)| *of == number).map(|(_, outcome)| describe(outcome));
        (caller.next, caller.last) = (progress.next, Some((number, op, bodies)));
        self.effects(outcome)
    }

    fn parse(&mut self, verb: &str, words: Words<'_>) -> Op {
        let numbers = words.numbers();
        let consumer = || ConsumerId(numbers[0]);
        let settle = |how| Op::Settle(numbers.iter().copied().map(DeliveryId).collect(), how);
        let cancel = |requeue| Op::Cancel { consumer: consumer(), passed_on: DeliveryId(numbers[1]), requeue };
        let usual_timeout = if words.has("patient") { Timeout::Never } else { Timeout::OfQueue };
        let subscription = || Subscription {
            prefetch: numbers[1].try_into().unwrap(),
            exclusive: words.has("alone"),
            priority: words.option("priority").unwrap_or(0),
            timeout: words.option("timeout").map_or(usual_timeout, Timeout::AfterMs),
        };
        match verb {
            "subscribe" => Op::Subscribe(consumer(), subscription()),
            "prefetch" => Op::Prefetch(consumer(), subscription().prefetch),
            "credit" => Op::Credit(consumer(), cost(CREDIT_BYTES / 2)),
            "ack" => settle(Settlement::Accept),
            "reject" => settle(Settlement::Reject),
            "requeue" => settle(Settlement::Requeue),
            "fail" => settle(Settlement::Fail),
            "cancel" => cancel(false),
            "close" => cancel(true),
            "get" => Op::Get(consumer()),
            "inspect" => Op::Inspect,
            "purge" => Op::Purge,
            "limit" => {
                Op::Configure(Box::new(Settings { length_max: Some(numbers[0]), ..self.queue.settings.clone() }))
            }
            "seal" => Op::Seal { if_empty: words.has("if-empty"), if_unused: words.has("if-unused") },
            "evict" => {
                let origin = self.origin(numbers[0]);
                Op::Evict { origin, next: self.nodes[&numbers[0]].next - u64::from(words.has("late")) }
            }
            other => panic!("no such step: {other}"),
        }
    }

    fn effects(&mut self, outcome: Option<String>) -> String {
        let name = |stored: Stored| &self.names[usize::try_from(stored.id.0).unwrap()];
        let mut effects = Vec::new();
        for (&node, caller) in &mut self.nodes {
            let Some(holder) = self.queue.holder(Origin { node: NodeId(node), boot: Boot(caller.boot) }) else {
                continue;
            };
            effects.extend(holder.timed_out.keys().skip(caller.timed_out).map(|id| format!("c{} timed out", id.0)));
            for (id, Held { consumer, message, .. }) in holder.held_after(caller.received) {
                let returns = "'".repeat(message.returns as usize);
                effects.push(format!("d{} c{} {}{returns}", id.0, consumer.0, name(message.stored)));
            }
            (caller.received, caller.timed_out) = (holder.last_delivery, holder.timed_out.len());
        }
        for item in self.queue.outbox.unrouted(self.last_departure) {
            effects.push(format!("{} {:?}", name(item.stored), item.reason));
            self.last_departure = item.number;
        }
        effects.extend(outcome);
        if effects.is_empty() { "nothing".to_owned() } else { effects.join(", ") }
    }
}

fn describe(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Refused(refusal) => refusal.to_string(),
        Outcome::Overflowed(places) => format!("refused {places:?}"),
        Outcome::Receipt(Receipt { through, room: Room::ENDLESS }) => format!("took through {through}"),
        Outcome::Receipt(Receipt { through, room }) => format!("took through {through}, room for {}", room.messages),
        Outcome::Counts(Counts { ready, consumers, delayed: 0, .. }) => format!("{ready} ready for {consumers}"),
        Outcome::Counts(Counts { ready, delayed, .. }) => format!("{ready} ready and {delayed} delayed"),
    }
}

pub(super) fn check_on(kind: Kind, settings: Settings, script: &Expect) {
    let mut stage = Stage::new(kind, settings);
    let steps: Vec<_> = script.data().lines().filter_map(|line| Some(line.split_once("=>")?.0.trim())).collect();
    let (width, mut actual) = (steps.iter().map(|step| step.len()).fold(22, usize::max), String::new());
    for step in steps {
        writeln!(actual, "{step:width$} => {}", stage.play(step)).unwrap();
    }
    script.assert_eq(&actual);
}

pub(super) fn check_with(settings: Settings, script: &Expect) {
    check_on(Kind::Lasting, settings, script);
}

/// On a queue that is plain but for having dead letters.
pub(super) fn check(script: &Expect) {
    check_with(mourning(), script);
}

/// Settings with somewhere for dead letters to go, so that scripts show them.
pub(super) fn mourning() -> Settings {
    Settings { dead_letters: Some(DeadLetters::default()), ..Settings::default() }
}
