//! Every operation at one size and at ten times that. Work is counted in [steps](crate::queue::work_counter) and
//! allocated bytes, so a scan or a copy of a large collection shows on any machine.

use std::hint::black_box;

use super::script::{route, with_dead_letters};
use crate::queue::entry_context::DELIVERIES_PER_ENTRY_MAX;
use crate::queue::work_counter::COUNTED;
use crate::queue::*;
use crate::session::{Batch, Entry};
use crate::{Boot, ConsumerId, DeliveryId, MessageId, NodeId, Origin, QueueId, Timestamp, Version};

/// This many allocated bytes count as one step. A copy of a chunk is then cheap, and a copy of a whole collection is
/// not.
const STEP_BYTES: u64 = 256;
const ORIGIN: Origin = Origin { node: NodeId(1), boot: Boot(1) };
const TARGET: QueueId = QueueId(2);
const FAR: u64 = 1 << 40;

/// A queue with one node, and the work that its entries have taken.
#[derive(Clone, Default)]
struct Bench {
    queue: Queue,
    now: Timestamp,
    blockage: Option<Blockage>,
    next_body: u64,
    total_work: u64,
    longest_entry: u64,
}

fn work_of(job: impl FnOnce()) -> u64 {
    let before = COUNTED.get();
    let bytes = allocation_counter::measure(job).bytes_total;
    COUNTED.get() - before + bytes / STEP_BYTES
}

impl Bench {
    fn new(settings: Settings) -> Self {
        let mut bench = Self::default();
        bench.queue.configure(settings);
        bench
    }

    /// Applies an entry, and asks all that a leader asks after each.
    fn apply(&mut self, mut leader_ops: Vec<LeaderOp>, ops: Vec<Op>) {
        leader_ops.extend(self.blockage.map(LeaderOp::Blocked));
        let ids = self.next_body..self.next_body + ops.iter().map(Op::bodies).sum::<usize>() as u64;
        self.next_body = ids.end;
        let first = self.queue.sessions.next_of(ORIGIN.node).unwrap_or(0);
        let batches = vec![Batch { origin: ORIGIN, first, seen: first, ops }];
        let entry = Entry { version: Version::LATEST, stamp: self.now, leader_ops, batches };
        let queue = &mut self.queue;
        let work = work_of(|| {
            queue.apply(entry, ids.map(|id| (MessageId(id), 10)));
            black_box((queue.stats(), queue.counts(), queue.next_deadline(), queue.depends_on_blockage()));
            black_box((queue.progress(ORIGIN), queue.is_used_by(ORIGIN.node), queue.conflicting_consumers(true)));
            black_box(queue.unacked_after(ORIGIN, DeliveryId(0)).next());
        });
        self.total_work += work;
        self.longest_entry = self.longest_entry.max(work);
    }

    /// Applies one entry, and all those that the queue then asks for.
    fn run(&mut self, leader_ops: Vec<LeaderOp>, ops: Vec<Op>) {
        self.apply(leader_ops, ops);
        while self.queue.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.apply(Vec::new(), Vec::new());
        }
    }

    fn perform(&mut self, ops: impl IntoIterator<Item = Op>) {
        self.run(Vec::new(), ops.into_iter().collect());
    }

    fn publish(&mut self, count: u64, options: impl Fn(u64) -> EnqueueOptions) {
        self.perform([Op::Publish((0..count).map(options).collect())]);
    }

    fn subscribe(&mut self, count: u64, prefetch: u32) {
        self.perform(
            (0..count).map(|id| Op::Subscribe(ConsumerId(id), Subscription { prefetch, ..Subscription::default() })),
        );
    }

    fn pass_time(&mut self) {
        self.now = Timestamp(2 * FAR);
        self.perform([]);
    }

    fn revise(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = Box::new(self.queue.settings.clone());
        change(&mut settings);
        self.run(vec![LeaderOp::Configure { revision: self.queue.revision + 1, settings }], Vec::new());
    }

    fn evict(&mut self) {
        self.perform([Op::Evict { origin: ORIGIN, next: self.queue.finished_below(ORIGIN) }]);
    }

    /// Runs a job on a copy of the queue, and returns the copy with only that job's work counted.
    fn measure(&self, job: impl FnOnce(&mut Self)) -> Self {
        let mut copy = Self { total_work: 0, longest_entry: 0, ..self.clone() };
        job(&mut copy);
        copy
    }
}

fn plain(_: u64) -> EnqueueOptions {
    EnqueueOptions::default()
}

fn close(consumer: u64) -> Op {
    Op::Cancel { consumer: ConsumerId(consumer), passed_on: DeliveryId(u64::MAX), requeue: true }
}

