//! How error texts name queues, exchanges and values. The words are RabbitMQ's, because clients match on them.

use std::fmt::{self, Display};

use warren_machine::Value;
pub(super) use warren_machine::arguments::{lossy, text, type_name};
use warren_machine::catalog::Resource;

/// A queue or an exchange that an error is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// The virtual host that it is in.
    pub vhost: String,
    /// Whether it is a queue or an exchange, and its name.
    pub resource: Resource,
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = match &self.resource {
            Resource::Queue(name) => ("queue", name),
            Resource::Exchange(name) => ("exchange", name),
        };
        write!(f, "{kind} '{name}' in vhost '{}'", self.vhost)
    }
}

/// Says how a declaration differs from what exists. Types are mentioned only where they differ too.
pub(super) fn difference(received: Option<&Value>, current: Option<&Value>) -> String {
    let same_type = received.map(type_name) == current.map(type_name);
    let describe = |value: Option<&Value>| match value {
        None => "none".to_owned(),
        Some(value) if same_type => format!("'{}'", text(value)),
        Some(value) => format!("the value '{}' of type '{}'", text(value), type_name(value)),
    };
    format!("received {} but current is {}", describe(received), describe(current))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_names_types_only_where_they_differ() {
        let lazy = Value::from("lazy");
        let two = Value::from(2);
        let cases = [
            (Some(&Value::from(false)), Some(&Value::from(true)), "received 'false' but current is 'true'"),
            (Some(&two), None, "received the value '2' of type 'signedint' but current is none"),
            (None, Some(&lazy), "received none but current is the value 'lazy' of type 'longstr'"),
        ];
        for (received, current, expected) in cases {
            assert_eq!(difference(received, current), expected);
        }
    }
}
