//! Confirms, returns, back-pressure and transactions.

use super::*;

#[tokio::test]
async fn a_publish_is_confirmed_once_after_all_of_its_queues_and_one_full_queue_refuses_it() {
    let mut front = FrontEnd::start(&["wide"]).await;
    let limits = [("x-max-length".to_owned(), 1.into()), ("x-overflow".to_owned(), "reject-publish".into())];
    front.client().declare_queue(QueueSpec { arguments: limits.into(), ..queue("narrow") }).await.unwrap();
    front.bind_to_fanout("wide").await;
    front.bind_to_fanout("narrow").await;

    front.connection.publish(ONE, message("amq.fanout", "", b"a"), confirmed(7));
    front.expect(&["1 confirm 7 Routed"]).await;
    assert_eq!([front.ready_in("wide").await, front.ready_in("narrow").await], [1, 1]);

    front.connection.publish(ONE, message("amq.fanout", "", b"b"), confirmed(8));
    front.expect(&["1 confirm 8 Refused"]).await;
    assert_eq!([front.ready_in("wide").await, front.ready_in("narrow").await], [2, 1]);
    front.expect_nothing().await;
}

#[tokio::test]
async fn publishes_with_and_without_confirms_share_a_batch() {
    let mut front = FrontEnd::start(&[]).await;
    let limits = [("x-max-length".to_owned(), 2.into()), ("x-overflow".to_owned(), "reject-publish".into())];
    front.client().declare_queue(QueueSpec { arguments: limits.into(), ..queue("q") }).await.unwrap();
    for options in [PublishOptions::default(), confirmed(1), confirmed(2)] {
        front.connection.publish(ONE, message("", "q", b"m"), options);
    }
    front.expect(&["1 confirm 1 Routed", "1 confirm 2 Refused"]).await;
}

#[tokio::test]
async fn only_a_mandatory_message_is_returned_and_that_just_before_its_confirm_and_any_later_answer() {
    let mut front = FrontEnd::start(&[]).await;
    front.connection.publish(ONE, message("", "nowhere", b"dropped"), confirmed(1));
    front.connection.publish(ONE, message("", "nowhere", b"kept"), PublishOptions { mandatory: true, ..confirmed(2) });
    front.connection.barrier(ONE);
    front.expect(&["1 confirm 1 Unroutable", "1 return kept", "1 confirm 2 Unroutable", "1 done"]).await;
}

#[tokio::test]
async fn a_failed_publish_ends_its_channel_and_drops_only_what_came_after_it() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.fill("q", &["a"]).await;
    front.connection.get(ONE, "q".to_owned(), false);
    front.expect(&["1 got a, 0 left"]).await;

    front.connection.publish(ONE, message("", "q", b"before"), confirmed(1));
    front.connection.publish(ONE, message("missing", "q", b"wrong"), confirmed(2));
    front.connection.publish(ONE, message("", "q", b"after"), confirmed(3));
    front.settle_oldest(Settlement::Accept);
    front.expect(&["1 failed in Publish: no exchange 'missing' in vhost '/'"]).await;

    // The confirm of `before` must not reach a new channel with the same id.
    front.connection.open_channel(ONE);
    for _ in 0..3 {
        front.connection.get(ONE, "q".to_owned(), true);
    }
    front.expect(&["1 done", "1 got a again, 1 left", "1 got before, 0 left", "1 empty"]).await;
    front.expect_nothing().await;
}

#[tokio::test]
async fn an_alarm_holds_publishes_and_requests_while_settlements_and_other_channels_pass() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.fill("q", &["a", "b"]).await;
    front.connection.set_prefetch(ONE, Prefetch { per_consumer: 1, ..Prefetch::default() });
    front.expect(&["1 done"]).await;
    front.subscribe("q").await;
    front.expect(&["1 deliver a"]).await;

    front.raise_alarm().await;
    front.connection.publish(ONE, message("", "nowhere", b"held"), confirmed(1));
    front.settle_oldest(Settlement::Accept);
    front.connection.barrier(ONE);
    front.connection.barrier(TWO);
    front.expect(&["2 done", "blocked", "1 deliver b"]).await;
    front.connection.tick(2 * QUORUM_TIMEOUT, 0).unwrap();
    front.expect_nothing().await;

    front.set_alarm(false);
    front.run_until(|connection| !connection.shared.blocked.is_blocked() && connection.input.backlog_bytes == 0).await;
    front.lines.retain(|line| line != "unblocked");
    front.expect(&["1 confirm 1 Unroutable", "1 done"]).await;
}

