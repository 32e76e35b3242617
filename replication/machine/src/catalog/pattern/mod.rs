//! The regular expressions of permissions and policies.
//!
//! As in RabbitMQ, a pattern may match anywhere in a name, works on bytes, and may have look-arounds and
//! back-references. This file parses and matches patterns. `cost.rs` estimates their worst-case cost, by which slow
//! ones are refused.

mod cost;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use fancy_regex::{BytesMode, CompileError, Error, Expr, Regex, RegexBuilder, escape};
use serde::{Deserialize, Serialize};

pub use self::cost::Cost;

/// How many steps a new pattern may take for one name, by [`Cost`].
const STEPS_MAX: u64 = 1_000_000;
const SOURCE_BYTES_MAX: usize = 32 << 10;
/// How many characters and classes a pattern may have once its repetitions are written out.
const SIZE_MAX: usize = 50_000;
/// How many alternatives a pattern may have open at once, by [`breadth`]. The time to match a name grows with that.
const BREADTH_MAX: usize = 4000;
/// What a look-around or a back-reference counts for, since each may read the whole name again.
const SECOND_LOOK_BREADTH: usize = 100;
/// A name that needs more backtracking than this does not match. Names have at most 255 bytes.
const BACKTRACKS_MAX: usize = 10_000;

/// By far the most common pattern, which is never compiled.
const ANYTHING: &str = ".*";

/// A pattern that is known to be valid. Only its text is stored, and clones share what it compiles to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pattern {
    source: Arc<str>,
    /// What is matched instead, if the source has variables.
    expanded: Option<Arc<str>>,
    #[serde(skip)]
    derived: Arc<Derived>,
}

/// What is worked out from a pattern's text, when it is first needed.
#[derive(Default)]
struct Derived {
    regex: OnceLock<Option<Regex>>,
    cost: OnceLock<Cost>,
}

/// Why a pattern is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it means")]
pub enum PatternError {
    #[error("longer than {SOURCE_BYTES_MAX} bytes")]
    TooLong,
    #[error("too complex")]
    TooComplex,
    #[error("it takes too long for some names; anchor it with ^, or use fewer repetitions and look-arounds")]
    TooSlow,
    #[error("{0}")]
    Invalid(String),
}

