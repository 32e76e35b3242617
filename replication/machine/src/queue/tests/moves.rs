//! Looking at messages, moving them, and cancelling those that are delayed.

use expect_test::expect;

use super::script::{Runner, check, check_on, check_with, with_dead_letters};
use crate::MessageId;
use crate::queue::{Deduplication, Kind, Overflow, Part, Position, Retry, RetryAfter, Settings};

fn with_priorities() -> Settings {
    Settings { priority_max: 5, ..with_dead_letters() }
}

#[test]
fn each_part_is_listed_in_its_own_order_and_nothing_is_flagged() {
    let script = expect![[r#"
        publish a b:priority=2 e:ttl=9 f:priority=2 g => nothing
        publish w:at=8 x:at=7 y:ttl=0 z:ttl=0         => y Expired, z Expired
        get c1                                        => d1 c1 b, 4 ready and 2 delayed
        get c2                                        => d2 c2 f, 3 ready and 2 delayed
        requeue d1                                    => nothing
        route 1 q3 q2                                 => nothing
        list ready                                    => [b', a, e, g]
        list unacked                                  => [d2 f]
        list delayed                                  => [x at 7, w at 8]
        list waiting                                  => [z, y for q2, y for q3]
        subscribe c3 0                                => d3 c3 b', d4 c3 a, d5 c3 e, d6 c3 g
    "#]];
    check_with(with_priorities(), &script);
}

#[test]
fn a_position_outlasts_its_message_and_newer_messages_can_be_left_out() {
    let mut runner = Runner::new(Kind::Plain, with_priorities());
    runner.play("publish a:priority=1 b:priority=1 e:priority=1 f");
    let newest = runner.queue.newest();
    let second = runner.queue.list(Part::Ready, Position::default(), newest).nth(1).unwrap().position();
    for step in ["get c1", "get c2", "publish g:priority=1 h:priority=2 i"] {
        runner.play(step);
    }
    let rest = |newest| runner.queue.list(Part::Ready, second, newest).map(|it| it.message.stored.id.0).collect();
    assert_eq!([newest, MessageId(u64::MAX)].map::<_, Vec<_>>(rest), [vec![2, 3], vec![2, 4, 3, 6]]);
    for part in [Part::Ready, Part::Unacked, Part::Delayed, Part::Waiting] {
        assert_eq!(runner.queue.list(part, Position(u64::MAX, u64::MAX), newest).count(), 0);
    }
}

#[test]
fn a_move_takes_what_is_ready_once_and_in_the_order_of_delivery() {
    let script = expect![[r#"
        publish a b e f:priority=1 g:priority=2 w:at=9 => nothing
        get c1                                         => d1 c1 g, 4 ready and 1 delayed
        move e g w a f a unknown q2                    => found [f, a, e]
        resend                                         => found [f, a, e]
        list waiting                                   => [f for q2, a for q2, e for q2]
        list ready                                     => [b]
        handed q2 2                                    => nothing
        purge                                          => 1 ready and 1 delayed
        list waiting                                   => [e for q2]
    "#]];
    check_with(with_priorities(), &script);
}

#[test]
fn what_was_meant_for_a_deleted_target_returns_to_its_place_and_its_deadline() {
    check(&expect![[r#"
        publish a b:ttl=5 e:ttl=9 f g => nothing
        move a b e g q2               => found [a, b, e, g]
        handed q2 1                   => nothing
        at 6                          => idle
        recall q2 4                   => b Expired
        recall q2 4                   => nothing
        list ready                    => [e', f, g']
        at 10                         => e Expired
    "#]]);
}

#[test]
fn a_move_outlasts_its_source_but_has_nowhere_to_return_to() {
    check(&expect![[r#"
        publish a b e          => nothing
        move a b q2            => found [a, b]
        retire                 => nothing
        move e q2              => deleted
        list waiting           => [a for q2, b for q2]
        recall q2 2            => nothing
        list waiting           => []
        list ready             => []
    "#]]);
}

#[test]
fn a_full_target_makes_moved_messages_wait_whatever_it_does_to_others() {
    for overflow in [Overflow::DropHead, Overflow::Refuse, Overflow::RefuseAndDeadLetter] {
        let script = expect![[r#"
            publish x                         => nothing
            offer a:number=1 b:number=2 moved => took through 1, room for 0
            get c1                            => d1 c1 x, 1 ready for 0
            offer a:number=1 b:number=2 moved => took through 2, room for 0
            list ready                        => [a, b]
        "#]];
        check_with(Settings { length_max: Some(2), overflow, ..with_dead_letters() }, &script);
    }
}

#[test]
fn a_target_that_would_drop_a_large_message_at_once_does_not_take_it() {
    let script = expect![[r#"
        offer a:number=1,size=30 moved => took through 0, room for 18446744073709551615
        subscribe c1 1                 => nothing
        offer a:number=1,size=30 moved => d1 c1 a, took through 1, room for 18446744073709551615
    "#]];
    check_with(Settings { bytes_max: Some(20), ..with_dead_letters() }, &script);
}

#[test]
fn a_cancelled_message_leaves_no_dead_letter_and_frees_its_key() {
    let retry = Some(Retry { after: RetryAfter::Any, min_ms: 4, max_ms: 4, growth_permille: None });
    let script = expect![[r#"
        publish a b:at=7,key=k e:at=7 => nothing
        get c1                        => d1 c1 a, 0 ready and 2 delayed
        fail d1                       => nothing
        list delayed                  => [a' at 5, b at 7, e at 7]
        revoke b:at=7 a:at=5 e:at=6   => found [b, a]
        publish f:key=k               => nothing
        at 7                          => nothing
        revoke e:at=7                 => found []
        list ready                    => [e, f]
    "#]];
    check_with(Settings { retry, deduplication: Some(Deduplication::default()), ..with_dead_letters() }, &script);
}

#[test]
fn a_delayed_exchanges_message_can_be_cancelled_until_it_is_due() {
    let script = expect![[r#"
        publish a:delay=5 b:delay=2 e:delay=9 => nothing
        list delayed                          => [b at 3, a at 6, e at 10]
        at 3                                  => b Due
        revoke b:at=3 a:at=6                  => found [a]
        at 10                                 => e Due
    "#]];
    check_on(Kind::Delay, Settings::default(), &script);
}

#[test]
fn only_ready_messages_are_deleted_and_they_leave_no_dead_letter() {
    check(&expect![[r#"
        publish a b e          => nothing
        get c1                 => d1 c1 a, 2 ready for 0
        delete a e unknown     => found [e]
        list ready             => [b]
    "#]]);
}
