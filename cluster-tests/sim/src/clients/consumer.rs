//! Clients that consume: erratic ones while faults last, and ones that settle everything to drain the queues.

use std::time::Duration;

use rand::{random_bool, random_range};
use tokio::time::{Instant, sleep, sleep_until};

use super::Clients;
use super::connection::{Broken, Connection, Delivery, Event, method};
use super::publisher::publish_burst;
use super::topology::{BACKLOG, BACKLOG_ROUTE, REJECTING};
use crate::checks::body;

/// After this many steps, a quick consumer has usually earned a lookahead and received it.
const STEPS_WITH_LOOKAHEAD: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    /// Requeues some deliveries and never answers others, may poll with gets, and may disconnect without closing.
    Erratic,
    /// Has a small prefetch or uses gets, acks at once, and may disconnect without closing.
    Quick,
    SettlesAll,
}

/// Connects, consumes for a while and disconnects, over and over.
pub(super) async fn run(clients: Clients, queue: &'static str) {
    while !clients.stopping.is_cancelled() {
        let duration = Duration::from_millis(if random_bool(0.2) { 15_000 } else { random_range(500..6000) });
        let _ = consume(&clients, queue, Behaviour::Erratic, clients.idle_schedule.cap_to_active_time(duration)).await;
        clients.stopping.run_until_cancelled(sleep_until(clients.idle_schedule.next_active_time(Instant::now()))).await;
    }
}

/// Fills a queue and consumes most of it, over and over, so that faults hit a node that has a lookahead.
pub(super) async fn work_off_backlogs(clients: Clients) {
    while !clients.stopping.is_cancelled() {
        let _ = publish_burst(&clients, &BACKLOG_ROUTE, 40, body::is_small).await;
        let _ = consume(&clients, BACKLOG, Behaviour::Quick, Duration::from_millis(random_range(100..250))).await;
        clients.stopping.run_until_cancelled(sleep_until(clients.idle_schedule.next_active_time(Instant::now()))).await;
    }
}

/// Consumes for a moment. True if the queue had nothing to deliver.
pub(super) async fn is_empty_after_consuming(clients: &Clients, queue: &'static str) -> bool {
    matches!(consume(clients, queue, Behaviour::SettlesAll, Duration::from_millis(600)).await, Ok(0))
}

/// Consumes on one connection for `duration`. Returns how many deliveries were settled.
async fn consume(
    clients: &Clients,
    queue: &'static str,
    behaviour: Behaviour,
    duration: Duration,
) -> Result<usize, Broken> {
    let mut connection = Connection::open(clients).await;
    let id = connection.id;
    let is_erratic = behaviour == Behaviour::Erratic;
    let mut settled = Vec::new();
    let (prefetch, polls, pause_ms) = match behaviour {
        Behaviour::Erratic => (random_range(1..20_u16), random_bool(0.2), 400),
        Behaviour::Quick => (random_range(1..3), random_bool(0.4), 0),
        Behaviour::SettlesAll => (100, false, 0),
    };
    let mut unanswered = 0;
    connection.call_in_time(method!(Basic::basic::Qos { prefetch_count: prefetch })).await?;
    clients.history.lock().subscribe(id, queue);
    if !polls {
        connection.call_in_time(method!(Basic::basic::Consume { queue: queue })).await?;
    }
    let end = Instant::now() + duration;
    loop {
        let delivery = tokio::select! {
            event = connection.event() => match event? {
                Event::Delivery(delivery) => Some(delivery),
                _ => panic!("a consumer gets only deliveries"),
            },
            () = sleep(Duration::from_millis(random_range(0..=pause_ms))), if polls => connection.get(queue).await?,
            () = clients.stopping.cancelled(), if is_erratic => break,
            () = sleep_until(end) => break,
        };
        let Some(Delivery { tag, redelivered, body }) = delivery else { continue };
        let number = clients.history.lock().delivered(id, queue, &body, redelivered);
        assert!(
            polls || unanswered < prefetch,
            "a consumer of {queue} on n{} has got more than its prefetch",
            id.machine
        );
        if behaviour == Behaviour::Quick && settled.len() >= STEPS_WITH_LOOKAHEAD {
            *clients.quick_consumer_on.lock() = Some(id.machine);
        }
        let (answer, is_final) = match random_range(0..20) {
            0 if is_erratic => {
                unanswered += 1;
                continue;
            }
            1 if is_erratic => (method!(Basic::basic::Nack { delivery_tag: tag, requeue: true }), false),
            2 if is_erratic => (method!(Basic::basic::Reject { delivery_tag: tag, requeue: true }), false),
            _ if queue == REJECTING => (method!(Basic::basic::Reject { delivery_tag: tag }), true),
            _ => (method!(Basic::basic::Ack { delivery_tag: tag }), true),
        };
        clients.history.lock().answer(id, queue, number, is_final);
        if is_final {
            settled.push(number);
        }
        connection.send(answer).await?;
    }
    clients.history.lock().leave(id);
    if behaviour == Behaviour::SettlesAll || random_bool(0.7) {
        connection.call(method!(Channel::channel::Close { reply_code: 200_u16 })).await?;
        clients.history.lock().closed(id, queue, &settled);
    }
    Ok(settled.len())
}
