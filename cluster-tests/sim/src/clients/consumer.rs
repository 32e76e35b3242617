//! Clients that consume.

use std::time::Duration;

use rand::{random_bool, random_range};
use tokio::time::{Instant, sleep, sleep_until};

use super::Clients;
use super::connection::{Broken, Connection, Delivery, Event, method};
use super::topology::REJECTING;

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// It requeues some deliveries and sits on others, may poll with gets, and may leave without a word.
    Fickle,
    Diligent,
}

pub(super) async fn come_and_go(clients: Clients, queue: &'static str) {
    while !clients.closing_time.is_cancelled() {
        let stay = Duration::from_millis(if random_bool(0.2) { 15_000 } else { random_range(500..6000) });
        let _ = consume(&clients, queue, Manner::Fickle, clients.rhythm.curtail(stay)).await;
        clients.closing_time.run_until_cancelled(sleep_until(clients.rhythm.resume(Instant::now()))).await;
    }
}

/// Tells whether the queue had nothing to deliver.
pub(super) async fn sweep(clients: &Clients, queue: &'static str) -> bool {
    matches!(consume(clients, queue, Manner::Diligent, Duration::from_millis(600)).await, Ok(0))
}

/// One connection's worth. Returns how many deliveries it has settled.
async fn consume(clients: &Clients, queue: &'static str, manner: Manner, stay: Duration) -> Result<usize, Broken> {
    let mut connection = Connection::open(clients).await;
    let (caller, is_fickle, mut settled) = (connection.caller, manner == Manner::Fickle, Vec::new());
    connection
        .ask(method!(Basic::basic::Qos { prefetch_count: if is_fickle { random_range(1..20_u16) } else { 100 } }))
        .await?;
    clients.ledger.lock().subscribe(caller, queue);
    let polls = is_fickle && random_bool(0.2);
    if !polls {
        connection.ask(method!(Basic::basic::Consume { queue: queue })).await?;
    }
    let end = Instant::now() + stay;
    loop {
        let delivery = tokio::select! {
            event = connection.event() => match event? {
                Event::Delivery(delivery) => Some(delivery),
                _ => panic!("a consumer gets only deliveries"),
            },
            () = sleep(Duration::from_millis(random_range(0..400))), if polls => connection.get(queue).await?,
            () = clients.closing_time.cancelled(), if is_fickle => break,
            () = sleep_until(end) => break,
        };
        let Some(Delivery { tag, redelivered, body }) = delivery else { continue };
        let number = clients.ledger.lock().delivered(caller, queue, &body, redelivered);
        let (answer, is_final) = match random_range(0..20) {
            0 if is_fickle => continue,
            1 if is_fickle => (method!(Basic::basic::Nack { delivery_tag: tag, requeue: true }), false),
            2 if is_fickle => (method!(Basic::basic::Reject { delivery_tag: tag, requeue: true }), false),
            _ if queue == REJECTING => (method!(Basic::basic::Reject { delivery_tag: tag }), true),
            _ => (method!(Basic::basic::Ack { delivery_tag: tag }), true),
        };
        clients.ledger.lock().answer(caller, queue, number, is_final);
        settled.extend(is_final.then_some(number));
        connection.send(answer).await?;
    }
    clients.ledger.lock().leave(caller);
    if !is_fickle || random_bool(0.7) {
        connection.call(method!(Channel::channel::Close { reply_code: 200_u16 })).await?;
        clients.ledger.lock().closed(caller, queue, &settled);
    }
    Ok(settled.len())
}
