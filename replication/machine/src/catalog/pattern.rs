//! The regular expressions of permissions and policies.
//!
//! As in RabbitMQ, a pattern may match anywhere in a name, works on bytes, and may look around and refer back.

use std::fmt;
use std::sync::{Arc, OnceLock};

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const SOURCE_BYTES_MAX: usize = 32 << 10;
/// For each part of a pattern that needs no backtracking.
const COMPILED_BYTES_MAX: usize = 2 << 20;
/// For the parts that do.
const INSTRUCTIONS_MAX: usize = 50_000;
/// A name that takes more does not match. Names have at most 255 bytes.
const BACKTRACKS_MAX: usize = 10_000;

/// By far the most common pattern, which is never compiled.
const ANYTHING: &str = ".*";

/// A pattern that is known to be valid. Only its text is stored, and clones share what it compiles to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pattern {
    source: Arc<str>,
    /// What is matched instead, if the source has variables.
    expanded: Option<Arc<str>>,
    #[serde(skip)]
    compiled: Arc<OnceLock<Option<Regex>>>,
}

/// Why a text is no pattern.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it means")]
pub enum PatternError {
    #[error("longer than {SOURCE_BYTES_MAX} bytes")]
    TooLong,
    #[error("{0}")]
    Invalid(String),
}

impl Pattern {
    /// Checks a pattern.
    pub fn new(source: &str) -> Result<Self, PatternError> {
        Self::with_variables(source, &[])
    }

    /// The pattern that every name matches.
    pub fn anything() -> Self {
        Self { source: ANYTHING.into(), expanded: None, compiled: Arc::default() }
    }

    /// Checks a pattern in which `{name}` stands for a variable's value, taken as plain text.
    pub(super) fn with_variables(source: &str, variables: &[(&str, &str)]) -> Result<Self, PatternError> {
        let expanded = expand(source, variables);
        if source.len().max(expanded.len()) > SOURCE_BYTES_MAX {
            return Err(PatternError::TooLong);
        }
        if source != ANYTHING {
            compile(&expanded).map_err(|error| PatternError::Invalid(error.to_string()))?;
        }
        let expanded = (expanded != source).then(|| expanded.into());
        Ok(Self { source: source.into(), expanded, compiled: Arc::default() })
    }

    /// As it was given.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// Whether it matches some part of `name`.
    pub fn matches(&self, name: impl AsRef<[u8]>) -> bool {
        let regex = || self.compiled.get_or_init(|| compile(self.expanded.as_ref().unwrap_or(&self.source)).ok());
        *self.source == *ANYTHING || regex().as_ref().is_some_and(|it| it.is_match(name.as_ref()).unwrap_or(false))
    }
}

fn compile(source: &str) -> fancy_regex::Result<Regex> {
    RegexBuilder::new(source)
        .bytes_mode(BytesMode::Ascii)
        .delegate_size_limit(COMPILED_BYTES_MAX)
        .max_prog_size(INSTRUCTIONS_MAX)
        .backtrack_limit(BACKTRACKS_MAX)
        .build()
}

/// In one pass, so that a value that looks like a variable stays as it is.
fn expand(source: &str, variables: &[(&str, &str)]) -> String {
    let mut pieces = source.split('{');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let variable =
            variables.iter().find_map(|(name, value)| Some((value, piece.strip_prefix(name)?.strip_prefix('}')?)));
        match variable {
            Some((value, rest)) => expanded.extend([&*fancy_regex::escape(value), rest]),
            None => expanded.extend(["{", piece]),
        }
    }
    expanded
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (&self.source, &self.expanded) == (&other.source, &other.expanded)
    }
}

impl Eq for Pattern {}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
