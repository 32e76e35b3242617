//! What a queue's arguments and policy ask of its placement.

use crate::Value;

const REPLICAS_DEFAULT: usize = 3;

/// A queue's placement options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlacementOptions {
    /// How many replicas, if there are that many nodes.
    pub size: usize,
    /// How its first leader is chosen.
    pub locator: Locator,
}

/// How a new queue's leader is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locator {
    /// The node on which it is declared.
    ClientLocal,
    /// The node that leads the fewest. As in RabbitMQ, the older names of locators all mean this.
    Balanced,
}

impl PlacementOptions {
    /// Reads the options. `effective` gives the validated value of an argument, or of its policy key. If neither names
    /// a locator, `usual` applies.
    pub fn new<'a>(effective: impl Fn(&str) -> Option<&'a Value>, usual: Locator) -> Self {
        let size = match effective("x-quorum-initial-group-size") {
            Some(&Value::Int(size @ 1..)) => usize::try_from(size).unwrap_or(usize::MAX),
            _ => REPLICAS_DEFAULT,
        };
        let locator = effective("x-queue-leader-locator").or_else(|| effective("x-queue-master-locator"));
        match locator.and_then(Value::as_str) {
            None => Self { size, locator: usual },
            Some("client-local") => Self { size, locator: Locator::ClientLocal },
            Some(_) => Self { size, locator: Locator::Balanced },
        }
    }
}
