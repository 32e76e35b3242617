//! Dead letters that cannot leave, against the length limits and a purge.

use expect_test::expect;

use super::script::{Runner, check, check_with, with_dead_letters};
use crate::queue::{Blockage, DeadLetters, Kind, Offer, Op, Outcome, Overflow, Settings};
use crate::{QueueId, Version};

fn two_at_most(overflow: Overflow) -> Settings {
    Settings { length_max: Some(2), overflow, ..with_dead_letters() }
}

#[test]
fn dead_letters_that_move_count_for_nothing_and_outlast_a_purge() {
    let script = expect![[r#"
        publish a b c x y z    => a Overflow, b Overflow, c Overflow, x Overflow
        purge                  => 2 ready for 0
        list waiting           => [a, b, c, x]
    "#]];
    check_with(two_at_most(Overflow::DropHead), &script);
}

#[test]
fn drop_head_refuses_once_its_blocked_dead_letters_have_reached_the_limit_though_a_consumer_waits() {
    let script = expect![[r#"
        blocked                => nothing
        publish a b c x y      => a Overflow, b Overflow, refused [4]
        subscribe c1 0         => d1 c1 c, d2 c1 x
        publish z              => refused [0]
        commit d1 z            => full
        offer o:number=1       => took through 0, room for 0
        unblocked              => nothing
        publish e              => d3 c1 e
    "#]];
    check_with(two_at_most(Overflow::DropHead), &script);
}

#[test]
fn drop_head_keeps_only_the_latest_dead_letters_for_a_missing_exchange() {
    let script = expect![[r#"
        no-exchange            => nothing
        publish a b c x y z    => c Overflow, x Overflow
        list ready             => [y, z]
    "#]];
    check_with(two_at_most(Overflow::DropHead), &script);
    check_with(Settings { bytes_max: Some(25), ..with_dead_letters() }, &script);
}

#[test]
fn no_letter_that_is_to_arrive_at_least_once_is_dropped_for_a_missing_exchange() {
    let script = expect![[r#"
        no-exchange            => nothing
        publish a b c x y z    => a Overflow, b Overflow, refused [4, 5]
    "#]];
    let dead_letters = Some(DeadLetters { keep_unroutable: true, ..DeadLetters::default() });
    check_with(Settings { dead_letters, ..two_at_most(Overflow::DropHead) }, &script);
}

#[test]
fn blocked_dead_letters_take_up_room_in_a_queue_that_refuses() {
    let script = expect![[r#"
        no-exchange            => nothing
        publish a:ttl=0 b c    => a Expired, refused [2]
    "#]];
    check_with(two_at_most(Overflow::Refuse), &script);
    let script = expect![[r#"
        no-exchange            => nothing
        publish a b c x y z    => c Overflow, x Overflow, refused [2, 3, 4, 5]
    "#]];
    check_with(two_at_most(Overflow::RefuseAndDeadLetter), &script);
}

#[test]
fn a_queue_that_waits_for_itself_takes_its_letters_in_the_end() {
    let mut runner = Runner::new(Kind::Plain, two_at_most(Overflow::Refuse));
    runner.play("publish a:ttl=0 b:ttl=0");
    let origin = runner.origin(1);
    let mut chain = 0;
    for _ in 0..20 {
        runner.blockage = Some(Blockage::Waiting { chain });
        runner.perform(Op::Offer(Offer { source: QueueId(1), catalog_index: 0, moved: false, items: Vec::new() }), &[]);
        let Some((_, Outcome::Receipt(receipt))) = runner.queue.progress(origin).outcomes.pop_back() else { panic!() };
        if receipt.room.messages > 0 {
            assert_eq!((chain, runner.play("publish c").as_str()), (16, "refused [0]"));
            return;
        }
        chain = receipt.room.chain;
    }
    panic!("it waits for ever");
}

#[test]
fn a_purge_drops_blocked_dead_letters_but_no_moved_message() {
    check(&expect![[r#"
        publish a:ttl=0 b:ttl=0 c:ttl=0 m => a Expired, b Expired, c Expired
        route 1 q2 q3                     => nothing
        move m q2                         => found [m]
        route 2 q2                        => nothing
        blocked                           => nothing
        purge                             => 0 ready for 0
        list waiting                      => [m for q2]
    "#]]);
}

#[test]
fn a_long_purge_spares_the_letters_that_die_after_it() {
    let mut runner = Runner::new(Kind::Plain, with_dead_letters());
    runner.play(&format!("publish {}", "m:ttl=0 ".repeat(10_000)));
    for line in ["blocked", "purge", "publish late:ttl=0"] {
        runner.play(line);
    }
    assert_eq!([runner.play("at 0"), runner.play("at 0"), runner.play("list waiting")], ["nothing", "idle", "[late]"]);
}

#[test]
fn version_1_lets_scheduled_messages_past_drop_head() {
    let mut runner = Runner::new(Kind::Plain, two_at_most(Overflow::DropHead));
    runner.version = Version::V1;
    assert_eq!(runner.play("publish a:at=9 b:at=9 c:at=9 x y"), "nothing");
    runner.version = Version::V2;
    assert_eq!(runner.apply_leader_ops(Vec::new()), "a Overflow, b Overflow, c Overflow");
}
