//! Watching a virtual host's messages go by.
//!
//! A tap is an exclusive queue on the trace exchange, with a name that no client can give one. Messages are copied to it
//! whether or not tracing is switched on, so there is no switch to turn back, whatever becomes of its client or its node.

use tokio::sync::mpsc;
use warren_machine::Table;
use warren_machine::catalog::{Binding, Command, Home, Resource, Right, TRACE_EXCHANGE, Vhost};
use warren_machine::queue::Settlement;
use warren_replication::{Delivery, Event};

use crate::broker::message::envelope::Past;
use crate::broker::topology::queues::declaration;
use crate::broker::{Client, Consumer, ConsumerSpec, Envelope, Error, Queue, QueueSpec, unique_name};

const NAME_PREFIX: &str = "amq.tap-";
/// A reader who falls further behind than either of these loses the oldest copies.
const BACKLOG_MAX: i64 = 1000;
const BACKLOG_BYTES_MAX: i64 = 64 << 20;
/// How long the queue outlasts its tap.
const LINGER_MS: i64 = 5000;
const PREFETCH: u32 = 64;

/// Copies of what is published and delivered. It ends when it is dropped.
pub struct Tap {
    queue: Queue,
    consumer: Consumer,
    events: mpsc::UnboundedReceiver<Event>,
}

impl Client {
    /// Starts watching the copies whose keys match a topic pattern. Whether the client may see every message of its
    /// virtual host is for the caller to check.
    pub async fn tap(&self, pattern: &str) -> Result<Tap, Error> {
        self.permit(Right::Read, &Resource::Exchange(TRACE_EXCHANGE.to_owned())).await?;
        let name = unique_name(NAME_PREFIX);
        let limits =
            [("x-max-length", BACKLOG_MAX), ("x-max-length-bytes", BACKLOG_BYTES_MAX), ("x-expires", LINGER_MS)];
        let arguments = limits.into_iter().map(|(name, limit)| (name.to_owned(), limit.into())).collect();
        let spec = QueueSpec { name: name.clone(), durable: false, exclusive: true, auto_delete: false, arguments };
        self.change(Command::DeclareQueue(declaration(self.vhost(), spec, Home::Local(self.owner()))?)).await?;

        let (queue, (mailbox, events)) = (self.queue(&name).await?, mpsc::unbounded_channel());
        let spec = ConsumerSpec { prefetch: PREFETCH, exclusive: true, auto_settle: true, arguments: Table::new() };
        let (consumer, subscribed) = self.subscribe(queue.clone(), &spec, &mailbox)?;
        subscribed.await?;

        let binding = Binding {
            vhost: self.vhost().to_owned(),
            source: TRACE_EXCHANGE.to_owned(),
            destination: Resource::Queue(name),
            key: pattern.into(),
            arguments: Table::new(),
        };
        self.authorizer().check_binding(&self.broker().snapshot().await?, &binding)?;
        self.change(Command::Bind { binding, by: self.owner() }).await?;
        Ok(Tap { queue, consumer, events })
    }
}

impl Tap {
    /// The next copies, unless the queue is gone or the client may no longer read it. To cancel this loses none.
    pub async fn next(&mut self) -> Option<Vec<Delivery>> {
        let Event::Deliveries { deliveries, .. } = self.events.recv().await? else { return None };
        self.consumer.review().ok()?;
        for delivery in &deliveries {
            self.consumer.mark_sent(delivery);
        }
        self.queue.handle().settle(&deliveries.iter().map(|it| it.id).collect::<Vec<_>>(), Settlement::Accept);
        Some(deliveries.into_iter().filter(is_genuine).collect())
    }
}

/// Clients cannot publish to the trace exchange, but their bindings and their dead letters can lead there.
fn is_genuine(copy: &Delivery) -> bool {
    Envelope::open(&copy.bytes).is_ok_and(|it| it.past == Past::Published && it.exchange == TRACE_EXCHANGE.as_bytes())
}

/// Whether a queue of this name belongs to a tap.
pub(in crate::broker) fn is_a_tap(queue: &str) -> bool {
    queue.starts_with(NAME_PREFIX)
}

pub(in crate::broker) fn is_tapped(vhost: &Vhost) -> bool {
    vhost.is_bound_to_queue_with_prefix(TRACE_EXCHANGE, NAME_PREFIX)
}
