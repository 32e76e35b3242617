//! What matching a pattern against one name can cost at worst, estimated from the pattern's syntax alone.
//!
//! Replicas must agree on which policies they refuse and on where a review pauses, so they cannot measure time.
//! `fancy_regex` matches in two ways, and each has an estimate here:
//!
//! - A regular expression runs as an automaton, which visits each of its parts at most once for each offset in the
//!   name.
//! - Look-arounds and back-references need backtracking, which enters a part once for each path that leads there.
//!   Regular parts that nothing can backtrack into are delegated to automata.
//!
//! These numbers decide what `apply` does. So they may change only with the cluster's version, and an upgrade of
//! `fancy_regex` must not change the syntax trees that they are computed from.

use std::ops::{Add, Sub};

use fancy_regex::{Assertion, Expr, LookAround};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::{BACKTRACKS_MAX, breadth, copies, size};
use crate::catalog::inclusion::is_regular;

/// The longest name or routing key.
const NAME_BYTES: u64 = 255;
const OFFSETS: u64 = NAME_BYTES + 1;

/// The cost of starting a search.
const CALL_STEPS: u64 = 8;
/// An automaton of no more than this size and breadth has few states. They are cached, and a byte costs a look-up.
const SMALL_SIZE_MAX: usize = 256;
const SMALL_BREADTH_MAX: usize = 8;
const SMALL_STEPS: u64 = 48;
/// The cost of a tight loop over a whole name, which is how a back-reference or a repeated class may be matched.
const SCAN_STEPS: u64 = 16;
/// How many characters of plain text one step of backtracking compares.
const COMPARED_AT_ONCE: usize = 16;

/// What one pattern costs, or several together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The steps of matching one name.
    pub steps: u64,
    /// A measure of the time and memory that compiling takes.
    pub size: u64,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { steps: self.steps + other.steps, size: self.size + other.size }
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { steps: self.steps - other.steps, size: self.size - other.size }
    }
}

impl Cost {
    /// The cost of a pattern that is never compiled.
    pub(super) const LEAST: Self = Self { steps: CALL_STEPS, size: 1 };

    /// The cost of an expression. Computing it takes time in proportion to [`size`], so check that first.
    pub(super) fn of(expr: &Expr) -> Self {
        let anchors = anchors(expr);
        let steps = if is_regular(expr) && !needs_backtracking(expr) {
            automaton_steps(expr, Offsets { first: 0, last: if anchors.is_some() { 0 } else { NAME_BYTES } })
        } else {
            let (entries, failed_starts) = anchors.map_or((OFFSETS, 0), |anchors| (1, OFFSETS * (anchors - 1)));
            let mut steps = backtracking_steps(expr, entries, Delegation::Here).saturating_add(failed_starts);
            if needs_backtracking(expr) {
                steps = steps.saturating_add(backtracking_steps(expr, entries, Delegation::Never));
            }
            steps
        };
        Self { steps: steps.saturating_add(CALL_STEPS), size: (size(expr) + breadth(expr)) as u64 }
    }
}

/// Whether parts that look regular may not be delegated: groups that are referred back to, and half word boundaries.
fn needs_backtracking(expr: &Expr) -> bool {
    expr.has_descendant_or_self(|part| {
        matches!(
            part,
            Expr::Backref { .. }
                | Expr::BackrefWithRelativeRecursionLevel { .. }
                | Expr::BackrefExistsCondition { .. }
                | Expr::Assertion(Assertion::LeftWordHalfBoundary | Assertion::RightWordHalfBoundary)
        )
    })
}

/// How many alternatives an expression has, if each begins with `^`.
fn anchors(expr: &Expr) -> Option<u64> {
    match expr {
        Expr::Assertion(Assertion::StartText) => Some(1),
        Expr::Concat(parts) => anchors(parts.first()?),
        Expr::Group(inner) => anchors(inner),
        Expr::Alt(branches) => branches.iter().map(anchors).sum(),
        _ => None,
    }
}

/// The range of offsets in a name at which an automaton can reach some part of its pattern.
#[derive(Clone, Copy)]
struct Offsets {
    first: u64,
    last: u64,
}

impl Offsets {
    const START: Self = Self { first: 0, last: 0 };

    fn count(self) -> u64 {
        self.last - self.first + 1
    }

    fn after(self, bytes: u64) -> Self {
        Self { first: NAME_BYTES.min(self.first + bytes), last: NAME_BYTES.min(self.last + bytes) }
    }

    fn or(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }
}

fn automaton_steps(expr: &Expr, start: Offsets) -> u64 {
    let mut steps = 0;
    scan(expr, start, &mut steps);
    if size(expr) <= SMALL_SIZE_MAX && breadth(expr) <= SMALL_BREADTH_MAX { steps.min(SMALL_STEPS) } else { steps }
}

