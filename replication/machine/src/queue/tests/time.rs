//! Expiry, delays and back-off.

use expect_test::expect;

use super::script::{Runner, check, check_on, check_with, with_dead_letters};
use crate::Timestamp;
use crate::queue::time::ITEMS_PER_ENTRY_MAX;
use crate::queue::{Kind, LeaderOp, Queue, Retry, RetryAfter, Settings};
use crate::session::Entry;

fn retry(after: RetryAfter, growth_permille: Option<u32>) -> Retry {
    Retry { after, min_ms: 10, max_ms: 50, growth_permille }
}

#[test]
fn a_message_expires_on_time_wherever_it_is_and_the_shorter_ttl_wins() {
    let script = expect![[r#"
        publish a b:ttl=10 c:ttl=999,priority=2 => nothing
        at 10                                   => idle
        at 11                                   => b Expired
        at 100                                  => idle
        at 101                                  => a Expired, c Expired
        at 5000                                 => idle
    "#]];
    check_with(Settings { message_ttl_ms: Some(100), priority_max: 5, ..with_dead_letters() }, &script);
}

#[test]
fn a_ttl_of_zero_means_now_or_never() {
    check(&expect![[r#"
        publish a:ttl=0         => a Expired
        subscribe c1 1          => nothing
        publish b:ttl=0 c:ttl=0 => d1 c1 b, c Expired
    "#]]);
}

#[test]
fn a_held_message_expires_only_when_it_comes_back() {
    check(&expect![[r#"
        subscribe c1 0         => nothing
        publish a:ttl=10       => d1 c1 a
        at 50                  => idle
        requeue d1             => a Expired
    "#]]);
}

#[test]
fn time_does_not_go_back_with_a_new_leaders_clock() {
    check(&expect![[r#"
        at 100                 => idle
        inspect                => 0 ready for 0
        at 20                  => idle
        publish a:ttl=10       => nothing
        at 110                 => idle
        at 111                 => a Expired
    "#]]);
}

#[test]
fn a_scheduled_message_keeps_its_priority_and_its_ttl_starts_when_it_is_due() {
    let script = expect![[r#"
        publish a b:at=50,priority=3,ttl=10 c:at=40,ttl=10 => nothing
        inspect                                            => 1 ready and 2 delayed
        at 39                                              => idle
        at 50                                              => nothing
        get c1                                             => d1 c1 b, 2 ready for 0
        at 51                                              => c Expired
        publish past:at=7,priority=1                       => nothing
        get c2                                             => d2 c2 past, 1 ready for 0
    "#]];
    check_with(Settings { priority_max: 5, ..with_dead_letters() }, &script);
}

#[test]
fn delayed_messages_are_purged_and_keep_a_queue_from_being_empty() {
    check(&expect![[r#"
        publish a:at=50        => nothing
        seal if-empty          => not empty
        purge                  => 0 ready and 1 delayed
        at 99                  => idle
    "#]]);
}

#[test]
fn a_delayed_exchange_releases_in_order_of_time_and_ignores_other_options() {
    let script = expect![[r#"
        publish a:delay=90 b:delay=10,ttl=1 c:delay=10,at=70 => nothing
        at 10                                                => idle
        at 11                                                => b Due, c Due
        at 91                                                => a Due
    "#]];
    check_on(Kind::Delay, Settings::default(), &script);
}

#[test]
fn a_queue_ignores_the_delay_that_is_meant_for_an_exchange() {
    check(&expect![[r#"
        publish a:delay=90     => nothing
        get c1                 => d1 c1 a, 0 ready for 0
    "#]]);
}

#[test]
fn a_failed_message_backs_off_and_lets_others_pass() {
    let script = expect![[r#"
        subscribe c1 1         => nothing
        publish a b:ttl=25     => d1 c1 a
        requeue d1             => d2 c1 a'
        fail d2                => d3 c1 b
        fail d3                => nothing
        at 10                  => idle
        at 11                  => d4 c1 b'
        fail d4                => nothing
        at 20                  => idle
        at 21                  => d5 c1 a''
        at 26                  => b Expired
    "#]];
    check_with(Settings { retry: Some(retry(RetryAfter::Failure, None)), ..with_dead_letters() }, &script);
}

#[test]
fn the_wait_grows_by_steps_or_by_a_factor_up_to_its_bound() {
    let waits = |growth| [1, 2, 3, 4, 9, u32::MAX].map(|returns| retry(RetryAfter::Any, growth).wait_ms(returns));
    assert_eq!(waits(None), [10, 20, 30, 40, 50, 50]);
    assert_eq!(waits(Some(2000)), [10, 20, 40, 50, 50, 50]);
    assert_eq!(waits(Some(1500)), [10, 15, 22, 33, 50, 50]);
    assert_eq!(waits(Some(0)), [10; 6]);
    assert_eq!(waits(Some(u32::MAX)), [10, 50, 50, 50, 50, 50]);
}

#[test]
fn an_unused_queue_ends_despite_publishes_and_leaves_no_dead_letters() {
    let script = expect![[r#"
        at 0                   => nothing
        at 100                 => idle
        get c1                 => nothing
        at 200                 => idle
        inspect                => 0 ready for 0
        subscribe c2 0         => nothing
        at 900                 => idle
        close c2 after d0      => nothing
        at 1000                => idle
        publish a              => nothing
        at 1001                => nothing
        inspect                => deleted
    "#]];
    check_with(Settings { unused_ttl_ms: Some(100), ..with_dead_letters() }, &script);
}

#[test]
fn a_queue_does_not_expire_by_a_limit_that_was_changed_while_it_had_no_entry() {
    for (unused_ttl_ms, ends) in [(None, false), (Some(200), false), (Some(100), true)] {
        let mut queue = Queue::default();
        for (revision, stamp, unused_ttl_ms) in [(1, 0, Some(100)), (2, 5000, unused_ttl_ms)] {
            let settings = Box::new(Settings { unused_ttl_ms, ..Settings::default() });
            let leader_ops = vec![LeaderOp::Configure { revision, settings }];
            queue.apply(
                Entry { version: crate::Version::LATEST, stamp: Timestamp(stamp), leader_ops, batches: Vec::new() },
                std::iter::empty(),
            );
        }
        assert_eq!(queue.is_sealed(), ends, "{unused_ttl_ms:?}");
    }
}

#[test]
fn the_largest_numbers_mean_never() {
    let never = u64::MAX;
    let mut runner = Runner::new(
        Kind::Plain,
        Settings {
            unused_ttl_ms: Some(never),
            consumer_timeout_ms: Some(never),
            retry: Some(Retry {
                after: RetryAfter::Any,
                min_ms: never,
                max_ms: never,
                growth_permille: Some(u32::MAX),
            }),
            ..with_dead_letters()
        },
    );
    let publish = format!("publish a:ttl={never} b:at={never},ttl={never},head=65535");
    for step in ["at 7", &publish, "get c1", "requeue d1"] {
        runner.play(step);
    }
    assert_eq!(runner.play(&format!("at {}", never - 1)), "idle");
    assert_eq!(runner.play("inspect"), "0 ready and 2 delayed");
}

#[test]
fn a_mass_expiry_is_worked_off_in_steps_and_none_of_it_is_delivered() {
    let mut runner = Runner::new(Kind::Plain, Settings::default());
    runner.play(&format!("publish {}x y", "m:ttl=5 ".repeat(4 * ITEMS_PER_ENTRY_MAX)));
    runner.play("at 6");
    assert_eq!(runner.play("get c1"), format!("d1 c1 x, {} ready for 0", 2 * ITEMS_PER_ENTRY_MAX + 1));
    assert_eq!(runner.play("subscribe c2 0"), "nothing");
    assert_eq!([runner.play("at 6"), runner.play("at 6")], ["d2 c2 y", "idle"]);
}
