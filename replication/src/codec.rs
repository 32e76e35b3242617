//! The only place that encodes or decodes entries, checkpoints, stored items, summaries and peer messages.
//!
//! Format 1 is plain postcard. Every later format is a prefix, the version's number in one byte, and then postcard with
//! the fields and variants that [`warren_machine::version`] marks as that version's or an earlier one's.
//!
//! - A checkpoint is written in its machine's version, so replicas with equal states write equal bytes.
//! - An item of the catalog's store is written in the oldest format that holds it, so its bytes never change.
//! - All else is written in the cluster's version, as this node knows it: see [`Codec`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_machine::Version;
use warren_machine::session::Entry;
use warren_machine::version::in_format;

/// A zero, padded to eleven bytes. Every value of format 1 is empty or starts with a number, a length or a tag, and
/// postcard never pads those. Release 0.1.0 fails on it, since no 64-bit number is so long, and so misreads nothing.
const PREFIX: [u8; 11] = [0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0];

const _: () = assert!(Version::LATEST.number() == warren_raft::FORMAT_VERSION, "files carry the cluster's version");

/// The value has a field or a variant that came after this version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it cannot be written in format {0}")]
pub struct Unwritable(Version);

/// Why bytes could not be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// A later release wrote them.
    #[error("it has format version {0}, but this release reads only up to {latest}", latest = Version::LATEST)]
    NewerFormat(u8),
    /// They are not what their format says.
    #[error("it is not valid in format {0}: {1}")]
    Invalid(Version, postcard::Error),
    /// More bytes follow the value.
    #[error("it is longer than format {0} has it")]
    TooLong(Version),
}

impl From<Unreadable> for io::Error {
    fn from(error: Unreadable) -> Self {
        Self::other(format!("an entry, checkpoint or record cannot be read: {error}"))
    }
}

/// Encodes a value in the format of one version.
pub fn encode<T: Serialize + ?Sized>(version: Version, value: &T) -> Result<Vec<u8>, Unwritable> {
    encode_after(Vec::new(), version, value)
}

fn encode_after<T: Serialize + ?Sized>(mut bytes: Vec<u8>, version: Version, value: &T) -> Result<Vec<u8>, Unwritable> {
    if version > Version::V1 {
        bytes.extend(PREFIX);
        bytes.push(version as u8);
    }
    in_format(version, || postcard::to_extend(value, bytes)).or(Err(Unwritable(version)))
}

/// Encodes a value in the oldest format that holds it.
pub(crate) fn encode_in_oldest(value: &impl Serialize) -> Vec<u8> {
    let bytes = Version::ALL.into_iter().find_map(|version| encode(version, value).ok());
    bytes.expect("the latest format holds every value")
}

/// Decodes a value of any format that this release knows, and tells which that was.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(Version, T), Unreadable> {
    decode_with(bytes, postcard::take_from_bytes)
}

/// Decodes a list one item at a time, so that it is never in memory as a whole.
pub(crate) fn decode_each<T: DeserializeOwned>(bytes: &[u8], mut visit: impl FnMut(T)) -> Result<(), Unreadable> {
    let take_all = |bytes| {
        let (count, mut rest) = postcard::take_from_bytes::<usize>(bytes)?;
        for _ in 0..count {
            let item;
            (item, rest) = postcard::take_from_bytes(rest)?;
            visit(item);
        }
        Ok(((), rest))
    };
    decode_with(bytes, take_all).map(drop)
}

fn decode_with<'a, T>(
    bytes: &'a [u8],
    take: impl FnOnce(&'a [u8]) -> postcard::Result<(T, &'a [u8])>,
) -> Result<(Version, T), Unreadable> {
    let (version, bytes) = match bytes.strip_prefix(&PREFIX) {
        Some([number, rest @ ..]) => {
            (Version::from_number((*number).into()).ok_or(Unreadable::NewerFormat(*number))?, rest)
        }
        _ => (Version::V1, bytes),
    };
    match in_format(version, || take(bytes)) {
        Ok((value, [])) => Ok((version, value)),
        Ok(_) => Err(Unreadable::TooLong(version)),
        Err(error) => Err(Unreadable::Invalid(version, error)),
    }
}

/// Encodes an entry in the format of its version.
pub(crate) fn encode_entry<Op: Serialize, LeaderOp: Serialize>(
    entry: &Entry<Op, LeaderOp>,
) -> Result<Vec<u8>, Unwritable> {
    encode(entry.version, entry)
}

