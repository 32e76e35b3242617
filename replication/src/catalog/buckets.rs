//! How the catalog's items are laid out in sled.
//!
//! sled spends kilobytes and tens of microseconds on each key, so items are gathered in 65,536 buckets, by the first
//! two bytes of their SHA-256. A bucket is its items, each after its length. It is stored in pieces that stay clear of
//! sled's blob files, which sled never syncs.
//!
//! One more key holds a digest of all items and of the node's id. It is written last, so it gives a torn write away.
//!
//! Release 0.1.0 has a key for each item in sled's default tree, and the buckets have a tree of their own. So either
//! release takes the other's store for an empty one, and fills it from the log.

use std::collections::{BTreeMap, BTreeSet};
use std::{io, mem};

use sha2::{Digest, Sha256};
use warren_machine::NodeId;

use super::Replica;
use super::edits::Edits;

const TREE: &str = "buckets";
const PIECE_BYTES: usize = 3 << 10;
/// sled frees nothing while it applies a batch, and each key in one leaves kilobytes behind.
const BATCH_BUCKETS: usize = 64;
/// A piece's key is its bucket and its number, and so has another length than this.
const DIGEST_KEY: &[u8] = b"sha-256";

type Hash = [u8; 32];
type BucketId = [u8; 2];

pub(super) struct Buckets {
    db: sled::Db,
    tree: sled::Tree,
    node: NodeId,
    digest: Hash,
}

/// What one write does to a bucket, in the form of a bucket.
#[derive(Default)]
struct Difference {
    added: Vec<u8>,
    removed: Vec<u8>,
}

impl Buckets {
    pub(super) fn open(db: sled::Db, node: NodeId) -> io::Result<Self> {
        Ok(Self { tree: db.open_tree(TREE)?, db, node, digest: empty_digest(node) })
    }

    /// If it holds nothing, the first write must replace all.
    pub(super) fn read(&mut self) -> io::Result<Option<Replica>> {
        // Release 0.1.0 has written since, so the buckets may be out of date.
        if !self.db.is_empty() {
            return Ok(None);
        }
        let (mut bytes, mut claimed) = (Vec::new(), empty_digest(self.node).to_vec());
        for pair in &self.tree {
            let (key, value) = pair?;
            if key == DIGEST_KEY {
                claimed = value.to_vec();
            } else {
                bytes.extend_from_slice(&value);
            }
        }
        let mut items = split(&bytes)?;
        self.digest = items.iter().fold(empty_digest(self.node), |digest, item| toggled(digest, &Sha256::digest(item)));
        if claimed != self.digest {
            return Err(io::Error::other("its digest is wrong"));
        }
        if items.is_empty() {
            return Ok(None);
        }
        // Bindings are indexed several times faster in order than at random.
        items.sort_unstable();
        Ok(Some(Replica::from_encoded(&items)?))
    }

    pub(super) fn write(&mut self, edits: Edits) -> io::Result<()> {
        let replaces_all = edits.replaces_all();
        let mut differences = BTreeMap::<BucketId, Difference>::new();
        if replaces_all {
            self.digest = empty_digest(self.node);
            differences.extend(self.stored_buckets()?.into_iter().map(|id| (id, Difference::default())));
        }
        edits.for_each_item(|item, is_added| {
            let hash = Sha256::digest(&item);
            self.digest = toggled(self.digest, &hash);
            let difference = differences.entry([hash[0], hash[1]]).or_default();
            append(if is_added { &mut difference.added } else { &mut difference.removed }, &item);
        });

        let mut batch = sled::Batch::default();
        for (count, (id, difference)) in (1..).zip(differences) {
            let old = self.bucket(id)?;
            let new = difference.applied_to(if replaces_all { &[] } else { &old })?;
            if new != old {
                put_bucket(&mut batch, id, &old, &new);
            }
            if count % BATCH_BUCKETS == 0 {
                self.tree.apply_batch(mem::take(&mut batch))?;
            }
        }
        batch.insert(DIGEST_KEY, &self.digest);
        self.tree.apply_batch(batch)?;
        if replaces_all {
            self.db.clear()?;
        }
        self.db.flush()?;
        Ok(())
    }

    fn stored_buckets(&self) -> io::Result<BTreeSet<BucketId>> {
        let mut ids = BTreeSet::new();
        for key in self.tree.iter().keys() {
            ids.extend(key?.first_chunk().copied());
        }
        Ok(ids)
    }

    fn bucket(&self, id: BucketId) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len().is_multiple_of(PIECE_BYTES)
            && let Some(piece) = self.tree.get(piece_key(id, bytes.len() / PIECE_BYTES))?.filter(|it| !it.is_empty())
        {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }
}

impl Difference {
    /// The items are sorted, so equal contents are equal bytes.
    fn applied_to(&self, bucket: &[u8]) -> io::Result<Vec<u8>> {
        let (mut items, mut removed) = (split(bucket)?, split(&self.removed)?);
        items.extend(split(&self.added)?);
        items.sort_unstable();
        removed.sort_unstable();
        let (mut removed, mut new) = (removed.into_iter().peekable(), Vec::new());
        for item in items {
            if removed.next_if_eq(&item).is_none() {
                append(&mut new, item);
            }
        }
        match removed.next() {
            Some(_) => Err(io::Error::other("it lacks an item")),
            None => Ok(new),
        }
    }
}

fn put_bucket(batch: &mut sled::Batch, id: BucketId, old: &[u8], new: &[u8]) {
    for (number, piece) in new.chunks(PIECE_BYTES).enumerate() {
        batch.insert(piece_key(id, number), piece);
    }
    for number in new.len().div_ceil(PIECE_BYTES)..old.len().div_ceil(PIECE_BYTES) {
        batch.remove(piece_key(id, number));
    }
}

fn piece_key(id: BucketId, number: usize) -> Vec<u8> {
    let number = u32::try_from(number).expect("a bucket fits in memory");
    [id.as_slice(), &number.to_be_bytes()].concat()
}

fn append(bucket: &mut Vec<u8>, item: &[u8]) {
    let length = u32::try_from(item.len()).expect("an item fits in an entry");
    bucket.extend(length.to_le_bytes());
    bucket.extend_from_slice(item);
}

/// The items of one bucket, or of several in a row.
fn split(mut bytes: &[u8]) -> io::Result<Vec<&[u8]>> {
    let mut items = Vec::new();
    while !bytes.is_empty() {
        let next = bytes
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
        let (item, rest) = next.ok_or_else(|| io::Error::other("an item is cut short"))?;
        items.push(item);
        bytes = rest;
    }
    Ok(items)
}

fn empty_digest(node: NodeId) -> Hash {
    Sha256::digest(node.0.to_le_bytes()).into()
}

fn toggled(digest: Hash, hash: &[u8]) -> Hash {
    std::array::from_fn(|at| digest[at] ^ hash[at])
}
