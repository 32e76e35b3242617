//! Bounds the deliveries that all couriers have read for one node and not yet got rid of.
//!
//! Each consumer's credit bounds its own, but a disk is faster than a link, and there can be any number of consumers.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use warren_machine::NodeId;

pub(crate) struct Postage {
    free_bytes: Mutex<BTreeMap<NodeId, Arc<Semaphore>>>,
    /// For each node, so that a slow one holds up no other.
    bytes_max: u32,
}

/// The leave to read the bodies of one note.
pub(super) struct Stamp(OwnedSemaphorePermit);

struct Stamped {
    body: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl Postage {
    pub(crate) fn new(bytes_max: u32) -> Self {
        Self { free_bytes: Mutex::default(), bytes_max }
    }

    pub(super) async fn stamp(&self, to: NodeId, bytes: u32) -> Stamp {
        let all_free = || Arc::new(Semaphore::new(self.bytes_max as usize));
        let free = self.free_bytes.lock().entry(to).or_insert_with(all_free).clone();
        // No note counts for more than half, so that one whose body is being mended leaves room for the rest.
        Stamp(free.acquire_many_owned(bytes.min(self.bytes_max / 2)).await.expect("it is never closed"))
    }
}

impl Stamp {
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn couriers_wait_until_earlier_bodies_for_the_same_node_are_gone() {
        let postage = Postage::new(1000);
        let stamp = |node| postage.stamp(NodeId(node), u32::MAX).now_or_never();
        let mut notes = vec![[Bytes::from_static(b"body")]; 2];
        for bodies in &mut notes {
            stamp(1).unwrap().stick_on(bodies);
        }
        assert!(stamp(1).is_none() && stamp(2).is_some());
        assert_eq!(notes.pop().unwrap(), ["body"]);
        assert!(stamp(1).is_some());
    }
}
