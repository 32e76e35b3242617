//! Verifies a stopped node's data, and copies what is intact into a new directory for a single node. `catalog` reads
//! what is left of the catalog, and `queue` then reads each queue that it names.
//!
//! Where damage hides what became of a message, the message is kept. So a salvage can repeat messages, and loses only
//! those whose bytes are gone.

mod catalog;
pub(crate) mod queue;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use warren_raft::{DirectoryReplacement, Disk, GroupId, SalvageReader, SalvageWriter, StorageError};

use self::catalog::SalvagedCatalog;
use crate::ids::to_machine_id;
use crate::queue::image;

/// What a data directory was found to hold.
#[derive(Debug, Default)]
pub struct Findings {
    /// Each piece of damage, in words.
    pub faults: Vec<String>,
    /// Every queue that the directory has a replica of.
    pub queues: Vec<QueueFindings>,
    /// The virtual host and name of each queue that has no replica in the directory. A salvage leaves those empty.
    pub elsewhere: Vec<(String, String)>,
}

/// What is left of one queue.
#[derive(Debug)]
pub struct QueueFindings {
    /// Its virtual host.
    pub vhost: String,
    /// Its name, or `salvaged-` and a number if that is lost.
    pub name: String,
    /// Messages that are known to be in it, and can be read.
    pub intact: usize,
    /// Messages that can be read, but may have been consumed already.
    pub uncertain: usize,
    /// Messages that are known to be in it, and cannot be read.
    pub lost: usize,
    /// Whether its whole history could be read. If not, more may be lost than is known.
    pub whole: bool,
}

/// Reads all of `data_dir` and changes nothing in it. It blocks, so give it a runtime of its own.
pub async fn check(data_dir: &Path, salvage_into: Option<&Path>) -> Result<Findings, StorageError> {
    expect_data(data_dir)?;
    if let Some(new) = salvage_into.filter(|new| !is_empty(new)) {
        return Err(io::Error::other(format!("{} is not empty; salvage into a new directory", new.display())).into());
    }
    let mut reader = SalvageReader::open(Arc::new(Disk::lock(data_dir)?))?;
    let writer = salvage_into.map(|new| SalvageWriter::create(Arc::new(Disk::lock(new)?))).transpose()?;
    let catalog = SalvagedCatalog::read(&mut reader).await?;
    let mut queues = Vec::new();
    let stored = reader.groups();
    for record in catalog.queues().filter(|record| stored.contains(&GroupId(record.id.0))) {
        let (queue, next_body, findings) = queue::read(&mut reader, record).await?;
        if let Some(writer) = &writer {
            writer.add_group(GroupId(record.id.0), 1, image(&queue), next_body, &reader).await?;
        }
        queues.push(findings);
    }
    if let Some(writer) = writer {
        let (index, image) = catalog.moved_to(to_machine_id(writer.node()));
        writer.add_group(GroupId::ROOT, index, image, 0, &reader).await?;
        writer.finish()?;
    }
    let elsewhere = catalog.queues().filter(|record| !stored.contains(&GroupId(record.id.0)));
    let elsewhere = elsewhere.map(|record| (record.vhost.clone(), record.name.clone())).collect();
    Ok(Findings { faults: reader.faults, queues, elsewhere })
}

/// Replaces the data in `data_dir` with what [`check`] salvages of it, and tells where the old data has gone.
/// If that was begun before and cut short, it finishes it, and may have no findings.
pub async fn recover(data_dir: &Path) -> Result<(Findings, PathBuf), StorageError> {
    expect_data(data_dir)?;
    let replacement = DirectoryReplacement::begin(data_dir)?;
    let findings = match replacement.draft()? {
        Some(draft) => check(data_dir, Some(&draft)).await,
        None => Ok(Findings::default()),
    };
    match findings {
        Ok(findings) => Ok((findings, replacement.finish(&[crate::catalog::DIRECTORY])?)),
        Err(error) => {
            replacement.abandon()?;
            Err(error)
        }
    }
}

fn expect_data(data_dir: &Path) -> io::Result<()> {
    if !data_dir.is_dir() || is_empty(data_dir) {
        return Err(io::Error::other(format!("{} holds no data", data_dir.display())));
    }
    Ok(())
}

fn is_empty(directory: &Path) -> bool {
    fs::read_dir(directory).map_or(true, |mut items| items.next().is_none())
}