impl From<Error> for PatternError {
    fn from(error: Error) -> Self {
        let Error::CompileError(error) = error else { return Self::Invalid(error.to_string()) };
        match *error {
            CompileError::InnerError(inner) => {
                inner.syntax_error().map_or(Self::TooComplex, |it| Self::Invalid(it.to_string()))
            }
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl Pattern {
    /// Checks a pattern.
    pub fn new(source: &str) -> Result<Self, PatternError> {
        Self::with_variables(source, &[])
    }

    /// The pattern that every name matches.
    pub fn anything() -> Self {
        Self { source: ANYTHING.into(), expanded: None, derived: Arc::default() }
    }

    /// Checks a pattern in which `{name}` stands for a variable's value, taken as plain text.
    pub(super) fn with_variables(source: &str, variables: &[(&str, &str)]) -> Result<Self, PatternError> {
        if source.len() > SOURCE_BYTES_MAX {
            return Err(PatternError::TooLong);
        }
        let expanded = expand(source, variables);
        if expanded.len() > SOURCE_BYTES_MAX {
            return Err(PatternError::TooLong);
        }
        if source != ANYTHING {
            compile(&expanded)?;
            if Cost::of(&parse(&expanded)?).steps > STEPS_MAX {
                return Err(PatternError::TooSlow);
            }
        }
        let expanded = (expanded != source).then(|| expanded.into());
        Ok(Self { source: source.into(), expanded, derived: Arc::default() })
    }

    /// The pattern as it was given.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// The syntax tree of what is matched.
    pub(super) fn parse(&self) -> Option<Expr> {
        parse(self.text()).ok()
    }

    /// The pattern's worst-case cost. A pattern that release 0.1.0 stored may be above today's limit, and counts as at
    /// the limit.
    pub fn cost(&self) -> Cost {
        *self.derived.cost.get_or_init(|| {
            let expr = if *self.source == *ANYTHING { None } else { self.parse() };
            let cost = expr.as_ref().map_or(Cost::LEAST, Cost::of);
            Cost { steps: cost.steps.min(STEPS_MAX), ..cost }
        })
    }

    /// The pattern with its variables replaced.
    fn text(&self) -> &str {
        self.expanded.as_ref().unwrap_or(&self.source)
    }

    /// Whether the pattern matches some part of `name`.
    pub fn matches(&self, name: impl AsRef<[u8]>) -> bool {
        self.try_match(name).unwrap_or(false)
    }

    /// Like [`Self::matches`], but `None` if the match needs too much backtracking.
    pub fn try_match(&self, name: impl AsRef<[u8]>) -> Option<bool> {
        let regex = || self.derived.regex.get_or_init(|| compile(self.text()).ok());
        if *self.source == *ANYTHING { Some(true) } else { regex().as_ref()?.is_match(name.as_ref()).ok() }
    }
}

fn parse(source: &str) -> Result<Expr, PatternError> {
    let expr = Expr::parse_tree(&from_pcre(source))?.expr;
    // The compiler's own limit is for each part between look-arounds, of which there can be thousands.
    if size(&expr) > SIZE_MAX || breadth(&expr) > BREADTH_MAX {
        return Err(PatternError::TooComplex);
    }
    Ok(expr)
}

fn compile(source: &str) -> Result<Regex, PatternError> {
    parse(source)?;
    Ok(RegexBuilder::new(&from_pcre(source)).bytes_mode(BytesMode::Ascii).backtrack_limit(BACKTRACKS_MAX).build()?)
}

/// How many characters and classes an expression has once its repetitions are written out. The recursion is safe,
/// because the parser limits the depth.
fn size(expr: &Expr) -> usize {
    let within = expr.children_iter().map(size).fold(0, usize::saturating_add).max(1);
    match *expr {
        Expr::Repeat { lo, hi, .. } => within.saturating_mul(copies(lo, hi)),
        Expr::SubroutineCall(_) => usize::MAX,
        _ => within,
    }
}

/// Like [`size`], but counts choices and not plain text, so that a long list of names stays within the limit.
fn breadth(expr: &Expr) -> usize {
    let within = expr.children_iter().map(breadth).fold(0, usize::saturating_add);
    match expr {
        &Expr::Repeat { lo, hi, .. } => within.saturating_add(1).saturating_mul(copies(lo, hi)),
        Expr::Alt(branches) => within.saturating_add(branches.len()),
        Expr::LookAround(..) | Expr::Backref { .. } => within.saturating_add(SECOND_LOOK_BREADTH),
        Expr::Any { .. } | Expr::Delegate { .. } => 1,
        _ => within,
    }
}

/// How often a repetition is written out.
fn copies(at_least: usize, at_most: usize) -> usize {
    if at_most == usize::MAX { at_least } else { at_most }.max(1)
}

/// Rewrites what RabbitMQ's dialect, PCRE, takes as plain text and this one does not.
fn from_pcre(source: &str) -> String {
    let mut written = String::new();
    let mut rest = source;
    let mut in_class = false;
    while let Some(first) = rest.chars().next() {
        let (piece, taken): (Cow<'_, str>, _) = match rest.as_bytes() {
            [b'\\', b'Q', ..] => {
                let quoted = rest[2..].split(r"\E").next().unwrap_or_default();
                (escape(quoted), rest.len().min(quoted.len() + 4))
            }
            [b'\\', b'<' | b'>', ..] => (rest[1..2].into(), 2),
            [b'\\', b'd' | b's' | b'w' | b'D' | b'S' | b'W', b'-', ..] if in_class => {
                (format!(r"{}\-", &rest[..2]).into(), 3)
            }
            [b'\\', 0..=0x7f, ..] => (rest[..2].into(), 2),
            [b'[', ..] if !in_class => {
                // A bracket that comes first in a class does not close it.
                let opening = ["[^]", "[]", "["].into_iter().find(|it| rest.starts_with(it)).unwrap_or("[");
                in_class = true;
                (opening.into(), opening.len())
            }
            [b'[', b':', name @ ..] if let Some(length) = name.iter().take(8).position(|&it| it == b']') => {
                (rest[..length + 3].into(), length + 3)
            }
            [b'[' | b'&' | b'~', ..] if in_class => (format!(r"\{first}").into(), 1),
            // A class matches single bytes, so a multi-byte character is written as its bytes.
            _ if in_class && !first.is_ascii() => {
                let bytes = rest.bytes().take(first.len_utf8()).map(|byte| format!(r"\x{byte:02x}"));
                (bytes.collect(), first.len_utf8())
            }
            _ => {
                in_class &= first != ']';
                (rest[..first.len_utf8()].into(), first.len_utf8())
            }
        };
        written += &piece;
        rest = &rest[taken..];
    }
    written
}

/// Replaces each `{name}` by its value. It makes one pass, so that a value that looks like a variable stays as it is.
fn expand(source: &str, variables: &[(&str, &str)]) -> String {
    let mut pieces = source.split('{');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let variable =
            variables.iter().find_map(|(name, value)| Some((value, piece.strip_prefix(name)?.strip_prefix('}')?)));
        match variable {
            Some((value, rest)) => expanded.extend([&*escape(value), rest]),
            None => expanded.extend(["{", piece]),
        }
    }
    expanded
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (&self.source, &self.expanded) == (&other.source, &other.expanded)
    }
}

impl Eq for Pattern {}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_they_do_in_rabbitmq() {
        let cases = [
            ("orders", "eu.orders.paid", true),
            ("^orders$", "orders2", false),
            (r"^(?!amq\.).*", "amq.direct", false),
            (r"^(?!amq\.).*", "Zürich", true),
            (r"^(\w+)\.\1$", "eu.eu", true),
            (r"(?i)^ORDERS\-[[:digit:]]{2}\_", "orders-12_", true),
            (r"^[a-z0-9-_]+$", "a-_", true),
            (r"^[\w.-]{1,255}$", "a.b-c", true),
            (r"^[\w-.]+$", "a.b-c", true),
            (r"^\Qa.b\E$", "a.b", true),
            (r"^a\/b\:c\@d", "a/b:c@d", true),
            ("^注文(?!x)", "注文1", true),
            ("^注文", "注文1", true),
            ("^[a-zäö]+$", "bär", true),
            ("^{client_id}-x", "{client_id}-x", true),
            ("^a{client_id}", "a{client_id}", true),
            (r"^\Qa.b", "axb", false),
            ("^[^ä]", "är", false),
            (r"^\<[a&&b[]+[]x]\>$", "<a&[]>", true),
            ("", "anything", true),
        ];
        for (source, name, expected) in cases {
            assert_eq!(Pattern::new(source).map(|it| it.matches(name)), Ok(expected), "{source} against {name}");
        }
    }

