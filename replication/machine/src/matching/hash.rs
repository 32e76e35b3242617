//! How a consistent-hash exchange picks one binding for each message.
//!
//! It uses rendezvous hashing. Each destination gets a score from its name, the message's key and its weight, and the
//! highest score wins. So shares follow the weights, the order of binding makes no difference, and adding or removing a
//! destination moves only the keys that it wins.

use super::{InvalidBinding, Routable, Target};
use crate::maps::OrdMap;
use crate::multiset::Multiset;
use crate::{Table, Value};

/// The argument of the exchange that names a header to hash, in place of the routing key.
pub const HASH_HEADER: &str = "hash-header";
/// The argument of the exchange that names a property to hash, in place of the routing key.
pub const HASH_PROPERTY: &str = "hash-property";

#[derive(Clone, Debug)]
pub(crate) struct RendezvousHash {
    input: HashInput,
    candidates: OrdMap<Target, Candidate>,
}

#[derive(Clone, Debug)]
enum HashInput {
    RoutingKey,
    Header(String),
    Property(String),
}

#[derive(Clone, Debug)]
struct Candidate {
    seed: u64,
    /// The weights of the bindings to this destination. They share a seed, so only the greatest can win.
    weights: Multiset<u32>,
}

/// A binding's weight, which is its key.
pub(super) fn weight(key: &[u8]) -> Result<u32, InvalidBinding> {
    let number = str::from_utf8(key).ok().and_then(|key| key.parse::<i128>().ok());
    match number.ok_or_else(|| InvalidBinding::WeightNotANumber(key.to_vec()))? {
        ..=0 => Err(InvalidBinding::WeightNotPositive),
        weight => Ok(u32::try_from(weight).unwrap_or(u32::MAX)),
    }
}

impl RendezvousHash {
    pub(super) fn new(arguments: &Table) -> Self {
        let named = |argument: &str| arguments.get(argument).and_then(Value::as_str).map(str::to_owned);
        let input = named(HASH_HEADER).map(HashInput::Header).or_else(|| named(HASH_PROPERTY).map(HashInput::Property));
        Self { input: input.unwrap_or(HashInput::RoutingKey), candidates: OrdMap::new() }
    }

    pub(super) fn add(&mut self, key: &[u8], destination_name: &str, target: Target) {
        let new = || Candidate { seed: hash(destination_name.as_bytes()), weights: Multiset::default() };
        self.candidates.entry(target).or_insert_with(new).weights.insert(checked_weight(key));
    }

    /// Returns whether the binding existed.
    pub(super) fn remove(&mut self, key: &[u8], target: &Target) -> bool {
        let Some(candidate) = self.candidates.get_mut(target) else { return false };
        let was_there = candidate.weights.remove(&checked_weight(key));
        if candidate.weights.is_empty() {
            self.candidates.remove(target);
        }
        was_there
    }

    /// The destination of a message. All messages that lack the hashed header or property go to the same one.
    pub(super) fn pick(
        &self,
        routing_key: &[u8],
        message: &impl Routable,
        is_bound: impl Fn(&Target) -> bool,
    ) -> Option<&Target> {
        let key = match &self.input {
            HashInput::RoutingKey => hash(routing_key),
            HashInput::Header(name) => hash_value(message.headers().get(name)),
            HashInput::Property(name) => hash_value(message.property(name).as_ref()),
        };
        let candidates = self.candidates.iter().filter(|(target, _)| is_bound(target));
        let scores = candidates.filter_map(|(target, it)| Some((score(key ^ it.seed, *it.weights.last()?), target)));
        scores.max_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, target)| target)
    }
}

fn checked_weight(key: &[u8]) -> u32 {
    weight(key).expect("a binding is checked before it is stored")
}

/// The logarithm of a uniform number, divided by the weight. The chance that such a score is the highest is
/// proportional to its weight.
fn score(seed: u64, weight: u32) -> f64 {
    let uniform = (f64::from((scramble(seed) >> 32) as u32) + 1.0) / (f64::from(u32::MAX) + 2.0);
    uniform.ln() / f64::from(weight)
}

pub(super) fn hash_value(value: Option<&Value>) -> u64 {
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

/// FNV-1a, scrambled. It must never change, because all nodes and releases must route a key alike.
pub(super) fn hash(bytes: &[u8]) -> u64 {
    scramble(
        bytes.iter().fold(0xcbf2_9ce4_8422_2325, |mix, &byte| (mix ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
    )
}

/// The finishing step of `SplitMix64`.
pub(super) fn scramble(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
