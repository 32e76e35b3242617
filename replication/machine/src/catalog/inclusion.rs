//! Decides whether one pattern matches every name that another does.
//!
//! A policy applies to queues that do not exist yet, so its pattern cannot be judged by today's names. Both patterns
//! become deterministic automata, and a breadth-first search over pairs of their states looks for a name that only the
//! inner pattern matches. Names have no line breaks, so the search tries none.

use std::collections::{BTreeSet, VecDeque};

use fancy_regex::{Assertion, Expr};
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

use super::Pattern;

/// The search gives up after this many pairs of states.
const PAIRS_MAX: usize = 10_000;
/// The memory for the states of one automaton.
const CACHE_BYTES: usize = 8 << 20;

/// Whether an outer pattern matches every name that an inner one does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inclusion {
    /// The outer pattern matches every name that the inner one does.
    Holds,
    /// Only the inner pattern matches this name.
    Counterexample(Vec<u8>),
    /// The patterns are too large to compare, or one has a look-around or a back-reference that matters.
    Undecided,
}

impl Pattern {
    /// Whether this pattern matches every name that `inner` does. This can be slow, so call it without holding a lock.
    pub fn includes(&self, inner: &Self) -> Inclusion {
        if self == inner {
            return Inclusion::Holds;
        }
        let Ok(mut outer) = Automaton::of(self) else { return Inclusion::Undecided };
        if let Ok(mut inner) = Automaton::of(inner) {
            return search(&mut outer, &mut inner).unwrap_or(Inclusion::Undecided);
        }
        // An outer pattern that matches every name includes an inner one of any kind.
        let inclusion = Automaton::of(&Self::anything()).and_then(|mut anything| search(&mut outer, &mut anything));
        match inclusion {
            Ok(Inclusion::Holds) => Inclusion::Holds,
            _ => Inclusion::Undecided,
        }
    }
}

/// A pattern has no automaton, or a bound was reached.
struct TooComplex;

/// The state of an automaton after a prefix of a name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    /// The pattern has matched, and so matches however the name goes on.
    Matched,
    Searching(LazyStateID),
}

struct Automaton {
    dfa: DFA,
    cache: Cache,
}

impl Automaton {
    fn of(pattern: &Pattern) -> Result<Self, TooComplex> {
        let expr = pattern.parse().filter(is_regular).ok_or(TooComplex)?;
        let mut source = String::new();
        expr.to_str(&mut source, 0);
        // Clearing a full cache would reuse the ids of states that the search has seen, so a full cache is an error
        // instead.
        let config = DFA::config().cache_capacity(CACHE_BYTES).minimum_cache_clear_count(Some(0));
        let dfa = DFA::builder()
            .configure(config)
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .thompson(thompson::Config::new().utf8(false))
            .build(&source)
            .map_err(|_| TooComplex)?;
        Ok(Self { cache: dfa.create_cache(), dfa })
    }

    fn start(&mut self) -> Result<State, TooComplex> {
        let id = self.dfa.start_state(&mut self.cache, &start::Config::new()).map_err(|_| TooComplex)?;
        Ok(State::Searching(id))
    }

    fn step(&mut self, state: State, byte: u8) -> Result<State, TooComplex> {
        let State::Searching(id) = state else { return Ok(State::Matched) };
        let next = self.dfa.next_state(&mut self.cache, id, byte).map_err(|_| TooComplex)?;
        Ok(if next.is_match() { State::Matched } else { State::Searching(next) })
    }

    /// Whether the pattern matches a name that ends in this state.
    fn accepts(&mut self, state: State) -> Result<bool, TooComplex> {
        let State::Searching(id) = state else { return Ok(true) };
        Ok(self.dfa.next_eoi_state(&mut self.cache, id).map_err(|_| TooComplex)?.is_match())
    }
}

