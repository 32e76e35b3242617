//! Entry timestamps that are ahead of the time of day, because a clock has been set back.

use expect_test::expect;

use super::script::{Runner, check, check_on, check_with, with_dead_letters};
use crate::Timestamp;
use crate::queue::{Deduplication, Kind, Retry, RetryAfter, Settings};

#[test]
fn a_delivery_time_goes_by_the_time_of_day_and_its_ttl_starts_then() {
    check(&expect![[r#"
        at 90000                           => idle
        ahead 80000                        => nothing
        publish a:at=10050,ttl=10 b:at=900 => nothing
        list delayed                       => [a at 10050]
        at 90049                           => idle
        at 90050                           => nothing
        list ready                         => [a, b]
        at 90060                           => idle
        at 90061                           => a Expired
    "#]]);
}

#[test]
fn a_delivery_time_from_before_the_clock_was_ahead_is_kept_too() {
    check(&expect![[r#"
        subscribe c1 0         => nothing
        publish a:at=90500     => nothing
        at 90000               => idle
        ahead 80000            => nothing
        at 170499              => nothing
        at 170500              => d1 c1 a
    "#]]);
}

#[test]
fn durations_are_unaffected_by_a_clock_that_was_set_back() {
    let script = expect![[r#"
        at 90000                  => idle
        ahead 80000               => nothing
        subscribe c1 0 timeout=20 => nothing
        publish a:key=k,ttl=40    => d1 c1 a
        at 90020                  => idle
        publish b:key=k           => nothing
        at 90021                  => c1 timed out
        publish c:key=k,at=10025  => nothing
        list delayed              => [c at 10025, a' at 90032]
        subscribe c2 1            => nothing
        at 90025                  => d2 c2 c
        at 90032                  => nothing
        at 90041                  => a Expired
    "#]];
    let retry = Some(Retry { after: RetryAfter::Any, min_ms: 10, max_ms: 10, growth_permille: None });
    let deduplication = Some(Deduplication { ttl_ms: Some(20), keys_max: None });
    check_with(Settings { retry, deduplication, ..with_dead_letters() }, &script);
}

#[test]
fn a_delayed_exchange_keeps_a_message_as_long_as_ever() {
    let script = expect![[r#"
        at 90000               => idle
        ahead 80000            => nothing
        publish a:delay=10     => nothing
        at 90010               => idle
        at 90011               => a Due
    "#]];
    check_on(Kind::Delay, Settings::default(), &script);
}

#[test]
fn the_times_that_clients_see_are_times_of_day() {
    let mut runner = Runner::new(Kind::Plain, with_dead_letters());
    for line in ["at 90000", "ahead 80000", "publish a b:ttl=0"] {
        runner.play(line);
    }
    assert_eq!(runner.queue.stats().oldest, Some(Timestamp(10_000)));
    assert_eq!(runner.queue.outbox().unrouted(0).next().unwrap().at, Timestamp(10_000));
}

#[test]
fn a_new_leader_counts_the_time_since_the_last_entry_unless_the_clock_may_have_been_corrected() {
    let mut runner = Runner::new(Kind::Plain, with_dead_letters());
    for line in ["at 90000", "ahead 80000", "publish a:ttl=70000"] {
        runner.play(line);
    }
    let elapsed_ms = [5000, 13_000, 50_000, 89_000].map(|time_of_day| runner.queue.elapsed_ms(Timestamp(time_of_day)));
    assert_eq!(elapsed_ms, [0, 3000, 40_000, 0]);
    // It asks for an entry well before a leader could no longer count that time.
    assert_eq!(runner.queue.next_deadline(), Some(Timestamp(110_000)));
}
