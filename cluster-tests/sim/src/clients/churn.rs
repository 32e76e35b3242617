//! Clients that declare queues and bindings on one node, use them at once on another, and delete them.

use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, basic, queue};
use rand::{random_bool, random_range};
use tokio::time::sleep;

use super::Clients;
use super::connection::{Broken, Connection, Event, method};

const EXCHANGE: &str = "amq.direct";

pub(super) async fn run(clients: Clients) {
    clients.repeat_with_queue_name(round).await;
}

async fn round(clients: &Clients, name: &str) -> Result<(), Broken> {
    let mut owner = Connection::open(clients).await;
    let mut user = Connection::open(clients).await;
    user.call_in_time(method!(Confirm::confirm::Select)).await?;
    clients.stopping.run_until_cancelled(sleep(Duration::from_millis(random_range(0..1500)))).await;
    owner.call_in_time(method!(Queue::queue::Declare { queue: name })).await?;
    let bind = method!(Queue::queue::Bind { queue: name, exchange: EXCHANGE, routing_key: name });
    let is_bound_twice = random_bool(0.5);
    if is_bound_twice {
        // The second client may find the binding on its own node before the first has been answered.
        let mut second = Connection::open(clients).await;
        owner.send(bind.clone()).await?;
        sleep(Duration::from_millis(random_range(0..50))).await;
        second.call_in_time(bind).await?;
    } else {
        owner.call_in_time(bind).await?;
    }

    let count = random_range(1..4);
    for _ in 0..count {
        publish(&mut user, name).await?;
    }
    let found = user.call(method!(Queue::queue::Declare { queue: name, passive: true })).await;
    assert!(!user.has_a_return(), "promise 5: n{} does not route to {name} after bind-ok", user.id.machine);
    let AMQPClass::Queue(queue::AMQPMethod::DeclareOk(found)) = found? else { panic!("that is no declare-ok") };
    assert!(found.message_count == count, "promise 6: {name} has {} of {count} messages", found.message_count);
    assert!(!is_returned(&mut user, count).await?, "promise 5: a publish to {name} is returned after bind-ok");

    if is_bound_twice {
        owner.reply().await?;
    }
    owner.call_in_time(method!(Queue::queue::Unbind { queue: name, exchange: EXCHANGE, routing_key: name })).await?;
    publish(&mut user, name).await?;
    assert!(is_returned(&mut user, count + 1).await?, "promise 5: a publish to {name} is routed after unbind-ok");
    owner.call_in_time(method!(Queue::queue::Delete { queue: name })).await.map(drop)
}

async fn publish(user: &mut Connection, name: &str) -> Result<(), Broken> {
    let publish = method!(Basic::basic::Publish { exchange: EXCHANGE, routing_key: name, mandatory: true });
    user.publish(publish, basic::AMQPProperties::default(), b"brief".to_vec()).await
}

/// Whether any message is returned before `tag` is confirmed.
async fn is_returned(user: &mut Connection, tag: u32) -> Result<bool, Broken> {
    let mut is_returned = false;
    loop {
        match user.event().await? {
            Event::Confirm { tags, is_ack: true } if *tags.end() == u64::from(tag) => return Ok(is_returned),
            event => is_returned |= matches!(event, Event::Return),
        }
    }
}
