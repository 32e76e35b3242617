//! What sessions and hosts say to each other. Any note may be lost or stale; a new `Attach` puts things right.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warren_machine::queue::Returns;
use warren_machine::session::{Batch, Progress};
use warren_machine::{Boot, ConsumerId, DeliveryId, Version};
use warren_raft::{NodeId, Note};

use crate::codec::Codec;
use crate::context::NodeContext;

/// The first byte of a note's head is one of these, in every format.
pub(crate) const TO_LEADER: u8 = 0;
pub(crate) const TO_SESSION: u8 = 1;
/// A leader has had a note from the session that it cannot read. Nothing follows this byte.
const NOT_UNDERSTOOD: u8 = 2;

/// One attempt of one boot to reach a leader. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(crate) boot: Boot,
    pub(crate) number: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToLeader<Op> {
    /// Asks where the session stands, and for the deliveries after `received`. Those that are on their way are sent
    /// again only `after_a_break`. It may be repeated within a round.
    Attach { round: Round, received: DeliveryId, after_a_break: bool },
    /// Asks for a `Redirect` from the leader, once there is one.
    WhoLeads,
    /// The note's bodies are those of the messages that the batch publishes.
    Submit { round: Round, batch: Batch<Op> },
    /// Somebody waits for whatever the leader has put off. Like any note, it also has the replica loaded.
    Nudge,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToSession<Outcome> {
    /// Attach again, to this node.
    Redirect(NodeId),
    Report {
        round: Round,
        report: Report<Outcome>,
    },
    /// All that are still held between `after` and the last one listed. The note's bodies are theirs.
    Deliveries {
        boot: Boot,
        after: DeliveryId,
        listed: Vec<Listed>,
    },
}

/// What a machine has to say to one session.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report<Outcome> {
    pub(crate) progress: Progress<Outcome>,
    pub(crate) evicted_below: u64,
    /// Consumers that have timed out, with their limits in milliseconds.
    pub(crate) timed_out: BTreeMap<ConsumerId, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(crate) id: DeliveryId,
    pub(crate) consumer: ConsumerId,
    pub(crate) returns: Returns,
}

impl<Op: Serialize> ToLeader<Op> {
    pub(crate) fn with(&self, codec: &Codec, bodies: Vec<Bytes>) -> Note {
        write(codec, TO_LEADER, self, bodies)
    }
}

impl<Outcome: Serialize> ToSession<Outcome> {
    pub(crate) fn with(&self, codec: &Codec, bodies: Vec<Bytes>) -> Note {
        write(codec, TO_SESSION, self, bodies)
    }
}

fn write(codec: &Codec, direction: u8, head: &impl Serialize, bodies: Vec<Bytes>) -> Note {
    let head = codec.encode_tagged(direction, head).expect("nothing of a later version is used before the raise");
    Note { head: head.into(), bodies }
}

pub(crate) fn is_for_leader(note: &Note) -> bool {
    note.head.first() == Some(&TO_LEADER)
}

/// Gives `None` if this node cannot read the note, which it reports, or if the sender could not read one of this node's.
pub(crate) fn read<T: DeserializeOwned>(hub: &NodeContext, from: NodeId, note: &Note) -> Option<T> {
    if *note.head == [NOT_UNDERSTOOD] {
        return None;
    }
    let kind = if is_for_leader(note) { "note to a leader" } else { "note from a leader" };
    let head = note.head.get(1..).unwrap_or_default();
    hub.codec.decode(head).inspect_err(|error| hub.report_unreadable(from, kind, error)).ok()
}

/// The answer to a note that cannot be read, unless the sender's release is too old to know that answer.
pub(crate) fn not_understood(hub: &NodeContext, sender: NodeId) -> Option<Note> {
    let knows_it = hub.view.borrow().member(sender)?.protocol >= Version::V2.number();
    knows_it.then(|| Note { head: Bytes::from_static(&[NOT_UNDERSTOOD]), bodies: Vec::new() })
}
