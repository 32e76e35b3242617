//! `--data-pool`: nodes that are started with the same settings, such as the containers of one service, each take one
//! subdirectory of a shared volume. That folder becomes the node's data directory, and gives the node its name.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;
use warren_replication::REMOVED_FILE;

/// One folder of a pool, locked by this process until the value is dropped.
pub(super) struct ClaimedFolder {
    pub(super) name: String,
    _lock: File,
}

/// Locks a folder named `STEM-NUMBER`, and makes the symlink `link` point to it.
///
/// The first choice is the folder that `link` pointed to before, even if its node has been removed: a restart must not
/// undo a removal. Next comes the first free folder that holds a member, and last a new one. Names are never reused.
pub(super) fn claim(pool: &Path, stem: &str, link: &Path) -> anyhow::Result<ClaimedFolder> {
    let pool = Pool::open(pool).with_context(|| format!("cannot open the data pool {}", pool.display()))?;
    let former = match fs::read_link(link) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(read.with_context(|| format!("with a data pool, {} must be a link, or absent", link.display()))?),
    };
    let former_name = former.as_deref().and_then(|folder| folder.file_name()?.to_str());
    let claimed =
        pool.choose(stem, former_name).with_context(|| format!("cannot take a folder in {}", pool.0.display()))?;
    let relink = || {
        if former.is_some() {
            fs::remove_file(link)?;
        }
        symlink(pool.0.join(&claimed.name), link)
    };
    relink().with_context(|| format!("cannot make the link {}", link.display()))?;
    Ok(claimed)
}

struct Pool(PathBuf);

impl Pool {
    fn open(path: &Path) -> io::Result<Self> {
        make_private(path)?;
        path.canonicalize().map(Self)
    }

    fn choose(&self, stem: &str, former: Option<&str>) -> io::Result<ClaimedFolder> {
        if let Some(claimed) = former.map(|name| self.take(name)).transpose()?.flatten() {
            return Ok(claimed);
        }
        let numbers = self.numbers(stem)?;
        let unused = numbers.last().map_or(1, |last| last + 1)..;
        for number in numbers.into_iter().chain(unused) {
            match self.take(&format!("{stem}-{number}"))? {
                Some(claimed) if self.0.join(&claimed.name).join(REMOVED_FILE).exists() => {}
                Some(claimed) => return Ok(claimed),
                None => {}
            }
        }
        unreachable!("the range of numbers has no end")
    }

    fn numbers(&self, stem: &str) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            let number = name.to_str().and_then(|name| name.strip_prefix(stem)?.strip_prefix('-')?.parse::<u32>().ok());
            numbers.extend(number.map(u64::from));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Locks the folder `name`, unless another process has it. The lock is a separate file, because the node later
    /// locks the folder itself.
    fn take(&self, name: &str) -> io::Result<Option<ClaimedFolder>> {
        let lock = File::create(self.0.join(format!("{name}.lock")))?;
        match lock.try_lock() {
            Ok(()) => {
                make_private(&self.0.join(name)).map(|()| Some(ClaimedFolder { name: name.to_owned(), _lock: lock }))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn a_folder_has_one_owner_and_a_removed_nodes_folder_gets_no_new_one() {
        let root = TempDir::new().unwrap();
        let start = |container: &str| claim(&root.path().join("pool"), "x", &root.path().join(container)).unwrap();

        let folders = ["a", "b", "c"].map(start);
        assert_eq!(folders.each_ref().map(|claimed| &claimed.name), ["x-1", "x-2", "x-3"]);
        fs::write(root.path().join("a").join(REMOVED_FILE), "").unwrap();
        drop(folders);

        assert_eq!(start("c").name, "x-3", "a restart keeps its folder");
        assert_eq!(start("a").name, "x-1", "also after a removal");
        let folders = ["d", "e", "f"].map(start);
        assert_eq!(
            folders.each_ref().map(|claimed| &claimed.name),
            ["x-2", "x-3", "x-4"],
            "new containers take members first"
        );
        assert_eq!(start("c").name, "x-5", "and one whose folder was taken gets another");
        assert_eq!(fs::read_link(root.path().join("c")).unwrap().file_name().unwrap(), "x-5");
    }

    #[test]
    fn a_real_data_directory_is_left_alone() {
        let root = TempDir::new().unwrap();
        let error = claim(&root.path().join("pool"), "x", root.path()).err().unwrap();
        assert!(error.to_string().ends_with("must be a link, or absent"), "{error}");
    }
}
