//! Turns the arguments of a queue into the [`Settings`] of its machine. A new queue argument is read in
//! [`parse_settings`], and [`Settings`] lists the other steps.
//!
//! The settings reach the machine in two ways. At the declare, [`Settings::declared`] validates the arguments, and the
//! result is stored in the queue's record for [`Queue::new`]. When a policy changes them later, the queue's leader
//! proposes [`QueueRecord::wanted_settings`] in the queue's log.
//!
//! No default drops a message.

use super::{QUEUE_TYPE, QueueRecord, QueueType, Role};
use crate::arguments::{Arguments, Invalid, Problem, TTL_MS_MAX, type_name, unknown};
use crate::queue::{
    DELIVERY_LIMIT_DEFAULT, DeadLetters, Deduplication, Kind, Overflow, Queue, QuorumSettings, Retry, RetryAfter,
    Settings,
};
use crate::{Table, Value, Version};

/// The argument, of a queue or of a consumer, that bounds how long a delivery may stay unsettled.
pub const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";
const DELIVERY_LIMIT: &str = "x-delivery-limit";
const EXCHANGE: &str = "x-dead-letter-exchange";
const ROUTING_KEY: &str = "x-dead-letter-routing-key";

const RETRY_MULTIPLIER_MAX: f64 = 1000.0;

impl Queue {
    /// The machine of a queue before its first entry.
    pub fn new(record: &QueueRecord) -> Self {
        let kind = match record.role {
            Role::Delay => Kind::Delay,
            Role::Named if record.auto_delete => Kind::AutoDelete,
            Role::Named => Kind::Plain,
        };
        Self::with_settings(kind, record.version, (*record.settings).clone())
    }
}

impl Settings {
    /// Validates the arguments of a declare, and returns the settings that they ask for without any policy.
    pub fn declared(arguments: &Table) -> Result<Self, Invalid> {
        let settings = parse_settings(Arguments(arguments), TTL_MS_MAX)?;
        if settings.dead_letters.is_none() && arguments.contains_key(ROUTING_KEY) {
            return Err(Invalid { name: ROUTING_KEY, problem: Problem::Other("routing_key_but_no_dlx_defined") });
        }
        Ok(settings)
    }

    /// Like [`Self::declared`], for arguments of which some come from a policy. As in RabbitMQ, a policy may set a
    /// longer time to live than an argument may.
    pub fn with_policy(arguments: &Table) -> Result<Self, Invalid> {
        parse_settings(Arguments(arguments), i64::MAX)
    }
}

impl QueueRecord {
    /// The settings that the queue's arguments and policies ask for, as of `settings_revision`, in a cluster of this
    /// version.
    ///
    /// The queue's leader writes the result into the queue's log, so replicas need not agree on how arguments are read.
    pub fn wanted_settings(&self, version: Version) -> Settings {
        let arguments = self.effective_policy.merged_with(&self.arguments);
        // Arguments and policy keys were each validated, and no mixture of valid ones is invalid.
        let mut settings = Settings::with_policy(&arguments).unwrap_or_else(|_| (*self.settings).clone());
        if self.has_quorum_settings(version) {
            let is_delivery_limit_off = matches!(arguments.get(DELIVERY_LIMIT), Some(Value::Int(..0)));
            settings.quorum = Some(QuorumSettings { is_delivery_limit_off });
        }
        settings
    }

    /// Whether [`Self::wanted_settings`] has the [`QuorumSettings`].
    pub fn has_quorum_settings(&self, version: Version) -> bool {
        version >= Version::V2 && self.queue_type() == QueueType::Quorum
    }

    /// Whether the queue's redeliveries carry `x-delivery-count`. RabbitMQ's classic queues never send it, so a classic
    /// queue here does only if it uses a feature that those lack.
    pub fn shows_delivery_count(&self) -> bool {
        self.queue_type() == QueueType::Quorum
            || self.effective(DELIVERY_LIMIT).is_some()
            || self.effective("x-delayed-retry-type").is_some() && self.wanted_settings(self.version).retry.is_some()
    }
}

/// Reads every queue argument. Policy keys have been turned into arguments by then.
fn parse_settings(arguments: Arguments<'_>, ttl_ms_max: i64) -> Result<Settings, Invalid> {
    check_hints(arguments)?;
    let dead_letters = dead_letters(arguments)?;
    let quorum = queue_type(arguments)? == QueueType::Quorum;
    let delivery_limit = match arguments.integer(DELIVERY_LIMIT)? {
        None => (quorum && dead_letters.is_some()).then_some(DELIVERY_LIMIT_DEFAULT),
        Some(..0) => None,
        Some(limit) => Some(limit.try_into().unwrap_or(u32::MAX)),
    };
    Ok(Settings {
        unused_ttl_ms: arguments.amount("x-expires", 1..=ttl_ms_max)?,
        message_ttl_ms: arguments.amount("x-message-ttl", 0..=ttl_ms_max)?,
        dead_letters,
        length_max: arguments.amount("x-max-length", 0..=i64::MAX)?,
        bytes_max: arguments.amount("x-max-length-bytes", 0..=i64::MAX)?,
        overflow: overflow(arguments)?,
        priority_max: priority_max(arguments)?,
        delivery_limit,
        retry: retry(arguments)?,
        consumer_timeout_ms: arguments.amount(CONSUMER_TIMEOUT, 1..=i64::MAX)?,
        deduplication: deduplication(arguments)?,
        single_active_consumer: arguments.flag("x-single-active-consumer")?.unwrap_or_default(),
        quorum: None,
    })
}

