//! Fuzzes what another node sends: Raft's messages, peer messages, entries and checkpoints.
//!
//! A peer has proved that it knows the secret, and is trusted not to lie. Any bytes from it must still be refused or
//! decoded, and an entry that decodes must leave its state machine consistent.

use std::collections::BTreeSet;

use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_machine::catalog::{Catalog, Command, VhostUpdate};
use warren_machine::queue::{LeaderOp, Op, Queue};
use warren_machine::session::Entry;
use warren_machine::{Boot, MessageId, NodeId, Origin, Version};
use warren_replication::fuzz::{self as codec, FormatCheck};

use crate::choices::{Choices, Choose};
use crate::peak_bytes;

/// How much memory one byte of input may cause to be reserved: each enclosing list may reserve an item for it.
const GROWTH_MAX: usize = 8192;

/// Checks one message, or one run of entries.
pub fn check(choices: &mut Choices<'_>) {
    match choices.below(6) {
        0 | 1 => warren_raft::fuzz::check_message(choices),
        2 => choices.pick(&warren_replication::fuzz::formats()).1(choices),
        3 => choices.pick(&warrenmq::observe::fuzz::formats()).1(choices),
        4 => check_queue_entries(choices),
        _ => check_catalog_commands(choices),
    }
}

impl FormatCheck for Choices<'_> {
    fn format<T: Serialize + DeserializeOwned>(&mut self) {
        let Some(value) = self.value::<T>() else { return };
        let version = self.pick(&Version::ALL);
        let Ok(mut bytes) = codec::encode(version, &value) else { return };
        assert_reads_back::<T>(&bytes);
        assert_eq!(encode(&decode::<T>(&bytes)), encode(&value), "format {version} has dropped some of it");
        self.damage(&mut bytes);
        let (read, allocated) = peak_bytes(|| codec::decode::<T>(&bytes));
        assert!(allocated <= GROWTH_MAX * bytes.len(), "{allocated} bytes of memory for {}", bytes.len());
        if let Ok((_, read)) = read {
            assert_reads_back::<T>(&encode(&read));
        }
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    codec::encode(Version::LATEST, value).expect("whatever was decoded encodes")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    codec::decode(bytes).expect("what one node writes, another reads").1
}

fn assert_reads_back<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let (version, read) = codec::decode::<T>(bytes).expect("what one node writes, another reads");
    assert_eq!(codec::encode(version, &read).as_deref(), Ok(bytes), "{}", std::any::type_name::<T>());
}

/// A replica that restores a checkpoint before each entry must stay equal to one that never does.
fn check_queue_entries(choices: &mut Choices<'_>) {
    let mut queue = Queue::default();
    let mut next_body = 0;
    while !choices.is_spent() {
        let Some(mut entry) = choices.value::<Entry<Op, LeaderOp>>() else { continue };
        entry.version = choices.pick(&Version::ALL);
        if codec::encode(entry.version, &entry).is_err() {
            entry.version = Version::LATEST;
        }
        // With purely random entries, the queue would soon be sealed, and few operations would be next in their
        // session.
        if !choices.one_in(16) {
            entry.stamp.0 = queue.now().0.saturating_add(entry.stamp.0 % 4);
            entry.leader_ops.retain(|leader_op| *leader_op != LeaderOp::Retire);
            for batch in &mut entry.batches {
                batch.ops.retain(|op| !matches!(op, Op::Seal { .. }));
                batch.origin = Origin { node: NodeId(batch.origin.node.0 % 2), boot: Boot(0) };
                batch.first = queue.sessions().progress(batch.origin).map_or(0, |progress| progress.next);
            }
        }
        let bodies: Vec<_> =
            (next_body..next_body + 8).map(|id| (MessageId(id), u32::from(choices.byte()) << 12)).collect();
        next_body += 8;

        let checkpoint = codec::encode(queue.version(), &queue).expect("a queue holds nothing of a later version");
        let mut restored: Queue = decode(&checkpoint);
        restored.apply(entry.clone(), bodies.iter().copied());
        queue.apply(entry, bodies.into_iter());
        assert_eq!(restored, queue);
        let messages: Vec<_> = queue.messages().collect();
        assert!(messages.is_sorted_by(|a, b| a.id < b.id), "a message is in one place: {queue:?}");
        assert_eq!(messages.iter().map(|message| u64::from(message.size)).sum::<u64>(), queue.live_bytes());
    }
}

/// The changes that the catalog reports, which are what its store keeps, must add up to its checkpoint.
fn check_catalog_commands(choices: &mut Choices<'_>) {
    let records = |catalog: &Catalog| catalog.records().map(|record| encode(&record)).collect::<BTreeSet<_>>();
    let mut catalog = Catalog::default();
    let mut stored = BTreeSet::new();
    let mut first = Some(Command::PutVhost(VhostUpdate { name: "a".to_owned(), ..VhostUpdate::default() }));
    while !choices.is_spent() {
        let Some(command) = first.take().or_else(|| choices.value()) else { continue };
        let mut changes = Vec::new();
        if choices.one_in(32) || codec::encode(catalog.version(), &command).is_err() {
            catalog.raise_version(Version::LATEST, &mut changes);
        }
        let changes_before = changes.len();
        let outcome = catalog.apply(command, &mut changes);
        assert!(outcome.is_ok() || changes.len() == changes_before, "{outcome:?} comes with {changes:?}");
        assert!(codec::encode(catalog.version(), &outcome).is_ok(), "{outcome:?} is of a later version");
        for change in changes {
            change.for_each_record(|record, is_put| {
                assert!(codec::encode(catalog.version(), &record).is_ok(), "{record:?} is of a later version");
                let fits = if is_put { stored.insert(encode(&record)) } else { stored.remove(&encode(&record)) };
                assert!(fits, "the change to {record:?} does not follow from the changes before it");
            });
        }
    }
    assert!(records(&catalog) == stored, "the changes do not add up to {catalog:?}");
    assert!(records(&Catalog::from_records(catalog.records())) == stored, "a checkpoint loses some of {catalog:?}");
}