/// Adds the steps of an automaton that reaches `expr` at the offsets `at`. Returns the offsets at which it can leave
/// `expr`.
fn scan(expr: &Expr, at: Offsets, steps: &mut u64) -> Offsets {
    match expr {
        Expr::Concat(parts) => {
            let runs = parts.chunk_by(|one, other| text_of(one).is_some() && text_of(other).is_some());
            runs.fold(at, |at, run| match run {
                [part] => scan(part, at, steps),
                _ => scan_text(&run.iter().filter_map(text_of).collect::<String>(), at, steps),
            })
        }
        Expr::Literal { val, .. } => scan_text(val, at, steps),
        Expr::Alt(branches) => branches.iter().map(|it| scan(it, at, steps)).reduce(Offsets::or).unwrap_or(at),
        Expr::Group(inner) => scan(inner, at, steps),
        Expr::AtomicGroup(inner) => scan(inner, at, steps),
        &Expr::Repeat { ref child, lo, hi, .. } => {
            let mut at = at;
            let mut exits = None;
            let copies = copies(lo, hi);
            for copy in 0..copies {
                if hi == usize::MAX && copy + 1 == copies {
                    at.last = NAME_BYTES;
                }
                if copy >= lo {
                    *steps += at.count();
                    exits = Some(at.or(exits.unwrap_or(at)));
                }
                at = scan(child, at, steps);
            }
            at.or(exits.unwrap_or(at))
        }
        _ => {
            *steps += at.count();
            match expr {
                Expr::Assertion(Assertion::StartText) => Offsets::START,
                Expr::Assertion(_) | Expr::Empty | Expr::LookAround(..) => at,
                Expr::Any { .. } | Expr::Delegate { .. } => at.after(1),
                _ => Offsets { last: NAME_BYTES, ..at },
            }
        }
    }
}

fn text_of(expr: &Expr) -> Option<&str> {
    if let Expr::Literal { val, .. } = expr { Some(val) } else { None }
}

/// Like [`scan`], for plain text. An automaton can be at only as many positions of the text at once as the text has
/// copies of its first byte.
fn scan_text(text: &str, at: Offsets, steps: &mut u64) -> Offsets {
    let length = text.len() as u64;
    let at_once = text.bytes().filter(|byte| byte.eq_ignore_ascii_case(&text.as_bytes()[0])).count() as u64;
    *steps += (at.count() * length).min((at.count() + length) * at_once);
    at.after(length)
}

/// Whether a regular expression at some place goes to an automaton.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Delegation {
    /// It does, because nothing that follows can backtrack into this place.
    Here,
    /// It does only inside a look-ahead or an atomic group.
    Within,
    Never,
}

impl Delegation {
    fn if_last(self, is_last: bool) -> Self {
        if self == Self::Here && !is_last { Self::Within } else { self }
    }

    fn enclosed(self) -> Self {
        if self == Self::Never { self } else { Self::Here }
    }
}

/// The steps of a backtracking search that enters an expression `entries` times.
fn backtracking_steps(expr: &Expr, entries: u64, delegation: Delegation) -> u64 {
    if delegation == Delegation::Here && is_regular(expr) {
        return delegated_steps(expr, entries);
    }
    let steps = |inner, entries, delegation| backtracking_steps(inner, entries, delegation);
    let within = match expr {
        Expr::Concat(parts) => return sequence_steps(parts, entries, delegation),
        Expr::Alt(branches) => branches.iter().map(|it| steps(it, entries, delegation)).fold(0, u64::saturating_add),
        Expr::Group(inner) => steps(inner, entries, delegation),
        Expr::Repeat { child, lo: 0, hi: 1, .. } => steps(child, entries, delegation),
        &Expr::Repeat { ref child, lo, hi, .. } => {
            let rounds = rounds_max(lo, hi);
            let optional = exits(entries, power(ways(child), rounds.saturating_sub(1)).saturating_mul(rounds));
            let required = exits(entries, power(ways(child), lo as u64)).saturating_mul(lo as u64);
            let looping = steps(child, optional.max(required), delegation.if_last(false));
            looping.saturating_add(entries.saturating_mul(SCAN_STEPS))
        }
        // These discard their untried alternatives once they have matched, so the limit on backtracking does not bound
        // them.
        Expr::LookAround(inner, LookAround::LookAhead | LookAround::LookAheadNeg) | Expr::AtomicGroup(inner) => {
            entries.saturating_mul(steps(inner, 1, delegation.enclosed()))
        }
        Expr::LookAround(inner, _) => {
            let starts = look_behind_starts(inner);
            let once = steps(inner, 1, delegation.if_last(false)).saturating_mul(starts);
            entries.saturating_mul(once)
        }
        Expr::Backref { .. } | Expr::BackrefWithRelativeRecursionLevel { .. } => entries.saturating_mul(SCAN_STEPS),
        // RabbitMQ's dialect does not have this operator.
        Expr::Absent(_) => u64::MAX,
        _ => {
            let entries = exits(entries, ways(expr));
            expr.children_iter().map(|it| steps(it, entries, delegation.if_last(false))).fold(0, u64::saturating_add)
        }
    };
    within.saturating_add(entries)
}

