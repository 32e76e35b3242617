//! What the cluster asks of the broker when a message moves from queue to queue. Only the broker can read one.

use warren_machine::QueueId;
use warren_machine::Timestamp;
use warren_machine::catalog::Vhost;
use warren_machine::queue::Reason;
use warren_machine::routing::Routes;

use crate::Message;

/// Rewrites and routes the messages that leave a queue. It must not block, and may be asked about one message again.
pub trait MessageRewriter: Send + Sync + 'static {
    /// The message as its next queues will store it, with the terms on which they take it. `None` if the bytes cannot
    /// be read; the message then stays where it is.
    ///
    /// A due message must come back with no `delay_ms`. One that has ever died must come back with no `key`, or a
    /// retry loop would lose it as a repeat of itself. So must one that is moved.
    fn readdress(&self, stored: &[u8], departure: &HandoffSource<'_>) -> Option<Message>;

    /// The queues that a readdressed message reaches from [`HandoffSource::exchange`], which exists, or `None` if no binding
    /// matches. Those at which a dead letter would close a cycle are left out, which may leave none.
    fn route(
        &self,
        message: &Message,
        departure: &HandoffSource<'_>,
        vhost: &Vhost,
        routes: &mut Routes,
    ) -> Option<Vec<QueueId>>;
}

/// Where a message leaves from, and why.
#[derive(Clone, Copy, Debug)]
pub struct HandoffSource<'a> {
    /// The name of its queue or, for [`Reason::Due`], of its delayed exchange.
    pub source: &'a str,
    /// Why it leaves.
    pub reason: Reason,
    /// When it died, fell due or was moved.
    pub at: Timestamp,
    /// Where routing starts: the dead-letter exchange, or the delayed exchange. A due message may have been published
    /// to another exchange, which it goes on naming.
    pub exchange: &'a str,
    /// Replaces the routing keys of a dead letter.
    pub routing_key: Option<&'a [u8]>,
}
