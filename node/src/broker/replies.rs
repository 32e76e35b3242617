//! Direct reply-to: answers that go straight to a requester's connection, by way of names that look like queues'.

use base64::prelude::{BASE64_STANDARD, Engine};
use warren_machine::catalog::Resource;
use warren_machine::queue::Counts;
use warren_machine::{NodeId, Version};
use warren_replication::ReplyAddress;

use super::{Client, Envelope, Error, Message};

/// What a requester consumes from, and gives as its `reply_to`. The responder sees this, a dot and an address.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub(super) fn is_pseudo_queue(name: &str) -> bool {
    name.strip_prefix(DIRECT_REPLY_TO).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whom a routing key of the default exchange replies to, if to anyone.
fn address(key: &[u8]) -> Option<ReplyAddress> {
    let address = key.strip_prefix(DIRECT_REPLY_TO.as_bytes())?.strip_prefix(b".")?;
    let (node, secret) = str::from_utf8(address).ok()?.split_at_checked(16)?;
    let secret = match secret.strip_prefix('.') {
        Some(encoded) => u128::from_be_bytes(BASE64_STANDARD.decode(encoded).ok()?.try_into().ok()?),
        None if secret.len() == 32 => u128::from_str_radix(secret, 16).ok()?,
        None => return None,
    };
    Some(ReplyAddress { node: NodeId(u64::from_str_radix(node, 16).ok()?), secret })
}

/// The routing key for an address. It has the shape of RabbitMQ's, which some clients check, once every node can read
/// that.
fn routing_key(ReplyAddress { node, secret }: ReplyAddress, version: Version) -> String {
    if version >= Version::V2 {
        format!("{DIRECT_REPLY_TO}.{:016x}.{}", node.0, BASE64_STANDARD.encode(secret.to_be_bytes()))
    } else {
        format!("{DIRECT_REPLY_TO}.{:016x}{secret:032x}", node.0)
    }
}

/// Whom a message that is sent to the default exchange replies to.
pub(super) fn addresses_of(envelope: &Envelope<'_>) -> Vec<ReplyAddress> {
    envelope.routing_keys().iter().filter_map(|key| address(key)).collect()
}

/// A copy of a request that asks for its answers at `address`.
pub(super) fn with_address(request: &Message, address: ReplyAddress, version: Version) -> Result<Message, Error> {
    Envelope::open(&request.bytes)?.with_reply_to(&routing_key(address, version))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_back_in_the_form_of_either_version() {
        let written = ReplyAddress { node: NodeId(7), secret: u128::MAX / 3 };
        for version in Version::ALL {
            assert_eq!(address(routing_key(written, version).as_bytes()), Some(written));
        }
        let key = routing_key(written, Version::LATEST);
        assert!(key.ends_with("==") && key.matches('.').count() == 4, "{key}");
    }
}
