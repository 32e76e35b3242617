//! How a topic exchange matches: `*` stands for one word of the routing key, and `#` for any number.
//!
//! The patterns are kept in a sorted map, with a dot after every word. So patterns that begin with the same words are
//! neighbours, and the map serves as a trie that takes no memory for its inner nodes: a node is a prefix, and it exists
//! if the first pattern that is not less than the prefix starts with it.
//!
//! A `#` can take any number of words, so a key can reach one node in many ways. Routing therefore visits a node only
//! once, with all the positions in the key at which the node can be reached. A visit makes one pass over the key's
//! words, and searches the map at most once for each child and once more. So routing takes (words of the key) x (nodes
//! of the trie) simple steps at worst, but only two searches for each node, however long the key is.

use std::sync::Arc;

use itertools::Itertools;
use smallvec::{SmallVec, smallvec};

use super::Target;
use crate::multiset::{Multimap, Multiset, insert_under, remove_under};

// Here and below, a word includes the dot after it. Words then sort as the patterns that contain them do.
const ONE_WORD: &[u8] = b"*.";
const ANY_WORDS: &[u8] = b"#.";

/// The patterns of one exchange.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trie(Multimap<Arc<[u8]>, Target>);

/// A node of the trie: the first `depth` bytes of one or more patterns.
#[derive(Clone, Copy)]
struct Node<'a> {
    depth: usize,
    /// The least of those patterns. If any of them ends at the node, it is this one.
    pattern: &'a [u8],
    /// The targets of `pattern`.
    targets: &'a Multiset<Target>,
}

/// Positions in a key, in ascending order. A position is the number of words before it.
type Positions = SmallVec<[usize; 8]>;

/// Buffers that one search after another can reuse.
#[derive(Debug, Default)]
pub(crate) struct Walk {
    /// The routing key, with a dot after every word.
    key: Vec<u8>,
    /// For each position in the key, whether the node that is being visited can be reached there.
    is_reached_at: Vec<bool>,
    /// The prefix that is being searched for.
    prefix: Vec<u8>,
}

impl Trie {
    pub(super) fn add(&mut self, pattern: &[u8], target: Target) {
        insert_under(&mut self.0, normalize(pattern).into(), target);
    }

    /// Returns whether the binding existed.
    pub(super) fn remove(&mut self, pattern: &[u8], target: &Target) -> bool {
        remove_under(&mut self.0, normalize(pattern).as_slice(), target)
    }

    /// Reports the targets of each pattern that matches.
    pub(super) fn route<'a>(&'a self, key: &[u8], walk: &mut Walk, mut found: impl FnMut(&'a Multiset<Target>)) {
        let Some((pattern, targets)) = self.0.get_min() else { return };
        let Walk { key: dotted_key, is_reached_at, prefix } = walk;
        let words: SmallVec<[&[u8]; 8]> = split_words(key, dotted_key).collect();
        let end = words.len();

        // Each word that can lead to a child, with its position in the key, in the order that `Children` needs. The
        // wildcards can match anywhere, so their position is not used.
        let mut sorted: SmallVec<[(&[u8], usize); 10]> = smallvec![(ANY_WORDS, 0), (ONE_WORD, 0)];
        sorted.extend(words.iter().copied().zip(0..));
        sorted.sort_unstable();
        let distinct: SmallVec<[&[_]; 10]> = sorted.chunk_by(|a, b| a.0 == b.0).collect();

        let mut pending: SmallVec<[(Node<'a>, Positions); 4]> = SmallVec::new();
        pending.push((Node { depth: 0, pattern, targets }, smallvec![0]));
        while let Some((node, positions)) = pending.pop() {
            is_reached_at.clear();
            is_reached_at.resize(end + 1, false);
            for &at in &positions {
                is_reached_at[at] = true;
            }
            if is_reached_at[end] && node.depth == node.pattern.len() {
                found(node.targets);
            }

            let earliest = positions[0];
            let mut children = Children { trie: self, next: Some(node) };
            for occurrences in &distinct {
                let word = occurrences[0].0;
                let can_match = match word {
                    ANY_WORDS => true,
                    ONE_WORD => earliest < end,
                    _ => occurrences.iter().any(|&(_, at)| is_reached_at[at]),
                };
                if can_match && let Some(child) = children.find(word, prefix) {
                    let after = match word {
                        ANY_WORDS => (earliest..=end).collect(),
                        ONE_WORD => positions.iter().filter(|&&at| at < end).map(|at| at + 1).collect(),
                        _ => occurrences.iter().filter(|&&(_, at)| is_reached_at[at]).map(|(_, at)| at + 1).collect(),
                    };
                    pending.push((child, after));
                }
            }
        }
    }
}

/// Finds children of one node. It must be asked for words in ascending order, and can then answer most without a
/// search.
struct Children<'a> {
    trie: &'a Trie,
    /// The node, with the least of its patterns that is not before the last word asked for. `None` if there is none.
    next: Option<Node<'a>>,
}

impl<'a> Children<'a> {
    /// The child that `word` leads to, if there is one.
    fn find(&mut self, word: &[u8], prefix: &mut Vec<u8>) -> Option<Node<'a>> {
        let mut next = self.next?;
        let depth = next.depth;
        let (parent, rest) = next.pattern.split_at(depth);
        if rest < word {
            prefix.clear();
            prefix.extend_from_slice(parent);
            prefix.extend_from_slice(word);
            let found = self.trie.0.get_next(prefix.as_slice()).filter(|(pattern, _)| pattern.starts_with(parent));
            self.next = found.map(|(pattern, targets)| Node { depth, pattern, targets });
            next = self.next?;
        }
        if next.pattern[depth..].starts_with(word) { Some(Node { depth: depth + word.len(), ..next }) } else { None }
    }
}

/// The words of a key or a pattern, which are copied to `buffer`. The empty key has none, but a word may be empty.
fn split_words<'a>(text: &[u8], buffer: &'a mut Vec<u8>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    buffer.clear();
    if !text.is_empty() {
        buffer.extend_from_slice(text);
        buffer.push(b'.');
    }
    buffer.split_inclusive(|&byte| byte == b'.')
}

/// A pattern with a dot after every word, and with each run of `#` reduced to one.
fn normalize(pattern: &[u8]) -> Vec<u8> {
    let mut buffer = Vec::with_capacity(pattern.len() + 1);
    let mut normalized = Vec::with_capacity(pattern.len() + 1);
    for word in split_words(pattern, &mut buffer).dedup_by(|&one, &other| one == ANY_WORDS && other == ANY_WORDS) {
        normalized.extend_from_slice(word);
    }
    normalized
}
