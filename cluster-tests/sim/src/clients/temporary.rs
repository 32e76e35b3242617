//! Clients that consume from an exclusive or auto-delete queue. Whatever happens to the queue, its consumer must get a
//! message or be told that the consumer has ended.
//!
//! Exclusive queues are never deleted here, so one that outlasts its connection fails the final check of the disks.

use std::convert::Infallible;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, basic, queue};
use rand::{random_bool, random_range};
use tokio::time::sleep;

use super::Clients;
use super::connection::{Broken, Connection, method};

const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run(clients: Clients) {
    while !clients.stopping.is_cancelled() {
        let _ = listen(&clients).await;
    }
}

async fn listen(clients: &Clients) -> Result<(), Broken> {
    let mut owner = Connection::open(clients).await;
    let exclusive = random_bool(0.6);
    let name = if exclusive { String::new() } else { clients.new_queue_name() };
    let declare = method!(Queue::queue::Declare { queue: name, exclusive: exclusive, auto_delete: !exclusive });
    let AMQPClass::Queue(queue::AMQPMethod::DeclareOk(declared)) = owner.call_in_time(declare).await? else {
        panic!("that is no declare-ok")
    };
    let name = declared.queue.as_str();
    owner.call_in_time(method!(Basic::basic::Consume { queue: name, no_ack: true })).await?;
    clients.stopping.run_until_cancelled(sleep(Duration::from_millis(random_range(0..15_000)))).await;
    tokio::select! {
        event = owner.event() => event.map(drop),
        never = keep_publishing(clients, name) => match never {},
    }
}

async fn keep_publishing(clients: &Clients, name: &str) -> Infallible {
    loop {
        let mut publisher = Connection::open(clients).await;
        let publish = method!(Basic::basic::Publish { routing_key: name });
        let _ = publisher.publish(publish, basic::AMQPProperties::default(), b"hello".to_vec()).await;
        sleep(PUBLISH_INTERVAL).await;
    }
}
