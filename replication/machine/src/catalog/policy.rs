//! Policies: arguments that an operator gives to all queues or exchanges whose names match a pattern.
//!
//! In each tier, the matching policy with the highest priority applies. Those two policies are merged into an
//! [`EffectivePolicy`]. Each of its keys is then weighed against the declared argument, by the rule in [`POLICY_KEYS`].

use serde::{Deserialize, Serialize};

use super::{ALTERNATE_EXCHANGE, Pattern, QueueType};
use crate::{Table, Value};

/// A policy or an operator policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// Its virtual host.
    pub vhost: String,
    /// Whether it is an operator policy. Each tier has its own names.
    pub tier: Tier,
    /// Its name within its virtual host and tier.
    pub name: String,
    /// The names that it applies to.
    pub pattern: Pattern,
    /// The kinds of queue or exchange that it applies to.
    pub apply_to: ApplyTo,
    /// The highest priority applies. Among equal priorities, the first policy by name does.
    pub priority: i64,
    /// Its keys and values, already validated.
    pub definition: Table,
}

/// Whether a policy is a regular one or an operator policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tier {
    /// Set by the users of the virtual host.
    Regular,
    /// Set by the operators of the cluster.
    Operator,
}

/// The kinds of thing that a policy applies to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

impl ApplyTo {
    /// The value that has this name in the API.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::All, Self::Exchanges, Self::Queues, Self::ClassicQueues, Self::QuorumQueues, Self::Streams]
            .into_iter()
            .find(|it| it.name() == name)
    }

    /// Its name in the API.
    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Exchanges => "exchanges",
            Self::Queues => "queues",
            Self::ClassicQueues => "classic_queues",
            Self::QuorumQueues => "quorum_queues",
            Self::Streams => "streams",
        }
    }
}

/// The kind of thing that a policy is matched against.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Exchange,
    Queue(QueueType),
}

impl Policy {
    pub(super) fn applies_to(&self, subject: Subject, name: &str) -> bool {
        let is_for_subject = matches!(
            (self.apply_to, subject),
            (ApplyTo::All, _)
                | (ApplyTo::Exchanges, Subject::Exchange)
                | (ApplyTo::Queues, Subject::Queue(_))
                | (ApplyTo::ClassicQueues, Subject::Queue(QueueType::Classic))
                | (ApplyTo::QuorumQueues, Subject::Queue(QueueType::Quorum))
        );
        is_for_subject && self.pattern.matches(name) && (matches!(subject, Subject::Exchange) || !self.is_for_streams())
    }

    /// Whether the policy has a key that only streams have. RabbitMQ applies such a policy to no other queue.
    fn is_for_streams(&self) -> bool {
        STREAM_KEYS.into_iter().any(|key| self.definition.contains_key(key))
    }
}

/// What the policies say about one queue or exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EffectivePolicy {
    /// The name of the policy that applies.
    pub policy: Option<String>,
    /// The name of the operator policy that applies.
    pub operator_policy: Option<String>,
    /// Their definitions, merged.
    pub definition: Table,
}

impl EffectivePolicy {
    pub(super) fn of(regular: Option<&Policy>, operator: Option<&Policy>) -> Self {
        let mut definition = regular.map(|policy| policy.definition.clone()).unwrap_or_default();
        for (key, value) in operator.into_iter().flat_map(|policy| &policy.definition) {
            let rule = POLICY_KEYS.iter().find(|known| known.name == key).map_or(Rule::Declared, |known| known.rule);
            let merged = definition.get(key).map_or(value, |regular| rule.pick(value, regular));
            definition.insert(key.clone(), merged.clone());
        }
        let name = |policy: &Policy| policy.name.clone();
        Self { policy: regular.map(name), operator_policy: operator.map(name), definition }
    }

    /// Whether adding, changing or removing `policy` could change this effective policy.
    pub(super) fn depends_on(&self, policy: &Policy, subject: Subject, name: &str) -> bool {
        let current = if policy.tier == Tier::Regular { &self.policy } else { &self.operator_policy };
        current.as_ref() == Some(&policy.name) || policy.applies_to(subject, name)
    }

    /// The effective value of one argument, for a queue or an exchange that was declared with `arguments`.
    pub fn effective<'a>(&'a self, argument: &str, arguments: &'a Table) -> Option<&'a Value> {
        let keys = POLICY_KEYS.iter().filter(|key| key.argument == argument);
        let from_policy = keys.filter_map(|key| Some((key.rule, self.definition.get(key.name)?)));
        from_policy.fold(arguments.get(argument), |so_far, (rule, from_policy)| match rule {
            Rule::DeclaredIfClassic if QueueType::of(arguments) == QueueType::Quorum => Some(from_policy),
            _ => Some(so_far.map_or(from_policy, |declared| rule.pick(declared, from_policy))),
        })
    }

