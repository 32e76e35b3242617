//! Both ends of a hand-off.

use super::script::{Runner, route, with_dead_letters};
use crate::QueueId;
use crate::queue::{DeadLetters, EnqueueOptions, Kind, LeaderOp, Offer, Op, Overflow, Settings};

const SOURCE: QueueId = QueueId(1);
const LEFT: QueueId = QueueId(2);
const RIGHT: QueueId = QueueId(3);

/// Messages `a`, `b` and `c` have expired, and are items 1, 2 and 3 of the outbox.
fn with_three_dead_letters() -> Runner {
    let mut runner = Runner::new(Kind::Plain, with_dead_letters());
    runner.play("publish a:ttl=0 b:ttl=0 c:ttl=0");
    runner
}

fn kept(runner: &Runner) -> String {
    assert_eq!(runner.queue.live_bytes(), 10 * runner.queue.messages().count() as u64);
    runner.queue.messages().map(|it| runner.names[usize::try_from(it.id.0).unwrap()].as_str()).collect()
}

fn items_for(runner: &Runner, target: QueueId) -> Vec<u64> {
    runner.queue.outbox().items_for(target, 0).map(|item| item.number).collect()
}

fn offer(runner: &mut Runner, catalog_index: u64, numbers: &[u64]) -> String {
    let items = numbers.iter().map(|&number| (number, EnqueueOptions::default())).collect();
    runner.perform(Op::Offer(Offer { source: SOURCE, catalog_index, moved: false, items }), &vec!["m"; numbers.len()])
}

#[test]
fn a_message_stays_until_its_last_target_has_it_and_its_targets_are_fixed_once() {
    let mut source = with_three_dead_letters();
    source.apply_leader_ops(vec![route(vec![(1, vec![LEFT, RIGHT]), (3, vec![LEFT])]), route(vec![(3, vec![RIGHT])])]);
    assert_eq!((items_for(&source, LEFT), items_for(&source, RIGHT)), (vec![4, 5], vec![4]));
    source.apply_leader_ops(vec![LeaderOp::HandedOff { target: LEFT, through: 5 }; 2]);
    assert_eq!(kept(&source), "ab");
    source.apply_leader_ops(vec![LeaderOp::HandedOff { target: RIGHT, through: 4 }, route(vec![(2, vec![LEFT])])]);
    assert_eq!((kept(&source), items_for(&source, LEFT)), ("b".to_owned(), vec![6]));
}

#[test]
fn a_letter_keeps_the_address_that_it_was_routed_by_and_no_address_outlasts_its_letters() {
    let route_by = |exchange: &str, number, target| LeaderOp::Route {
        address: DeadLetters { exchange: exchange.to_owned(), ..DeadLetters::default() },
        routes: vec![(number, vec![target])],
    };
    let addresses = |runner: &Runner| -> Vec<_> {
        let outbox = runner.queue.outbox();
        outbox.items_for(LEFT, 0).map(|item| outbox.address_of(item).exchange.clone()).collect()
    };
    let mut source = with_three_dead_letters();
    source.apply_leader_ops(vec![route_by("first", 1, LEFT), route_by("second", 2, RIGHT)]);
    source.apply_leader_ops(vec![LeaderOp::HandedOff { target: RIGHT, through: 5 }, route_by("third", 3, LEFT)]);
    assert_eq!(addresses(&source), ["first", "third"]);
    assert!(!format!("{:?}", source.queue).contains("second"));
}

#[test]
fn what_reaches_no_queue_is_dropped_and_counted() {
    let mut source = with_three_dead_letters();
    source.apply_leader_ops(vec![route(vec![(2, Vec::new())]); 2]);
    let counts = source.queue.counts();
    assert_eq!((kept(&source).as_str(), counts.leaving, counts.unroutable), ("ac", 2, 1));
}

#[test]
fn what_waited_for_a_deleted_target_alone_is_dropped_and_counted() {
    let mut source = with_three_dead_letters();
    source.apply_leader_ops(vec![route(vec![(1, vec![LEFT]), (2, vec![LEFT, RIGHT])])]);
    source.apply_leader_ops(vec![LeaderOp::Recall { target: LEFT, through: 5 }; 2]);
    assert_eq!((kept(&source).as_str(), source.queue.counts().unroutable), ("bc", 1));
}

