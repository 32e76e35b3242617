//! A queue's stats, and how it follows the catalog's settings.

use expect_test::expect;

use super::script::{Runner, check, check_with, with_dead_letters};
use crate::queue::{Kind, Load, Overflow, QueueStats, Settings, Totals};
use crate::{ConsumerId, NodeId, Timestamp};

fn play(runner: &mut Runner, steps: &[&str]) -> QueueStats {
    for step in steps {
        runner.play(step);
    }
    runner.queue.stats()
}

#[test]
fn each_way_of_leaving_the_queue_is_counted_once() {
    let settings = Settings { length_max: Some(6), delivery_limit: Some(1), ..Settings::default() };
    let mut runner = Runner::new(Kind::Plain, settings);
    play(
        &mut runner,
        &["publish x:ttl=0 a b e f g:size=30,head=5 h w:at=9", "resend", "move h q2", "get c1", "ack d1"],
    );
    let stats = play(&mut runner, &["ack d1", "subscribe c2 1", "requeue d2", "requeue d3", "reject d4"]);
    let totals = Totals {
        published: 8,
        delivered: 4,
        fetched: 1,
        redelivered: 1,
        acked: 1,
        rejected: 1,
        expired: 1,
        overflowed: 1,
        over_delivery_limit: 1,
        moved: 1,
    };
    let one_of = |body_bytes| Load { messages: 1, body_bytes };
    let unacked = one_of(25);
    let delayed = one_of(10);
    let waiting = one_of(10);
    let oldest = Some(Timestamp(0));
    let rest = QueueStats { stored_bytes: 50, consumers: 1, ..QueueStats::default() };
    assert_eq!(stats, QueueStats { unacked, delayed, waiting, oldest, totals, ..rest });
}

#[test]
fn the_oldest_message_counts_whatever_its_priority_and_until_it_is_settled() {
    let mut runner = Runner::new(Kind::Plain, Settings { priority_max: 1, ..Settings::default() });
    let mut oldest = |steps| play(&mut runner, steps).oldest.map(|at| at.0);
    assert_eq!(
        oldest(&["at 5000", "publish a", "at 7000", "publish b:priority=1", "at 9000", "publish e"]),
        Some(5000)
    );
    assert_eq!(oldest(&["get c1", "ack d1", "get c2"]), Some(5000));
    assert_eq!(oldest(&["ack d2"]), Some(9000));
    assert_eq!(oldest(&["purge"]), None);
    assert_eq!(oldest(&["at 9001", "publish f"]), Some(9001));
}

#[test]
fn only_a_queue_that_serves_one_consumer_has_an_active_one() {
    for (single_active_consumer, active) in [(true, Some((NodeId(2), ConsumerId(7)))), (false, None)] {
        let mut runner = Runner::new(Kind::Plain, Settings { single_active_consumer, ..Settings::default() });
        assert_eq!(play(&mut runner, &["n2: subscribe c7 1", "subscribe c1 1", "publish a"]).active_consumer, active);
    }
}

#[test]
fn a_lowered_limit_drops_the_head_at_once_and_an_old_revision_changes_nothing() {
    check(&expect![[r#"
        publish a b e f        => nothing
        revise 2 limit=2       => a Overflow, b Overflow
        revise 1 limit=1       => nothing
        revise 2 limit=1       => nothing
        revise 3               => nothing
        publish g              => nothing
    "#]]);
}

#[test]
fn a_lowered_limit_takes_nothing_from_a_queue_that_refuses() {
    let script = expect![[r#"
        publish a b            => nothing
        revise 1 limit=1       => nothing
        publish e              => refused [0]
        list ready             => [a, b]
    "#]];
    check_with(Settings { overflow: Overflow::Refuse, ..with_dead_letters() }, &script);
}

#[test]
fn a_sealed_queue_notes_a_revision_so_that_its_leader_stops_proposing_it() {
    let mut runner = Runner::default();
    play(&mut runner, &["revise 1", "retire"]);
    assert_eq!(runner.queue.revision(), 1);
    play(&mut runner, &["revise 2 limit=0"]);
    assert_eq!((runner.queue.revision(), runner.queue.settings), (2, Settings::default()));
}