fn keyed(n: u64, options: EnqueueOptions) -> EnqueueOptions {
    EnqueueOptions { key: Some(Fingerprint::of(&n.to_le_bytes())), ..options }
}

/// A queue with `size` each of consumers, sources, and unacked, ready, delayed, unrouted and routed messages. Message
/// `n` is delivery `n + 1` to consumer `n`, and the messages from `size` on are ready.
fn large_queue(size: u64) -> Bench {
    let deduplication = Some(Deduplication::default());
    let mut bench =
        Bench::new(Settings { deduplication, consumer_timeout_ms: Some(FAR), priority_max: 3, ..with_dead_letters() });
    bench.subscribe(size, 1);
    bench.publish(size, |n| keyed(n, EnqueueOptions::default()));
    bench.publish(size, |n| {
        keyed(size + n, EnqueueOptions { ttl_ms: Some(FAR), priority: Some(u8::from(n % 2 == 0)), ..plain(n) })
    });
    bench.publish(size, |n| EnqueueOptions { not_before: Some(Timestamp(FAR)), ..plain(n) });
    bench.publish(2 * size, |n| EnqueueOptions { ttl_ms: Some(0), ..plain(n) });
    bench.run(vec![route((1..=size).map(|number| (number, vec![TARGET, QueueId(3)])).collect())], Vec::new());
    bench.perform((0..size).map(|source| offer(source, 1)));
    bench
}

fn offer(source: u64, number: u64) -> Op {
    Op::Offer(Offer { source: QueueId(source), catalog_index: 0, moved: false, items: vec![(number, plain(0))] })
}

/// Some operations on a queue. The number is the queue's size.
type Job = fn(&mut Bench, u64);

/// `factor` is how much more work ten times the size may take.
fn check_growth(build: fn(u64) -> Bench, factor: u64, jobs: &[(&str, Job)]) {
    let benches = [500, 5000].map(|size| (build(size), size));
    for (name, job) in jobs {
        let [small, large] = benches.each_ref().map(|(bench, size)| bench.measure(|it| job(it, *size)).total_work);
        assert!(large <= factor * small, "{name}: {small} steps, and {large} at ten times the size");
    }
}

#[test]
fn a_small_operation_takes_no_longer_on_a_large_queue() {
    fn settle(bench: &mut Bench, size: u64, how: Settlement) {
        bench.perform([Op::Settle(vec![DeliveryId(size / 2)], how)]);
    }
    check_growth(
        large_queue,
        3,
        &[
            ("nothing", |bench, _| bench.perform([])),
            ("inspect", |bench, _| bench.perform([Op::Inspect])),
            ("publish", |bench, _| bench.publish(1, |_| keyed(FAR, EnqueueOptions::default()))),
            ("offer", |bench, size| bench.perform([offer(size / 2, 2)])),
            ("ack", |bench, size| settle(bench, size, Settlement::Accept)),
            ("reject", |bench, size| settle(bench, size, Settlement::Reject)),
            ("requeue", |bench, size| settle(bench, size, Settlement::Requeue)),
            ("subscribe", |bench, _| {
                bench
                    .perform([Op::Subscribe(ConsumerId(FAR), Subscription { prefetch: 1, ..Subscription::default() })]);
            }),
            ("credit", |bench, size| bench.perform([Op::Credit(ConsumerId(size / 2), 1)])),
            ("prefetch", |bench, size| bench.perform([Op::Prefetch(ConsumerId(size / 2), 2)])),
            ("close", |bench, size| bench.perform([close(size - 1)])),
            ("pause", |bench, size| {
                bench.perform([Op::Pause { consumer: ConsumerId(size - 1), passed_on: DeliveryId(0) }]);
            }),
            ("get and put back", |bench, _| bench.perform([Op::Get(ConsumerId(FAR)), close(FAR)])),
            ("move", |bench, size| {
                bench.perform([Op::Move { messages: vec![MessageId(size * 3 / 2)], target: TARGET, replay: false }]);
            }),
            ("revoke", |bench, size| bench.perform([Op::Revoke(vec![(Timestamp(FAR), MessageId(size * 5 / 2))])])),
            ("route", |bench, size| bench.run(vec![route(vec![(size * 3 / 2, vec![TARGET])])], Vec::new())),
            ("handed", |bench, size| {
                bench.run(vec![LeaderOp::HandedOff { target: TARGET, through: 2 * size + 1 }], Vec::new());
            }),
            ("recall", |bench, size| {
                bench.run(vec![LeaderOp::Recall { target: TARGET, through: 2 * size + 1 }], Vec::new());
            }),
            ("a policy", |bench, _| bench.revise(|settings| settings.message_ttl_ms = Some(5))),
            ("a refused commit", |bench, _| {
                bench.revise(|settings| (settings.length_max, settings.overflow) = (Some(1), Overflow::Refuse));
                bench.perform([Op::Commit(vec![(DeliveryId(1), Settlement::Accept)], vec![plain(0)])]);
            }),
            ("the copy for a checkpoint", |bench, _| {
                bench.perform([]);
                bench.total_work += work_of(|| drop(black_box(bench.queue.clone())));
            }),
            ("a page from the middle of each part", |bench, size| {
                let middles = [
                    (Part::Ready, Position(254, size * 3 / 2)),
                    (Part::Unacked, Position(1, size / 2)),
                    (Part::Delayed, Position(FAR, size * 5 / 2)),
                    (Part::Waiting, Position(TARGET.0, size * 5 / 2)),
                ];
                for (part, from) in middles {
                    let queue = &bench.queue;
                    bench.total_work +=
                        work_of(|| assert_eq!(queue.list(part, from, queue.newest()).take(9).count(), 9));
                }
            }),
            ("delete", |bench, _| bench.perform([Op::Seal { if_empty: false, if_unused: false }])),
        ],
    );
}