    /// All effective arguments of a queue or an exchange that was declared with `arguments`.
    pub fn merged_with(&self, arguments: &Table) -> Table {
        let from_policy = POLICY_KEYS.iter().filter(|key| self.definition.contains_key(key.name));
        let from_policy = from_policy.filter_map(|key| Some((key.argument, self.effective(key.argument, arguments)?)));
        arguments.clone().into_iter().chain(from_policy.map(|(name, value)| (name.to_owned(), value.clone()))).collect()
    }

    /// The keys of the definition that affect a queue's settings.
    pub(super) fn queue_settings(&self) -> impl Iterator<Item = (&'static str, &Value)> {
        let keys = POLICY_KEYS.iter().filter(|key| key.is_queue_setting);
        keys.filter_map(|key| Some((key.name, self.definition.get(key.name)?)))
    }
}

/// A policy key, and the argument that it sets.
#[derive(Clone, Copy, Debug)]
pub struct PolicyKey {
    /// The key.
    pub name: &'static str,
    /// The argument.
    pub argument: &'static str,
    rule: Rule,
    /// Whether the key affects a queue's [`Settings`](crate::queue::Settings).
    is_queue_setting: bool,
}

/// Which of two values for one key applies.
#[derive(Clone, Copy, Debug)]
enum Rule {
    /// The lower. A negative number stands for no limit.
    Lowest,
    Highest,
    /// An argument over a policy, and an operator policy over a regular one.
    Declared,
    /// Like `Declared`, but on a quorum queue a policy wins over an argument, as in RabbitMQ.
    DeclaredIfClassic,
}

impl Rule {
    fn pick<'a>(self, first: &'a Value, second: &'a Value) -> &'a Value {
        match (self, first, second) {
            (Self::Lowest, Value::Int(a), Value::Int(b)) if b.cast_unsigned() < a.cast_unsigned() => second,
            (Self::Highest, Value::Int(a), Value::Int(b)) if b > a => second,
            _ => first,
        }
    }
}

const fn setting(name: &'static str, argument: &'static str, rule: Rule) -> PolicyKey {
    PolicyKey { name, argument, rule, is_queue_setting: true }
}

const fn other(name: &'static str, argument: &'static str, rule: Rule) -> PolicyKey {
    PolicyKey { name, argument, rule, is_queue_setting: false }
}

pub(super) const DEAD_LETTER_EXCHANGE: &str = "dead-letter-exchange";

/// The keys that only streams have.
pub const STREAM_KEYS: [&str; 4] =
    ["max-age", "stream-max-segment-size-bytes", "stream-filter-size-bytes", "initial-cluster-size"];

/// Every policy key that has an effect. Use `setting` for a key that affects a queue's settings: a change of such a key
/// is then sent to the queue's machine.
pub const POLICY_KEYS: &[PolicyKey] = &[
    setting("message-ttl", "x-message-ttl", Rule::Lowest),
    setting("expires", "x-expires", Rule::Lowest),
    setting("max-length", "x-max-length", Rule::Lowest),
    setting("max-length-bytes", "x-max-length-bytes", Rule::Lowest),
    setting("overflow", "x-overflow", Rule::DeclaredIfClassic),
    setting(DEAD_LETTER_EXCHANGE, "x-dead-letter-exchange", Rule::Declared),
    setting("dead-letter-routing-key", "x-dead-letter-routing-key", Rule::Declared),
    setting("dead-letter-strategy", "x-dead-letter-strategy", Rule::Declared),
    setting("delivery-limit", "x-delivery-limit", Rule::Lowest),
    setting("consumer-timeout", "x-consumer-timeout", Rule::Lowest),
    setting("max-priority", "x-max-priority", Rule::Declared),
    setting("single-active-consumer", "x-single-active-consumer", Rule::Declared),
    setting("delayed-retry-type", "x-delayed-retry-type", Rule::Declared),
    setting("delayed-retry-min", "x-delayed-retry-min", Rule::Declared),
    setting("delayed-retry-max", "x-delayed-retry-max", Rule::Declared),
    setting("delayed-retry-multiplier", "x-delayed-retry-multiplier", Rule::Declared),
    setting("message-deduplication", "x-message-deduplication", Rule::Declared),
    setting("x-message-deduplication", "x-message-deduplication", Rule::Declared),
    setting("cache-size", "x-cache-size", Rule::Declared),
    setting("cache-ttl", "x-cache-ttl", Rule::Declared),
    other("target-group-size", "x-quorum-initial-group-size", Rule::Highest),
    other("queue-leader-locator", "x-queue-leader-locator", Rule::Declared),
    other("queue-master-locator", "x-queue-master-locator", Rule::Declared),
    other("queue-mode", "x-queue-mode", Rule::Declared),
    other("queue-version", "x-queue-version", Rule::Declared),
    other(ALTERNATE_EXCHANGE, ALTERNATE_EXCHANGE, Rule::Declared),
];
