//! What sessions and leaders say to each other. Any message may be lost or stale, and a new `Attach` recovers from
//! that.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warren_machine::queue::{Counts, LookaheadStatus, RequeueCount};
use warren_machine::session::{Batch, Progress};
use warren_machine::version::{NewVariant, Since};
use warren_machine::{Boot, ConsumerId, DeliveryId, Version};
use warren_raft::{NodeId, PeerMessage};

use crate::codec::Codec;
use crate::context::NodeContext;

/// The first byte of a message's head is one of these, in every format.
pub(crate) const TO_LEADER: u8 = 0;
pub(crate) const TO_SESSION: u8 = 1;
/// The leader cannot decode a message from the session. Nothing follows this byte.
const NOT_UNDERSTOOD: u8 = 2;

/// An operation or an outcome, which can be sent between nodes.
pub(crate) trait Wire: Clone + Serialize + DeserializeOwned + Send + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + Send + 'static> Wire for T {}

/// One attempt of one boot to reach a leader. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(crate) boot: Boot,
    pub(crate) number: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToLeader<Op> {
    /// Asks for a `Report`, and for the deliveries after `received`. Deliveries that are already on their way are sent
    /// again only `after_a_break`. It may be repeated within a round.
    Attach { round: Round, received: DeliveryId, after_a_break: bool },
    /// Asks for a `Redirect` from the leader, once there is one.
    WhoLeads,
    /// Operations to propose. The peer message's bodies are those that the batch publishes.
    Submit { round: Round, batch: Batch<Op> },
    /// Asks the leader to propose the operations that it holds back. Like any message, it also loads the replica.
    Nudge,
    /// Asks for `Counts` without an entry. The session has no operation pending.
    Count(#[serde(with = "NewVariant::<2>")] QueryId),
}

/// Identifies one `Count` of one boot of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct QueryId {
    pub(crate) boot: Boot,
    pub(crate) number: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToSession<Outcome> {
    /// Attach again, to this node.
    Redirect(NodeId),
    Report {
        round: Round,
        report: Report<Outcome>,
    },
    /// The unsettled deliveries between `after` and the last one listed. The peer message carries their bodies.
    Deliveries {
        boot: Boot,
        after: DeliveryId,
        listed: Vec<Listed>,
    },
    /// Answers a `Count`. With `None`, the session must submit an operation instead.
    Counts(#[serde(with = "NewVariant::<2>")] QueryId, Option<Counts>),
}

/// How far a state machine has got with one session's operations, and which of its consumers it has ended.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report<Outcome> {
    pub(crate) progress: Progress<Outcome>,
    pub(crate) evicted_below: u64,
    /// Consumers that have timed out, with their limits in milliseconds.
    pub(crate) timed_out: BTreeMap<ConsumerId, u64>,
    #[serde(with = "Since::<2>")]
    pub(crate) lookahead: LookaheadStatus,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(crate) id: DeliveryId,
    pub(crate) consumer: ConsumerId,
    pub(crate) returns: RequeueCount,
}

impl<Op: Serialize> ToLeader<Op> {
    pub(crate) fn encode(&self, codec: &Codec, bodies: Vec<Bytes>) -> PeerMessage {
        write(codec, TO_LEADER, self, bodies)
    }
}

impl<Outcome: Serialize> ToSession<Outcome> {
    pub(crate) fn encode(&self, codec: &Codec, bodies: Vec<Bytes>) -> PeerMessage {
        write(codec, TO_SESSION, self, bodies)
    }
}

fn write(codec: &Codec, direction: u8, head: &impl Serialize, bodies: Vec<Bytes>) -> PeerMessage {
    let head = codec.encode_tagged(direction, head).expect("nothing is used before the cluster has its version");
    PeerMessage { head: head.into(), bodies }
}

pub(crate) fn is_for_leader(message: &PeerMessage) -> bool {
    message.head.first() == Some(&TO_LEADER)
}

/// Decodes a message. Returns `None` if this node cannot, which it logs, or if the sender could not decode one of this
/// node's.
pub(crate) fn read<T: DeserializeOwned>(context: &NodeContext, from: NodeId, message: &PeerMessage) -> Option<T> {
    if *message.head == [NOT_UNDERSTOOD] {
        return None;
    }
    let kind = if is_for_leader(message) { "message to a leader" } else { "message from a leader" };
    let head = message.head.get(1..).unwrap_or_default();
    context.codec.decode(head).inspect_err(|error| context.report_unreadable(from, kind, error)).ok()
}

/// The answer to a message that cannot be decoded, unless the sender's release is too old to know that answer.
pub(crate) fn not_understood(context: &NodeContext, sender: NodeId) -> Option<PeerMessage> {
    let knows_it = context.view.borrow().member(sender)?.protocol >= Version::V2.number();
    if !knows_it {
        return None;
    }
    Some(PeerMessage { head: Bytes::from_static(&[NOT_UNDERSTOOD]), bodies: Vec::new() })
}
