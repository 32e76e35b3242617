//! A stored message, and what the cluster asks of the broker when one moves from queue to queue. Only the broker can
//! parse a message.

use bytes::Bytes;
use warren_machine::QueueId;
use warren_machine::Timestamp;
use warren_machine::catalog::Vhost;
use warren_machine::queue::{EnqueueOptions, Reason};
use warren_machine::routing::Routes;

use crate::replies::ReplyAddress;

/// A message as a queue stores it: opaque bytes, and what the queue must know about them.
#[derive(Clone, Debug)]
pub struct Message {
    /// The stored form, which comes back unchanged in each delivery.
    pub bytes: Bytes,
    /// What the publisher asked for, such as a priority or a TTL.
    pub options: EnqueueOptions,
}

/// Rewrites and routes the messages that leave a queue. It must not block, and may be asked about one message again.
pub trait MessageRewriter: Send + Sync + 'static {
    /// The message as its next queues will store it. Returns `None` if the bytes cannot be parsed; the message then
    /// stays where it is.
    ///
    /// A due message must come back with no `delay_ms`. A message that is moved, or has ever been dead-lettered, must
    /// come back with no de-duplication `key`, or a retry loop would drop it as a duplicate of itself.
    fn readdress(&self, stored: &[u8], source: &HandoffSource<'_>) -> Option<Message>;

    /// The queues that a readdressed message reaches from [`HandoffSource::exchange`], which exists. Returns `None` if
    /// no binding matches. Queues at which a dead letter would close a cycle are left out, so the list may be empty.
    fn route(
        &self,
        message: &Message,
        source: &HandoffSource<'_>,
        vhost: &Vhost,
        routes: &mut Routes,
    ) -> Option<Vec<QueueId>>;

    /// The requesters that a readdressed message is a direct reply to.
    fn reply_addresses(&self, _message: &Message, _source: &HandoffSource<'_>) -> Vec<ReplyAddress> {
        Vec::new()
    }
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
