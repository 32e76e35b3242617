//! Requeues and dispatches that are too many for one entry.

use super::script::Runner;
use crate::queue::entry_context::DELIVERIES_PER_ENTRY_MAX;
use crate::queue::{Kind, Op, Part, Position, Settings};
use crate::{DeliveryId, NodeId, Version};

const HELD: u64 = 2 * DELIVERIES_PER_ENTRY_MAX + 5;

/// Consumer 1 of node 2 holds the messages up to [`HELD`], and one more is ready.
fn holding(settings: Settings) -> Runner {
    let mut runner = Runner::new(Kind::Plain, settings);
    runner.play(&format!("n2: subscribe c1 {HELD}"));
    runner.play(&format!("publish {}", "m ".repeat(usize::try_from(HELD).unwrap() + 1)));
    runner
}

/// Writes entries for as long as the queue asks for them, each on a queue that is fresh from a checkpoint.
fn finish(runner: &mut Runner) {
    while runner.queue.next_deadline().is_some() {
        let restored = postcard::from_bytes(&postcard::to_stdvec(&runner.queue).unwrap()).unwrap();
        assert!(std::mem::replace(&mut runner.queue, restored) == runner.queue);
        runner.apply_leader_ops(Vec::new());
    }
}

fn holds_all_in_order(runner: &Runner) -> bool {
    let held = runner.queue.list(Part::Unacked, Position::default(), runner.queue.newest());
    held.map(|it| it.message.stored.id.0).eq(0..=HELD)
}

#[test]
fn a_close_is_answered_once_all_is_back_and_the_successor_gets_it_in_order() {
    let settings = Settings { single_active_consumer: true, length_max: Some(10), ..Settings::default() };
    let mut runner = holding(settings);
    runner.play("subscribe c2 0");
    assert_eq!(runner.play(&format!("n2: close c1 after d{HELD}")), "nothing");
    runner.play("n2: inspect");
    let closer = runner.origin(2);
    let other = runner.origin(1);
    let told = runner.queue.progress(closer);
    assert_eq!((told.next, told.outcomes.len(), runner.queue.progress(other).next), (1, 0, 2));
    finish(&mut runner);
    let told = runner.queue.progress(closer);
    assert_eq!((told.next, told.outcomes.len()), (3, 1));
    assert!(holds_all_in_order(&runner));
}

#[test]
fn a_restarted_node_is_not_sent_or_charged_what_its_last_boot_held() {
    let mut runner = holding(Settings::default());
    assert_eq!(runner.play("n2: restart"), format!("{} ready for 0", DELIVERIES_PER_ENTRY_MAX + 1));
    let origin = runner.origin(2);
    assert!(
        runner.queue.unacked_after(origin, DeliveryId(0)).next().is_none() && !runner.queue.is_used_by(origin.node)
    );
    runner.play("n2: subscribe c1 2");
    finish(&mut runner);
    let held: Vec<_> =
        runner.queue.unacked_after(origin, DeliveryId(0)).map(|(_, it)| it.message.stored.id.0).collect();
    assert_eq!((held, runner.queue.counts().ready), (vec![0, 1], HELD - 1));
}

#[test]
fn a_removed_node_is_forgotten_once_all_is_back() {
    let mut runner = holding(Settings::default());
    runner.perform(Op::Forget(NodeId(2)), &[]);
    finish(&mut runner);
    assert!(runner.queue.unacked.get(NodeId(2)).is_none());
    assert_eq!(runner.queue.counts().ready, HELD + 1);
}

#[test]
fn version_1_requeues_and_dispatches_all_at_once() {
    let mut runner = Runner::new(Kind::Plain, Settings::default());
    runner.version = Version::V1;
    runner.play(&format!("publish {}", "m ".repeat(usize::try_from(HELD).unwrap() + 1)));
    for line in ["subscribe c1 0", "subscribe c2 0", "close c1 after d0"] {
        runner.play(line);
    }
    assert!(holds_all_in_order(&runner) && runner.queue.next_deadline().is_none());
}
