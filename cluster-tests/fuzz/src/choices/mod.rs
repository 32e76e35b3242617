//! Turns a fuzzer's input into choices: numbers and damage here, and values of any serde type in `values`.

mod values;

use rand::RngCore;
use serde::de::DeserializeOwned;
pub(crate) use warren_raft::fuzz::Choices as Choose;

/// The most bytes that one repetition of a damaged span may come to.
const REPEATED_BYTES_MAX: usize = 64 << 10;

/// Most choices take one byte of the input, so changing a byte changes one choice. Past the end of the input every byte
/// is zero, which is always the simplest choice.
pub struct Choices<'a>(&'a [u8]);

impl<'a> Choices<'a> {
    /// The choices that `input` encodes.
    pub fn new(input: &'a [u8]) -> Self {
        Self(input)
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or_default()
    }

    pub(crate) fn one_in(&mut self, odds: u8) -> bool {
        self.byte() % odds == odds - 1
    }

    pub(crate) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// Mostly a small number, so that two choices are often equal. Otherwise one near the limit of some integer width.
    pub(crate) fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..208 => u64::from(small % 4),
            208..232 => self.byte().into(),
            232..252 => (u64::MAX >> self.pick(&[0, 1, 2, 32, 33, 48])).wrapping_add_signed(self.pick(&[0, -1, 1])),
            _ => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
        }
    }

    /// Up to `len_max` bytes of the input, unchanged.
    pub(crate) fn bytes(&mut self, len_max: usize) -> &'a [u8] {
        let len = self.below(len_max + 1).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }
}

impl Choose for Choices<'_> {
    fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    fn below(&mut self, bound: usize) -> usize {
        let bytes = (usize::BITS - bound.saturating_sub(1).leading_zeros()).div_ceil(8);
        (0..bytes).fold(0, |number, _| number << 8 | usize::from(self.byte())) % bound.max(1)
    }

    fn value<T: DeserializeOwned>(&mut self) -> Option<T> {
        T::deserialize(self).ok()
    }

    fn damage(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..=self.below(3) {
            let start = self.below(bytes.len());
            let span = start..bytes.len().min(start + 1 + self.below(8));
            let new = match (self.below(8), &bytes[span.clone()]) {
                (0 | 1, [first, rest @ ..]) => [&[first ^ 1 << self.below(8)], rest].concat(),
                (2, old) => old.iter().map(|_| self.byte()).collect(),
                (3 | 4, [_, rest @ ..]) => {
                    postcard::to_stdvec(&self.number()).expect("numbers encode").iter().chain(rest).copied().collect()
                }
                (5, old @ [_, ..]) => old.repeat((1 << self.below(16)).min(REPEATED_BYTES_MAX / old.len())),
                (6, _) => return bytes.truncate(start),
                _ => self.bytes(32).to_vec(),
            };
            bytes.splice(span, new);
        }
    }
}

/// Each number is one byte repeated to the full width, which spreads evenly over any range.
impl RngCore for Choices<'_> {
    fn next_u32(&mut self) -> u32 {
        u32::from_le_bytes([self.byte(); 4])
    }

    fn next_u64(&mut self) -> u64 {
        u64::from_le_bytes([self.byte(); 8])
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        bytes.fill_with(|| self.byte());
    }
}
