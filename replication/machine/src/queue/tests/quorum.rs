//! The defaults of quorum queues.

use expect_test::expect;

use super::script::{Runner, check_with};
use crate::Version;
use crate::queue::{Kind, LeaderOp, QuorumSettings, Settings};

fn quorum(is_delivery_limit_off: bool) -> Settings {
    Settings { quorum: Some(QuorumSettings { is_delivery_limit_off }), ..Settings::default() }
}

#[test]
fn priorities_are_strict_and_none_counts_as_four() {
    check_with(
        quorum(false),
        &expect![[r#"
            publish a:priority=3 b c:priority=4 e:priority=5 f:priority=31 g:priority=200 => nothing
            list ready                                                                    => [f, g, e, b, c, a]
        "#]],
    );
}

#[test]
fn a_message_goes_behind_all_others_with_its_twenty_first_requeue_whatever_its_priority() {
    let mut runner = Runner::new(Kind::Plain, quorum(false));
    runner.play("publish poison:priority=9 a b:priority=0");
    runner.play("subscribe c1 1");
    for delivery in 1..=20 {
        assert!(runner.play(&format!("fail d{delivery}")).contains("poison"));
    }
    assert_eq!(runner.play("fail d21"), "d22 c1 a");
    assert_eq!(runner.play("ack d22"), "d23 c1 b");
    assert!(runner.play("ack d23").starts_with("d24 c1 poison"));
}

#[test]
fn a_message_at_the_back_does_not_starve_with_those_of_a_lower_priority() {
    check_with(
        quorum(true),
        &expect![[r#"
            publish low:priority=0      => nothing
            subscribe c1 1              => d1 c1 low
            publish urgent:priority=9 a => nothing
            requeue d1                  => d2 c1 urgent
            requeue d2                  => d3 c1 a
            publish b                   => nothing
            ack d3                      => d4 c1 urgent'
            ack d4                      => d5 c1 b
            ack d5                      => d6 c1 low'
        "#]],
    );
}

#[test]
fn with_the_limit_off_a_client_requeues_to_the_back_and_a_closed_consumer_keeps_the_order() {
    check_with(
        quorum(true),
        &expect![[r#"
            publish a b e          => nothing
            subscribe c1 1         => d1 c1 a
            requeue d1             => d2 c1 b
            publish f              => nothing
            close c1 after d2      => nothing
            subscribe c2 0         => d3 c2 b', d4 c2 e, d5 c2 a', d6 c2 f
        "#]],
    );
}

#[test]
fn messages_from_version_1_stay_ahead_of_new_ones() {
    let mut runner = Runner::new(Kind::Plain, Settings::default());
    runner.version = Version::V1;
    runner.play("publish held a:ttl=500 b:priority=9 e");
    runner.play("get c1");
    runner.version = Version::V2;
    assert!(runner.queue.lacks_settings(0, true));
    runner.apply_leader_ops(vec![LeaderOp::Configure { revision: 0, settings: Box::new(quorum(false)) }]);
    assert!(!runner.queue.lacks_settings(0, true));
    runner.play("publish low:priority=0 f urgent:priority=5");
    runner.play("requeue d1");
    assert_eq!(runner.play("list ready"), "[urgent, held', a, b, e, f, low]");
}
