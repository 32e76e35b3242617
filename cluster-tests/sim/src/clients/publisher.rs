//! Clients that publish, with confirms or in transactions.

use std::collections::BTreeMap;
use std::time::Duration;

use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::types::AMQPValue;
use rand::{random_bool, random_range};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::connection::{Broken, Connection, Event, method};
use super::topology::{DEDUPLICATING, DELAYING, LIMITED, Route, WIDE_ROUTES};
use super::{Clients, table};
use crate::checks::body;

const UNCONFIRMED_MAX: usize = 40;
/// Enough that the copies of these messages exceed the free space of a small disk.
const LARGE_MESSAGES: usize = 14;
pub(super) const DELAY_MAX: Duration = Duration::from_secs(2);

/// Each message's number and route, by its confirm tag.
type Unconfirmed = BTreeMap<u64, (u64, &'static Route)>;

pub(super) async fn with_confirms(clients: Clients) {
    let mut unconfirmed = Unconfirmed::new();
    while !clients.stopping.is_cancelled() || !unconfirmed.is_empty() {
        let _ = confirm_some(&clients, &mut unconfirmed).await;
        // Only a de-duplicating queue may be sent a message twice.
        unconfirmed.retain(|_, (_, route)| route.key == DEDUPLICATING);
    }
}

/// Publishes on one connection, beginning with `unconfirmed`. Unless the connection breaks, every publish must get
/// exactly one confirm.
async fn confirm_some(clients: &Clients, unconfirmed: &mut Unconfirmed) -> Result<(), Broken> {
    let mut connection = Connection::open(clients).await;
    connection.call_in_time(method!(Confirm::confirm::Select)).await?;
    *unconfirmed = (1..).zip(unconfirmed.values().copied()).collect();
    for &(number, route) in unconfirmed.values() {
        send(&mut connection, number, route, Duration::ZERO).await?;
    }
    let mut tag = unconfirmed.len() as u64;
    let last_tag = random_range(20..200);
    let mut next_at = Instant::now();
    loop {
        let is_over = tag >= last_tag || clients.stopping.is_cancelled();
        let event = match (is_over, unconfirmed.len()) {
            (true, 0) => return Ok(()),
            (true, _) | (_, UNCONFIRMED_MAX..) => Ok(connection.event().await),
            _ => timeout_at(next_at, connection.event()).await,
        };
        match event.ok().transpose()? {
            Some(Event::Confirm { tags, is_ack }) => {
                assert!(unconfirmed.contains_key(tags.end()), "tag {} is confirmed twice", tags.end());
                for (_, (number, route)) in unconfirmed.extract_if(tags, |_, _| true) {
                    assert!(is_ack || route.key == LIMITED, "promise 8: message {number} is nacked with no limit");
                    let mut history = clients.history.lock();
                    if is_ack { history.confirmed(number) } else { history.refused(number) }
                }
            }
            Some(_) => panic!("promise 8: a message that has a binding is returned"),
            None => {
                let route = clients.topology.any_route();
                for _ in 0..random_range(1..=4) {
                    let (number, delay) = new_message(clients, &connection, route);
                    tag += 1;
                    unconfirmed.insert(tag, (number, route));
                    send(&mut connection, number, route, delay).await?;
                }
                next_at = clients
                    .idle_schedule
                    .next_active_time(Instant::now() + Duration::from_millis(random_range(0..500)));
            }
        }
    }
}

pub(super) async fn in_transactions(clients: Clients) {
    while !clients.stopping.is_cancelled() {
        let _ = commit_some(&clients).await;
    }
}

async fn commit_some(clients: &Clients) -> Result<(), Broken> {
    let mut connection = Connection::open(clients).await;
    connection.call_in_time(method!(Tx::tx::Select)).await?;
    for _ in 0..random_range(1..5) {
        let mut numbers = Vec::new();
        let routes = std::iter::repeat_with(|| clients.topology.any_route());
        for route in routes.take(random_range(1..4)).filter(|route| route.key != LIMITED) {
            let (number, delay) = new_message(clients, &connection, route);
            numbers.push(number);
            send(&mut connection, number, route, delay).await?;
        }
        if random_bool(0.3) {
            for number in numbers {
                clients.history.lock().refused(number);
            }
            connection.call(method!(Tx::tx::Rollback)).await?;
        } else {
            connection.call(method!(Tx::tx::Commit)).await?;
            for number in numbers {
                clients.history.lock().confirmed(number);
            }
        }
        let next_at =
            clients.idle_schedule.next_active_time(Instant::now() + Duration::from_millis(random_range(0..1000)));
        clients.stopping.run_until_cancelled(sleep_until(next_at)).await;
    }
    Ok(())
}

/// Publishes [`LARGE_MESSAGES`] to a wide fan-out, and waits for their confirms.
pub(super) async fn publish_large(clients: &Clients) -> Result<(), Broken> {
    let route = &WIDE_ROUTES[random_range(0..WIDE_ROUTES.len())];
    publish_burst(clients, route, LARGE_MESSAGES, body::is_large).await
}

/// Publishes `count` messages at once, and waits for their confirms. It skips the numbers that are not `is_wanted`.
pub(super) async fn publish_burst(
    clients: &Clients,
    route: &'static Route,
    count: usize,
    is_wanted: fn(u64) -> bool,
) -> Result<(), Broken> {
    let mut connection = Connection::open(clients).await;
    connection.call_in_time(method!(Confirm::confirm::Select)).await?;
    let mut unconfirmed = BTreeMap::new();
    while unconfirmed.len() < count {
        let (number, delay) = new_message(clients, &connection, route);
        if is_wanted(number) {
            unconfirmed.insert(unconfirmed.len() as u64 + 1, number);
            send(&mut connection, number, route, delay).await?;
        } else {
            clients.history.lock().refused(number);
        }
    }
    while !unconfirmed.is_empty() {
        let Event::Confirm { tags, is_ack: true } = connection.event().await? else {
            panic!("promise 8: a message is nacked or returned because a disk is full");
        };
        for (_, number) in unconfirmed.extract_if(tags, |_, _| true) {
            clients.history.lock().confirmed(number);
        }
    }
    Ok(())
}

/// Chooses a new message's delay, and records the message in the history. Returns its number and the delay.
fn new_message(clients: &Clients, connection: &Connection, route: &'static Route) -> (u64, Duration) {
    let delay = if route.exchange == DELAYING { random_range(DELAY_MAX / 20..DELAY_MAX) } else { Duration::ZERO };
    (clients.history.lock().publish(connection.id, route, delay), delay)
}

/// Publishes a message with every header and property. Each of those has an effect on one route only.
async fn send(connection: &mut Connection, number: u64, route: &Route, delay: Duration) -> Result<(), Broken> {
    let text = |text: String| AMQPValue::LongString(text.into());
    let headers =
        [("x-deduplication-header", text(number.to_string())), ("x-delay", text(delay.as_millis().to_string()))];
    let properties = AMQPProperties::default().with_headers(table(headers)).with_priority(body::priority_of(number));
    let publish = method!(Basic::basic::Publish { exchange: route.exchange, routing_key: route.key, mandatory: true });
    connection.publish(publish, properties, body::of(number)).await
}
