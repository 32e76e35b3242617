//! The catalog's applied state in sled, so that a start need not replay it.
//!
//! The log can always rebuild it, so no fault here stops the node: the directory is set aside and written afresh.
//! Each item is stored under its own SHA-256, in pieces that stay clear of sled's blob files, which it never syncs.
//! One more key holds a digest of all items and of the node's id. It is written last, so it gives a torn write away.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io, mem, thread};

use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use warren_machine::NodeId;

use super::Item;
use crate::codec;

const PIECE_BYTES: usize = 3 << 10;
/// sled frees nothing while it applies a batch, and each item in one leaves kilobytes behind.
const BATCH_ITEMS: usize = 64;
const DIGEST_KEY: &[u8] = b"digest";
const CACHE_BYTES: u64 = 4 << 20;
const FREE_BYTES_MIN: u64 = 64 << 20;
/// Present while sled is being opened. If a start finds it, that ended the last process.
const OPENING_MARK: &str = "opening";
/// sled can panic on damaged files. The panic hook lets a thread of this name unwind.
const THREAD_NAME: &str = "catalog-store";

type Hash = [u8; 32];

/// Items to add and to take away. Changes that undo each other cancel out, so it never outgrows two catalogs.
#[derive(Default)]
pub(crate) struct Edits {
    pub(super) from_scratch: bool,
    /// An encoded item, and whether it is added.
    pub(super) items: BTreeMap<Vec<u8>, bool>,
}

impl Edits {
    pub(super) fn replacing_all(items: &[Item]) -> Self {
        Self { from_scratch: true, items: items.iter().map(|item| (encode(item), true)).collect() }
    }

    pub(super) fn put(&mut self, item: &Item) {
        self.toggle(encode(item), true);
    }

    pub(super) fn remove(&mut self, item: &Item) {
        self.toggle(encode(item), false);
    }

    fn toggle(&mut self, item: Vec<u8>, added: bool) {
        if self.items.remove(&item).is_none() {
            self.items.insert(item, added);
        }
    }
}

/// An item is removed by its bytes, so they must be the same before and after the cluster's version is raised.
fn encode(item: &Item) -> Vec<u8> {
    codec::encode_in_oldest(item)
}

/// Where the applied state is kept.
pub(crate) trait Store: Send + 'static {
    /// If it is not, the next write must replace all.
    fn is_open(&self) -> bool;
    /// The next start finds all of the edits, or none, or no items at all.
    fn write(&mut self, edits: Edits) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Sled {
    path: PathBuf,
    node: NodeId,
    open: Option<Database>,
}

impl Sled {
    /// Gives no items if there are none, or if they cannot be trusted. Then the first write must replace all.
    pub(crate) async fn open(path: PathBuf, node: NodeId) -> (Self, Vec<Item>) {
        let mut store = Self { path: path.clone(), node, open: None };
        if !path.exists() || !has_room(&path) {
            return (store, Vec::new());
        }
        match in_thread(move || Database::load(&path, node)).await {
            Ok((_, items)) if items.is_empty() => (store, items),
            Ok((database, items)) => (Self { open: Some(database), ..store }, items),
            Err(error) => {
                store.set_aside(&error);
                (store, Vec::new())
            }
        }
    }

    fn set_aside(&mut self, error: &io::Error) {
        let aside = self.path.with_extension("damaged");
        tracing::warn!("the catalog's store failed ({error}); it is moved to {} and rebuilt", aside.display());
        let _ = fs::remove_dir_all(&aside); // There is rarely an earlier one.
        if let Err(error) = fs::rename(&self.path, &aside) {
            tracing::warn!("cannot move {}: {error}", self.path.display());
        }
    }
}

impl Store for Sled {
    fn is_open(&self) -> bool {
        self.open.is_some()
    }

    async fn write(&mut self, edits: Edits) {
        let (open, path, node) = (self.open.take(), self.path.clone(), self.node);
        if !has_room(&path) {
            return;
        }
        let written = in_thread(move || {
            let mut database = match open {
                Some(database) => database,
                None => Database::load(&path, node)?.0,
            };
            database.write(edits, node).map(|()| database)
        });
        self.open = written.await.inspect_err(|error| self.set_aside(error)).ok();
    }
}

/// What is left of a full disk belongs to the log, and sled does not fail gracefully on one.
fn has_room(path: &Path) -> bool {
    let space = path.parent().and_then(|data_dir| rustix::fs::statvfs(data_dir).ok());
    space.is_some_and(|space| space.f_bavail.saturating_mul(space.f_frsize) >= FREE_BYTES_MIN)
}

