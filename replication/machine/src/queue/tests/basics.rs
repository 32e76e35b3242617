//! Deliveries, sessions and the end of a queue.

use std::collections::BTreeSet;

use expect_test::expect;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::script::{Runner, check, check_on};
use crate::queue::{Kind, Outcome, Queue, Settings, Settlement};
use crate::{DeliveryId, MessageId, NodeId, Version};

#[test]
fn consumers_take_turns_within_their_prefetch() {
    check(&expect![[r#"
        subscribe c1 1         => nothing
        n2: subscribe c2 2     => nothing
        publish a b c d e      => d1 c1 a, d1 c2 b, d2 c2 c
        n2: ack d1             => d3 c2 d
        prefetch c1 2          => d2 c1 e
    "#]]);
}

#[test]
fn a_consumer_that_passes_nothing_on_is_sent_no_more_than_its_credit() {
    check(&expect![[r#"
        publish big1 big2 big3 => nothing
        subscribe c1 0         => d1 c1 big1, d2 c1 big2
        ack d1 d2              => nothing
        credit c1              => d3 c1 big3
    "#]]);
}

#[test]
fn a_paused_consumer_gives_back_what_it_has_not_passed_on_and_gets_nothing_without_credit() {
    check(&expect![[r#"
        publish a b c          => nothing
        subscribe c1 0         => d1 c1 a, d2 c1 b, d3 c1 c
        pause c1 d1            => void up to d3
        get c2                 => d4 c2 b, 1 ready for 1
        credit c1              => d5 c1 c
        close c1 d5            => nothing
        get c3                 => d6 c3 a', 1 ready for 0
    "#]]);
}

#[test]
fn a_requeued_message_keeps_its_turn_and_a_stale_ack_is_harmless() {
    check(&expect![[r#"
        publish a b c          => nothing
        get c1                 => d1 c1 a, 2 ready for 0
        get c2                 => d2 c2 b, 1 ready for 0
        requeue d2 d1          => nothing
        subscribe c3 2         => d3 c3 a', d4 c3 b'
        ack d1 d2              => some were stale
        reject d3              => d5 c3 c, a Rejected
    "#]]);
}

#[test]
fn a_commit_with_a_stale_ack_does_nothing_and_a_late_requeue_is_not_stale() {
    check(&expect![[r"
        publish a b            => nothing
        get c1                 => d1 c1 a, 1 ready for 0
        get c2                 => d2 c2 b, 0 ready for 0
        requeue d1             => nothing
        commit d1 d2 x         => stale
        requeue d1             => nothing
        commit d2 y            => nothing
        subscribe c3 0         => d3 c3 a', d4 c3 y
    "]]);
}

#[test]
fn version_1_has_no_outcome_for_a_stale_ack() {
    let outcomes = [Version::V1, Version::V2].map(|version| {
        let mut queue = Queue { version, ..Queue::default() };
        queue.settle_all(NodeId(1), vec![DeliveryId(1)], Settlement::Accept)
    });
    assert_eq!(outcomes, [None, Some(Outcome::Stale)]);
}

#[test]
fn only_what_reached_the_client_comes_back_flagged() {
    check(&expect![[r#"
        publish a b c          => nothing
        subscribe c1 0         => d1 c1 a, d2 c1 b, d3 c1 c
        cancel c1 after d1     => nothing
        subscribe c2 0         => d4 c2 b, d5 c2 c
        n2: subscribe c3 0     => nothing
        close c2 after d4      => d1 c3 b', d2 c3 c
        requeue d1             => d3 c3 a'
    "#]]);
}

#[test]
fn a_resend_gets_its_first_outcome_and_nothing_passes_a_gap() {
    check(&expect![[r#"
        publish a              => nothing
        resend                 => nothing
        skip x                 => nothing
        publish b              => nothing
        purge                  => 2 ready for 0
        n2: publish c          => nothing
        resend                 => 2 ready for 0
        inspect                => 1 ready for 0
    "#]]);
}

#[test]
fn a_node_that_restarts_or_is_evicted_gives_up_what_it_held() {
    check(&expect![[r#"
        publish a b            => nothing
        n2: subscribe c2 1     => d1 c2 a
        n3: subscribe c3 1     => d1 c3 b
        subscribe c1 0         => nothing
        n2: restart            => d1 c1 a', 0 ready for 2
        evict n3 late          => nothing
        evict n3               => d2 c1 b'
        n3: ack d1             => some were stale
        n3: publish c          => d3 c1 c
    "#]]);
}

#[test]
fn an_exclusive_consumer_is_alone() {
    check(&expect![[r#"
        subscribe c1 0 alone   => nothing
        subscribe c2 0         => in exclusive use
        close c1 after d0      => nothing
        subscribe c3 0         => nothing
        subscribe c4 0 alone   => in exclusive use
    "#]]);
}

#[test]
fn a_queue_is_sealed_only_if_the_conditions_hold() {
    check(&expect![[r#"
        publish a b            => nothing
        subscribe c1 1         => d1 c1 a
        seal if-empty          => not empty
        seal if-unused         => in use
        close c1 after d1      => nothing
        seal if-unused         => 2 ready for 0
        get c2                 => deleted
    "#]]);
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer_and_not_with_a_get() {
    let script = expect![[r#"
        publish a              => nothing
        get c1                 => d1 c1 a, 0 ready for 0
        close c1 after d0      => nothing
        subscribe c2 0         => d2 c2 a
        subscribe c3 0         => nothing
        close c2 after d2      => d3 c3 a'
        close c3 after d3      => deleted
    "#]];
    check_on(Kind::AutoDelete, Settings::default(), &script);
}

fn any_step() -> impl Strategy<Value = String> {
    (1..3, 0..9, 1..4_u64, 1..12_u64).prop_map(|(node, kind, few, many)| {
        let step = match kind {
            0 | 1 => "publish m m".to_owned(),
            2 => format!("subscribe c{few} {}", many % 3),
            3 => format!("ack d{many}"),
            4 => format!("requeue d{many}"),
            5 => format!("close c{few} after d{many}"),
            6 => format!("get c{}", 10 + many),
            7 => "restart".to_owned(),
            _ => format!("evict n{few}"),
        };
        format!("n{node}: {step}")
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn only_an_ack_removes_a_message_whatever_becomes_of_the_nodes(steps in prop::collection::vec(any_step(), 0..60)) {
        let mut runner = Runner::default();
        let mut live = BTreeSet::new();
        for step in steps {
            let node = step[1..2].parse().unwrap();
            let origin = runner.origin(node);
            let published = runner.names.len() as u64;
            let acked = step.split_once("ack d").and_then(|(_, id)| runner.queue.unacked_after(origin, DeliveryId(0)).find(|(it, _)| it.0.to_string() == id));
            if let Some((_, held)) = acked {
                live.remove(&held.message.stored.id);
            }
            runner.play(&step);
            live.extend((published..runner.names.len() as u64).map(MessageId));

            let queue = &runner.queue;
            prop_assert!(queue.messages().map(|message| message.id).eq(live.iter().copied()));
            prop_assert_eq!(queue.live_bytes(), 10 * live.len() as u64);
            prop_assert!(queue.ready.len() == 0 || queue.next_consumer().is_none());
        }
    }
}
