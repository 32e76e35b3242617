//! How a headers exchange matches.

use crate::catalog::Refusal;
use crate::{Table, Value};

const MODE: &str = "x-match";

/// What a binding asks of a message's headers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern {
    quantifier: Quantifier,
    wanted: Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Quantifier {
    All,
    Any,
}

impl Pattern {
    pub(super) fn parse(arguments: &Table) -> Result<Self, Refusal> {
        let (quantifier, with_x) = match arguments.get(MODE) {
            None => (Quantifier::All, false),
            Some(mode) => match mode.as_str() {
                Some("all") => (Quantifier::All, false),
                Some("any") => (Quantifier::Any, false),
                Some("all-with-x") => (Quantifier::All, true),
                Some("any-with-x") => (Quantifier::Any, true),
                _ => return Err(Refusal::InvalidMatch(mode.clone())),
            },
        };
        let mut wanted = arguments.clone();
        wanted.retain(|name, _| name != MODE && (with_x || !name.starts_with("x-")));
        Ok(Self { quantifier, wanted })
    }

    pub(super) fn matches(&self, headers: &Table) -> bool {
        let met = |(name, wanted)| headers.get::<String>(name).is_some_and(|header| satisfies(header, wanted));
        match self.quantifier {
            Quantifier::All => self.wanted.iter().all(met),
            Quantifier::Any => self.wanted.iter().any(met),
        }
    }
}

/// Void asks only that the header be there. Text and binary are alike, since clients differ in which they send.
fn satisfies(header: &Value, wanted: &Value) -> bool {
    match (header, wanted) {
        (_, Value::Void) => true,
        (Value::Text(header) | Value::Binary(header), Value::Text(wanted) | Value::Binary(wanted)) => header == wanted,
        _ => header == wanted,
    }
}
