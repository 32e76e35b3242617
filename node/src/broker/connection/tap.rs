//! Watching a virtual host's messages go by.
//!
//! A tap is an exclusive queue on the trace exchange, with a name that no client can give one. Messages are copied to
//! it whether or not tracing is switched on, so there is no switch to turn back, whatever becomes of its client or its
//! node.

use bytes::Bytes;
use warren_machine::Table;
use warren_machine::catalog::{Binding, Command, Home, Resource, Right, TRACE_EXCHANGE};

use super::oneshot::CHANNEL;
use super::shared::Purpose;
use super::{ChannelEvent, Connection, ConsumerSpec};
use crate::broker::topology::declaration;
use crate::broker::trace::TAP_PREFIX;
use crate::broker::{Client, Envelope, Error, QueueSpec, Subject, unique_name};

/// A reader who falls further behind than either of these loses the oldest copies.
const BACKLOG_MAX: i64 = 1000;
const BACKLOG_BYTES_MAX: i64 = 64 << 20;
/// How long the queue outlasts its tap.
const LINGER_MS: i64 = 5000;
/// How many copies may wait in the connection's mailbox. They are settled only in [`Tap::next`], so the queue sends no
/// more than these to a reader who has stopped.
pub(super) const PREFETCH: u16 = 64;

/// Copies of what is published and delivered. It ends when it is dropped.
pub struct Tap {
    connection: Connection,
    queue: Subject,
}

impl Client {
    /// Starts watching the copies whose keys match a topic pattern. Whether the client may see every message of its
    /// virtual host is for the caller to check.
    pub async fn tap(&self, pattern: &str) -> Result<Tap, Error> {
        self.permit(Right::Read, &Resource::Exchange(TRACE_EXCHANGE.to_owned())).await?;
        let name = unique_name(TAP_PREFIX);
        let limits =
            [("x-max-length", BACKLOG_MAX), ("x-max-length-bytes", BACKLOG_BYTES_MAX), ("x-expires", LINGER_MS)];
        let arguments = limits.into_iter().map(|(name, limit)| (name.to_owned(), limit.into())).collect();
        let spec = QueueSpec { name: name.clone(), durable: false, exclusive: true, auto_delete: false, arguments };
        self.change(Command::DeclareQueue(declaration(self.vhost(), spec, Home::Local(self.owner()))?)).await?;

        let mut connection = Connection::for_request(self, Purpose::Tap).await?;
        let spec =
            ConsumerSpec { prefetch: Some(PREFETCH), exclusive: true, auto_settle: true, ..ConsumerSpec::default() };
        connection.subscribe(CHANNEL, name.clone(), spec);
        connection.next_answer().await?;

        let queue = self.subject(Resource::Queue(name));
        let binding = Binding {
            vhost: self.vhost().to_owned(),
            source: TRACE_EXCHANGE.to_owned(),
            destination: queue.resource.clone(),
            key: pattern.into(),
            arguments: Table::new(),
        };
        self.authorizer().check_binding(&self.broker().snapshot().await?, &binding)?;
        self.change(Command::Bind { binding, by: self.owner() }).await?;
        Ok(Tap { connection, queue })
    }
}

impl Tap {
    /// The next copies, as stored messages, unless the queue is gone or the client may no longer read it. To drop the
    /// future loses none.
    pub async fn next(&mut self) -> Option<Vec<Bytes>> {
        let events = self.connection.next_events().await.ok()?;
        self.connection.client().review_reading(&self.queue).ok()?;
        let mut copies = Vec::new();
        for event in events {
            let ChannelEvent::Delivered(_, delivery) = event else { return None };
            if is_genuine(&delivery.bytes) {
                copies.push(delivery.bytes);
            }
        }
        Some(copies)
    }
}

/// Clients cannot publish to the trace exchange, but their bindings and their dead letters can lead there.
fn is_genuine(stored: &[u8]) -> bool {
    Envelope::open(stored).is_ok_and(|copy| !copy.is_dead_letter() && copy.exchange == TRACE_EXCHANGE.as_bytes())
}
