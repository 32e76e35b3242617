//! Putting a salvaged copy in the place of the data that it was made from, so that a crash at any step loses neither.
//!
//! All happens in a folder within the data directory, which may be a mount point. No node starts while that exists.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use crate::fs::{Disk, FileSystem};
use crate::log::MANIFEST;
use crate::{REMOVED_FILE, identity};

pub(crate) const FOLDER: &str = "recovering";
/// The names of the copy: while it is made, while the old data is moved out, and while it is moved in.
const STAGES: [&str; 3] = ["draft", "whole", "incoming"];

/// One replacement of a data directory's contents, which may have been begun by an earlier process.
pub struct Transplant {
    data_dir: PathBuf,
    folder: PathBuf,
}

impl Transplant {
    /// Fails if a node runs on the directory. None can start on it from then on.
    pub fn begin(data_dir: &Path) -> io::Result<Self> {
        let (disk, folder) = (Disk::lock(data_dir)?, data_dir.join(FOLDER));
        fs::create_dir_all(&folder)?;
        disk.sync()?;
        Ok(Self { data_dir: data_dir.to_owned(), folder })
    }

    /// An empty place to make the copy in, or `None` if it has been made.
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
        let (disk, [draft, whole, incoming]) = (Disk::lock(&self.data_dir)?, self.stages());
        let sync = || disk.sync().and_then(|()| fs::File::open(&self.folder)?.sync_all());
        if draft.exists() {
            fs::rename(&draft, &whole)?;
            sync()?;
        }
        if whole.exists() {
            for name in disk.list()?.iter().filter(|name| is_data(name) || derived.contains(&name.as_str())) {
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

/// Whatever else an operator keeps in the directory stays where it is.
fn is_data(name: &str) -> bool {
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    [identity::NAME, MANIFEST, REMOVED_FILE].contains(&stem)
        || (extension == "log" && stem.parse::<u32>().is_ok())
        || name.starts_with(identity::DAMAGED_PREFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transplant_is_finished_from_wherever_it_was_cut_short() {
        let cases: [&[(&str, &str)]; 4] = [
            &[("identity.a", "old"), ("1.log", "old"), ("recovering/draft/1.log", "torn")],
            &[
                ("identity.a", "old"),
                ("recovering/1.log", "old"),
                ("recovering/whole/identity.a", "new"),
                ("recovering/whole/1.log", "new"),
            ],
            &[
                ("recovering/identity.a", "old"),
                ("recovering/1.log", "old"),
                ("identity.a", "new"),
                ("recovering/incoming/1.log", "new"),
            ],
            &[("recovering/identity.a", "old"), ("recovering/1.log", "old"), ("identity.a", "new"), ("1.log", "new")],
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
            let transplant = Transplant::begin(data.path()).unwrap();
            if let Some(draft) = transplant.draft().unwrap() {
                write(draft.join("identity.a"), "new");
                write(draft.join("1.log"), "new");
            }
            let old = transplant.finish(&[]).unwrap();
            let read = |dir: &Path| ["identity.a", "1.log"].map(|name| fs::read_to_string(dir.join(name)).unwrap());
            assert_eq!([read(data.path()), read(&old)], [["new"; 2], ["old"; 2]], "{files:?}");
            assert!(data.path().join("warren.log").exists() && !data.path().join(FOLDER).exists());
        }
    }
}
