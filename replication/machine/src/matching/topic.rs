//! How a topic exchange matches: `*` stands for one word of the routing key, and `#` for any number.
//!
//! The patterns are kept in a sorted map, with a dot after every word. So those that begin with the same words are
//! neighbours, and the map serves as a trie that takes no memory for its inner nodes: a node is a prefix, and it exists
//! if the first pattern that is not less than it starts with it.
//!
//! A key walks that trie as an automaton, in all the nodes that its words so far can reach at once. So a word costs at
//! most one step per node, however many ways there are to share words among the `#`s.

use std::mem;
use std::sync::Arc;

use itertools::Itertools;
use smallvec::SmallVec;

use super::Target;
use crate::multiset::{Multimap, Multiset, insert_under, remove_under};

const ONE_WORD: &[u8] = b"*";
const ANY_WORDS: &[u8] = b"#";

/// The patterns of one exchange.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trie(Multimap<Arc<[u8]>, Target>);

/// The first `depth` bytes of some patterns.
#[derive(Clone, Copy)]
struct Node<'a> {
    depth: usize,
    /// The least of those patterns. If one ends here, it is this.
    first: &'a [u8],
    /// Of that pattern.
    targets: &'a Multiset<Target>,
}

/// The nodes that a key has reached.
type Nodes<'a> = SmallVec<[Node<'a>; 8]>;

/// Room for the prefix that is looked up.
#[derive(Debug, Default)]
pub(crate) struct Walk {
    prefix: Vec<u8>,
}

impl<'a> Node<'a> {
    fn prefix(self) -> &'a [u8] {
        &self.first[..self.depth]
    }

    /// Whether the way here ends in `#`, which can take further words.
    fn repeats(self) -> bool {
        self.prefix() == b"#." || self.prefix().ends_with(b".#.")
    }

    /// The same for two nodes only if they are the same node.
    fn identity(self) -> (*const u8, usize) {
        (self.first.as_ptr(), self.depth)
    }
}

impl Trie {
    pub(super) fn add(&mut self, pattern: &[u8], target: Target) {
        insert_under(&mut self.0, normalize(pattern).into(), target);
    }

    /// Returns whether it was there.
    pub(super) fn remove(&mut self, pattern: &[u8], target: &Target) -> bool {
        remove_under(&mut self.0, normalize(pattern).as_slice(), target)
    }

    /// Reports the targets of each pattern that matches.
    pub(super) fn route<'a>(&'a self, key: &[u8], walk: &mut Walk, found: impl FnMut(&'a Multiset<Target>)) {
        let Some((first, targets)) = self.0.get_min() else { return };
        let (mut here, mut next) = (Nodes::new(), Nodes::new());
        self.enter(Node { depth: 0, first, targets }, walk, &mut here);
        for word in words(key) {
            next.clear();
            for &node in &here {
                if node.repeats() {
                    next.push(node);
                }
                for child in [self.child(node, word, walk), self.child(node, ONE_WORD, walk)].into_iter().flatten() {
                    self.enter(child, walk, &mut next);
                }
            }
            next.sort_unstable_by_key(|node| node.identity());
            next.dedup_by_key(|node| node.identity());
            mem::swap(&mut here, &mut next);
        }
        let complete = here.iter().filter(|node| node.depth == node.first.len());
        complete.map(|node| node.targets).for_each(found);
    }

    /// Reaching a node also reaches the `#` after it, which needs no word.
    fn enter<'a>(&'a self, node: Node<'a>, walk: &mut Walk, reached: &mut Nodes<'a>) {
        reached.push(node);
        reached.extend(self.child(node, ANY_WORDS, walk));
    }

    fn child<'a>(&'a self, parent: Node<'a>, word: &[u8], walk: &mut Walk) -> Option<Node<'a>> {
        let depth = parent.depth + word.len() + 1;
        // The parent's first pattern often tells without a search. Wildcards sort before letters and digits.
        let rest = &parent.first[parent.depth..];
        if rest.starts_with(word) && rest.get(word.len()) == Some(&b'.') {
            return Some(Node { depth, ..parent });
        }
        if rest.first() > word.first().or(Some(&b'.')) {
            return None;
        }
        let prefix = &mut walk.prefix;
        prefix.clear();
        prefix.extend_from_slice(parent.prefix());
        prefix.extend_from_slice(word);
        prefix.push(b'.');
        let (first, targets) = self.0.get_next(prefix.as_slice())?;
        first.starts_with(prefix).then_some(Node { depth, first, targets })
    }
}

/// The empty key has no words, but any other may have empty ones.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(usize::from(key.is_empty()))
}

/// A pattern with a dot after every word, and each run of `#` cut to the one that it amounts to.
fn normalize(pattern: &[u8]) -> Vec<u8> {
    let mut normalized = Vec::with_capacity(pattern.len() + 1);
    for word in words(pattern).dedup_by(|&one, &other| one == ANY_WORDS && other == ANY_WORDS) {
        normalized.extend_from_slice(word);
        normalized.push(b'.');
    }
    normalized
}
