//! Text that must not find its way into a log or an error.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::bail;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::text::read_text;

/// The secret that the nodes of a cluster share, or a password.
#[derive(Clone, PartialEq)]
pub(crate) struct Secret(String);

impl Secret {
    /// What a file holds, but for the line end that editors and `echo` add.
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        Ok(Self(read_text(path)?.trim_end_matches(['\r', '\n']).to_owned()))
    }

    /// An empty variable counts as unset, because that is how a compose file passes on one that is not set.
    pub(super) fn from_variable(name: &str) -> anyhow::Result<Option<Self>> {
        match env::var(name) {
            Ok(text) => Ok((!text.is_empty()).then_some(Self(text))),
            Err(env::VarError::NotPresent) => Ok(None),
            Err(env::VarError::NotUnicode(_)) => bail!("{name} is not UTF-8"),
        }
    }

    /// The secret setting `key`, which is given either directly or as the path of a file.
    pub(super) fn either(key: &str, given: Option<Self>, file: Option<PathBuf>) -> anyhow::Result<Option<Self>> {
        match (given, file) {
            (Some(_), Some(_)) => bail!("{key} and {key}-file are both set; keep one"),
            (given, None) => Ok(given),
            (None, Some(file)) => Self::read(&file).map(Some),
        }
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde's own message would quote the value.
        String::deserialize(deserializer).map(Self).map_err(|_| D::Error::custom("a secret must be a quoted string"))
    }
}
