//! The regular expressions of permissions and policies.
//!
//! As in RabbitMQ, a pattern may match anywhere in a name, works on bytes, and may have look-arounds and
//! back-references. This file parses and matches patterns, once `pcre.rs` and `classes.rs` have translated them from
//! RabbitMQ's dialect. `version1.rs` does that for patterns that were set at version 1. `cost.rs` estimates their
//! worst-case cost, by which slow ones are refused.

mod classes;
mod cost;
mod pcre;
mod version1;

use std::fmt;
use std::sync::{Arc, OnceLock};

use fancy_regex::{BytesMode, CompileError, Error, Expr, Regex, RegexBuilder, escape};
use serde::{Deserialize, Serialize};

pub use self::cost::Cost;
use self::pcre::End;
use crate::Version;
use crate::version::Since;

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
    #[serde(with = "Since::<2>")]
    dialect: Dialect,
    #[serde(skip)]
    derived: Arc<Derived>,
}

/// How a pattern's text is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Dialect {
    #[default]
    Version1,
    Pcre,
}

impl Dialect {
    fn translate(self, source: &str, end: End) -> Result<String, PatternError> {
        match self {
            Self::Version1 => Ok(version1::translate(source)),
            Self::Pcre => pcre::translate(source, end),
        }
    }
}

/// What is worked out from a pattern's text, when it is first needed.
#[derive(Default)]
struct Derived {
    regex: OnceLock<Option<Regex>>,
    /// For the names that end in a line feed.
    regex_for_line_feed: OnceLock<Option<Regex>>,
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

    /// The pattern that every name matches, in either dialect.
    pub fn anything() -> Self {
        Self { source: ANYTHING.into(), expanded: None, dialect: Dialect::default(), derived: Arc::default() }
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
        if source == ANYTHING {
            return Ok(Self::anything());
        }
        compile(&expanded, Dialect::Pcre, End::Strict)?;
        if Cost::of(&parse(&expanded, Dialect::Pcre)?).steps > STEPS_MAX {
            return Err(PatternError::TooSlow);
        }
        let expanded = (expanded != source).then(|| expanded.into());
        Ok(Self { source: source.into(), expanded, dialect: Dialect::Pcre, derived: Arc::default() })
    }

    /// Gives the pattern the meaning that all nodes of a cluster of this version agree on.
    pub(super) fn set_version(&mut self, version: Version) {
        let dialect = if version >= Version::V2 { Dialect::Pcre } else { Dialect::Version1 };
        if dialect != self.dialect && *self.source != *ANYTHING {
            self.dialect = dialect;
            self.derived = Arc::default();
        }
    }

    /// The pattern as it was given.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// The syntax tree of what is matched.
    pub(super) fn parse(&self) -> Option<Expr> {
        parse(self.text(), self.dialect).ok()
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
        if *self.source == *ANYTHING {
            return Some(true);
        }
        let name = name.as_ref();
        let (regex, end) = match name.last() {
            Some(b'\n') => (&self.derived.regex_for_line_feed, End::BeforeLineFeed),
            _ => (&self.derived.regex, End::Strict),
        };
        regex.get_or_init(|| compile(self.text(), self.dialect, end).ok()).as_ref()?.is_match(name).ok()
    }
}

fn parse(source: &str, dialect: Dialect) -> Result<Expr, PatternError> {
    let expr = Expr::parse_tree(&dialect.translate(source, End::Strict)?)?.expr;
    // The compiler's own limit is for each part between look-arounds, of which there can be thousands.
    if size(&expr) > SIZE_MAX || breadth(&expr) > BREADTH_MAX {
        return Err(PatternError::TooComplex);
    }
    Ok(expr)
}

fn compile(source: &str, dialect: Dialect, end: End) -> Result<Regex, PatternError> {
    parse(source, dialect)?;
    Ok(RegexBuilder::new(&dialect.translate(source, end)?)
        .bytes_mode(BytesMode::Ascii)
        .backtrack_limit(BACKTRACKS_MAX)
        .build()?)
}

/// How many characters and classes an expression has once its repetitions are written out. The recursion is safe,
/// because the parser limits the depth.
fn size(expr: &Expr) -> usize {
    let within = expr.children_iter().map(size).fold(0, usize::saturating_add).max(1);
    match *expr {
        Expr::Repeat { lo, hi, .. } => within.saturating_mul(copies(lo, hi)),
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
        (&self.source, &self.expanded, self.dialect) == (&other.source, &other.expanded, other.dialect)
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
            (r"^\h$", "a", false),
            (r"^a\hb\Hc", "a b-c", true),
            (r"^\v", "\r", true),
            ("^[+--]+$", "+,-", true),
            ("^[a-z+--]+$", "new-orders", true),
            ("^[a-z--b]$", "b", true),
            (r"^\p{L}+$", "orders", true),
            (r"^[\PL]\p{^Nd}$", "1a", true),
            (r"^\x41\x{42}\o{103}\040\cI$", "ABC \t", true),
            (r"^\xc3\xa4$", "ä", true),
            ("^ä+$", "ää", false),
            (r"^[[:^digit:][:word:]]\N$", "a1", true),
            (r"^(?'a'x)(y)\k{a}\g{-1}\g1(?P=a)0$", "xyxyxx0", true),
            ("(?x) ^ a [ ] b # [ a comment", "a b", true),
            ("^a(?#comment)+$", "aa", true),
            ("^a{x}b{,}$", "a{x}b{,}", true),
            ("^orders$", "orders\n", true),
            (r"^orders\Z", "orders\n\n", false),
        ];
        for (source, name, expected) in cases {
            assert_eq!(Pattern::new(source).map(|it| it.matches(name)), Ok(expected), "{source} against {name}");
        }
    }

    fn stored_by_version_1(source: &str) -> Pattern {
        let bytes = postcard::to_stdvec(&(source, None::<&str>)).unwrap();
        crate::version::in_format(Version::V1, || postcard::from_bytes(&bytes)).unwrap()
    }

    #[test]
    fn a_pattern_of_version_1_keeps_its_meaning() {
        assert!(stored_by_version_1(r"^q\d{,3}$").matches("q1"));
        let mut pattern = stored_by_version_1(r"^\h$");
        assert!(pattern.matches("a") && !pattern.matches(" "));
        pattern.set_version(Version::V2);
        assert!(!pattern.matches("a") && pattern.matches(" "));
    }

    #[test]
    fn what_would_not_mean_what_it_does_in_pcre_is_refused() {
        let sources = [
            r"\u0041",
            r"\x{100}",
            r"\X",
            r"\p{Greek}",
            r"(a\g<1>?)",
            "(?R)",
            "(?u)a",
            "a(?x) b",
            "(*UTF8)a",
            "[:alpha:]",
            "[[:<:]]a",
            r"[a-\d]",
            "a{,3}",
            "a{1, 3}",
            "a{3,1}",
            "a{2}{3}",
            "*.log",
        ];
        for source in sources {
            assert!(matches!(Pattern::new(source), Err(PatternError::Invalid(_))), "{source}");
        }
    }

    #[test]
    fn a_pattern_is_bounded_in_length_in_size_and_in_backtracking() {
        assert_eq!(Pattern::new(&"a".repeat(SOURCE_BYTES_MAX + 1)), Err(PatternError::TooLong));
        for source in ["((a{1000}){1000}){1000}", &"(?=a{9000})".repeat(2000), "(.?){9000}", "((?=a).){50}"] {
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
        let stored = stored_by_version_1("(?:c?d?e?f?){700}b");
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
