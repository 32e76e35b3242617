//! A queue that has lost committed entries, among nodes that remember them.

use super::stage::{Stage, mourning};
use crate::queue::{Kind, LeaderOp};

const FLOOR: u64 = 1000;

/// Plays `before`, and then `lost`, which the queue forgets and its nodes do not.
fn restored(before: &[&str], lost: &[&str]) -> Stage {
    let mut stage = Stage::new(Kind::Lasting, mourning());
    for line in before {
        stage.play(line);
    }
    let copy = stage.queue.clone();
    for line in lost {
        stage.play(line);
    }
    stage.queue = copy;
    stage.lead(vec![LeaderOp::SkipDeliveries(FLOOR), LeaderOp::SkipHandOffs(FLOOR)]);
    stage
}

#[test]
fn an_ack_of_a_forgotten_delivery_settles_no_new_one() {
    let mut stage = restored(&["subscribe c1 0"], &["n2: publish a"]);
    assert_eq!(stage.play("n3: publish b"), "d1001 c1 b");
    stage.play("ack d1");
    assert_eq!(stage.queue.stats().unacked.messages, 1);
}

#[test]
fn a_session_that_is_ahead_goes_on_and_loses_the_consumers_that_the_queue_remembers() {
    let mut stage = restored(&["subscribe c1 0"], &["close c1 0", "publish a"]);
    stage.play("publish b");
    let counts = stage.queue.counts();
    assert_eq!((counts.ready, counts.consumers), (1, 0));
}

#[test]
fn a_new_dead_letter_has_a_number_that_no_target_has_seen() {
    let mut stage = restored(&[], &["n2: publish a:ttl=0"]);
    stage.play("publish b:ttl=0");
    assert!(stage.queue.outbox().unrouted(0).map(|item| item.number).eq([FLOOR + 1]));
}
