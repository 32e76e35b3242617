//! Validates the keys and values of a policy's definition.

use warren_machine::arguments::{Arguments, Invalid, TTL_MS_MAX};
use warren_machine::catalog::{ALTERNATE_EXCHANGE, Command, POLICY_KEYS, Policy, STREAM_KEYS, Tier};
use warren_machine::queue::Settings;
use warren_machine::{Table, Value};

use crate::broker::Error;
use crate::broker::error_text::text;

/// Accepted and ignored: every queue is already replicated, and keeps its messages on disk.
const IGNORED_KEYS: [&str; 8] = [
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-sync-batch-size",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "max-in-memory-bytes",
    "max-in-memory-length",
];

/// The keys of RabbitMQ's federation and sharding plugins.
const PLUGIN_KEYS: [&str; 4] = ["federation-upstream", "federation-upstream-set", "shards-per-node", "routing-key"];

/// The keys of an operator policy, which limits what queues use but cannot redirect messages.
const OPERATOR_KEYS: [&str; 8] = [
    "delivery-limit",
    "expires",
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "overflow",
    "queue-version",
    "target-group-size",
];

/// A definition is bounded because each queue's record has a copy of the one that applies to it.
const DEFINITION_BYTES_MAX: usize = 4 << 10;

/// How similar, from 0 to 1, a known key must be to an unknown one to be suggested in the error.
const SIMILARITY_MIN: f64 = 0.85;

pub(super) fn check(policy: &Policy) -> Result<(), Error> {
    if policy.definition.is_empty() {
        return Err(Error::invalid("no policy provided"));
    }
    if postcard::to_slice(&policy.definition, &mut [0; DEFINITION_BYTES_MAX]).is_err() {
        return Err(Error::invalid(format_args!("the definition is larger than {DEFINITION_BYTES_MAX} bytes")));
    }
    for (key, value) in &policy.definition {
        if !keys_of(policy.tier).any(|known| known == key) {
            return Err(unrecognised(key, policy.tier));
        }
        check_value(key, value).map_err(|Invalid { problem, .. }| {
            Error::invalid(format_args!("{} is not a valid value for {key}: {problem}", text(value)))
        })?;
    }
    Ok(())
}

/// The keys of a policy that ask for something that Warren does not have.
pub fn keys_without_a_feature(policy: &Policy) -> impl Iterator<Item = &'static str> {
    PLUGIN_KEYS.into_iter().chain(STREAM_KEYS).filter(|&key| policy.definition.contains_key(key))
}

/// Refuses the keys of plugins, because whoever sets one expects messages to flow. Keys for streams are harmless, as
/// such a policy matches nothing.
pub(super) fn refuse_missing_features(policy: &Policy) -> Result<(), Error> {
    let missing = PLUGIN_KEYS.into_iter().find(|&key| policy.definition.contains_key(key));
    missing.map_or(Ok(()), |key| Err(Error::Unsupported(format!("policy key '{key}'"))))
}

/// Whether a command has a policy with a longer time to live than version 1 can apply.
pub(super) fn has_long_ttl(command: &Command) -> bool {
    match command {
        Command::Batch(commands) => commands.iter().any(has_long_ttl),
        Command::PutPolicy(policy) => ["message-ttl", "expires"]
            .into_iter()
            .any(|key| matches!(policy.definition.get(key), Some(&Value::Int(ms)) if ms > TTL_MS_MAX)),
        _ => false,
    }
}

fn keys_of(tier: Tier) -> impl Iterator<Item = &'static str> {
    let all = POLICY_KEYS.iter().map(|key| key.name).chain(PLUGIN_KEYS).chain(STREAM_KEYS);
    all.filter(move |key| tier == Tier::Regular || OPERATOR_KEYS.contains(key)).chain(IGNORED_KEYS)
}

fn unrecognised(key: &str, tier: Tier) -> Error {
    let similarity = |known: &&str| strsim::jaro_winkler(key.strip_prefix("x-").unwrap_or(key), known);
    let nearest = keys_of(tier).max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    let advice = match nearest.filter(|known| similarity(known) >= SIMILARITY_MIN) {
        _ if keys_of(Tier::Regular).any(|known| known == key) => "; an operator policy cannot have it".to_owned(),
        Some(known) => format!("; did you mean '{known}'?"),
        None => String::new(),
    };
    Error::invalid(format_args!("['{key}'] are not recognised policy settings{advice}"))
}

/// A policy's value is valid if it would be valid as the corresponding queue or exchange argument.
fn check_value(key: &str, value: &Value) -> Result<(), Invalid> {
    let Some(known) = POLICY_KEYS.iter().find(|known| known.name == key) else { return Ok(()) };
    // The exchange for a dead-letter routing key may come from the queue's own arguments.
    let mut arguments = Table::from([("x-dead-letter-exchange".to_owned(), "".into())]);
    arguments.insert(known.argument.to_owned(), value.clone());
    Arguments(&arguments).short_text(ALTERNATE_EXCHANGE)?;
    Settings::with_policy(&arguments).map(drop)
}

#[cfg(test)]
mod tests {
    use warren_machine::catalog::{ApplyTo, Pattern};

    use super::*;

    #[test]
    fn a_definition_is_refused_with_its_key_and_the_cause() {
        let cases = [
            (Tier::Regular, "max-length", 1.into(), None),
            (Tier::Regular, "message-ttl", 999_999_999_999.into(), None),
            (Tier::Regular, "ha-params", Value::Array(Vec::new()), None),
            (Tier::Regular, "dead-letter-routing-key", "alone".into(), None),
            (Tier::Operator, "delivery-limit", (-1).into(), None),
            (Tier::Regular, "ha-mode", "x".repeat(DEFINITION_BYTES_MAX).as_str().into(), Some("larger than 4096")),
            (Tier::Regular, "max-lenght", 1.into(), Some("did you mean 'max-length'?")),
            (Tier::Regular, "x-message-ttl", 1.into(), Some("did you mean 'message-ttl'?")),
            (Tier::Regular, "message-ttl", (-1).into(), Some("-1 is not a valid value for message-ttl")),
            (Tier::Regular, "alternate-exchange", 1.into(), Some("1 is not a valid value for alternate-exchange")),
            (Tier::Regular, "target-group-size", 0.into(), Some("0 is not a valid value for target-group-size")),
            (Tier::Operator, "dead-letter-exchange", "x".into(), Some("an operator policy cannot have it")),
        ];
        for (tier, key, value, expected) in cases {
            let vhost = "/".to_owned();
            let name = "p".to_owned();
            let pattern = Pattern::anything();
            let definition = Table::from([(key.to_owned(), value)]);
            let policy = Policy { vhost, tier, name, pattern, apply_to: ApplyTo::All, priority: 0, definition };
            match (check(&policy), expected) {
                (Ok(()), None) => {}
                (Err(error), Some(cause)) if error.to_string().contains(cause) => {}
                (found, _) => panic!("{key}: {found:?}"),
            }
        }
    }
}
