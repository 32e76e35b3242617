//! Runs test scripts. Each line is one entry from node 1, or from the node that it names, and shows its effects.
//!
//! - `publish a:ttl=5,size=20` gives a message options: `ttl`, `at`, `delay`, `priority`, `key`, `size` and `head`.
//! - `at 6` moves the clock, and writes an entry only if the queue asks for one.
//! - `d1 c2 a'` is delivery 1, to consumer 2, of message `a`, which has been requeued once. `a*` is flagged as
//!   redelivered, with a requeue count of 0.
//! - `a Expired` has joined the outbox.
//! - `offer a:number=4 moved` is an offer from queue 1, and `move a b q2` sends messages to queue 2.
//! - `outage until 9` moves the clock, and writes an entry that says that there was no majority meanwhile.
//! - `ahead 7` writes an entry. It and all later entries say that the time of day is 7 ms behind their timestamps.
//! - `blocked chain=2`, `no-exchange` and `unblocked` write an entry. It and all later entries report that of the
//!   outbox.
//! - `fill c9 3 for=1` asks for a lookahead of three messages under the id 9, for one consumer. `take d2 c1` hands one
//!   to a consumer, `take d2 c1 get` to a get, and `end c9` gives the rest back.
//! - `poll` writes no entry. It shows the counts if the leader could answer with them.
//! - `answered` writes no entry. It says whether the node has been told of all its operations.
//! - `list ready` writes no entry. It pages through a part, two messages at a time.

use std::collections::BTreeMap;
use std::fmt::Write;

use expect_test::Expect;
use itertools::Itertools;

use crate::queue::*;
use crate::session::{Batch, Entry};
use crate::{Boot, ConsumerId, DeliveryId, MessageId, NodeId, Origin, QueueId, Timestamp, Version};

/// A queue, with the leader and the nodes that send it operations.
#[derive(Default)]
pub(super) struct Runner {
    pub(super) queue: Queue,
    pub(super) names: Vec<String>,
    now: Timestamp,
    ahead_ms: u64,
    pub(super) blockage: Option<Blockage>,
    /// The version of the entries.
    pub(super) version: Version,
    nodes: BTreeMap<u64, SessionState>,
    last_outbox_number: u64,
}

#[derive(Default)]
struct SessionState {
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