#[tokio::test]
async fn held_publishes_stop_the_input_until_they_have_gone() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.raise_alarm().await;
    for _ in 0..4 {
        assert!(front.connection.wants_input(0));
        front.connection.publish(ONE, message("", "q", &vec![0; 1 << 20]), PublishOptions::default());
        front.run_until(|_| true).await;
    }
    assert!(!front.connection.wants_input(0));

    front.set_alarm(false);
    front.expect(&["blocked", "unblocked"]).await;
    front.run_until(|connection| connection.wants_input(0)).await;
    front.fill("q", &[]).await;
    assert_eq!(front.ready_in("q").await, 4);
}

#[tokio::test]
async fn a_request_gives_up_behind_an_alarm_once_its_client_is_gone() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.raise_alarm().await;
    front.connection.publish(ONE, message("", "q", b"held"), confirmed(1));
    front.connection.close_channel(ONE, Vec::new());
    front.expect(&["blocked"]).await;
    front.connection.mute();
    front.connection.tick(QUORUM_TIMEOUT, 0).unwrap();
    front.expect_nothing().await;
    front.connection.tick(Duration::from_millis(1), 0).unwrap();
    let failure = "publishes are held up because a node is low on memory; nodes out of reach: none";
    front.expect(&[&format!("1 failed in Publish: {failure}")]).await;
}

#[tokio::test]
async fn a_request_waits_while_the_client_does_not_read() {
    let mut front = FrontEnd::start(&[]).await;
    front.unsent_bytes = 64 << 20;
    assert!(!front.connection.wants_input(front.unsent_bytes));
    front.connection.barrier(ONE);
    front.expect_nothing().await;
    front.unsent_bytes = 0;
    front.expect(&["1 done"]).await;
}

#[tokio::test]
async fn a_transaction_takes_effect_at_its_commit_and_not_at_all_after_a_rollback() {
    let mut front = FrontEnd::start(&["in", "out"]).await;
    front.fill("in", &["a"]).await;
    front.connection.transaction(ONE, TxStep::Begin);
    front.connection.get(ONE, "in".to_owned(), false);
    front.expect(&["1 done", "1 got a, 0 left"]).await;

    front.connection.publish(ONE, message("", "out", b"undone"), PublishOptions::default());
    front.settle_oldest(Settlement::Accept);
    front.connection.transaction(ONE, TxStep::RollBack);
    front.expect(&["1 rolled back"]).await;

    let mandatory = PublishOptions { mandatory: true, ..PublishOptions::default() };
    front.connection.publish(ONE, message("", "out", b"done"), mandatory);
    front.connection.publish(ONE, message("", "nowhere", b"lost"), mandatory);
    front.settle_oldest(Settlement::Accept);
    front.connection.flush(ONE);
    front.expect(&["1 done"]).await;
    assert_eq!(front.ready_in("out").await, 0);

    front.connection.transaction(ONE, TxStep::Commit);
    front.connection.close_channel(ONE, Vec::new());
    front.expect(&["1 return lost", "1 done", "1 closed"]).await;
    assert_eq!([front.ready_in("in").await, front.ready_in("out").await], [0, 1]);
}

#[tokio::test]
async fn a_commit_without_a_transaction_fails() {
    let mut front = FrontEnd::start(&[]).await;
    front.connection.transaction(ONE, TxStep::Commit);
    front.expect(&["1 failed in Request: channel is not transactional"]).await;
}

#[tokio::test]
async fn a_single_publish_tells_its_outcome() {
    let front = FrontEnd::start(&["q"]).await;
    let client = front.client();
    assert_eq!(client.publish(message("", "q", b"a")).await.unwrap(), PublishOutcome::Routed);
    assert_eq!(client.publish(message("", "nowhere", b"b")).await.unwrap(), PublishOutcome::Unroutable);
    assert!(matches!(client.publish(message("missing", "q", b"c")).await, Err(Error::NotFound(_))));
    assert_eq!(front.ready_in("q").await, 1);
}