/// Decodes an entry, whose version is that of its format.
pub(crate) fn decode_entry<Op: DeserializeOwned, LeaderOp: DeserializeOwned>(
    bytes: &[u8],
) -> Result<Entry<Op, LeaderOp>, Unreadable> {
    let (version, entry) = decode(bytes)?;
    Ok(Entry { version, ..entry })
}

/// Writes in the highest version that this node knows the cluster to have. Clones share that knowledge.
///
/// No node writes a format before every member has bound itself to it. So whatever is read in a format shows that the
/// cluster has that version, even if this node's catalog has yet to say so, and the answer to it can use that format.
#[derive(Clone)]
pub(crate) struct Codec(Arc<AtomicU32>);

impl Default for Codec {
    fn default() -> Self {
        Self(Arc::new(AtomicU32::new(Version::V1.number())))
    }
}

impl Codec {
    pub(crate) fn version(&self) -> Version {
        Version::from_number(self.0.load(Ordering::Acquire)).expect("only known versions are stored")
    }

    /// Notes that the cluster has at least this version.
    pub(crate) fn raise(&self, version: Version) {
        // Reading first keeps the threads from contending for a value that hardly ever changes.
        if version > self.version() {
            self.0.fetch_max(version.number(), Ordering::AcqRel);
        }
    }

    pub(crate) fn encode(&self, value: &impl Serialize) -> Result<Vec<u8>, Unwritable> {
        encode(self.version(), value)
    }

    /// Like [`Self::encode`], behind one byte that is the same in every format.
    pub(crate) fn encode_tagged(&self, tag: u8, value: &impl Serialize) -> Result<Vec<u8>, Unwritable> {
        encode_after(vec![tag], self.version(), value)
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Unreadable> {
        let (version, value) = decode(bytes)?;
        self.raise(version);
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use warren_machine::Timestamp;
    use warren_machine::catalog::Record;
    use warren_machine::queue::{LeaderOp, Op, Queue};

    use super::*;

    fn entry(version: Version) -> Entry<Op, LeaderOp> {
        Entry { version, stamp: Timestamp(5), leader_ops: Vec::new(), batches: Vec::new() }
    }

    #[test]
    fn an_entry_keeps_its_version_and_only_a_later_format_has_a_prefix() {
        let [first, second] = Version::ALL.map(|version| encode_entry(&entry(version)).unwrap());
        assert_eq!(first, [5, 0, 0]);
        assert_eq!(second, [&PREFIX[..], &[2, 5, 0, 0]].concat());
        assert_eq!(decode_entry(&first), Ok(entry(Version::V1)));
        assert_eq!(decode_entry(&second), Ok(entry(Version::V2)));
    }

    #[test]
    fn plain_postcard_fails_on_a_later_format() {
        let bytes = encode_entry(&entry(Version::V2)).unwrap();
        assert!(postcard::from_bytes::<u64>(&bytes).is_err() && postcard::from_bytes::<Op>(&bytes).is_err());
    }

    #[test]
    fn bytes_of_an_unknown_format_or_length_are_refused() {
        let newer = decode::<u64>(&[&PREFIX[..], &[9, 0]].concat()).unwrap_err();
        assert_eq!(newer.to_string(), "it has format version 9, but this release reads only up to 2");
        assert_eq!(decode::<u64>(&[1, 2]), Err(Unreadable::TooLong(Version::V1)));
        assert!(decode::<u64>(&PREFIX).is_err());
    }

    #[test]
    fn a_queue_never_goes_back_to_an_earlier_version_or_its_format() {
        let mut queue = Queue::default();
        let mut versions = Vec::new();
        for version in [Version::V1, Version::V2, Version::V1] {
            queue.apply(entry(version), std::iter::empty());
            versions.push(queue.version());
            assert_eq!(decode(&encode(queue.version(), &queue).unwrap()), Ok((queue.version(), queue.clone())));
        }
        assert_eq!(versions, [Version::V1, Version::V2, Version::V2]);
        assert_eq!(encode(Version::V1, &queue), Err(Unwritable(Version::V1)));
    }

    #[test]
    fn a_node_writes_a_later_format_once_it_has_read_one() {
        let codec = Codec::default();
        let record = Record::Version(Version::V2);
        assert_eq!(codec.encode(&record), Err(Unwritable(Version::V1)));
        let bytes = encode_in_oldest(&record);
        assert_eq!(codec.decode(&bytes), Ok(record.clone()));
        assert_eq!(codec.decode(&[7]), Ok(7_u64));
        assert_eq!(codec.encode(&record), Ok(bytes));
    }
}
