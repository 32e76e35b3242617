//! Bounds the bytes of deliveries that this node's leaders have read for one node, and not yet sent.
//!
//! Each consumer's credit bounds its own, but a disk is faster than a link, and there can be any number of consumers.

use bytes::Bytes;
use warren_machine::NodeId;
use warren_raft::{GroupId, LinkPermit};

use crate::context::NodeContext;
use crate::ids::to_raft_id;

/// Permit to read one batch of deliveries from the log. It is released when those bodies are dropped.
pub(super) struct DeliveryPermit(LinkPermit);

struct BodyWithPermit {
    body: Bytes,
    _permit: LinkPermit,
}

impl DeliveryPermit {
    /// Waits only behind batches of about the same size, for the same node.
    pub(super) async fn acquire(context: &NodeContext, to: NodeId, group: GroupId, bytes: u32) -> Self {
        Self(context.node.permit_for_message(to_raft_id(to), group, bytes as usize).await)
    }

    /// Makes the permit last for as long as the bodies do: until a link has sent them, or a session has copied them.
    pub(super) fn attach_to(self, bodies: &mut [Bytes]) {
        if let Some(last) = bodies.last_mut() {
            *last = Bytes::from_owner(BodyWithPermit { body: std::mem::take(last), _permit: self.0 });
        }
    }
}

impl AsRef<[u8]> for BodyWithPermit {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
