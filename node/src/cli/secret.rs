//! `warren secret`: makes a secret that is fit for a cluster, or for a password.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rand::distr::{Alphanumeric, SampleString};

use crate::config::Secret;

const CHARACTERS: usize = 43; // 256 bits

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// Put a new secret in each of these files that does not exist, rather than print one
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print what the files hold, and create none
    #[arg(long, requires = "files")]
    show: bool,
}

pub(super) fn run(Arguments { files, show }: Arguments) -> anyhow::Result<()> {
    if files.is_empty() {
        writeln!(io::stdout(), "{}", random())?;
    }
    for file in files {
        if show {
            writeln!(io::stdout(), "{}", Secret::read(&file)?.expose())?;
        } else {
            create_if_missing(&file)?;
        }
    }
    Ok(())
}

/// Creates a file with a new secret, which only this user can read. The file appears complete or not at all, and if two
/// processes create it at once, one wins.
pub(super) fn create_if_missing(path: &Path) -> anyhow::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let draft = path.with_added_extension(format!("{:08x}", rand::random::<u32>()));
    let create = || {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        writeln!(file, "{}", random())?;
        file.sync_all()?;
        match fs::hard_link(&draft, path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    };
    let created = create();
    let _ = fs::remove_file(&draft); // It may never have been made.
    created.with_context(|| format!("cannot create {}", path.display()))
}

fn random() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), CHARACTERS)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn each_file_keeps_a_private_secret_of_its_own() {
        let root = tempfile::tempdir().unwrap();
        let [first, again, other] = ["a", "a", "b"].map(|name| {
            create_if_missing(&root.path().join(name)).unwrap();
            Secret::read(&root.path().join(name)).unwrap()
        });
        assert!(first == again && first != other && first.expose().len() == CHARACTERS);
        assert_eq!(root.path().join("a").metadata().unwrap().permissions().mode() & 0o077, 0);
        assert_eq!(root.path().read_dir().unwrap().count(), 2);
    }
}
