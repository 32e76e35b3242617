//! A value kept in two checksummed files, so that neither a crash nor damage to one of them loses it.
//!
//! Each file holds `WARREN\0\0`, the format version (u32), a postcard value, and a CRC-32 of all that. This outer
//! layout is the same in every version, so that a newer file can be told from a damaged one. The values are laid out
//! alike in formats 1 and 2: the version only keeps an older release away from the entries in the log.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FORMAT_VERSION, FileSystem};
use crate::StorageError;

const MAGIC: &[u8; 8] = b"WARREN\0\0";
const COPIES: [&str; 2] = ["a", "b"];

/// The format version that a file carries. The default is the first, which every release reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Format(pub(crate) u32);

impl Default for Format {
    fn default() -> Self {
        Self(1)
    }
}

/// Replaces both copies. If the write is cut short, [`read`] gives either the old value or the new.
pub(crate) fn write(fs: &dyn FileSystem, name: &str, format: Format, value: &impl Serialize) -> io::Result<()> {
    let head = [MAGIC.as_slice(), &format.0.to_le_bytes()].concat();
    let mut bytes = postcard::to_extend(value, head).map_err(io::Error::other)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    for copy in COPIES {
        let draft = format!("{name}.{copy}.tmp");
        let file = fs.create(&draft)?;
        file.write(0, &bytes)?;
        file.sync()?;
        fs.rename(&draft, &format!("{name}.{copy}"))?;
    }
    fs.sync()
}

/// Reads the first intact copy and its format, or `None` if the value was never written.
pub(crate) fn read<T: DeserializeOwned>(fs: &dyn FileSystem, name: &str) -> Result<Option<(Format, T)>, StorageError> {
    let mut outcome = Ok(None);
    for copy in COPIES {
        match read_copy(fs, &format!("{name}.{copy}")) {
            Err(StorageError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error @ StorageError::NewerFormat { .. }) => return Err(error),
            Err(error) => outcome = Err(error),
            Ok(value) => return Ok(Some(value)),
        }
    }
    outcome
}

/// What is wrong with each copy that is not intact.
pub(crate) fn faults(fs: &dyn FileSystem, name: &str) -> Result<Vec<String>, StorageError> {
    let fault = |copy| match read_copy::<()>(fs, &format!("{name}.{copy}")) {
        Ok(_) => None,
        Err(StorageError::Damaged(_)) => Some(Ok(format!("{name}.{copy} fails its checksum"))),
        Err(StorageError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
            Some(Ok(format!("{name}.{copy} is missing")))
        }
        Err(error) => Some(Err(error)),
    };
    COPIES.into_iter().filter_map(fault).collect()
}

fn read_copy<T: DeserializeOwned>(fs: &dyn FileSystem, name: &str) -> Result<(Format, T), StorageError> {
    let damaged = || StorageError::Damaged(format!("{name} fails its checksum, and has no intact copy"));
    let file = fs.open(name)?;
    let bytes = match file.read(0, usize::try_from(file.size()?).map_err(|_| damaged())?) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(damaged()),
        read => read?,
    };
    let (checked, crc) = bytes.split_last_chunk().ok_or_else(damaged)?;
    if crc32fast::hash(checked) != u32::from_le_bytes(*crc) {
        return Err(damaged());
    }
    let (version, value) = checked.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
    match u32::from_le_bytes(*version) {
        version @ 1..=FORMAT_VERSION => Ok((Format(version), postcard::from_bytes(value).map_err(|_| damaged())?)),
        version => Err(StorageError::NewerFormat { file: name.to_owned(), version }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::SimulatedDisk;

    #[test]
    fn one_damaged_copy_loses_nothing_and_two_are_reported() {
        let fs = SimulatedDisk::default();
        assert_eq!(read::<u64>(&fs, "n").unwrap(), None);
        write(&fs, "n", Format(1), &7_u64).unwrap();
        fs.flip_bit("n.a", 100);
        assert_eq!(read::<u64>(&fs, "n").unwrap(), Some((Format(1), 7)));
        fs.flip_bit("n.b", 3);
        assert!(matches!(read::<u64>(&fs, "n"), Err(StorageError::Damaged(_))));
    }

    #[test]
    fn each_format_has_its_pinned_bytes_and_is_read_back() {
        for version in 1..=FORMAT_VERSION {
            let fs = SimulatedDisk::default();
            write(&fs, "n", Format(version), &7_u64).unwrap();
            let mut expected = [b"WARREN\0\0".as_slice(), &version.to_le_bytes(), &[7]].concat();
            expected.extend(crc32fast::hash(&expected).to_le_bytes());
            assert_eq!(fs.open("n.b").unwrap().read(0, expected.len()).unwrap(), expected);
            assert_eq!(read::<u64>(&fs, "n").unwrap(), Some((Format(version), 7)));
        }
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let fs = SimulatedDisk::default();
        let mut bytes = [MAGIC.as_slice(), &9_u32.to_le_bytes(), b"anything"].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        fs.create("n.a").unwrap().write(0, &bytes).unwrap();
        let error = read::<u64>(&fs, "n").unwrap_err().to_string();
        assert_eq!(error, "n.a has format version 9, but this release reads only up to 2; upgrade Warren");
    }
}
