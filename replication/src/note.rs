//! What sessions and hosts say to each other. Any note may be lost or stale; a new `Attach` puts things right.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warren_machine::queue::Returns;
use warren_machine::session::{Batch, Progress};
use warren_machine::{Boot, ConsumerId, DeliveryId};
use warren_raft::{NodeId, Note};

use crate::codec::Codec;

const TO_HOST: u8 = 0;
const TO_SESSION: u8 = 1;

/// One attempt of one boot to reach a leader. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(crate) boot: Boot,
    pub(crate) number: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToHost<Op> {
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

impl<Op: Serialize> ToHost<Op> {
    pub(crate) fn with(&self, codec: &Codec, bodies: Vec<Bytes>) -> Note {
        write(codec, TO_HOST, self, bodies)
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

pub(crate) fn is_for_host(note: &Note) -> bool {
    note.head.first() == Some(&TO_HOST)
}

pub(crate) fn read<T: DeserializeOwned>(codec: &Codec, note: &Note) -> Option<T> {
    codec.decode(note.head.get(1..)?).inspect_err(|error| tracing::error!("unreadable note: {error}")).ok()
}
