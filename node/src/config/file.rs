//! The configuration file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use clap::Args;
use toml::Spanned;

use super::{Options, nearest};
use crate::text::read_text;

/// The keys that have no flag.
const SECRET_KEYS: [&str; 2] = ["cluster-secret", "default-pass"];

/// How similar, from 0 to 1, a known key must be to an unknown one to be suggested in the error.
const SIMILARITY_MIN: f64 = 0.8;

impl Options {
    pub(super) fn from_file(path: &Path) -> anyhow::Result<Self> {
        Self::from_toml(&read_text(path)?).with_context(|| path.display().to_string())
    }

    /// An error gives the line's number but does not quote the line, which may hold a secret.
    pub(super) fn from_toml(text: &str) -> anyhow::Result<Self> {
        let line = |offset| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let explain = |error: toml::de::Error| {
            anyhow!("line {}: {}", line(error.span().map_or(0, |span| span.start)), in_plain_words(error.message()))
        };
        let flags = Self::augment_args(clap::Command::default());
        let known: Vec<_> = flags.get_arguments().filter_map(clap::Arg::get_long).chain(SECRET_KEYS).collect();
        let found: BTreeMap<Spanned<String>, toml::Value> = toml::from_str(text).map_err(explain)?;
        if let Some(key) = found.keys().find(|key| !known.contains(&key.get_ref().as_str())) {
            bail!(
                "line {}: unknown key {:?}; {}",
                line(key.span().start),
                key.get_ref(),
                advice(key.get_ref(), &known)
            );
        }
        toml::from_str(text).map_err(explain)
    }
}

/// The parser names the Rust type that it expected.
fn in_plain_words(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((problem, "u8" | "u16" | "u32" | "u64" | "usize")) => {
            format!("{problem}, expected a whole number without quotes or a unit")
        }
        _ => message.to_owned(),
    }
}

fn advice(key: &str, known: &[&str]) -> String {
    let key = key.to_lowercase().replace('_', "-");
    let key = key.trim_start_matches("warren-").trim_start_matches('-');
    match nearest(key, known) {
        Some((nearest, similarity)) if similarity >= SIMILARITY_MIN => format!("did you mean {nearest:?}?"),
        _ => "the keys are the flags that `warren serve --help` lists".to_owned(),
    }
}
