//! Reads text files that people edit: settings, secrets and certificates.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, bail};

/// A file's text, without the byte order mark that Windows may have put first.
pub(crate) fn read_text(path: &Path) -> anyhow::Result<String> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            bail!("{} is not UTF-8 text; if it was saved as UTF-16 (\"Unicode\"), save it as UTF-8", path.display())
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}
