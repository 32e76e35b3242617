//! Runs random actions on the queue and on the model, and compares all that can be seen of them after each.

use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::outbox::OutboxAction;
use super::{Action, Location, Model, Sender};
use crate::queue::tests::script::Runner;
use crate::queue::{Blockage, DeadLetters, Deduplication, Kind, Overflow, QuorumSettings, Retry, RetryAfter, Settings};

fn any_settings() -> impl Strategy<Value = Settings> {
    let overflow = select(vec![Overflow::DropHead, Overflow::Refuse, Overflow::RefuseAndDeadLetter]);
    let limits = (option::of(0..8_u64), option::of(0..60_u64), overflow);
    let retry = select(vec![RetryAfter::Any, RetryAfter::Failure, RetryAfter::Requeue]);
    let retry = option::of(retry.prop_map(|after| Retry { after, min_ms: 3, max_ms: 8, growth_permille: None }));
    let keys = (option::of(0..20_u64), option::of(0..3_u64));
    let keys = option::of(keys.prop_map(|(ttl_ms, keys_max)| Deduplication { ttl_ms, keys_max }));
    (limits, retry, keys, option::of(0..40_u64), 0..4_u8, option::of(0..3_u32), any::<[bool; 4]>()).prop_map(
        |(
            (length_max, bytes_max, overflow),
            retry,
            deduplication,
            ttl,
            priority_max,
            delivery_limit,
            [single, keeps, is_quorum, is_delivery_limit_off],
        )| {
            Settings {
                message_ttl_ms: ttl,
                length_max,
                bytes_max,
                overflow,
                priority_max,
                delivery_limit,
                retry,
                deduplication,
                single_active_consumer: single,
                quorum: is_quorum.then_some(QuorumSettings { is_delivery_limit_off }),
                dead_letters: Some(DeadLetters { keep_unroutable: keeps, ..DeadLetters::default() }),
                ..Settings::default()
            }
        },
    )
}

fn any_outbox_action() -> impl Strategy<Value = OutboxAction> {
    let target = || 2..4_u64;
    let targets = select(vec![vec![], vec![2], vec![3], vec![2, 3]]);
    prop_oneof![
        (prop::collection::vec(0..8_usize, 0..4), target())
            .prop_map(|(back, target)| OutboxAction::Send { back, target }),
        (0..2_usize, targets).prop_map(|(nth, targets)| OutboxAction::Route { nth, targets }),
        (target(), 0..3_usize, any::<bool>()).prop_map(|(target, nth, taken)| OutboxAction::Clear {
            target,
            nth,
            taken
        }),
    ]
}

fn any_action() -> impl Strategy<Value = Action> {
    let options = (0..5_u8, option::of(0..25_u64), option::weighted(0.2, 1..20_u64), option::of(0..4_u8), 0..20_u64);
    let settlement = (select(vec!["ack", "reject", "requeue", "fail"]), 0..3_usize);
    let offer = (select(vec![Sender::Source, Sender::Mover]), any::<bool>(), 0..70_u64);
    let blockage = select(vec![Blockage::NoExchange, Blockage::Waiting { chain: 0 }, Blockage::Waiting { chain: 16 }]);
    prop_oneof![
        12 => options.prop_map(|(priority, ttl, due_in, key, size)| Action::Publish { priority, ttl, due_in, key, size }),
        3 => offer.prop_map(|(sender, again, size)| Action::Offer { sender, again, size }),
        12 => any_outbox_action().prop_map(Action::Outbox),
        2 => (0..2_usize, 0..2_u64).prop_map(|(nth, off_by)| Action::Revoke { nth, off_by }),
        1 => (0..4_u64, option::of(0..8_u64)).prop_map(|(revision, limit)| Action::Revise { revision, limit }),
        2 => Just(Action::Get),
        8 => settlement.prop_map(|(verb, nth)| Action::Settle(verb, nth)),
        2 => (1..3_usize, 0..2_i8).prop_map(|(prefetch, priority)| Action::Subscribe { prefetch, priority }),
        2 => (0..2_usize, 0..3_usize).prop_map(|(nth, unseen)| Action::Close { nth, unseen }),
        5 => (0..8_u64).prop_map(Action::Wait),
        2 => option::of(blockage).prop_map(Action::Block),
        1 => Just(Action::Purge),
        2 => Just(Action::Restore),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 300, ..Config::default() })]

    #[test]
    fn the_queue_does_as_the_model_does_whenever_it_is_restored(
        settings in any_settings(),
        actions in prop::collection::vec(any_action(), 0..150),
    ) {
        let mut runner = Runner::new(Kind::Plain, settings.clone());
        let mut model = Model { settings, ..Model::default() };
        for step in actions {
            let Some((line, outcome)) = model.make(&step) else {
                let restored = postcard::from_bytes(&postcard::to_stdvec(&runner.queue).unwrap()).unwrap();
                prop_assert_eq!(&std::mem::replace(&mut runner.queue, restored), &runner.queue);
                continue;
            };
            let effects = runner.play(&line);
            let effects = effects.split(", room for").next().unwrap();
            prop_assert_eq!(effects, model.effects(outcome), "{}", line);
            let listings = ["ready", "unacked", "delayed", "waiting"].map(|part| runner.play(&format!("list {part}")));
            prop_assert_eq!(listings, model.listings(), "{}", line);
            let stats = runner.queue.stats();
            prop_assert_eq!([stats.ready, stats.unacked, stats.delayed, stats.waiting], model.loads());
            prop_assert_eq!(stats.unroutable, model.outbox.unroutable);
            let live = model.find(|place| place != Location::Gone);
            prop_assert!(runner.queue.messages().map(|it| it.id.0).eq(live.iter().map(|&id| id as u64)));
            prop_assert_eq!(runner.queue.live_bytes(), live.iter().map(|&id| model.messages[id].size).sum::<u64>());
        }
    }
}
