//! Priorities, length limits, de-duplication and commits.

use expect_test::expect;

use super::script::{Runner, check, check_with, with_dead_letters};
use crate::queue::{Deduplication, EnqueueOptions, Kind, Op, Overflow, Retry, RetryAfter, Settings, Settlement};
use crate::session::{Batch, Entry};
use crate::{ConsumerId, DeliveryId, MessageId, NodeId, Timestamp, Version};

fn two_at_most(overflow: Overflow) -> Settings {
    Settings { length_max: Some(2), overflow, ..with_dead_letters() }
}

fn deduplicating(ttl_ms: Option<u64>, keys_max: Option<u64>) -> Settings {
    Settings { deduplication: Some(Deduplication { ttl_ms, keys_max }), ..with_dead_letters() }
}

#[test]
fn priorities_are_strict_and_capped_and_a_requeued_message_keeps_its_own() {
    let script = expect![[r#"
        publish a b:priority=2 c:priority=2 => nothing
        get c1                              => d1 c1 b, 2 ready for 0
        publish x:priority=3 y:priority=255 => nothing
        requeue d1                          => nothing
        subscribe c2 0                      => d2 c2 x, d3 c2 y, d4 c2 b', d5 c2 c, d6 c2 a
    "#]];
    check_with(Settings { priority_max: 3, ..with_dead_letters() }, &script);
}

#[test]
fn priorities_and_keys_mean_nothing_unless_the_queue_asks_for_them() {
    check(&expect![[r#"
        publish a:key=k b:key=k,priority=9 => nothing
        subscribe c1 0                     => d1 c1 a, d2 c1 b
    "#]]);
}

#[test]
fn the_head_is_dropped_and_unacked_messages_do_not_count() {
    let script = expect![[r#"
        subscribe c1 1         => nothing
        publish a b c x        => d1 c1 a, b Overflow
        close c1 after d1      => a Overflow
        limit 0                => c Overflow, x Overflow
        subscribe c2 1         => nothing
        publish y z            => d2 c2 y, z Overflow
    "#]];
    check_with(two_at_most(Overflow::DropHead), &script);
}

#[test]
fn a_limit_on_bytes_counts_bodies_alone() {
    let script = expect![[r#"
        publish a:size=50,head=40 b => nothing
        publish c:size=11           => a Overflow, b Overflow
        publish x:size=21           => c Overflow, x Overflow
    "#]];
    check_with(Settings { bytes_max: Some(20), ..with_dead_letters() }, &script);
}

#[test]
fn a_full_queue_refuses_exactly_what_does_not_fit() {
    let script = expect![[r#"
        publish a b:size=16 c x:size=1 => refused [1, 3]
        resend                         => refused [1, 3]
        get c1                         => d1 c1 a, 1 ready for 0
        publish y z                    => refused [1]
        requeue d1                     => nothing
        inspect                        => 3 ready for 0
    "#]];
    check_with(Settings { bytes_max: Some(25), ..two_at_most(Overflow::Refuse) }, &script);
}

#[test]
fn a_scheduled_message_takes_up_room_from_the_start() {
    let script = expect![[r#"
        subscribe c1 1               => nothing
        publish a:at=9 b:at=9 c:at=9 => refused [2]
        publish x y                  => d1 c1 x, refused [1]
        at 9                         => nothing
        inspect                      => 2 ready for 1
    "#]];
    check_with(two_at_most(Overflow::Refuse), &script);
}

#[test]
fn drop_head_counts_scheduled_messages_and_drops_the_older_of_the_two_heads() {
    let script = expect![[r#"
        publish a:at=9 b:at=8 c:at=9 => b Overflow
        publish x                    => a Overflow
        publish y:at=9               => c Overflow
        publish z                    => x Overflow
    "#]];
    check_with(two_at_most(Overflow::DropHead), &script);
}

#[test]
fn a_message_that_waits_for_a_retry_takes_up_room() {
    let script = expect![[r#"
        publish a              => nothing
        get c1                 => d1 c1 a, 0 ready for 0
        requeue d1             => nothing
        publish b c x          => refused [1, 2]
    "#]];
    let retry = Retry { after: RetryAfter::Any, min_ms: 5, max_ms: 5, growth_permille: None };
    check_with(Settings { retry: Some(retry), ..two_at_most(Overflow::Refuse) }, &script);
}

#[test]
fn a_refused_message_can_be_dead_lettered() {
    let script = expect![[r#"
        publish a b c          => c Overflow, refused [2]
    "#]];
    check_with(two_at_most(Overflow::RefuseAndDeadLetter), &script);
}

#[test]
fn a_commit_does_all_or_nothing() {
    let script = expect![[r#"
        subscribe c1 1         => nothing
        publish a b            => d1 c1 a
        commit d1 x y z        => full
        inspect                => 1 ready for 1
        commit d1 x y          => d2 c1 b
        inspect                => 2 ready for 1
    "#]];
    check_with(two_at_most(Overflow::RefuseAndDeadLetter), &script);
}

#[test]
fn a_commit_is_in_doubt_only_if_its_publishes_and_requeues_exceed_the_room() {
    let mut runner = Runner::new(Kind::Plain, Settings { bytes_max: Some(25), ..two_at_most(Overflow::Refuse) });
    runner.play("publish a");
    runner.play("get c1");
    let cases: [(_, &[u32], _); 5] = [
        (Settlement::Accept, &[10, 15], false),
        (Settlement::Accept, &[1, 1, 1], true),
        (Settlement::Requeue, &[15], false),
        (Settlement::Requeue, &[16], true),
        (Settlement::Fail, &[1, 1], true),
    ];
    for (how, sizes, expected) in cases {
        let bodies: Vec<_> = (1..).map(MessageId).zip(sizes.iter().copied()).collect();
        let options = vec![EnqueueOptions::default(); sizes.len()];
        let in_doubt = runner.queue.may_refuse(NodeId(1), &[(DeliveryId(1), how)], &options, &bodies);
        assert_eq!(in_doubt, expected, "{how:?} {sizes:?}");
    }
    let commit = Op::Commit(vec![(DeliveryId(1), Settlement::Requeue)], vec![EnqueueOptions::default(); 2]);
    assert_eq!(runner.perform(commit, &["x", "y"]), "full");
    assert_eq!(runner.play("inspect"), "0 ready for 0");
}

#[test]
fn a_duplicate_is_not_stored_while_the_first_is_in_the_queue() {
    let script = expect![[r#"
        publish a:key=k b:key=k c:key=l x y => nothing
        get c1                              => d1 c1 a, 3 ready for 0
        purge                               => 3 ready for 0
        publish e:key=k f:key=l             => nothing
        reject d1                           => a Rejected
        publish g:key=k                     => nothing
        subscribe c2 0                      => d2 c2 f, d3 c2 g
        ack d2                              => nothing
        publish h:key=l i:key=k             => d4 c2 h
    "#]];
    check_with(deduplicating(None, None), &script);
}

#[test]
fn a_window_of_keys_outlasts_their_messages_but_not_its_bounds() {
    let script = expect![[r#"
        subscribe c1 0                  => nothing
        publish a:key=k                 => d1 c1 a
        ack d1                          => nothing
        at 100                          => idle
        publish b:key=k                 => nothing
        at 101                          => idle
        publish c:key=k e:key=l         => d2 c1 c, d3 c1 e
        publish f:key=m g:key=l h:key=k => d4 c1 f, d5 c1 h
    "#]];
    check_with(deduplicating(Some(100), Some(2)), &script);
}

#[test]
fn a_refused_message_is_no_first_copy() {
    let script = expect![[r#"
        publish a:key=k b:key=l c:key=k => refused [1]
        subscribe c1 0                  => d1 c1 a
        publish e:key=l                 => d2 c1 e
    "#]];
    check_with(Settings { length_max: Some(1), overflow: Overflow::Refuse, ..deduplicating(None, Some(9)) }, &script);
}

#[test]
fn a_get_in_the_same_entry_as_a_requeue_finds_the_queue_within_its_limit() {
    let mut runner = Runner::new(Kind::Plain, Settings { length_max: Some(1), ..Settings::default() });
    for line in ["publish old", "get c1", "publish new"] {
        runner.play(line);
    }
    let ops = vec![Op::Settle(vec![DeliveryId(1)], Settlement::Requeue), Op::Get(ConsumerId(2))];
    let batches = vec![Batch { origin: runner.origin(1), first: 3, seen: 3, ops }];
    let entry = Entry { version: Version::LATEST, stamp: Timestamp(0), leader_ops: Vec::new(), batches };
    runner.apply(entry, std::iter::empty());
    assert_eq!([runner.play("list ready"), runner.play("list unacked")], ["[]", "[d2 new]"]);
}
