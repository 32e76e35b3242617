//! Direct reply-to: answers that go straight to a requester's connection, by way of names that look like queues'.

use warren_machine::catalog::Resource;
use warren_machine::queue::Counts;
use warren_replication::ReplyAddress;

use super::{Client, Envelope, Error, Message};

/// What a requester consumes from, and gives as its `reply_to`. The responder sees this, a dot and an address.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub(super) fn is_pseudo_queue(name: &str) -> bool {
    name.strip_prefix(DIRECT_REPLY_TO).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whom a routing key of the default exchange replies to, if to anyone.
pub(super) fn address(key: &[u8]) -> Option<ReplyAddress> {
    let address = key.strip_prefix(DIRECT_REPLY_TO.as_bytes())?.strip_prefix(b".")?;
    ReplyAddress::parse(str::from_utf8(address).ok()?)
}

/// A copy of a request that asks for its answers at `address`.
pub(super) fn with_address(request: &Message, address: ReplyAddress) -> Result<Message, Error> {
    Envelope::open(&request.bytes)?.with_reply_to(&format!("{DIRECT_REPLY_TO}.{address}"))
}

impl Client {
    /// A pseudo-queue is empty and has one consumer, for as long as its requester listens.
    pub(super) async fn inspect_pseudo_queue(&self, name: &str) -> Result<Counts, Error> {
        let exists = match address(name.as_bytes()) {
            Some(address) => self.cluster().is_listening(address).await,
            None => name == DIRECT_REPLY_TO,
        };
        if !exists {
            return Err(Error::NotFound(self.subject(Resource::Queue(name.to_owned()))));
        }
        Ok(Counts { consumers: 1, ..Counts::default() })
    }
}
