//! Who is served, and what becomes of deliveries that keep coming back or never do.

use expect_test::expect;

use super::script::{Runner, check, check_with, with_dead_letters};
use crate::NodeId;
use crate::queue::{Kind, Op, Settings};

#[test]
fn consumers_of_lower_priority_get_only_the_overflow() {
    check(&expect![[r#"
        subscribe c1 0 priority=-1 => nothing
        subscribe c2 1             => nothing
        subscribe c3 1 priority=5  => nothing
        publish a b c              => d1 c3 a, d2 c2 b, d3 c1 c
        ack d2                     => nothing
        publish x                  => d4 c2 x
    "#]]);
}

#[test]
fn a_standby_never_helps_out_and_takes_over_in_order() {
    let script = expect![[r#"
        subscribe c1 1         => nothing
        subscribe c2 0         => nothing
        subscribe c3 0         => nothing
        publish a b            => d1 c1 a
        close c1 after d1      => d2 c2 a', d3 c2 b
        cancel c2 after d3     => nothing
        publish c              => d4 c3 c
    "#]];
    check_with(Settings { single_active_consumer: true, ..with_dead_letters() }, &script);
}

#[test]
fn a_higher_priority_becomes_active_once_the_other_has_settled_all() {
    let script = expect![[r#"
        subscribe c1 0            => nothing
        publish a                 => d1 c1 a
        subscribe c2 0 priority=1 => nothing
        publish b                 => nothing
        ack d1                    => d2 c2 b
    "#]];
    check_with(Settings { single_active_consumer: true, ..with_dead_letters() }, &script);
}

#[test]
fn every_return_counts_towards_the_delivery_limit_unless_it_was_never_passed_on() {
    let script = expect![[r#"
        publish a              => nothing
        subscribe c1 0         => d1 c1 a
        requeue d1             => d2 c1 a'
        close c1 after d1      => nothing
        subscribe c2 0         => d3 c2 a'
        close c2 after d3      => nothing
        n2: subscribe c3 0     => d1 c3 a''
        n2: restart            => a DeliveryLimit, 0 ready for 0
    "#]];
    check_with(Settings { delivery_limit: Some(2), ..with_dead_letters() }, &script);
}

#[test]
fn a_consumer_that_sits_on_a_delivery_ends_and_gives_up_all() {
    let script = expect![[r#"
        subscribe c1 0 timeout=10 => nothing
        publish a                 => d1 c1 a
        at 5                      => idle
        publish b                 => d2 c1 b
        subscribe c2 0            => nothing
        at 10                     => idle
        at 11                     => c1 timed out, d3 c2 a', d4 c2 b'
        close c1 after d2         => nothing
        subscribe c3 0 patient    => nothing
        ack d3                    => nothing
        at 112                    => c2 timed out, d5 c3 b''
        at 9000                   => idle
    "#]];
    check_with(Settings { consumer_timeout_ms: Some(100), ..with_dead_letters() }, &script);
}

#[test]
fn a_get_that_is_never_settled_times_out_too() {
    let script = expect![[r#"
        publish a              => nothing
        get c1                 => d1 c1 a, 0 ready for 0
        at 101                 => nothing
        get c2                 => d2 c2 a', 0 ready for 0
    "#]];
    check_with(Settings { consumer_timeout_ms: Some(100), ..with_dead_letters() }, &script);
}

#[test]
fn a_removed_node_leaves_nothing_behind_but_what_it_held() {
    let mut runner = Runner::new(Kind::default(), Settings::default());
    runner.play("n2: subscribe c1 1");
    runner.play("publish a");
    runner.perform(Op::Forget(NodeId(2)), &[]);
    assert_eq!(runner.queue.sessions().iter().map(|(origin, _)| origin.node).collect::<Vec<_>>(), [NodeId(1)]);
    assert_eq!(runner.play("subscribe c2 1"), "d1 c2 a'");
}

#[test]
fn a_consumer_that_has_the_id_of_a_get_is_still_served() {
    let mut runner = Runner::new(Kind::default(), Settings::default());
    for line in ["publish a", "get c1", "subscribe c1 1", "ack d1"] {
        runner.play(line);
    }
    assert_eq!(runner.play("publish b"), "d2 c1 b");
}
