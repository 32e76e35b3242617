//! Bounds the deliveries that all couriers have read for one node and not yet got rid of.
//!
//! Each consumer's credit bounds its own, but a disk is faster than a link, and there can be any number of consumers.

use bytes::Bytes;
use warren_machine::NodeId;
use warren_raft::{GroupId, LinkPermit};

use crate::context::NodeContext;
use crate::group_machine::to_raft_id;

/// The leave to read the bodies of one note.
pub(super) struct DeliveryPermit(LinkPermit);

struct Stamped {
    body: Bytes,
    _permit: LinkPermit,
}

impl DeliveryPermit {
    /// Waits only behind notes of about the same size, for the same node.
    pub(super) async fn acquire(hub: &NodeContext, to: NodeId, group: GroupId, bytes: u32) -> Self {
        Self(hub.node.permit_for_message(to_raft_id(to), group, bytes as usize).await)
    }

    /// Makes the leave last for as long as the bodies do: until a link has sent them, or a session has copied them.
    pub(super) fn stick_on(self, bodies: &mut [Bytes]) {
        if let Some(last) = bodies.last_mut() {
            *last = Bytes::from_owner(Stamped { body: std::mem::take(last), _permit: self.0 });
        }
    }
}

impl AsRef<[u8]> for Stamped {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
