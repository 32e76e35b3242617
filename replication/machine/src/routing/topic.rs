//! How a topic exchange matches: `*` stands for one word of the routing key, and `#` for any number.
//!
//! The patterns form a trie, which a key walks as an automaton: in all the nodes that its words so far can reach at
//! once. So a word costs at most one step per node, however many ways there are to share words among the `#`s.

use std::collections::BTreeMap;
use std::mem;

use super::router::{Target, Targets};

const ONE_WORD: &[u8] = b"*";
const ANY_WORDS: &[u8] = b"#";

/// A place in [`Trie::nodes`].
type NodeIndex = usize;

const ROOT: NodeIndex = 0;

/// The patterns of one exchange. Every node but the root leads to a target.
#[derive(Clone, Debug)]
pub(crate) struct Trie {
    nodes: Vec<Node>,
    vacant: Vec<NodeIndex>,
}

#[derive(Clone, Debug, Default)]
struct Node {
    children: BTreeMap<Vec<u8>, NodeIndex>,
    /// Whether the way here ends in `#`, which can take further words.
    repeats: bool,
    /// Of the patterns that end here.
    targets: Targets,
}

/// The nodes that a key has reached, and room for those that its next word reaches.
#[derive(Debug, Default)]
pub(super) struct Walk {
    here: Vec<NodeIndex>,
    next: Vec<NodeIndex>,
}

impl Default for Trie {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], vacant: Vec::new() }
    }
}

impl Trie {
    pub(super) fn add(&mut self, pattern: &[u8], target: Target) {
        let mut at = ROOT;
        for word in pattern_words(pattern) {
            at = self.child(at, word).unwrap_or_else(|| self.grow(at, word));
        }
        self.nodes[at].targets.add(target);
    }

    pub(super) fn remove(&mut self, pattern: &[u8], target: &Target) {
        let mut at = ROOT;
        let mut path = Vec::new();
        for word in pattern_words(pattern) {
            path.push((at, word));
            at = self.child(at, word).expect("only what was bound is unbound");
        }
        self.nodes[at].targets.remove(target);
        while self.nodes[at].targets.is_empty()
            && self.nodes[at].children.is_empty()
            && let Some((parent, word)) = path.pop()
        {
            self.nodes[parent].children.remove(word);
            self.vacant.push(at);
            at = parent;
        }
    }

    pub(super) fn route<'a>(&'a self, key: &[u8], walk: &mut Walk, found: impl FnMut(&'a Target)) {
        let Walk { here, next } = walk;
        here.clear();
        self.enter(ROOT, here);
        for word in words(key) {
            next.clear();
            for &at in &*here {
                let stay = self.nodes[at].repeats.then_some(at);
                for to in [stay, self.child(at, word), self.child(at, ONE_WORD)].into_iter().flatten() {
                    self.enter(to, next);
                }
            }
            next.sort_unstable();
            next.dedup();
            mem::swap(here, next);
        }
        here.iter().flat_map(|&at| self.nodes[at].targets.iter()).for_each(found);
    }

    /// Reaching a node also reaches the `#` after it, which needs no word.
    fn enter(&self, at: NodeIndex, reached: &mut Vec<NodeIndex>) {
        reached.push(at);
        reached.extend(self.child(at, ANY_WORDS));
    }

    fn child(&self, parent: NodeIndex, word: &[u8]) -> Option<NodeIndex> {
        self.nodes[parent].children.get(word).copied()
    }

    fn grow(&mut self, parent: NodeIndex, word: &[u8]) -> NodeIndex {
        let child = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        });
        self.nodes[child].repeats = word == ANY_WORDS;
        self.nodes[parent].children.insert(word.to_vec(), child);
        child
    }
}

/// The empty key has no words, but any other may have empty ones.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(usize::from(key.is_empty()))
}

/// The words of a pattern, with each run of `#` cut to the one that it amounts to.
fn pattern_words(pattern: &[u8]) -> Vec<&[u8]> {
    let mut words: Vec<_> = words(pattern).collect();
    words.dedup_by(|word, previous| *word == ANY_WORDS && *previous == ANY_WORDS);
    words
}
