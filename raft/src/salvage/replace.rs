//! Puts a salvaged copy in the place of the data that it was made from, so that a crash at any step loses neither.
//!
//! All work happens in a folder within the data directory, since that directory may be a mount point. No node starts
//! while the folder exists.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use crate::fs::names::RECOVERY_FOLDER;
use crate::fs::{Disk, FileSystem, names};
use crate::{REMOVED_FILE, identity, restore};

/// The names of the copy: while it is made, while the old data is moved out, and while it is moved in.
const STAGES: [&str; 3] = ["draft", "whole", "incoming"];

/// One replacement of a data directory's contents, which may have been begun by an earlier process.
pub struct DirectoryReplacement {
    data_dir: PathBuf,
    folder: PathBuf,
}

impl DirectoryReplacement {
    /// Begins or resumes a replacement. Fails if a node runs on the directory. None can start on it from then on.
    pub fn begin(data_dir: &Path) -> io::Result<Self> {
        let disk = Disk::lock(data_dir)?;
        let folder = data_dir.join(RECOVERY_FOLDER);
        fs::create_dir_all(&folder)?;
        disk.sync()?;
        Ok(Self { data_dir: data_dir.to_owned(), folder })
    }

    /// An empty folder to make the copy in, or `None` if the copy has been made.
    pub fn draft(&self) -> io::Result<Option<PathBuf>> {
        let [draft, ..] = self.stages();
        if draft.exists() {
            fs::remove_dir_all(&draft)?;
        }
        Ok(fs::read_dir(&self.folder)?.next().is_none().then_some(draft))
    }

    /// Leaves the directory as it was, if no copy has been made.
    pub fn abandon(self) -> io::Result<()> {
        self.draft()?;
        fs::remove_dir(&self.folder)
    }

    /// Moves the old data out, with the folders named in `derived`, and the copy in. Returns where the old data is.
    pub fn finish(self, derived: &[&str]) -> io::Result<PathBuf> {
        let disk = Disk::lock(&self.data_dir)?;
        let [draft, whole, incoming] = self.stages();
        let sync = || disk.sync().and_then(|()| fs::File::open(&self.folder)?.sync_all());
        if draft.exists() {
            fs::rename(&draft, &whole)?;
            sync()?;
        }
        if whole.exists() {
            let is_ours = |name: &str| is_data(name) || derived.contains(&name) || is_damaged_log(&self.data_dir, name);
            for name in disk.list()?.iter().filter(|name| is_ours(name)) {
                fs::rename(self.data_dir.join(name), self.folder.join(name))?;
            }
            sync()?;
            fs::rename(&whole, &incoming)?;
            sync()?;
        }
        if incoming.exists() {
            for file in fs::read_dir(&incoming)?.collect::<io::Result<Vec<_>>>()? {
                fs::rename(file.path(), self.data_dir.join(file.file_name()))?;
            }
            sync()?;
            fs::remove_dir(&incoming)?;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let old = self.data_dir.join(format!("before-recovery-{now}"));
        fs::rename(&self.folder, &old)?;
        disk.sync().map(|()| old)
    }

    fn stages(&self) -> [PathBuf; 3] {
        STAGES.map(|stage| self.folder.join(stage))
    }
}

/// Whether a file is the node's own. Whatever else an operator keeps in the directory stays where it is.
fn is_data(name: &str) -> bool {
    let is_copy = names::is_copy_of(name, identity::NAME) || names::is_copy_of(name, restore::NAME);
    name == REMOVED_FILE || is_copy || names::is_log_file(name)
}

/// Whether a folder is a log that was set aside. It must move with the old data, or the recovered node would delete it.
fn is_damaged_log(data_dir: &Path, name: &str) -> bool {
    let is_log_file =
        |item: io::Result<fs::DirEntry>| item.is_ok_and(|item| names::is_log_file(&item.file_name().to_string_lossy()));
    names::is_numbered(name, identity::DAMAGED_PREFIX)
        && fs::read_dir(data_dir.join(name)).is_ok_and(|mut items| items.all(is_log_file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_is_finished_from_wherever_it_was_cut_short() {
        let cases: [&[(&str, &str)]; 4] = [
            &[("identity.a", "old"), ("0000000001.log", "old"), ("recovering/draft/0000000001.log", "torn")],
            &[
                ("identity.a", "old"),
                ("recovering/0000000001.log", "old"),
                ("recovering/whole/identity.a", "new"),
                ("recovering/whole/0000000001.log", "new"),
            ],
            &[
                ("recovering/identity.a", "old"),
                ("recovering/0000000001.log", "old"),
                ("identity.a", "new"),
                ("recovering/incoming/0000000001.log", "new"),
            ],
            &[
                ("recovering/identity.a", "old"),
                ("recovering/0000000001.log", "old"),
                ("identity.a", "new"),
                ("0000000001.log", "new"),
            ],
        ];
        let write = |path: PathBuf, text| {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        for files in cases {
            let data = tempfile::TempDir::new().unwrap();
            for &(name, text) in files.iter().chain(&[("warren.log", "the operator's")]) {
                write(data.path().join(name), text);
            }
            let replacement = DirectoryReplacement::begin(data.path()).unwrap();
            if let Some(draft) = replacement.draft().unwrap() {
                write(draft.join("identity.a"), "new");
                write(draft.join("0000000001.log"), "new");
            }
            let old = replacement.finish(&[]).unwrap();
            let read =
                |dir: &Path| ["identity.a", "0000000001.log"].map(|name| fs::read_to_string(dir.join(name)).unwrap());
            assert_eq!([read(data.path()), read(&old)], [["new"; 2], ["old"; 2]], "{files:?}");
            assert!(data.path().join("warren.log").exists() && !data.path().join(RECOVERY_FOLDER).exists());
        }
    }
}