#[test]
fn a_large_job_takes_work_in_proportion() {
    check_growth(
        large_queue,
        13,
        &[
            ("all consumers leave", |bench, size| bench.perform((0..size).rev().map(close))),
            ("their node is timed out", |bench, _| bench.evict()),
            ("all deadlines pass", |bench, _| bench.pass_time()),
            ("a lower limit", |bench, _| bench.revise(|settings| settings.length_max = Some(1))),
            ("purge after purge", |bench, size| {
                bench.blockage = Some(Blockage::NoExchange);
                bench.perform((0..size).map(|_| Op::Purge));
            }),
            ("a checkpoint", |bench, _| {
                let queue = &bench.queue;
                bench.total_work += work_of(|| {
                    black_box(queue.messages().count());
                    black_box(postcard::from_bytes::<Queue>(&postcard::to_stdvec(queue).unwrap()).unwrap());
                });
            }),
        ],
    );
}

#[test]
fn standbys_that_leave_together_do_not_pass_the_backlog_from_one_to_the_next() {
    let build = |size| {
        let mut bench = Bench::new(Settings { single_active_consumer: true, ..Settings::default() });
        bench.subscribe(size / 10, 0);
        bench.publish(size, plain);
        bench
    };
    check_growth(build, 13, &[("all leave", |bench, size| bench.perform((0..size / 10).map(close)))]);
}

#[test]
fn gets_do_not_each_search_through_a_mass_expiry() {
    let mut bench = Bench::new(Settings::default());
    bench.publish(10_000, |n| EnqueueOptions { ttl_ms: Some(1), ..plain(n) });
    bench.now = Timestamp(9);
    let [few, many] =
        [10, 100].map(|gets| bench.measure(|it| it.perform(vec![Op::Get(ConsumerId(1)); gets])).total_work);
    assert!(many < few * 11 / 10, "{few} and {many} steps");
}

#[test]
fn the_longest_entry_of_a_large_job_does_not_grow_with_it() {
    let build = |size| {
        let mut bench = Bench::new(Settings { consumer_timeout_ms: Some(FAR), ..with_dead_letters() });
        bench.subscribe(1, u32::try_from(size).unwrap());
        bench.publish(size, plain);
        bench.publish(size, |n| EnqueueOptions { ttl_ms: Some(FAR), ..plain(n) });
        bench.publish(size, |n| EnqueueOptions { ttl_ms: Some(0), ..plain(n) });
        bench
    };
    let jobs: [(&str, Job); 7] = [
        ("a close", |bench, _| bench.perform([close(0)])),
        ("a pause", |bench, _| bench.perform([Op::Pause { consumer: ConsumerId(0), passed_on: DeliveryId(0) }])),
        ("an eviction", |bench, _| bench.evict()),
        ("a time-out and a mass expiry", |bench, _| bench.pass_time()),
        ("a new consumer", |bench, _| bench.perform([Op::Subscribe(ConsumerId(1), Subscription::default())])),
        ("a lower limit", |bench, _| bench.revise(|settings| settings.length_max = Some(1))),
        ("a purge", |bench, _| {
            bench.blockage = Some(Blockage::Waiting { chain: 0 });
            bench.perform([Op::Purge]);
        }),
    ];
    let benches = [DELIVERIES_PER_ENTRY_MAX, 3 * DELIVERIES_PER_ENTRY_MAX].map(|size| (build(size), size));
    for (name, job) in jobs {
        let [small, large] = benches.each_ref().map(|(bench, size)| bench.measure(|it| job(it, *size)).longest_entry);
        assert!(large <= small * 2, "{name}: {small} steps, and {large} at three times the size");
    }
}
