//! Queues that delete themselves, and outages that must not make them.

use expect_test::expect;

use super::script::{Runner, check_on, check_with, with_dead_letters};
use crate::queue::{Kind, Settings};
use crate::{Timestamp, Version};

fn expiring(ms: u64) -> Settings {
    Settings { unused_ttl_ms: Some(ms), ..with_dead_letters() }
}

#[test]
fn an_outage_does_not_count_towards_expiry_but_the_time_around_it_does() {
    let script = expect![[r#"
        inspect                => 0 ready for 0
        at 4000                => idle
        publish a              => nothing
        outage until 50000     => nothing
        at 56000               => idle
        at 56001               => nothing
        inspect                => deleted
    "#]];
    check_with(expiring(10_000), &script);
}

#[test]
fn a_queue_that_was_about_to_expire_has_a_second_after_an_outage() {
    let script = expect![[r#"
        inspect                => 0 ready for 0
        at 9999                => idle
        publish a              => nothing
        outage until 50000     => nothing
        at 51000               => idle
        at 51001               => nothing
        inspect                => deleted
    "#]];
    check_with(expiring(10_000), &script);
}

#[test]
fn messages_expire_through_an_outage() {
    let script = expect![[r#"
        publish a:ttl=100      => nothing
        outage until 50000     => a Expired
    "#]];
    check_with(expiring(10_000), &script);
}

#[test]
fn a_log_of_version_1_can_restart_expiry_and_keeps_its_settings() {
    let mut runner = Runner::new(Kind::Plain, expiring(100));
    runner.version = Version::V1;
    runner.play("revise 3 limit=5");
    runner.play("publish a");
    let settings = runner.queue.settings.clone();
    for stamp in [5000, 9000] {
        for entry in runner.queue.restart_expiry(Timestamp(stamp)) {
            runner.apply(entry, std::iter::empty());
        }
        assert_eq!(runner.queue.next_deadline(), Some(Timestamp(stamp + 101)));
        assert_eq!((runner.queue.revision(), &runner.queue.settings, runner.queue.counts().ready), (3, &settings, 1));
    }
}

#[test]
fn a_durable_auto_delete_queue_outlasts_its_consumers_node_and_still_goes_with_the_next_consumer() {
    for loss in ["evict n2", "n2: restart", "n2: abandon c1 after d1"] {
        let mut runner = Runner::new(Kind::AutoDelete, with_dead_letters());
        for line in ["durable", "n2: subscribe c1 0", "publish a", loss] {
            runner.play(line);
        }
        assert_eq!(runner.play("subscribe c2 0"), "d1 c2 a'", "{loss}");
        assert_eq!(runner.play("close c2 after d1"), "deleted", "{loss}");
    }
}

#[test]
fn a_transient_auto_delete_queue_goes_with_its_consumers_node() {
    let script = expect![[r#"
        subscribe c1 0         => nothing
        abandon c1 after d0    => deleted
    "#]];
    check_on(Kind::AutoDelete, with_dead_letters(), &script);
}

#[test]
fn a_durable_auto_delete_queue_waits_for_a_lost_consumer_by_what_is_at_stake() {
    let cases: [(&[&str], u64); 5] = [
        (&["evict n2"], 10_000),
        (&["evict n2", "publish a"], 300_000),
        (&["evict n2", "outage until 90000"], 90_000 + 86_400_000),
        (&["outage until 90000", "evict n2"], 90_000 + 86_400_000),
        (&["outage until 90000", "n2: subscribe c2 0", "evict n2"], 90_000 + 10_000),
    ];
    for (lines, last_ms) in cases {
        let mut runner = Runner::new(Kind::AutoDelete, with_dead_letters());
        for line in ["durable", "n2: subscribe c1 0"].iter().chain(lines) {
            runner.play(line);
        }
        assert_eq!(runner.play(&format!("at {last_ms}")), "idle", "{lines:?}");
        runner.play(&format!("at {}", last_ms + 1));
        assert!(runner.queue.is_sealed(), "{lines:?}");
    }
}

#[test]
fn a_consumer_that_times_out_during_an_outage_does_not_take_a_durable_auto_delete_queue_with_it() {
    let script = expect![[r#"
        durable                   => nothing
        subscribe c1 0 timeout=10 => nothing
        publish a                 => d1 c1 a
        outage until 5000         => c1 timed out
        subscribe c2 0 timeout=10 => d2 c2 a'
        at 5011                   => nothing
        inspect                   => deleted
    "#]];
    check_on(Kind::AutoDelete, with_dead_letters(), &script);
}