fn delegated_steps(expr: &Expr, entries: u64) -> u64 {
    entries.saturating_mul(CALL_STEPS + automaton_steps(expr, Offsets::START))
}

fn sequence_steps(parts: &[Expr], mut entries: u64, delegation: Delegation) -> u64 {
    let regular = parts.iter().rev().take_while(|part| delegation == Delegation::Here && is_regular(part)).count();
    let (head, tail) = parts.split_at(parts.len() - regular);
    let mut steps = 0_u64;
    // A run of plain text is compared in one go.
    let is_plain = |part: &Expr| matches!(part, Expr::Literal { casei: false, .. });
    let mut rest = parts;
    for run in head.chunk_by(|one, other| is_plain(one) && is_plain(other)) {
        rest = &rest[run.len()..];
        let once = backtracking_steps(&run[0], entries, delegation.if_last(false));
        steps = steps.saturating_add(once.saturating_mul(run.len().div_ceil(COMPARED_AT_ONCE) as u64));
        let exits = exits(entries, ways(&run[0]));
        if is_delimited(&run[0], rest.first()) {
            steps = steps.saturating_add(exits.saturating_mul(CALL_STEPS));
        } else {
            entries = exits;
        }
    }
    if tail.is_empty() { steps } else { steps.saturating_add(delegated_steps(&Expr::Concat(tail.to_vec()), entries)) }
}

/// How often a search gets past a part that it enters `entries` times, and that can match in `ways` ways. Each way but
/// the first takes a backtrack.
fn exits(entries: u64, ways: u64) -> u64 {
    entries.saturating_mul(ways).min(entries.max(BACKTRACKS_MAX as u64))
}

/// In how many ways an expression can match from one offset.
fn ways(expr: &Expr) -> u64 {
    match expr {
        Expr::Concat(parts) => {
            let open = parts.iter().enumerate().filter(|&(place, part)| !is_delimited(part, parts.get(place + 1)));
            open.map(|(_, part)| ways(part)).fold(1, u64::saturating_mul)
        }
        Expr::Alt(branches) => branches.iter().map(ways).fold(0, u64::saturating_add),
        &Expr::Repeat { ref child, lo, hi, .. } => {
            let rounds = rounds_max(lo, hi);
            power(ways(child), rounds).saturating_mul(rounds.saturating_sub(lo as u64) + 1)
        }
        Expr::LookAround(inner, LookAround::LookBehind) => ways(inner).saturating_mul(look_behind_starts(inner)),
        Expr::LookAround(..) | Expr::AtomicGroup(_) => 1,
        _ => expr.children_iter().map(ways).fold(1, u64::saturating_mul),
    }
}

/// Whether a part repeats a class that does not have the punctuation after it, as in `\w+\.`. All its ways but one then
/// fail at once.
fn is_delimited(part: &Expr, next: Option<&Expr>) -> bool {
    let Some(&[delimiter]) = next.and_then(text_of).map(str::as_bytes) else { return false };
    match part {
        Expr::Group(inner) => is_delimited(inner, next),
        Expr::Repeat { child, .. } if delimiter.is_ascii_punctuation() => {
            let Expr::Delegate { inner: class, .. } = &**child else { return false };
            let class = ParserBuilder::new().unicode(false).utf8(false).build().parse(class).map(Hir::into_kind);
            let Ok(HirKind::Class(Class::Bytes(class))) = class else { return false };
            !class.iter().any(|range| (range.start()..=range.end()).contains(&delimiter))
        }
        _ => false,
    }
}

/// From how many offsets a look-behind may be tried.
fn look_behind_starts(inner: &Expr) -> u64 {
    scan(inner, Offsets::START, &mut 0).count()
}

fn rounds_max(at_least: usize, at_most: usize) -> u64 {
    if at_most == usize::MAX { OFFSETS.max(at_least as u64) } else { at_most as u64 }
}

fn power(base: u64, exponent: u64) -> u64 {
    base.saturating_pow(exponent.try_into().unwrap_or(u32::MAX))
}
