//! The secret of a local cluster, made on its first run.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use rand::distr::{Alphanumeric, SampleString};

const FILE_NAME: &str = "secret";
const CHARACTERS: usize = 43; // 256 bits

/// The secret kept in `data_dir`. What this creates, only the user can read.
pub(super) fn read_or_create(data_dir: &Path) -> io::Result<String> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(data_dir.join(FILE_NAME))?;
    file.lock()?;
    let mut secret = String::new();
    if file.read_to_string(&mut secret)? == 0 {
        secret = Alphanumeric.sample_string(&mut rand::rng(), CHARACTERS);
        file.write_all(secret.as_bytes())?;
        file.sync_all()?;
    }
    Ok(secret.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn each_cluster_keeps_a_private_secret_of_its_own() {
        let root = tempfile::tempdir().unwrap();
        let [first, again, other] = ["a", "a", "b"].map(|name| read_or_create(&root.path().join(name)).unwrap());
        assert_eq!(first, again);
        assert_ne!(first, other);
        let mode = root.path().join("a").join(FILE_NAME).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0);
    }
}