/// Whether an expression needs no backtracking. `Expr::to_str` panics on any other.
pub(super) fn is_regular(expr: &Expr) -> bool {
    match expr {
        Expr::Assertion(assertion) => !matches!(assertion, Assertion::EndTextIgnoreTrailingNewlines { .. }),
        Expr::Empty | Expr::Any { .. } | Expr::Literal { .. } | Expr::Delegate { .. } => true,
        Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) | Expr::Repeat { .. } => expr.children_iter().all(is_regular),
        _ => false,
    }
}

fn search(outer: &mut Automaton, inner: &mut Automaton) -> Result<Inclusion, TooComplex> {
    // Letters come first, so that a counterexample is readable.
    let others = (0..=u8::MAX).filter(|byte| !byte.is_ascii_lowercase() && !b"\r\n".contains(byte));
    let alphabet: Vec<u8> = (b'a'..=b'z').chain(others).collect();

    let mut seen = BTreeSet::new();
    let mut pending = VecDeque::from([(outer.start()?, inner.start()?, Vec::new())]);
    while let Some((outer_before, inner_before, prefix)) = pending.pop_front() {
        for &byte in &alphabet {
            let outer_state = outer.step(outer_before, byte)?;
            let inner_state = inner.step(inner_before, byte)?;
            let cannot_match = matches!(inner_state, State::Searching(id) if id.is_dead());
            if outer_state == State::Matched || cannot_match || !seen.insert((outer_state, inner_state)) {
                continue;
            }
            if seen.len() > PAIRS_MAX {
                return Err(TooComplex);
            }
            let name = [prefix.as_slice(), &[byte]].concat();
            if inner.accepts(inner_state)? && !outer.accepts(outer_state)? {
                return Ok(Inclusion::Counterexample(name));
            }
            if name.len() < usize::from(u8::MAX) {
                pending.push_back((outer_state, inner_state, name));
            }
        }
    }
    Ok(Inclusion::Holds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn includes(outer: &str, inner: &str) -> Inclusion {
        Pattern::new(outer).unwrap().includes(&Pattern::new(inner).unwrap())
    }

    #[test]
    fn a_pattern_includes_those_that_match_no_other_name() {
        let cases = [
            (".*", ""),
            ("^.+$", r"^(?!amq\.)"),
            (r"^alice\.", r"^alice\.orders\.\d+$"),
            (r"^(alice|shared)\..*$", r"^alice\."),
            ("(?i)orders", "^eu-ORDERS"),
            (r"^(?!amq\.)", r"^(?!amq\.)"),
            ("^注文", "^注文[0-9]"),
        ];
        for (outer, inner) in cases {
            assert_eq!(includes(outer, inner), Inclusion::Holds, "{outer} and {inner}");
        }
    }

    #[test]
    fn a_counterexample_matches_only_the_inner_pattern() {
        let cases = [
            (r"^alice\.", ".*"),
            (r"^alice\.", ""),
            (r"^alice\.", r"alice\."),
            (r"^alice\.", "^alice."),
            (r"^alice\.", r"^alice\.|^bob$"),
            ("^orders$", "^orders"),
            ("^orders", "(?i)^orders"),
            (r"^a\b", "^a"),
            ("^$", "a"),
        ];
        for (outer, inner) in cases {
            let Inclusion::Counterexample(name) = includes(outer, inner) else { panic!("{outer} and {inner}") };
            assert!(Pattern::new(inner).unwrap().matches(&name), "{inner} against {name:?}");
            assert!(!Pattern::new(outer).unwrap().matches(&name), "{outer} against {name:?}");
        }
    }

    #[test]
    fn what_cannot_be_compared_is_never_said_to_be_included() {
        for (outer, inner) in [("^(?!bob)", "^alice"), ("^alice", "^(?!bob)"), ("a.{30}$", "a.{30}$|a.{31}b$c")] {
            assert_eq!(includes(outer, inner), Inclusion::Undecided, "{outer} and {inner}");
        }
    }
}
