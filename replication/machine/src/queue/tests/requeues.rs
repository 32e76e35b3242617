//! Requeues and dispatches that are too many for one entry.

use super::stage::Stage;
use crate::queue::this_entry::DELIVERIES_MAX;
use crate::queue::{Kind, Op, Part, Position, Settings};
use crate::{DeliveryId, NodeId, Version};

const HELD: u64 = 2 * DELIVERIES_MAX + 5;

/// Consumer 1 of node 2 holds the messages up to [`HELD`], and one more is ready.
fn holding(settings: Settings) -> Stage {
    let mut stage = Stage::new(Kind::Lasting, settings);
    stage.play(&format!("n2: subscribe c1 {HELD}"));
    stage.play(&format!("publish {}", "m ".repeat(usize::try_from(HELD).unwrap() + 1)));
    stage
}

/// Writes entries for as long as the queue asks for them, each on a queue that is fresh from a checkpoint.
fn finish(stage: &mut Stage) {
    while stage.queue.next_deadline().is_some() {
        let restored = postcard::from_bytes(&postcard::to_stdvec(&stage.queue).unwrap()).unwrap();
        assert!(std::mem::replace(&mut stage.queue, restored) == stage.queue);
        stage.lead(Vec::new());
    }
}

fn holds_all_in_order(stage: &Stage) -> bool {
    let held = stage.queue.list(Part::Unacked, Position::default(), stage.queue.newest());
    held.map(|it| it.message.stored.id.0).eq(0..=HELD)
}

#[test]
fn a_close_is_answered_once_all_is_back_and_the_successor_gets_it_in_order() {
    let settings = Settings { single_active_consumer: true, length_max: Some(10), ..Settings::default() };
    let mut stage = holding(settings);
    stage.play("subscribe c2 0");
    assert_eq!(stage.play(&format!("n2: close c1 after d{HELD}")), "nothing");
    stage.play("n2: inspect");
    let (closer, other) = (stage.origin(2), stage.origin(1));
    let told = stage.queue.progress(closer);
    assert_eq!((told.next, told.outcomes.len(), stage.queue.progress(other).next), (1, 0, 2));
    finish(&mut stage);
    let told = stage.queue.progress(closer);
    assert_eq!((told.next, told.outcomes.len()), (3, 1));
    assert!(holds_all_in_order(&stage));
}

#[test]
fn a_restarted_node_is_not_sent_or_charged_what_its_last_boot_held() {
    let mut stage = holding(Settings::default());
    assert_eq!(stage.play("n2: restart"), format!("{} ready for 0", DELIVERIES_MAX + 1));
    let origin = stage.origin(2);
    assert!(stage.queue.held_after(origin, DeliveryId(0)).next().is_none() && !stage.queue.is_used_by(origin.node));
    stage.play("n2: subscribe c1 2");
    finish(&mut stage);
    let held: Vec<_> = stage.queue.held_after(origin, DeliveryId(0)).map(|(_, it)| it.message.stored.id.0).collect();
    assert_eq!((held, stage.queue.counts().ready), (vec![0, 1], HELD - 1));
}

#[test]
fn a_removed_node_is_forgotten_once_all_is_back() {
    let mut stage = holding(Settings::default());
    stage.perform(Op::Forget(NodeId(2)), &[]);
    finish(&mut stage);
    assert!(stage.queue.holders.get(NodeId(2)).is_none());
    assert_eq!(stage.queue.counts().ready, HELD + 1);
}

#[test]
fn version_1_requeues_and_dispatches_all_at_once() {
    let mut stage = Stage::new(Kind::Lasting, Settings::default());
    stage.version = Version::V1;
    stage.play(&format!("publish {}", "m ".repeat(usize::try_from(HELD).unwrap() + 1)));
    for line in ["subscribe c1 0", "subscribe c2 0", "close c1 after d0"] {
        stage.play(line);
    }
    assert!(holds_all_in_order(&stage) && stage.queue.next_deadline().is_none());
}