    /// The words that are messages, with their options.
    fn messages(self) -> impl Iterator<Item = &'a str> {
        self.0.split_whitespace().filter(|&word| word != "moved" && Words(word).numbers().is_empty())
    }

    fn option<T: std::str::FromStr>(self, name: &str) -> Option<T> {
        self.all().find_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    }

    fn options(self) -> EnqueueOptions {
        EnqueueOptions {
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

impl Runner {
    pub(super) fn new(kind: Kind, settings: Settings) -> Self {
        let mut queue = Queue { kind, ..Queue::default() };
        queue.configure(settings);
        Self { queue, version: Version::LATEST, ..Self::default() }
    }

    pub(super) fn origin(&mut self, node: u64) -> Origin {
        Origin { node: NodeId(node), boot: Boot(self.nodes.entry(node).or_default().boot) }
    }

    pub(super) fn play(&mut self, line: &str) -> String {
        let (node, line) = line.split_once(": ").map_or((1, line), |(node, rest)| (node[1..].parse().unwrap(), rest));
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let numbers = Words(rest).numbers();
        let session = self.nodes.entry(node).or_default();
        let brings = ["publish", "commit", "skip", "offer"].contains(&verb);
        let bodies: Vec<String> = Words(rest).messages().filter(|_| brings).map(str::to_owned).collect();
        let options: Vec<_> = bodies.iter().map(|body| Words(body).options()).collect();
        let (number, op, bodies) = match verb {
            "at" => return self.advance(Timestamp(numbers[0])),
            "outage" => {
                self.now = Timestamp(numbers[0]);
                return self.apply_leader_ops(vec![LeaderOp::Outage { ended_at: self.now }]);
            }
            "ahead" => {
                self.ahead_ms = numbers[0];
                return self.apply_leader_ops(Vec::new());
            }
            "blocked" | "no-exchange" | "unblocked" => {
                let waiting = Blockage::Waiting { chain: Words(rest).option("chain").unwrap_or(0) };
                self.blockage = match verb {
                    "blocked" => Some(waiting),
                    "no-exchange" => Some(Blockage::NoExchange),
                    _ => None,
                };
                return self.apply_leader_ops(Vec::new());
            }
            "durable" => return self.apply_leader_ops(vec![LeaderOp::MarkDurable]),
            "retire" => return self.apply_leader_ops(vec![LeaderOp::Retire]),
            "route" | "handed" | "recall" | "revise" => {
                return self.apply_leader_ops(vec![self.parse_leader_op(verb, Words(rest))]);
            }
            "list" => return self.list(rest),
            "poll" => {
                let counts = self.queue.counts_without_entry(NodeId(node), self.now);
                return counts.map_or("needs an entry".to_owned(), |counts| self.describe(&Outcome::Counts(counts)));
            }
            "answered" => {
                let next = session.next;
                let origin = self.origin(node);
                return (self.queue.finished_below(origin) == next).to_string();
            }
            "offer" => {
                let items = bodies.iter().map(|body| Words(body).option("number").unwrap()).zip(options).collect();
                let offer = Offer { source: QueueId(1), catalog_index: 0, moved: Words(rest).has("moved"), items };
                (session.next, Op::Offer(offer), bodies)
            }
            "restart" => {
                *session = SessionState { boot: session.boot + 1, ..SessionState::default() };
                (0, Op::Inspect, bodies)
            }
            "resend" => session.last.clone().unwrap(),
            "skip" => (session.next + 1, Op::Publish(options), bodies),
            "publish" => (session.next, Op::Publish(options), bodies),
            "commit" => {
                let acks = numbers.into_iter().map(|id| (DeliveryId(id), Settlement::Accept));
                (session.next, Op::Commit(acks.collect(), options), bodies)
            }
            _ => (session.next, self.parse(verb, Words(rest)), bodies),
        };
        self.submit(node, number, op, bodies)
    }

    /// Plays an operation that scripts have no word for.
    pub(super) fn perform(&mut self, op: Op, bodies: &[&str]) -> String {
        let number = self.nodes.entry(1).or_default().next;
        self.submit(1, number, op, bodies.iter().map(ToString::to_string).collect())
    }

    pub(super) fn apply(&mut self, mut entry: Entry<Op, LeaderOp>, bodies: impl Iterator<Item = (MessageId, u32)>) {
        if self.ahead_ms > 0 {
            entry.leader_ops.push(LeaderOp::TimeOfDay(Timestamp(entry.stamp.0 - self.ahead_ms)));
        }
        entry.leader_ops.extend(self.blockage.map(LeaderOp::Blocked));
        self.queue.apply(entry, bodies);
    }

    pub(super) fn apply_leader_ops(&mut self, leader_ops: Vec<LeaderOp>) -> String {
        self.apply(
            Entry { version: self.version, stamp: self.now, leader_ops, batches: Vec::new() },
            std::iter::empty(),
        );
        self.effects(None)
    }

    fn advance(&mut self, now: Timestamp) -> String {
        self.now = now;
        if self.queue.next_deadline().is_some_and(|due| due <= now) {
            self.apply_leader_ops(Vec::new())
        } else {
            "idle".to_owned()
        }
    }

    fn submit(&mut self, node: u64, number: u64, op: Op, bodies: Vec<String>) -> String {
        let origin = self.origin(node);
        let ids = (self.names.len() as u64..).map(MessageId);
        let batches = vec![Batch { origin, first: number, seen: number, ops: vec![op.clone()] }];
        let sizes = bodies.iter().map(|body| Words(body).size());
        self.apply(Entry { version: self.version, stamp: self.now, leader_ops: Vec::new(), batches }, ids.zip(sizes));
        self.names.extend(bodies.iter().filter_map(|body| Words(body).all().next().map(str::to_owned)));
        let progress = self.queue.sessions.progress(origin).unwrap();
        let outcome = progress.outcomes.iter().find(|(of, _)| *of == number).map(|(_, it)| self.describe(it));
        let session = self.nodes.get_mut(&node).unwrap();
        (session.next, session.last) = (progress.next, Some((number, op, bodies)));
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
            "abandon" => Op::Abandon { consumer: consumer(), passed_on: DeliveryId(numbers[1]) },
            "pause" => Op::Pause { consumer: consumer(), passed_on: DeliveryId(numbers[1]) },
            "get" => Op::Get(consumer()),
            "fill" => Op::Lookahead(LookaheadOp::Fill {
                id: consumer(),
                messages: numbers[1].try_into().unwrap(),
                consumers: words.option("for").unwrap_or(0),
            }),
            "take" => {
                let taker = if words.has("get") { Taker::Get } else { Taker::Consumer };
                Op::Lookahead(LookaheadOp::Take(DeliveryId(numbers[0]), taker(ConsumerId(numbers[1]))))
            }
            "end" => Op::Lookahead(LookaheadOp::End(consumer())),
            "inspect" => Op::Inspect,
            "purge" => Op::Purge,
            "move" => {
                let messages = words.messages().map(|name| self.id(name)).collect();
                Op::Move { messages, target: QueueId(numbers[0]), replay: false }
            }
            "delete" => Op::Delete(words.messages().map(|name| self.id(name)).collect()),
            "revoke" => {
                let wait = |word| (Timestamp(Words(word).option("at").unwrap()), self.id(word));
                Op::Revoke(words.messages().map(wait).collect())
            }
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

    fn parse_leader_op(&self, verb: &str, words: Words<'_>) -> LeaderOp {
        let numbers = words.numbers();
        match verb {
            "route" => route(vec![(numbers[0], numbers[1..].iter().copied().map(QueueId).collect())]),
            "handed" => LeaderOp::HandedOff { target: QueueId(numbers[0]), through: numbers[1] },
            "recall" => LeaderOp::Recall { target: QueueId(numbers[0]), through: numbers[1] },
            _ => {
                let settings = Settings { length_max: words.option("limit"), ..self.queue.settings.clone() };
                LeaderOp::Configure { revision: numbers[0], settings: Box::new(settings) }
            }
        }
    }

    /// A name that has never been published stands for an id that no message has.
    fn id(&self, word: &str) -> MessageId {
        let name = Words(word).all().next();
        MessageId(self.names.iter().position(|it| Some(it.as_str()) == name).map_or(u64::MAX, |at| at as u64))
    }

    fn name(&self, id: MessageId) -> &str {
        &self.names[usize::try_from(id.0).unwrap()]
    }

    fn list(&self, part: &str) -> String {
        let parts = [Part::Ready, Part::Unacked, Part::Delayed, Part::Waiting];
        let part = parts.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(part)).unwrap();
        let mut listed = Vec::new();
        let mut from = Some(Position::default());
        while let Some(position) = from {
            let mut rest = self.queue.list(part, position, self.queue.newest());
            listed.extend(rest.by_ref().take(2).map(|Listed { message, place }| {
                let name = format!("{}{}", self.name(message.stored.id), marks(message.returns));
                match place {
                    Location::Ready | Location::Waiting(_, None) => name,
                    Location::Unacked(_, delivery) => format!("d{} {name}", delivery.0),
                    Location::Delayed(due) => format!("{name} at {}", due.0),
                    Location::Waiting(_, Some(target)) => format!("{name} for q{}", target.0),
                }
            }));
            from = rest.next().map(|next| next.position());
        }
        format!("[{}]", listed.join(", "))
    }

    fn effects(&mut self, outcome: Option<String>) -> String {
        let name = |stored: Stored| &self.names[usize::try_from(stored.id.0).unwrap()];
        let mut effects = Vec::new();
        for (&node, session) in &mut self.nodes {
            let origin = Origin { node: NodeId(node), boot: Boot(session.boot) };
            let Some(holder) = self.queue.holder(origin) else { continue };
            effects.extend(holder.timed_out.keys().skip(session.timed_out).map(|id| format!("c{} timed out", id.0)));
            for (id, UnackedDelivery { consumer, message, .. }) in self.queue.unacked_after(origin, session.received) {
                let returns = marks(message.returns);
                effects.push(format!("d{} c{} {}{returns}", id.0, consumer.0, name(message.stored)));
            }
            (session.received, session.timed_out) = (holder.last_delivery, holder.timed_out.len());
        }
        for item in self.queue.outbox.unrouted(self.last_outbox_number) {
            effects.push(format!("{} {:?}", name(item.stored), item.reason));
            self.last_outbox_number = item.number;
        }
        effects.extend(outcome);
        if effects.is_empty() { "nothing".to_owned() } else { effects.join(", ") }
    }

    fn describe(&self, outcome: &Outcome) -> String {
        match outcome {
            Outcome::Paused(last) => format!("void up to d{}", last.0),
            Outcome::Found(ids) => format!("found [{}]", ids.iter().map(|&id| self.name(id)).join(", ")),
            Outcome::Stale => "some were stale".to_owned(),
            Outcome::Refused(refusal) => refusal.to_string(),
            Outcome::Overflowed(places) => format!("refused {places:?}"),
            Outcome::Receipt(Receipt { through, room: Room::ENDLESS }) => format!("took through {through}"),
            Outcome::Receipt(Receipt { through, room }) => {
                format!("took through {through}, room for {}", room.messages)
            }
            Outcome::Counts(Counts { ready, consumers, delayed: 0, .. }) => format!("{ready} ready for {consumers}"),
            Outcome::Counts(Counts { ready, delayed, .. }) => format!("{ready} ready and {delayed} delayed"),
        }
    }
}

fn marks(returns: RequeueCount) -> String {
    match returns.count() {
        0 if returns.is_flagged() => "*".to_owned(),
        count => "'".repeat(count as usize),
    }
}

pub(super) fn check_on(kind: Kind, settings: Settings, script: &Expect) {
    let mut runner = Runner::new(kind, settings);
    let steps: Vec<_> = script.data().lines().filter_map(|line| Some(line.split_once("=>")?.0.trim())).collect();
    let width = steps.iter().map(|step| step.len()).fold(22, usize::max);
    let mut actual = String::new();
    for step in steps {
        writeln!(actual, "{step:width$} => {}", runner.play(step)).unwrap();
    }
    script.assert_eq(&actual);
}

pub(super) fn check_with(settings: Settings, script: &Expect) {
    check_on(Kind::Plain, settings, script);
}

/// Runs a script on a queue whose only setting is a dead-letter exchange.
pub(super) fn check(script: &Expect) {
    check_with(with_dead_letters(), script);
}

/// Settings with somewhere for dead letters to go, so that scripts show them.
pub(super) fn with_dead_letters() -> Settings {
    Settings { dead_letters: Some(DeadLetters::default()), ..Settings::default() }
}

/// Routes outbox items by the address in [`with_dead_letters`].
pub(super) fn route(routes: Vec<(u64, Vec<QueueId>)>) -> LeaderOp {
    LeaderOp::Route { address: DeadLetters::default(), routes }
}
