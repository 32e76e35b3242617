//! A queue that has lost committed entries, among nodes that remember them.

use super::script::{Runner, with_dead_letters};
use crate::queue::{Kind, LeaderOp};

const FLOOR: u64 = 1000;

/// Plays `before`, and then `lost`, which the queue forgets and its nodes do not.
fn restored(before: &[&str], lost: &[&str]) -> Runner {
    let mut runner = Runner::new(Kind::Plain, with_dead_letters());
    for line in before {
        runner.play(line);
    }
    let copy = runner.queue.clone();
    for line in lost {
        runner.play(line);
    }
    runner.queue = copy;
    runner.apply_leader_ops(vec![LeaderOp::SkipDeliveries(FLOOR), LeaderOp::SkipHandOffs(FLOOR)]);
    runner
}

#[test]
fn an_ack_of_a_forgotten_delivery_settles_no_new_one() {
    let mut runner = restored(&["subscribe c1 0"], &["n2: publish a"]);
    assert_eq!(runner.play("n3: publish b"), "d1001 c1 b");
    runner.play("ack d1");
    assert_eq!(runner.queue.stats().unacked.messages, 1);
}

#[test]
fn a_session_that_is_ahead_goes_on_and_loses_the_consumers_that_the_queue_remembers() {
    let mut runner = restored(&["subscribe c1 0"], &["close c1 0", "publish a"]);
    runner.play("publish b");
    let counts = runner.queue.counts();
    assert_eq!((counts.ready, counts.consumers), (1, 0));
}

#[test]
fn a_new_dead_letter_has_a_number_that_no_target_has_seen() {
    let mut runner = restored(&[], &["n2: publish a:ttl=0"]);
    runner.play("publish b:ttl=0");
    assert!(runner.queue.outbox().unrouted(0).map(|item| item.number).eq([FLOOR + 1]));
}
