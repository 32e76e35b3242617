//! The catalog's applied state in sled, so that a start need not replay it.
//!
//! The log can always rebuild it, so no fault here stops the node: the directory is set aside and written afresh.

use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use tokio::sync::oneshot;
use warren_machine::NodeId;

use super::Replica;
use super::buckets::Buckets;
use super::edits::Edits;

const CACHE_BYTES: u64 = 4 << 20;
const FREE_BYTES_MIN: u64 = 64 << 20;
/// Present while sled is being opened. If a start finds it, that ended the last process.
const OPENING_MARK: &str = "opening";
/// sled can panic on damaged files. The panic hook lets a thread of this name unwind.
const THREAD_NAME: &str = "catalog-store";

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
    /// Gives no replica if there is none, or if it cannot be trusted. Then the first write must replace all.
    pub(crate) async fn open(path: PathBuf, node: NodeId) -> (Self, Option<Replica>) {
        let mut store = Self { path: path.clone(), node, open: None };
        if !path.exists() || !has_room(&path) {
            return (store, None);
        }
        match in_thread(move || Database::open(&path, node, Buckets::read)).await {
            Ok((_, None)) => (store, None),
            Ok((database, replica)) => (Self { open: Some(database), ..store }, replica),
            Err(error) => {
                store.set_aside(&error);
                (store, None)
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
                None => Database::open(&path, node, |_| Ok(()))?.0,
            };
            database.write(edits).map(|()| database)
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
    buckets: Buckets,
    /// sled's main file. It stays open, so that a write needs no new descriptor.
    file: fs::File,
}

impl Database {
    /// Opens it, and lets `read` at it while a crash would still be blamed on it.
    fn open<T>(path: &Path, node: NodeId, read: fn(&mut Buckets) -> io::Result<T>) -> io::Result<(Self, T)> {
        fs::create_dir_all(path)?;
        fs::File::create_new(path.join(OPENING_MARK))
            .map_err(|_| io::Error::other("its last opening never finished"))?;
        let db = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let mut buckets = Buckets::open(db, node)?;
        let found = read(&mut buckets)?;
        fs::remove_file(path.join(OPENING_MARK))?;
        Ok((Self { buckets, file: fs::File::open(path.join("db"))? }, found))
    }

    fn write(&mut self, edits: Edits) -> io::Result<()> {
        self.buckets.write(edits)?;
        // sled's own flush stops short of the disk.
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use warren_machine::Table;
    use warren_machine::catalog::{Binding, Command, Owner, Resource, VhostUpdate};

    use super::*;

    fn put_vhost(name: &str) -> Command {
        Command::PutVhost(VhostUpdate { name: name.to_owned(), ..VhostUpdate::default() })
    }

    fn bind(vhost: &str, key: usize) -> Command {
        let binding = Binding {
            vhost: vhost.to_owned(),
            source: "amq.direct".to_owned(),
            destination: Resource::Exchange("amq.topic".to_owned()),
            key: key.to_string().into(),
            arguments: Table::new(),
        };
        Command::Bind { binding, by: Owner::NOBODY }
    }

    fn apply(replica: &mut Replica, commands: impl IntoIterator<Item = Command>) -> Edits {
        let (from, mut changes) = (replica.position.clone(), Vec::new());
        replica.catalog.apply(Command::Batch(Vec::from_iter(commands)), &mut changes).unwrap();
        replica.position.index += 1;
        Edits::Apply { changes, from, to: replica.position.clone() }
    }

    /// sled lets go of its lock a moment after it is dropped, so each opening gets a copy.
    fn copy(path: &Path) -> PathBuf {
        let copy = path.with_file_name(format!("copy{}", fs::read_dir(path.parent().unwrap()).unwrap().count()));
        fs::create_dir(&copy).unwrap();
        for file in ["conf", "db"] {
            fs::copy(path.join(file), copy.join(file)).unwrap();
        }
        copy
    }

    /// The checkpoint of what it holds.
    async fn reopen(path: &Path, node: u64) -> Option<Vec<u8>> {
        Some(Sled::open(path.to_owned(), NodeId(node)).await.1?.image().state)
    }

    #[tokio::test]
    async fn items_of_any_size_come_back_and_a_store_that_cannot_be_trusted_is_set_aside() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut replica) = (directory.path().join("catalog"), Replica::default());
        let (mut store, _) = Sled::open(path.clone(), NodeId(1)).await;
        let large = "x".repeat(10_000);
        apply(&mut replica, ["kept", "gone"].map(put_vhost).into_iter().chain((0..700).map(|key| bind("gone", key))));
        let first = replica.clone();
        store.write(Edits::Replace(first.clone())).await;
        let leader_ops = [
            vec![put_vhost(&large), bind("kept", 1)],
            vec![bind("gone", 700), Command::DeleteVhost("gone".to_owned())],
            vec![Command::DeleteVhost(large)],
        ];
        for commands in leader_ops {
            store.write(apply(&mut replica, commands)).await;
            assert!(reopen(&copy(&path), 1).await == Some(replica.image().state));
        }
        store.write(Edits::Replace(first.clone())).await;
        let checkpoint = reopen(&copy(&path), 1).await.unwrap();
        assert!(checkpoint == first.image().state);
        assert!(checkpoint == Replica::from_checkpoint(&checkpoint).unwrap().image().state);

        let foreign = copy(&path);
        assert!(reopen(&foreign, 2).await.is_none() && foreign.with_extension("damaged").exists() && !foreign.exists());

        fs::write(path.join("conf"), "nonsense").unwrap();
        fs::write(path.join("db"), vec![7; 100_000]).unwrap();
        assert!(reopen(&copy(&path), 1).await.is_none());
    }

    #[test]
    fn buckets_count_for_nothing_once_the_first_release_has_written_beside_them() {
        let db = sled::Config::new().temporary(true).open().unwrap();
        let mut buckets = Buckets::open(db.clone(), NodeId(1)).unwrap();
        for _ in 0..2 {
            buckets.write(Edits::Replace(Replica::default())).unwrap();
            assert!(db.is_empty() && buckets.read().unwrap().is_some());
            db.insert("digest", "of release 0.1.0").unwrap();
            assert!(buckets.read().unwrap().is_none());
        }
    }
}
