//! Lookaheads, and polls that need no entry.

use expect_test::expect;

use super::script::{Runner, check, check_with, with_dead_letters};
use crate::queue::{Kind, Overflow, Settings};
use crate::{NodeId, Timestamp, Version};

#[test]
fn messages_in_a_lookahead_count_as_ready_and_return_without_a_flag() {
    check(&expect![[r#"
        publish a b e f g h i j k l => nothing
        subscribe c1 1              => d1 c1 a
        fill c9 3 for=1             => d2 c9 b, d3 c9 e, d4 c9 f
        inspect                     => 9 ready for 1
        list ready                  => [b, e, f, g, h, i, j, k, l]
        list unacked                => [d1 a]
        ack d1                      => nothing
        take d2 c1                  => nothing
        inspect                     => 8 ready for 1
        list unacked                => [d2 b]
        fill c9 3 for=1             => d5 c9 g
        end c9                      => nothing
        ack d2                      => d6 c1 e
    "#]]);
}

#[test]
fn a_lookahead_needs_a_backlog_and_all_consumers_on_its_node() {
    check(&expect![[r#"
        publish a b e f g h i  => nothing
        fill c9 1              => nothing
        publish j k l m        => nothing
        n2: subscribe c2 1     => d1 c2 a
        fill c9 1              => nothing
        fill c9 1 for=1        => nothing
        n2: fill c9 1          => nothing
        n2: fill c9 1 for=1    => d2 c9 b
    "#]]);
}

#[test]
fn another_nodes_consumer_gets_the_head_once_the_lookahead_has_ended() {
    check(&expect![[r#"
        publish a b e f g h i j k l => nothing
        subscribe c1 1              => d1 c1 a
        fill c9 3 for=1             => d2 c9 b, d3 c9 e, d4 c9 f
        n2: subscribe c2 1          => nothing
        n2: answered                => false
        fill c9 5 for=1             => nothing
        ack d1                      => nothing
        take d2 c1                  => nothing
        answered                    => true
        end c9                      => d1 c2 e
        n2: answered                => true
    "#]]);
}

#[test]
fn what_needs_the_head_is_refused_until_the_lookahead_has_ended() {
    for (step, outcome) in [
        ("purge", "9 ready for 0"),
        ("inspect", "9 ready for 0"),
        ("get c2", "d1 c2 b, 8 ready for 0"),
        ("delete b", "found [b]"),
        ("seal", "9 ready for 0"),
    ] {
        let mut runner = Runner::new(Kind::Plain, Settings::default());
        runner.play("publish a b e f g h i j k l");
        runner.play("fill c9 3");
        assert_eq!(runner.play(&format!("n2: {step}")), "try again");
        runner.play("take d1 c1 get");
        assert_eq!(runner.play("n2: answered"), "false");
        runner.play("end c9");
        assert_eq!(runner.play("n2: answered"), "true");
        assert_eq!(runner.play("fill c8 3"), "nothing", "the next lookahead waits");
        assert_eq!(runner.play(&format!("n2: {step}")), outcome);
    }
}

#[test]
fn a_higher_priority_is_confirmed_only_once_it_is_the_next_message() {
    let script = expect![[r#"
        publish a b e f g h i j k l   => nothing
        fill c9 2                     => d1 c9 a, d2 c9 b
        n2: publish m                 => nothing
        n2: answered                  => true
        n2: publish urgent:priority=1 => nothing
        n2: answered                  => false
        end c9                        => nothing
        n2: answered                  => true
        get c1                        => d3 c1 urgent, 11 ready for 0
    "#]];
    check_with(Settings { priority_max: 1, ..Settings::default() }, &script);
}

#[test]
fn a_crash_flags_the_messages_without_counting_a_delivery() {
    let script = expect![[r#"
        publish a b e f g h i j k l => nothing
        fill c9 3                   => d1 c9 a, d2 c9 b, d3 c9 e
        take d1 c1 get              => nothing
        restart                     => a DeliveryLimit, 9 ready for 0
        list ready                  => [b*, e*, f, g, h, i, j, k, l]
    "#]];
    check_with(Settings { delivery_limit: Some(0), ..with_dead_letters() }, &script);
}

#[test]
fn the_queue_goes_on_without_a_lookahead_that_is_overdue() {
    check(&expect![[r#"
        publish a b e f g h i j k l => nothing
        subscribe c1 1              => d1 c1 a
        fill c9 2 for=1             => d2 c9 b, d3 c9 e
        n2: subscribe c2 1          => nothing
        at 250                      => idle
        at 251                      => nothing
        at 502                      => d1 c2 f
        n2: answered                => true
        n2: inspect                 => 6 ready for 2
        ack d1                      => nothing
        take d2 c1                  => nothing
        end c9                      => nothing
        ack d2                      => d4 c1 e*
    "#]]);
}

#[test]
fn a_pause_of_the_queue_itself_makes_no_lookahead_overdue() {
    check(&expect![[r#"
        publish a b e f g h i j k l => nothing
        fill c9 2                   => d1 c9 a, d2 c9 b
        at 5000                     => nothing
        n2: purge                   => try again
        end c9                      => nothing
        n2: purge                   => 10 ready for 0
    "#]]);
}

#[test]
fn a_queue_whose_messages_are_all_in_an_overdue_lookahead_is_not_empty() {
    check(&expect![[r#"
        publish a b e f g h i j => nothing
        fill c9 8               => d1 c9 a, d2 c9 b, d3 c9 e, d4 c9 f, d5 c9 g, d6 c9 h, d7 c9 i, d8 c9 j
        at 251                  => nothing
        at 502                  => nothing
        n2: seal if-empty       => not empty
    "#]]);
}

#[test]
fn the_next_lookahead_waits_for_a_refused_operation_to_be_retried() {
    check(&expect![[r#"
        publish a b e f g h i j k l => nothing
        fill c9 1                   => d1 c9 a
        n2: inspect                 => try again
        end c9                      => nothing
        at 1000                     => idle
        get c1                      => d2 c1 a, 9 ready for 0
        at 2000                     => idle
        fill c8 1                   => nothing
        n2: inspect                 => 9 ready for 0
        at 2051                     => idle
        fill c7 1                   => d3 c7 b
    "#]]);
}

#[test]
fn no_message_stays_in_a_lookahead_until_it_expires() {
    check(&expect![[r#"
        publish a:ttl=400 b:ttl=200 => nothing
        publish e f g h i j k l     => nothing
        fill c9 3                   => d1 c9 a
        at 160                      => idle
        fill c9 3                   => nothing
        end c9                      => nothing
        at 401                      => b Expired, a Expired
    "#]]);
}

#[test]
fn length_limits_count_the_lookahead() {
    let refusing = Settings { length_max: Some(10), overflow: Overflow::Refuse, ..with_dead_letters() };
    let script = expect![[r#"
        publish a b e f g h i j k l => nothing
        fill c9 2                   => d1 c9 a, d2 c9 b
        publish m                   => refused [0]
        take d1 c1 get              => nothing
        publish m                   => nothing
    "#]];
    check_with(refusing, &script);
    let script = expect![[r#"
        publish a b e f g h i j       => nothing
        fill c9 2                     => d1 c9 a, d2 c9 b
        n2: publish k l m o p r s t u => nothing
        n2: answered                  => false
        end c9                        => a Overflow
    "#]];
    check_with(Settings { length_max: Some(16), ..with_dead_letters() }, &script);
}

#[test]
fn version_1_has_no_lookahead() {
    let mut runner = Runner::new(Kind::Plain, Settings::default());
    runner.version = Version::V1;
    runner.play("publish a b e f g h i j k l");
    assert_eq!(runner.play("fill c9 3"), "nothing");
}

#[test]
fn a_poll_needs_an_entry_if_a_timer_is_due_or_another_node_has_the_head() {
    check(&expect![[r#"
        publish a b e f g h i j => nothing
        publish k:ttl=100       => nothing
        poll                    => 9 ready for 0
        fill c9 1               => d1 c9 a
        poll                    => 9 ready for 0
        n2: poll                => needs an entry
        seal                    => try again
        end c9                  => nothing
        seal                    => 9 ready for 0
        poll                    => needs an entry
    "#]]);
    let mut runner = Runner::new(Kind::Plain, Settings::default());
    runner.play("publish a:ttl=100");
    assert_eq!(runner.queue.counts_without_entry(NodeId(1), Timestamp(101)), None);
}

#[test]
fn polls_that_write_nothing_never_let_a_queue_expire_early() {
    let script = expect![[r#"
        inspect                => 0 ready for 0
        poll                   => needs an entry
        at 10                  => idle
        inspect                => 0 ready for 0
        at 109                 => idle
        poll                   => 0 ready for 0
        at 110                 => idle
        poll                   => needs an entry
        at 10110               => idle
        at 10111               => nothing
        inspect                => deleted
    "#]];
    check_with(Settings { unused_ttl_ms: Some(10_000), ..Settings::default() }, &script);
}
