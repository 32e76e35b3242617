//! Prefetch, gets, and the end of consumers, channels and connections.

use super::*;

#[tokio::test]
async fn a_consumer_gets_no_more_than_its_prefetch() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.fill("q", &["a", "b", "c"]).await;
    front.connection.set_prefetch(ONE, Prefetch { per_consumer: 2, ..Prefetch::default() });
    front.expect(&["1 done"]).await;
    front.subscribe("q").await;
    front.expect(&["1 deliver a", "1 deliver b"]).await;
    assert_eq!(front.ready_in("q").await, 1);
    front.settle_oldest(Settlement::Accept);
    front.expect(&["1 deliver c"]).await;
}

#[tokio::test]
async fn the_consumers_of_a_channel_share_its_prefetch() {
    let mut front = FrontEnd::start(&["first", "second"]).await;
    front.fill("first", &["a"]).await;
    front.fill("second", &["b"]).await;
    front.connection.set_prefetch(ONE, Prefetch { per_channel: 1, ..Prefetch::default() });
    front.expect(&["1 done"]).await;
    front.subscribe("first").await;
    front.expect(&["1 deliver a"]).await;
    front.subscribe("second").await;
    front.run_until_ready("second", 1).await;
    front.expect_nothing().await;
    front.settle_oldest(Settlement::Accept);
    front.expect(&["1 deliver b"]).await;
}

#[tokio::test]
async fn busy_queues_take_turns_at_a_shared_prefetch_and_an_empty_one_holds_up_nobody() {
    let mut front = FrontEnd::start(&["first", "second", "empty"]).await;
    front.fill("first", &["a", "b", "c", "d"]).await;
    front.fill("second", &["x", "y"]).await;
    front.connection.set_prefetch(ONE, Prefetch { per_channel: 1, ..Prefetch::default() });
    front.expect(&["1 done"]).await;
    front.subscribe("empty").await;
    front.subscribe("first").await;
    front.expect(&["1 deliver a"]).await;
    front.subscribe("second").await;
    front.run_until_ready("second", 2).await;
    let mut bodies = Vec::new();
    for _ in 0..5 {
        front.settle_oldest(Settlement::Accept);
        bodies.push(front.next_line().await.replace("1 deliver ", ""));
        front.expect_nothing().await;
    }
    assert_eq!(bodies[0], "x");
    bodies.sort();
    assert_eq!(bodies, ["b", "c", "d", "x", "y"]);
}

#[tokio::test]
async fn a_consumer_without_acks_waits_while_a_shared_prefetch_is_full() {
    let mut front = FrontEnd::start(&["manual", "automatic"]).await;
    front.fill("manual", &["a"]).await;
    front.fill("automatic", &["x"]).await;
    front.connection.set_prefetch(ONE, Prefetch { per_channel: 1, ..Prefetch::default() });
    front.expect(&["1 done"]).await;
    front.subscribe("manual").await;
    front.expect(&["1 deliver a"]).await;
    front.connection.subscribe(ONE, "automatic".to_owned(), ConsumerSpec { auto_settle: true, ..Default::default() });
    front.expect(&["1 subscribed"]).await;
    front.run_until_ready("automatic", 1).await;
    front.settle_oldest(Settlement::Accept);
    front.expect(&["1 deliver x"]).await;
}

#[tokio::test]
async fn deliveries_wait_for_room_in_the_output() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.fill("q", &["a"]).await;
    front.unsent_bytes = 1 << 20;
    front.subscribe("q").await;
    front.run_until(has_parked_deliveries).await;
    front.expect_nothing().await;
    front.unsent_bytes = 0;
    front.expect(&["1 deliver a"]).await;
}

