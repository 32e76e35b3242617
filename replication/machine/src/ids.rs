//! The ids, and the timestamp, that replicas share.

use serde::{Deserialize, Serialize};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);
    )*};
}

numbers! {
    /// One data directory. A wiped disk makes a new node.
    NodeId,
    /// Counts the starts of a node.
    Boot,
    /// One declaration of a queue, and its Raft group. Never reused, and never 0, which is the catalog's group.
    QueueId,
    /// A message's place in its queue. A requeued message keeps it, and so keeps its turn.
    MessageId,
    /// A consumer or a single get. Unique within one boot of its node.
    ConsumerId,
    /// One attempt to deliver a message to a node. Never reused, so a late ack cannot settle a redelivery.
    DeliveryId,
    /// Milliseconds since the Unix epoch, as stamped on an entry by its leader.
    Timestamp,
}

/// One boot of one node. Sessions, consumers and exclusive queues belong to an origin, and end with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The node.
    pub node: NodeId,
    /// Which start of the node.
    pub boot: Boot,
}
