//! Which rows a query's `name` keeps.

use std::fmt::Display;
use std::time::{Duration, Instant};

use warren_machine::catalog::Pattern;

use super::Row;
use crate::http::Failure;

const NAME_BYTES_MAX: usize = 1024;
/// The time limit for filtering one list. A pattern's cost is bounded for one name, but a list may have any number of
/// names.
const MATCHING_MAX: Duration = Duration::from_secs(5);

/// A test of rows' names. A filter from a query ignores case.
pub(in crate::http) enum Filter {
    /// A substring, in lower case.
    Text(String),
    Pattern(Pattern),
}

impl Filter {
    pub(super) fn new(name: &str, is_pattern: bool) -> Result<Self, Failure> {
        if name.len() > NAME_BYTES_MAX {
            return Err(Failure::bad_request(format!("name is longer than {NAME_BYTES_MAX} bytes")));
        }
        if is_pattern {
            Pattern::new(&format!("(?i){name}")).map(Self::Pattern).map_err(unusable)
        } else {
            Ok(Self::Text(lower(name)))
        }
    }

    pub(in crate::http) fn apply<R: Row>(&self, rows: Vec<R>) -> Result<Vec<R>, Failure> {
        let deadline = Instant::now() + MATCHING_MAX;
        let mut kept = Vec::new();
        for row in rows {
            let matches = |name| self.matches(name, deadline);
            if matches(row.name())? || row.other_name().map_or(Ok(false), matches)? {
                kept.push(row);
            }
        }
        Ok(kept)
    }

    fn matches(&self, name: &str, deadline: Instant) -> Result<bool, Failure> {
        match self {
            Self::Text(text) => Ok(lower(name).contains(text)),
            // The cost of a pattern is bounded only for names of ordinary length.
            Self::Pattern(pattern) => match pattern.try_match(&name[..name.floor_char_boundary(NAME_BYTES_MAX)]) {
                Some(matches) if Instant::now() < deadline => Ok(matches),
                _ => Err(unusable("it takes too long")),
            },
        }
    }
}

/// Lowers each character by itself, so that a substring comes out the same as it does within the whole name.
fn lower(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

fn unusable(why: impl Display) -> Failure {
    Failure::bad_request(format!("name is not a usable regular expression: {why}"))
}