fn queue_type(arguments: Arguments<'_>) -> Result<QueueType, Invalid> {
    if arguments.0.get(QUEUE_TYPE).and_then(Value::as_str) == Some("stream") {
        arguments.refuse_streams(&[QUEUE_TYPE])?;
    }
    arguments.word(QUEUE_TYPE, &["classic", "quorum"], "queue type")?;
    Ok(QueueType::of(arguments.0))
}

/// Validates the arguments that say how to store and place a queue. They do not affect its machine.
fn check_hints(arguments: Arguments<'_>) -> Result<(), Invalid> {
    arguments.word("x-queue-mode", &["default", "lazy"], "queue mode")?;
    arguments.read("x-queue-version", |version| match version {
        Value::Int(1 | 2) => Ok(()),
        other => Err(unknown("queue version", other)),
    })?;
    arguments.amount("x-quorum-initial-group-size", 1..=i64::MAX)?;
    let locators = ["client-local", "balanced", "random", "least-leaders", "min-masters"].map(|word| (word, ()));
    for name in ["x-queue-leader-locator", "x-queue-master-locator"] {
        arguments.choice(name, &locators, "invalid_queue_locator_arg")?;
    }
    arguments.refuse_streams(&[
        "x-max-age",
        "x-initial-cluster-size",
        "x-stream-max-segment-size-bytes",
        "x-stream-filter-size-bytes",
    ])
}

fn dead_letters(arguments: Arguments<'_>) -> Result<Option<DeadLetters>, Invalid> {
    if let Some(value) = arguments.0.get(EXCHANGE).filter(|value| value.as_str().is_none()) {
        return Err(Invalid { name: EXCHANGE, problem: Problem::NotAName(type_name(value)) });
    }
    let strategies = [("at-most-once", false), ("at-least-once", true)];
    let keep_unroutable = arguments.choice("x-dead-letter-strategy", &strategies, "invalid_dlx_strategy")?;
    match (arguments.short_text(EXCHANGE)?, arguments.short_text(ROUTING_KEY)?) {
        (None, _) => Ok(None),
        (Some(exchange), routing_key) => Ok(Some(DeadLetters {
            exchange: String::from_utf8_lossy(exchange).into_owned(),
            routing_key: routing_key.map(<[u8]>::to_vec),
            keep_unroutable: keep_unroutable.unwrap_or_default(),
        })),
    }
}

fn overflow(arguments: Arguments<'_>) -> Result<Overflow, Invalid> {
    let words = [
        ("drop-head", Overflow::DropHead),
        ("reject-publish", Overflow::Refuse),
        ("reject-publish-dlx", Overflow::RefuseAndDeadLetter),
    ];
    Ok(arguments.choice("x-overflow", &words, "invalid_overflow")?.unwrap_or_default())
}

fn priority_max(arguments: Arguments<'_>) -> Result<u8, Invalid> {
    const NAME: &str = "x-max-priority";
    let max = arguments.amount(NAME, 0..=i64::MAX)?.unwrap_or_default();
    max.try_into().map_err(|_| Invalid { name: NAME, problem: Problem::AboveMax(max) })
}

