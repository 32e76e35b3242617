//! Which rows a query's `name` keeps.

use std::fmt::Display;
use std::time::{Duration, Instant};

use warren_machine::catalog::Pattern;

use super::Row;
use crate::http::Failure;

const NAME_BYTES_MAX: usize = 1024;
/// A pattern's cost is bounded for one name, but a list may have any number of them.
const MATCHING_MAX: Duration = Duration::from_secs(5);

/// One that comes from a query does not mind the case.
pub(in crate::http) enum Filter {
    /// In lower case.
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
        let keeps = |name: &str| match self {
            Self::Text(text) => Some(lower(name).contains(text)),
            Self::Pattern(pattern) => pattern.try_match(name).filter(|_| Instant::now() < deadline),
        };
        let judge = |row: R| keeps(row.name()).map(|kept| kept.then_some(row)).ok_or("it takes too long").transpose();
        rows.into_iter().filter_map(judge).collect::<Result<_, _>>().map_err(unusable)
    }
}

/// By character, so that a part of a name comes out as it does within the whole.
fn lower(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

fn unusable(why: impl Display) -> Failure {
    Failure::bad_request(format!("name is not a usable regular expression: {why}"))
}