    #[test]
    fn a_pattern_is_bounded_in_length_in_size_and_in_backtracking() {
        assert_eq!(Pattern::new(&"a".repeat(SOURCE_BYTES_MAX + 1)), Err(PatternError::TooLong));
        for source in
            ["((a{1000}){1000}){1000}", &"(?=a{9000})".repeat(2000), r"(a\g<1>?)", "(.?){9000}", "((?=a).){50}"]
        {
            assert_eq!(Pattern::new(source), Err(PatternError::TooComplex), "{source}");
        }
        for source in ["(", "[z-a]", "[", "\\", &"(".repeat(10_000)] {
            assert!(matches!(Pattern::new(source), Err(PatternError::Invalid(_))), "{source}");
        }
        let names: Vec<_> = (0..2000).map(|number| format!("orders-{number}")).collect();
        assert!(Pattern::new(&format!("^({})$", names.join("|"))).unwrap().matches("orders-1999"));
        assert_eq!(Pattern::new(r"^(a|aa|a.)*(?<=b)").unwrap().try_match("a".repeat(255)), None);
        assert!(Pattern::new(r"(?<!x)(?!.*\.tmp$).*z$").unwrap().matches("a".repeat(254) + "z"));
    }

    #[test]
    fn a_pattern_is_refused_if_any_name_could_make_it_slow() {
        let slow = [
            r"^eu-(?:(?:(?=q*$)q)*?q(?:(?=q*$)q)*+(?=\d)|q)*(?=\d)",
            "(?:c?d?e?f?){700}b",
            ".*.*(?=.*a.{30}b)",
            "(?<=c(c)*+)b",
            r"(.*)(.*)(.*)\1\2\3x",
        ];
        for source in slow {
            assert_eq!(Pattern::new(source), Err(PatternError::TooSlow), "{source}");
        }
        let list =
            |each: &str, count| (0..count).map(|n| each.replace('N', &n.to_string())).collect::<Vec<_>>().join("|");
        let ordinary = [
            r"^(?!amq\.)",
            r"^(?!amq\.)[\w.-]{1,255}$",
            r"^(?!amq\.|celery\.)(?!.*\.(dlq|retry)$).*",
            r"^((?!internal).)*$",
            r"^.*\..*\.(?!dlq).*",
            r".*(?<!\.dlq)$",
            r".*orders.*(?<!\.dlq)$",
            r"(?=.*orders)(?!.*test)",
            r"^(?:\w+\.)*(?!tmp)\w+$",
            r"^(amq\.gen.*|amq\.default)$|.*\.reply$",
            r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            &list("^orders-N$", 2000),
            &list(r"^team-N\..*", 300),
            &list("orders-N", 500),
        ];
        for source in ordinary {
            assert_eq!(Pattern::new(source).map(drop), Ok(()), "{source}");
        }
    }

    #[test]
    fn common_patterns_count_for_few_steps() {
        let cases =
            [(r"^orders\.", 60), (r"^(?!amq\.)", 60), (r"^(?!amq\.).*", 100), (r"^[^.]+\.(\w+)\.(?!dlq).*", 10_000)];
        for (source, steps_max) in cases {
            let steps = Pattern::new(source).unwrap().cost().steps;
            assert!(steps <= steps_max, "{source} counts for {steps}");
        }
    }

    #[test]
    fn a_slow_pattern_that_was_stored_earlier_still_matches() {
        let stored: Pattern =
            postcard::from_bytes(&postcard::to_stdvec(&("(?:c?d?e?f?){700}b", None::<&str>)).unwrap()).unwrap();
        assert_eq!((stored.matches("b"), stored.cost().steps), (true, STEPS_MAX));
    }

    #[test]
    fn a_variable_is_replaced_once_and_by_plain_text() {
        let variables = [("username", "a.*{vhost}"), ("vhost", "/")];
        let pattern = Pattern::with_variables("^{vhost}{username}x{2}$", &variables).unwrap();
        assert!(pattern.matches("/a.*{vhost}xx") && !pattern.matches("/abc{vhost}xx") && !pattern.matches("/a.*/xx"));
        assert_eq!(pattern.as_str(), "^{vhost}{username}x{2}$");
    }
}