async fn in_thread<T: Send + 'static>(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let (done, outcome) = oneshot::channel();
    thread::Builder::new().name(THREAD_NAME.to_owned()).spawn(move || drop(done.send(job())))?;
    outcome.await.unwrap_or_else(|_| Err(io::Error::other("sled panicked")))
}

struct Database {
    db: sled::Db,
    /// sled's main file. It stays open, so that a write needs no new descriptor.
    file: fs::File,
    digest: Hash,
}

impl Database {
    fn load(path: &Path, node: NodeId) -> io::Result<(Self, Vec<Item>)> {
        fs::create_dir_all(path)?;
        fs::File::create_new(path.join(OPENING_MARK))
            .map_err(|_| io::Error::other("its last opening never finished"))?;
        let db = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let (mut encoded, mut claimed) = (BTreeMap::<Vec<u8>, Vec<u8>>::new(), empty_digest(node).to_vec());
        for pair in db.iter() {
            let (key, value) = pair?;
            match key.get(..size_of::<Hash>()) {
                Some(hash) => encoded.entry(hash.to_vec()).or_default().extend_from_slice(&value),
                None => claimed = value.to_vec(),
            }
        }
        let digest = encoded.values().fold(empty_digest(node), |digest, item| toggled(digest, &Sha256::digest(item)));
        if claimed != digest {
            return Err(io::Error::other("its digest is wrong"));
        }
        let items = encoded.values().map(|item| Ok(codec::decode(item)?.1));
        let items = items.collect::<io::Result<_>>()?;
        fs::remove_file(path.join(OPENING_MARK))?;
        let file = fs::File::open(path.join("db"))?;
        Ok((Self { db, file, digest }, items))
    }

    fn write(&mut self, edits: Edits, node: NodeId) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        if edits.from_scratch {
            self.db.clear()?;
            self.digest = empty_digest(node);
        }
        for (count, (item, added)) in (1..).zip(edits.items) {
            let hash = Sha256::digest(&item);
            self.digest = toggled(self.digest, &hash);
            for (number, piece) in (0_u32..).zip(item.chunks(PIECE_BYTES)) {
                let key = [&hash[..], &number.to_be_bytes()].concat();
                if added { batch.insert(key, piece) } else { batch.remove(key) }
            }
            if count % BATCH_ITEMS == 0 {
                self.db.apply_batch(mem::take(&mut batch))?;
            }
        }
        batch.insert(DIGEST_KEY, &self.digest);
        self.db.apply_batch(batch)?;
        self.db.flush()?;
        // sled's own flush stops short of the disk.
        self.file.sync_data()
    }
}

fn empty_digest(node: NodeId) -> Hash {
    Sha256::digest(node.0.to_le_bytes()).into()
}

fn toggled(digest: Hash, hash: &[u8]) -> Hash {
    std::array::from_fn(|at| digest[at] ^ hash[at])
}

#[cfg(test)]
mod tests {
    use warren_machine::catalog::{Record, VhostRecord};

    use super::*;

    fn vhost(name: &str) -> Item {
        Item::Record(Record::Vhost(VhostRecord { name: name.to_owned(), ..VhostRecord::default() }))
    }

    /// sled lets go of its lock a moment after it is dropped, so each opening gets a copy.
    async fn reopen(path: &Path, node: u64) -> (PathBuf, Vec<Vec<u8>>) {
        let copy = path.with_file_name(format!("copy{}", fs::read_dir(path.parent().unwrap()).unwrap().count()));
        fs::create_dir(&copy).unwrap();
        for file in ["conf", "db"] {
            fs::copy(path.join(file), copy.join(file)).unwrap();
        }
        let mut items: Vec<_> = Sled::open(copy.clone(), NodeId(node)).await.1.iter().map(encode).collect();
        items.sort();
        (copy, items)
    }

    #[tokio::test]
    async fn items_of_any_size_come_back_and_a_store_that_cannot_be_trusted_is_set_aside() {
        let directory = tempfile::tempdir().unwrap();
        let (path, large) = (directory.path().join("catalog"), vhost(&"x".repeat(10_000)));
        let (mut store, _) = Sled::open(path.clone(), NodeId(1)).await;
        store.write(Edits::replacing_all(&[vhost("kept"), vhost("gone")])).await;
        let mut edits = Edits::default();
        edits.remove(&vhost("gone"));
        edits.put(&large);
        store.write(edits).await;
        assert_eq!(reopen(&path, 1).await.1, [encode(&vhost("kept")), encode(&large)]);

        let (copy, items) = reopen(&path, 2).await;
        assert!(items.is_empty() && copy.with_extension("damaged").exists() && !copy.exists());

        fs::write(path.join("conf"), "nonsense").unwrap();
        fs::write(path.join("db"), vec![7; 100_000]).unwrap();
        assert!(reopen(&path, 1).await.1.is_empty());
    }
}
