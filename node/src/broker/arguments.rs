//! Which arguments are valid. One that RabbitMQ would act on is honoured or refused, never ignored; any other is kept.

use warren_machine::{Table, Value};

use super::Error;
use super::wording::{Subject, text, type_name};

/// The arguments that mean something in one kind of request.
pub(super) struct Rules(&'static [(&'static str, Rule)]);

enum Rule {
    /// It asks for behaviour that Warren lacks.
    Unsupported,
    /// It is one of these words. The first field is what an error calls it.
    OneOf(&'static str, &'static [&'static str]),
    /// It is an integer from 1 to this.
    UpTo(&'static str, i64),
    QueueType,
}

const LOCATOR: Rule =
    Rule::OneOf("queue locator", &["client-local", "balanced", "random", "least-leaders", "min-masters"]);

pub(super) const QUEUE: Rules = Rules(&[
    ("x-queue-type", Rule::QueueType),
    ("x-queue-mode", Rule::OneOf("queue mode", &["default", "lazy"])),
    ("x-queue-version", Rule::UpTo("queue version", 2)),
    ("x-quorum-initial-group-size", Rule::UpTo("group size", i64::MAX)),
    ("x-queue-leader-locator", LOCATOR),
    ("x-queue-master-locator", LOCATOR),
    ("x-expires", Rule::Unsupported),
    ("x-message-ttl", Rule::Unsupported),
    ("x-dead-letter-exchange", Rule::Unsupported),
    ("x-dead-letter-routing-key", Rule::Unsupported),
    ("x-dead-letter-strategy", Rule::Unsupported),
    ("x-max-length", Rule::Unsupported),
    ("x-max-length-bytes", Rule::Unsupported),
    ("x-overflow", Rule::Unsupported),
    ("x-max-priority", Rule::Unsupported),
    ("x-single-active-consumer", Rule::Unsupported),
    ("x-consumer-timeout", Rule::Unsupported),
    ("x-delivery-limit", Rule::Unsupported),
    ("x-delayed-retry-type", Rule::Unsupported),
    ("x-delayed-retry-min", Rule::Unsupported),
    ("x-delayed-retry-max", Rule::Unsupported),
    ("x-delayed-retry-multiplier", Rule::Unsupported),
    ("x-message-deduplication", Rule::Unsupported),
    ("x-cache-size", Rule::Unsupported),
    ("x-cache-ttl", Rule::Unsupported),
    ("x-max-age", Rule::Unsupported),
    ("x-initial-cluster-size", Rule::Unsupported),
    ("x-stream-max-segment-size-bytes", Rule::Unsupported),
    ("x-stream-filter-size-bytes", Rule::Unsupported),
]);

pub(super) const CONSUMER: Rules = Rules(&[
    ("x-priority", Rule::Unsupported),
    ("x-consumer-timeout", Rule::Unsupported),
    ("x-stream-offset", Rule::Unsupported),
    ("x-stream-filter", Rule::Unsupported),
    ("x-stream-match-unfiltered", Rule::Unsupported),
]);

const UNSUPPORTED: &str = "not supported by this version of Warren";

impl Rules {
    pub(super) fn check(&self, arguments: &Table, subject: &Subject) -> Result<(), Error> {
        for (name, rule) in self.0 {
            if let Some(problem) = arguments.get(*name).and_then(|value| rule.problem_with(value)) {
                return Err(Error::InvalidArgument { subject: subject.clone(), name, problem });
            }
        }
        Ok(())
    }
}

impl Rule {
    fn problem_with(&self, value: &Value) -> Option<String> {
        let unless = |valid: bool, what| (!valid).then(|| format!("\"unsupported {what} '{}'\"", text(value)));
        match (self, value) {
            (Self::Unsupported, _) => Some(UNSUPPORTED.to_owned()),
            (Self::QueueType, _) if value.as_str() == Some("stream") => Some(format!("'stream' is {UNSUPPORTED}")),
            (Self::QueueType, _) => Self::OneOf("queue type", &["classic", "quorum"]).problem_with(value),
            (Self::OneOf(what, words), Value::Text(_)) => unless(words.contains(&text(value).as_str()), what),
            (Self::UpTo(what, max), Value::Int(number)) => unless((1..=*max).contains(number), what),
            (Self::OneOf(..) | Self::UpTo(..), _) => Some(format!("{{unacceptable_type,{}}}", type_name(value))),
        }
    }
}

#[cfg(test)]
mod tests {
    use warren_machine::catalog::Resource;

    use super::*;

    fn verdict(name: &str, value: Value) -> Result<(), String> {
        let subject = Subject { vhost: "/".into(), resource: Resource::Queue("q".into()) };
        QUEUE.check(&Table::from([(name.into(), value)]), &subject).map_err(|error| error.to_string())
    }

    #[test]
    fn hints_and_unknown_arguments_are_accepted() {
        let cases = [
            ("x-queue-type", "quorum".into()),
            ("x-queue-mode", "lazy".into()),
            ("x-queue-version", 2.into()),
            ("x-quorum-initial-group-size", 5.into()),
            ("x-queue-master-locator", "min-masters".into()),
            ("x-ha-policy", Value::Void),
        ];
        for (name, value) in cases {
            assert_eq!(verdict(name, value), Ok(()), "{name}");
        }
    }

    #[test]
    fn what_is_invalid_or_unsupported_is_refused_by_name() {
        let cases = [
            ("x-message-ttl", 5.into(), "not supported by this version of Warren"),
            ("x-queue-type", "stream".into(), "'stream' is not supported by this version of Warren"),
            ("x-queue-type", "fast".into(), "\"unsupported queue type 'fast'\""),
            ("x-queue-mode", 1.into(), "{unacceptable_type,signedint}"),
            ("x-queue-version", 3.into(), "\"unsupported queue version '3'\""),
            ("x-quorum-initial-group-size", 0.into(), "\"unsupported group size '0'\""),
        ];
        for (name, value, problem) in cases {
            let expected = format!("invalid arg '{name}' for queue 'q' in vhost '/': {problem}");
            assert_eq!(verdict(name, value), Err(expected));
        }
    }
}