#[tokio::test]
async fn a_get_takes_one_message_which_a_requeue_puts_back_in_its_place() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.fill("q", &["a", "b"]).await;
    front.connection.get(ONE, "q".to_owned(), false);
    front.expect(&["1 got a, 1 left"]).await;
    front.settle_oldest(Settlement::Requeue);
    for _ in 0..3 {
        front.connection.get(ONE, "q".to_owned(), true);
    }
    front.expect(&["1 got a again, 1 left", "1 got b, 0 left", "1 empty"]).await;
    assert!(front.unsettled.is_empty());
}

#[tokio::test]
async fn a_get_for_a_client_that_is_gone_loses_no_message() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.fill("q", &["a"]).await;
    front.connection.mute();
    front.connection.get(ONE, "q".to_owned(), true);
    front.expect(&["1 got a, 0 left"]).await;
    let unsettled = front.take_unsettled();
    front.connection.close_channel(ONE, unsettled);
    front.expect(&["1 closed"]).await;
    assert_eq!(front.ready_in("q").await, 1);
}

#[tokio::test]
async fn the_end_of_a_consumer_is_told_after_the_answer_to_the_request_that_deleted_its_queue() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.subscribe("q").await;
    let client = front.client();
    front.connection.run(ONE, async move { client.delete_queue("q", false, false).await.map(Answer::Dropped) });
    front.expect(&["1 done", "1 ended Deleted"]).await;
}

#[tokio::test]
async fn closing_gives_back_every_delivery_and_deletes_exclusive_queues() {
    let mut front = FrontEnd::start(&["cancelled", "consumed"]).await;
    front.client().declare_queue(QueueSpec { exclusive: true, ..queue("own") }).await.unwrap();
    front.fill("cancelled", &["a", "b"]).await;
    front.fill("consumed", &["c"]).await;
    front.subscribe("cancelled").await;
    front.expect(&["1 deliver a", "1 deliver b"]).await;
    front.connection.cancel(ONE, front.last_consumer.unwrap());
    front.expect(&["1 done"]).await;
    front.subscribe("consumed").await;
    front.expect(&["1 deliver c"]).await;
    front.connection.transaction(ONE, TxStep::Begin);
    front.settle_oldest(Settlement::Accept);

    front.connection.begin_close();
    let unsettled = front.take_unsettled();
    front.connection.close_channel(ONE, unsettled);
    front.expect(&["1 done", "1 closed"]).await;
    assert_eq!([front.ready_in("cancelled").await, front.ready_in("consumed").await], [2, 1]);

    front.connection.abort_channel(TWO, Vec::new());
    poll_fn(|cx| front.connection.poll_close(cx)).await.unwrap();
    assert!(matches!(front.client().inspect_queue("own").await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn a_batch_of_gets_goes_back_unless_it_is_settled() {
    let mut front = FrontEnd::start(&["q"]).await;
    front.fill("q", &["a", "b"]).await;
    for (is_settled, ready_afterwards) in [(false, 2), (true, 1)] {
        let mut batch = front.client().begin_gets("q").await.unwrap();
        let (delivery, remaining) = batch.take().await.unwrap().unwrap();
        assert_eq!((body_of(&delivery.bytes).as_str(), remaining), ("a", 1));
        if is_settled {
            batch.settle(Settlement::Accept).await.unwrap();
        } else {
            drop(batch);
        }
        assert_eq!(front.ready_in("q").await, ready_afterwards);
    }
}

#[tokio::test]
async fn a_tap_that_is_not_read_is_sent_no_more_than_its_prefetch() {
    let mut front = FrontEnd::start(&["q"]).await;
    let mut tap = front.client().tap("#").await.unwrap();
    let prefetch = usize::from(tap::PREFETCH);
    front.fill("q", &vec!["m"; 3 * prefetch]).await;
    let mut copies = 0;
    while copies < 3 * prefetch {
        let batch = timeout(DEADLINE, tap.next()).await.unwrap().unwrap();
        assert!(batch.len() <= prefetch, "{} copies were waiting", batch.len());
        copies += batch.len();
    }
}
