//! Decides whether a delivery that never reached a client is flagged as redelivered when it is requeued.
//!
//! Clients expect unflagged messages in order. A requeued message keeps its position, but later messages may have gone
//! to other consumers or gets meanwhile. Any of those may be the same client, on another channel or after a reconnect,
//! so the message is then flagged. If its own consumer has had every unflagged delivery since, nothing has overtaken
//! the message, and it stays unflagged.

use serde::{Deserialize, Serialize};

use super::consumers::Key;
use crate::DeliveryId;

/// The consumer or get that had the latest unflagged delivery, and the delivery since which it has had all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LatestConsumer(Option<(Key, DeliveryId)>);

impl LatestConsumer {
    /// Records an unflagged delivery.
    pub(super) fn record(&mut self, consumer: Key, delivery: DeliveryId) {
        if self.0.is_none_or(|(latest, _)| latest != consumer) {
            self.0 = Some((consumer, delivery));
        }
    }

    /// Whether another consumer or get may have had an unflagged delivery after this one.
    pub(super) fn is_overtaken(self, consumer: Key, delivery: DeliveryId) -> bool {
        self.0.is_none_or(|(latest, since)| latest != consumer || delivery < since)
    }
}
