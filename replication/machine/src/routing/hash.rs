//! How a consistent-hash exchange picks one binding for each message.
//!
//! It is rendezvous hashing: each destination draws a number from its name and the message's key, scaled by its weight,
//! and the best draw wins. So shares follow the weights, the order of binding makes no difference, and a destination
//! that comes or goes moves only the keys that it wins.

use std::collections::BTreeMap;

use super::{Routable, Target};
use crate::catalog::{Binding, Refusal, Resource};
use crate::{Table, Value};

/// The argument of the exchange that names a header to hash, in place of the routing key.
pub const HASH_HEADER: &str = "hash-header";
/// The argument of the exchange that names a property to hash, in place of the routing key.
pub const HASH_PROPERTY: &str = "hash-property";

#[derive(Clone, Debug)]
pub(crate) struct Lottery {
    subject: Subject,
    /// By destination and weight, with the number of bindings that agree in both.
    entrants: BTreeMap<(Target, u32), Entrant>,
}

#[derive(Clone, Debug)]
enum Subject {
    RoutingKey,
    Header(String),
    Property(String),
}

#[derive(Clone, Debug)]
struct Entrant {
    seed: u64,
    bindings: usize,
}

/// A binding's weight, which is its key.
pub(super) fn weight(key: &[u8]) -> Result<u32, Refusal> {
    let number = str::from_utf8(key).ok().and_then(|key| key.parse::<i128>().ok());
    match number.ok_or_else(|| Refusal::WeightNotANumber(key.to_vec()))? {
        ..=0 => Err(Refusal::WeightNotPositive),
        weight => Ok(u32::try_from(weight).unwrap_or(u32::MAX)),
    }
}

impl Lottery {
    pub(super) fn new(arguments: &Table) -> Self {
        let named = |argument: &str| arguments.get(argument).and_then(Value::as_str).map(str::to_owned);
        let subject = named(HASH_HEADER).map(Subject::Header).or_else(|| named(HASH_PROPERTY).map(Subject::Property));
        Self { subject: subject.unwrap_or(Subject::RoutingKey), entrants: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, binding: &Binding, target: Target) {
        let (Resource::Queue(name) | Resource::Exchange(name)) = &binding.destination;
        let entrant = Entrant { seed: hash(name.as_bytes()), bindings: 0 };
        self.entrants.entry((target, checked_weight(binding))).or_insert(entrant).bindings += 1;
    }

    pub(super) fn remove(&mut self, binding: &Binding, target: Target) {
        let place = (target, checked_weight(binding));
        let entrant = self.entrants.get_mut(&place).expect("only what was bound is unbound");
        entrant.bindings -= 1;
        if entrant.bindings == 0 {
            self.entrants.remove(&place);
        }
    }

    /// Messages that lack the header or property all go to the same place.
    pub(super) fn draw(&self, routing_key: &[u8], message: &impl Routable) -> Option<&Target> {
        let key = match &self.subject {
            Subject::RoutingKey => hash(routing_key),
            Subject::Header(name) => hash_value(message.headers().get(name)),
            Subject::Property(name) => hash_value(message.property(name).as_ref()),
        };
        let draws = self.entrants.iter().map(|((target, weight), it)| (score(key ^ it.seed, *weight), target));
        draws.max_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, target)| target)
    }
}

fn checked_weight(binding: &Binding) -> u32 {
    weight(&binding.key).expect("a binding is checked before it is stored")
}

/// The logarithm of a uniform draw, divided by a weight, is the greatest in proportion to that weight.
fn score(lot: u64, weight: u32) -> f64 {
    let uniform = (f64::from((scramble(lot) >> 32) as u32) + 1.0) / (f64::from(u32::MAX) + 2.0);
    uniform.ln() / f64::from(weight)
}

fn hash_value(value: Option<&Value>) -> u64 {
    match value {
        Some(Value::Text(bytes) | Value::Binary(bytes)) => hash(bytes),
        Some(Value::Int(number)) => hash(&number.to_be_bytes()),
        Some(Value::Timestamp(seconds)) => hash(&seconds.to_be_bytes()),
        Some(Value::Float(float)) => hash(&f64::from(*float).to_be_bytes()),
        Some(Value::Decimal { digits, .. }) => hash(&digits.to_be_bytes()),
        Some(Value::Bool(flag)) => hash(&[u8::from(*flag)]),
        Some(Value::Array(values)) => values.iter().fold(0, |mix, value| scramble(mix ^ hash_value(Some(value)))),
        Some(Value::Table(table)) => table.values().fold(0, |mix, value| scramble(mix ^ hash_value(Some(value)))),
        Some(Value::Void) | None => 0,
    }
}

/// FNV-1a, scrambled. Every node and every version must agree on it.
fn hash(bytes: &[u8]) -> u64 {
    scramble(
        bytes.iter().fold(0xcbf2_9ce4_8422_2325, |mix, &byte| (mix ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
    )
}

/// The finishing step of `SplitMix64`.
fn scramble(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