#[test]
fn a_kept_letter_is_unrouted_again_once_its_targets_are_all_deleted_and_none_has_taken_it() {
    const THIRD: QueueId = QueueId(4);
    let dead_letters = Some(DeadLetters { keep_unroutable: true, ..DeadLetters::default() });
    let mut source = Runner::new(Kind::Plain, Settings { dead_letters, ..Settings::default() });
    source.play("publish a:ttl=0 b:ttl=0 c:ttl=0");
    source.apply_leader_ops(vec![route(vec![(1, vec![LEFT, RIGHT, THIRD]), (2, vec![LEFT, RIGHT]), (3, vec![LEFT])])]);
    source.apply_leader_ops(vec![LeaderOp::HandedOff { target: THIRD, through: 4 }]);
    source.queue = postcard::from_bytes(&postcard::to_stdvec(&source.queue).unwrap()).unwrap();
    assert_eq!(source.apply_leader_ops(vec![LeaderOp::Recall { target: LEFT, through: 6 }; 2]), "c Expired");
    assert_eq!(source.apply_leader_ops(vec![LeaderOp::Recall { target: RIGHT, through: 6 }]), "b Expired");
    let counts = source.queue.counts();
    assert_eq!((kept(&source).as_str(), counts.leaving, counts.unroutable), ("bc", 2, 0));
}

#[test]
fn an_outbox_that_moves_outlasts_a_purge_and_the_end_of_its_queue() {
    let mut source = with_three_dead_letters();
    for step in ["publish x", "purge", "publish y z", "get c1", "retire"] {
        source.play(step);
    }
    assert_eq!((kept(&source), source.play("inspect")), ("abc".to_owned(), "deleted".to_owned()));
    source.apply_leader_ops(vec![route((1..=3).map(|number| (number, vec![LEFT])).collect())]);
    source.apply_leader_ops(vec![LeaderOp::HandedOff { target: LEFT, through: 6 }]);
    assert!(source.queue.outbox().is_empty());
}

#[test]
fn a_target_takes_each_item_once_and_stops_where_it_is_full() {
    let mut target =
        Runner::new(Kind::Plain, Settings { length_max: Some(3), overflow: Overflow::Refuse, ..with_dead_letters() });
    assert_eq!(offer(&mut target, 0, &[4, 7]), "took through 7, room for 1");
    assert_eq!(offer(&mut target, 0, &[4, 7, 8, 9]), "took through 8, room for 0");
    assert_eq!(target.play("purge"), "3 ready for 0");
    assert_eq!(offer(&mut target, 0, &[]), "took through 8, room for 3");
    assert_eq!(offer(&mut target, 0, &[8, 9]), "took through 9, room for 2");
}

#[test]
fn an_empty_target_takes_one_item_of_any_size_but_no_such_publish() {
    let mut target =
        Runner::new(Kind::Plain, Settings { bytes_max: Some(9), overflow: Overflow::Refuse, ..with_dead_letters() });
    assert_eq!(target.play("publish a:size=10"), "refused [0]");
    assert_eq!(offer(&mut target, 0, &[1, 2]), "took through 1, room for 0");
    assert_eq!(target.play("get c1"), "d1 c1 m, 0 ready for 0");
    assert_eq!(offer(&mut target, 0, &[]), "took through 1");
    assert_eq!(offer(&mut target, 0, &[2]), "took through 2, room for 0");
}

#[test]
fn a_target_that_dead_letters_what_it_refuses_has_taken_it() {
    let settings = Settings { length_max: Some(1), overflow: Overflow::RefuseAndDeadLetter, ..with_dead_letters() };
    assert_eq!(offer(&mut Runner::new(Kind::Plain, settings), 0, &[1, 2]), "m Overflow, took through 2");
}

#[test]
fn a_late_offer_from_a_forgotten_source_is_not_taken_again() {
    let mut target = Runner::default();
    offer(&mut target, 10, &[1]);
    target.apply_leader_ops(vec![LeaderOp::ForgetSources { sources: vec![SOURCE], catalog_index: 12 }]);
    assert_eq!(offer(&mut target, 10, &[1]), "took through 0");
    assert_eq!((target.queue.sources().count(), target.queue.counts().ready), (0, 1));
}

#[test]
fn lost_messages_are_forgotten_wherever_they_are() {
    let mut runner = with_three_dead_letters();
    runner.apply_leader_ops(vec![route(vec![(1, vec![LEFT, RIGHT])])]);
    for step in ["publish h i r s t:ttl=9 u:ttl=9 w:at=9 x:at=9", "get c1", "get c2"] {
        runner.play(step);
    }
    let names = runner.names.clone();
    runner.queue.forget(|id| "abhrtw".contains(&names[usize::try_from(id.0).unwrap()]));
    assert_eq!((kept(&runner).as_str(), runner.queue.outbox().targets().count()), ("cisux", 0));
    assert_eq!(runner.play("at 10"), "u Expired");
}