fn retry(arguments: Arguments<'_>) -> Result<Option<Retry>, Invalid> {
    let words = [
        ("disabled", None),
        ("all", Some(RetryAfter::Any)),
        ("failed", Some(RetryAfter::Failure)),
        ("returned", Some(RetryAfter::Requeue)),
    ];
    let after = arguments.choice("x-delayed-retry-type", &words, "invalid_delayed_retry_type")?.flatten();
    let min_ms = arguments.amount("x-delayed-retry-min", 0..=TTL_MS_MAX)?.filter(|&ms| ms > 0);
    let max_ms = arguments.amount("x-delayed-retry-max", 0..=TTL_MS_MAX)?;
    let growth_permille = arguments.read("x-delayed-retry-multiplier", permille)?;
    Ok(after.zip(min_ms).map(|(after, min_ms)| {
        // In RabbitMQ the longest wait defaults to the first, which would leave a multiplier without effect.
        let max_ms = max_ms.unwrap_or(if growth_permille.is_some() { TTL_MS_MAX.unsigned_abs() } else { min_ms });
        Retry { after, min_ms, max_ms, growth_permille }
    }))
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked first")]
fn permille(multiplier: &Value) -> Result<u32, Problem> {
    let number = match *multiplier {
        Value::Int(number) => i32::try_from(number).map_or(f64::NAN, f64::from),
        Value::Float(number) => number.into(),
        Value::Decimal { scale, digits } => f64::from(digits) / 10_f64.powi(scale.into()),
        _ => return Err(Problem::Type(type_name(multiplier))),
    };
    if (1.0..=RETRY_MULTIPLIER_MAX).contains(&number) {
        Ok((number * 1000.0).round() as u32)
    } else {
        Err(Problem::Other("not between 1 and 1000"))
    }
}

fn deduplication(arguments: Arguments<'_>) -> Result<Option<Deduplication>, Invalid> {
    let ttl_ms = arguments.amount("x-cache-ttl", 1..=TTL_MS_MAX)?;
    let keys_max = arguments.amount("x-cache-size", 1..=i64::MAX)?;
    let wanted = arguments.flag("x-message-deduplication")?.unwrap_or_default();
    Ok(wanted.then_some(Deduplication { ttl_ms, keys_max }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::fixture::table;

    fn settings(arguments: &[(&str, Value)]) -> Result<Settings, String> {
        Settings::declared(&table(arguments)).map_err(|Invalid { name, problem }| format!("{name}: {problem}"))
    }

    #[test]
    fn hints_and_unknown_arguments_leave_a_queue_plain() {
        let arguments = [
            ("x-queue-type", "quorum".into()),
            ("x-queue-mode", "lazy".into()),
            ("x-queue-version", 2.into()),
            ("x-quorum-initial-group-size", 5.into()),
            ("x-queue-master-locator", "min-masters".into()),
            ("x-ha-policy", Value::Void),
        ];
        assert_eq!(settings(&arguments), Ok(Settings::default()));
    }

    #[test]
    fn only_a_quorum_queue_with_dead_letters_has_a_delivery_limit_by_default() {
        let quorum = ("x-queue-type", Value::from("quorum"));
        let dlx = ("x-dead-letter-exchange", Value::from(""));
        let limit = |limit: i64| ("x-delivery-limit", Value::from(limit));
        let cases = [
            (vec![quorum.clone()], None),
            (vec![dlx.clone()], None),
            (vec![quorum.clone(), dlx.clone()], Some(20)),
            (vec![quorum, dlx, limit(-1)], None),
            (vec![limit(0)], Some(0)),
        ];
        for (arguments, expected) in cases {
            assert_eq!(settings(&arguments).unwrap().delivery_limit, expected, "{arguments:?}");
        }
    }

    #[test]
    fn a_retry_needs_a_type_and_a_first_wait_and_grows_only_when_asked() {
        let kind = ("x-delayed-retry-type", Value::from("all"));
        let min = ("x-delayed-retry-min", Value::from(100));
        let retry =
            |max_ms, growth_permille| Some(Retry { after: RetryAfter::Any, min_ms: 100, max_ms, growth_permille });
        let cases = [
            (vec![kind.clone()], None),
            (vec![min.clone()], None),
            (vec![kind.clone(), min.clone()], retry(100, None)),
            (vec![kind.clone(), min.clone(), ("x-delayed-retry-max", 900.into())], retry(900, None)),
            (vec![kind, min, ("x-delayed-retry-multiplier", 1.5.into())], retry(315_360_000_000, Some(1500))),
        ];
        for (arguments, expected) in cases {
            assert_eq!(settings(&arguments).unwrap().retry, expected, "{arguments:?}");
        }
    }

    #[test]
    fn what_is_invalid_or_unsupported_is_refused_by_name() {
        let cases = [
            ("x-expires", 0.into(), "{value_zero,0}"),
            ("x-message-ttl", (-1).into(), "{value_negative,-1}"),
            ("x-message-ttl", 315_360_000_001.into(), "{value_too_large,315360000001}"),
            ("x-message-ttl", "1".into(), "\"expected integer, got longstr\""),
            ("x-dead-letter-exchange", "x".repeat(256).as_str().into(), "longer than 255 bytes"),
            ("x-dead-letter-routing-key", "k".into(), "routing_key_but_no_dlx_defined"),
            ("x-dead-letter-strategy", "twice".into(), "invalid_dlx_strategy"),
            ("x-max-priority", 256.into(), "{max_value_exceeded,256}"),
            ("x-overflow", "explode".into(), "invalid_overflow"),
            ("x-single-active-consumer", 1.into(), "{unacceptable_type,signedint}"),
            ("x-delayed-retry-multiplier", f64::NAN.into(), "not between 1 and 1000"),
            ("x-cache-size", 0.into(), "{value_zero,0}"),
            ("x-queue-type", "stream".into(), "streams are not supported by this version of Warren"),
            ("x-queue-type", "fast".into(), "\"unsupported queue type 'fast'\""),
            ("x-queue-mode", 1.into(), "{unacceptable_type,signedint}"),
            ("x-queue-version", 3.into(), "\"unsupported queue version '3'\""),
            ("x-quorum-initial-group-size", 0.into(), "{value_zero,0}"),
        ];
        for (name, value, problem) in cases {
            assert_eq!(settings(&[(name, value)]), Err(format!("{name}: {problem}")));
        }
    }
}
