use bytes::Bytes;
use warren_machine::queue::{EnqueueOptions, Priorities, RequeueCount, Subscription};

use super::*;

const WORKER: ConsumerId = ConsumerId(1);
const ID: ConsumerId = ConsumerId(9);
const OPEN: LookaheadStatus = LookaheadStatus::Open {
    id: ID,
    last_ready: DeliveryId(1000),
    overtaken_by: Priorities { above: 4, has_none: false },
};

/// Stands in for the session, with one worker whose prefetch is 1.
struct Session {
    lookahead: Lookahead,
    now: Instant,
    next: u64,
    last_delivery: u64,
}

impl Session {
    /// Has the worker ack some deliveries, each after `pause`. It then holds one more.
    fn after_acks(pause: Duration) -> Self {
        let mut session = Self { lookahead: Lookahead::default(), now: Instant::now(), next: 0, last_delivery: 0 };
        session.submit(&Op::Subscribe(WORKER, Subscription { prefetch: 1, ..Subscription::default() }));
        session.report(LookaheadStatus::Available { consumers: 1 });
        session.deliver(WORKER, 1);
        for delivery in 1..=QUICK_STEPS_MIN {
            session.now += pause;
            session.submit(&ack(delivery.into()));
            session.deliver(WORKER, 1);
        }
        session
    }

    /// The worker holds delivery 9, and the lookahead has 10 to 13.
    fn with_lookahead() -> Self {
        let mut session = Self::after_acks(QUICK);
        assert_eq!(session.steps(), ["begin", "fill"]);
        session.report(OPEN);
        session.deliver(ID, 4);
        session
    }

    fn submit(&mut self, op: &Op) -> Option<LookaheadOp> {
        self.next += 1;
        self.lookahead.before_submit(op, self.next - 1, self.now)
    }

    fn report(&mut self, status: LookaheadStatus) {
        self.lookahead.on_report(status, self.next);
    }

    fn deliver(&mut self, to: ConsumerId, count: u64) {
        let ids = self.last_delivery + 1..=self.last_delivery + count;
        let delivery = |id| Delivery { id: DeliveryId(id), returns: RequeueCount::default(), bytes: Bytes::new() };
        self.lookahead.on_deliveries(to, ids.map(delivery).collect(), self.now);
        self.last_delivery += count;
    }

    fn steps(&mut self) -> Vec<String> {
        let mut steps = Vec::new();
        while let Some(step) = self.lookahead.next_step(self.now) {
            steps.push(match step {
                Step::Begin => {
                    self.lookahead.begin(ID);
                    "begin".to_owned()
                }
                Step::Submit(op) => {
                    self.submit(&Op::Lookahead(op));
                    if op == LookaheadOp::End(ID) { "end" } else { "fill" }.to_owned()
                }
                Step::HandOut(_, delivery) => format!("d{}", delivery.id.0),
            });
        }
        steps
    }

    fn steps_after(&mut self, op: &Op) -> Vec<String> {
        assert_eq!(self.submit(op), None);
        self.steps()
    }
}

fn ack(delivery: u64) -> Op {
    Op::Settle(vec![DeliveryId(delivery)], Settlement::Accept)
}

fn publish(priority: u8) -> Op {
    Op::Publish(vec![EnqueueOptions { priority: Some(priority), ..EnqueueOptions::default() }])
}

#[test]
fn a_slow_worker_gets_no_lookahead() {
    assert!(Session::after_acks(2 * QUICK).steps().is_empty());
}

#[test]
fn each_ack_is_answered_with_one_message_and_a_fill_follows_when_half_are_gone() {
    let mut session = Session::with_lookahead();
    assert!(session.steps().is_empty());
    assert_eq!(session.steps_after(&ack(9)), ["d10"]);
    assert!(session.steps_after(&ack(9)).is_empty());
    assert_eq!(session.steps_after(&ack(10)), ["d11", "fill"]);
}

#[test]
fn a_lookahead_ends_when_its_worker_pauses_or_the_queue_asks() {
    let mut session = Session::with_lookahead();
    session.now += PERIOD;
    session.lookahead.tick(ID, session.now);
    assert_eq!(session.steps(), ["end"]);

    let mut session = Session::with_lookahead();
    session.report(LookaheadStatus::Unavailable);
    assert_eq!(session.steps_after(&ack(9)), ["end"]);
}

#[test]
fn a_node_that_was_frozen_hands_out_nothing() {
    let mut session = Session::with_lookahead();
    session.now += VALID_FOR;
    assert!(session.lookahead.take_for_get(session.now).is_none());
    assert_eq!(session.steps_after(&ack(9)), ["end"]);
}

#[test]
fn the_nodes_own_operations_are_seen_by_its_next_delivery() {
    for op in [Op::Purge, Op::Settle(vec![DeliveryId(9)], Settlement::Requeue), Op::Prefetch(WORKER, 2)] {
        assert_eq!(Session::with_lookahead().submit(&op), Some(LookaheadOp::End(ID)));
    }
    let mut session = Session::with_lookahead();
    assert!(session.steps_after(&publish(4)).is_empty());
    assert_eq!(session.steps_after(&publish(5)), ["end"]);
}

#[test]
fn a_get_is_told_how_many_remain_and_waits_for_the_nodes_publishes() {
    let mut session = Session::with_lookahead();
    session.submit(&publish(4));
    assert!(session.lookahead.take_for_get(session.now).is_none());
    session.report(OPEN);
    let (delivery, remaining) = session.lookahead.take_for_get(session.now).unwrap();
    assert_eq!((delivery.id, remaining), (DeliveryId(10), 990));
}

#[test]
fn a_consumer_that_has_room_for_all_that_arrives_keeps_the_fills_coming() {
    let mut session = Session::with_lookahead();
    session.lookahead.consumers[0].room = 64;
    assert_eq!(session.steps(), ["d10", "d11", "d12", "d13", "fill"]);
    session.report(OPEN);
    session.deliver(ID, 1);
    assert_eq!(session.steps(), ["d14", "fill"]);
}
