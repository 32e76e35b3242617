//! PCRE's character classes and escapes, as the bytes that they match.

use std::fmt::{self, Display};

use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, HirKind};

use super::PatternError;

/// The rest of a pattern. Each method takes what it reads off the front.
pub(super) struct Source<'a>(pub(super) &'a [u8]);

/// What an escape or a member of a class matches.
pub(super) enum Item {
    Byte(u8),
    Set(ByteSet),
}

/// It is displayed as a class of the `regex` crates.
pub(super) struct ByteSet {
    bytes: ClassBytes,
    /// It is kept apart from `bytes`, because `(?i)` applies before it.
    is_negated: bool,
}

impl ByteSet {
    fn of(ranges: impl IntoIterator<Item = (u8, u8)>) -> Self {
        let ranges = ranges.into_iter().map(|(first, last)| ClassBytesRange::new(first, last));
        Self { bytes: ClassBytes::new(ranges), is_negated: false }
    }

    fn of_bytes(is_member: impl Fn(u8) -> bool) -> Self {
        Self::of((0..=u8::MAX).filter(|&byte| is_member(byte)).map(|byte| (byte, byte)))
    }

    fn negated_if(mut self, negate: bool) -> Self {
        if negate {
            self.bytes.negate();
        }
        self
    }
}

impl Display for ByteSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.bytes.ranges().is_empty() {
            return f.write_str(if self.is_negated { r"[\x00-\xff]" } else { r"[^\x00-\xff]" });
        }
        f.write_str(if self.is_negated { "[^" } else { "[" })?;
        for range in self.bytes.iter() {
            write!(f, r"\x{:02x}-\x{:02x}", range.start(), range.end())?;
        }
        f.write_str("]")
    }
}

pub(super) fn invalid(reason: impl Display) -> PatternError {
    PatternError::Invalid(reason.to_string())
}

impl<'a> Source<'a> {
    pub(super) fn next(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// Returns whether `prefix` was next.
    pub(super) fn skip(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.0.strip_prefix(prefix.as_bytes()) else { return false };
        self.0 = rest;
        true
    }

    pub(super) fn take_while(&mut self, at_most: usize, is_wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let length = self.0.iter().take(at_most).take_while(|byte| is_wanted(byte)).count();
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    /// What precedes `end`, which is taken too.
    pub(super) fn take_until(&mut self, end: &str) -> Option<&'a [u8]> {
        let length = self.0.windows(end.len()).position(|window| window == end.as_bytes())?;
        let taken = &self.0[..length];
        self.0 = &self.0[length + end.len()..];
        Some(taken)
    }

    /// Reads the plain text after a `\Q`.
    pub(super) fn quoted(&mut self) -> &'a [u8] {
        self.take_until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.0))
    }

    /// Reads an escape that matches one byte, after its backslash.
    pub(super) fn escape(&mut self) -> Result<Item, PatternError> {
        let letter = self.next().ok_or_else(|| invalid(r"\ at the end"))?;
        let set = match letter.to_ascii_lowercase() {
            b'd' => ByteSet::of([(b'0', b'9')]),
            b's' => ByteSet::of_bytes(is_space),
            b'w' => ByteSet::of_bytes(is_word),
            b'h' => ByteSet::of_bytes(|byte| b"\t \xa0".contains(&byte)),
            b'v' => ByteSet::of([(b'\n', b'\r'), (0x85, 0x85)]),
            b'p' => self.property()?,
            _ => return self.escaped_byte(letter).map(Item::Byte),
        };
        Ok(Item::Set(set.negated_if(letter.is_ascii_uppercase())))
    }

    fn escaped_byte(&mut self, letter: u8) -> Result<u8, PatternError> {
        match letter {
            b'a' => Ok(0x07),
            b'e' => Ok(0x1b),
            b'f' => Ok(0x0c),
            b'n' => Ok(b'\n'),
            b'r' => Ok(b'\r'),
            b't' => Ok(b'\t'),
            b'c' => match self.next() {
                Some(letter @ b' '..=b'~') => Ok(letter.to_ascii_uppercase() ^ 0x40),
                _ => Err(invalid(r"\c needs a printable ASCII character")),
            },
            b'0' => byte_of(&[b"0", self.take_while(2, |digit| (b'0'..=b'7').contains(digit))].concat(), 8),
            b'o' if self.skip("{") => byte_of(self.take_until("}").unwrap_or_default(), 8),
            b'x' if self.skip("{") => byte_of(self.take_until("}").unwrap_or_default(), 16),
            b'x' => byte_of(self.take_while(2, u8::is_ascii_hexdigit), 16),
            _ if letter.is_ascii_alphanumeric() => {
                Err(invalid(format_args!(r"\{} is not supported here", char::from(letter))))
            }
            _ => Ok(letter),
        }
    }

    /// Reads a general category of Unicode, after its `\p`. PCRE takes each byte for the code point of that number.
    fn property(&mut self) -> Result<ByteSet, PatternError> {
        let name = if self.skip("{") { self.take_until("}").unwrap_or_default() } else { self.take_while(1, |_| true) };
        let mut name = Source(name);
        let is_negated = name.skip("^");
        let unsupported = || invalid(r"\p supports only general categories, such as L or Nd");
        let category = match name.0 {
            b"Any" => "Any".to_owned(),
            b"L&" => "gc=LC".to_owned(),
            [b'A'..=b'Z'] | [b'A'..=b'Z', b'a'..=b'z'] => format!("gc={}", name.0.escape_ascii()),
            _ => return Err(unsupported()),
        };
        let parsed = regex_syntax::parse(&format!(r"\p{{{category}}}")).map_err(|_| unsupported())?;
        let HirKind::Class(Class::Unicode(class)) = parsed.into_kind() else { return Err(unsupported()) };
        let ranges = class
            .iter()
            .map_while(|range| Some((u8::try_from(range.start()).ok()?, u8::try_from(range.end()).unwrap_or(u8::MAX))));
        Ok(ByteSet::of(ranges).negated_if(is_negated))
    }

    /// Reads a class, after its `[`.
    pub(super) fn class(&mut self) -> Result<ByteSet, PatternError> {
        if self.posix_name().is_some() {
            return Err(invalid("a name such as [:alpha:] belongs inside a class"));
        }
        let is_negated = self.skip("^");
        let mut members = self.class_members()?.into_iter().peekable();
        let mut bytes = ClassBytes::empty();
        while let Some(member) = members.next() {
            let first = match member.into_item() {
                Item::Byte(first) => first,
                Item::Set(set) => {
                    bytes.union(&set.bytes);
                    continue;
                }
            };
            let mut last = first;
            if members.len() > 1 && members.next_if(|next| matches!(next, Member::Hyphen)).is_some() {
                match members.next().map(Member::into_item) {
                    Some(Item::Byte(byte)) if byte >= first => last = byte,
                    _ => return Err(invalid("invalid range in a class")),
                }
            }
            bytes.push(ClassBytesRange::new(first, last));
        }
        Ok(ByteSet { bytes, is_negated })
    }

    fn class_members(&mut self) -> Result<Vec<Member>, PatternError> {
        let mut members = Vec::new();
        loop {
            let item = match self.next().ok_or_else(|| invalid("a class has no closing ]"))? {
                // A bracket that comes first does not close the class.
                b']' if !members.is_empty() => return Ok(members),
                b'-' => {
                    members.push(Member::Hyphen);
                    continue;
                }
                b'[' if let Some(name) = self.posix_name() => Item::Set(posix_class(name)?),
                b'\\' if self.skip("Q") => {
                    members.extend(self.quoted().iter().map(|&byte| Member::Item(Item::Byte(byte))));
                    continue;
                }
                b'\\' if self.skip("E") => continue,
                b'\\' if self.skip("b") => Item::Byte(0x08),
                b'\\' => self.escape()?,
                byte => Item::Byte(byte),
            };
            members.push(Member::Item(item));
        }
    }

    /// Reads what is between the brackets of `[:alpha:]`, `[.a.]` or `[=a=]`, if that is next.
    fn posix_name(&mut self) -> Option<&'a [u8]> {
        let mark = self.0.first().filter(|mark| b":.=".contains(mark))?;
        let mut ahead = Source(self.0);
        let name = ahead.take_while(POSIX_NAME_BYTES_MAX, |&byte| byte != b']');
        if name.len() < 2 || name.last() != Some(mark) || !ahead.skip("]") {
            return None;
        }
        self.0 = ahead.0;
        Some(name)
    }
}

/// It bounds the search for the end of a name. The longest is `:^xdigit:`.
const POSIX_NAME_BYTES_MAX: usize = 32;

enum Member {
    Item(Item),
    /// Between two bytes it makes a range.
    Hyphen,
}

impl Member {
    fn into_item(self) -> Item {
        match self {
            Self::Item(item) => item,
            Self::Hyphen => Item::Byte(b'-'),
        }
    }
}

fn posix_class(name: &[u8]) -> Result<ByteSet, PatternError> {
    let mut rest = Source(name);
    let is_negated = rest.skip(":^");
    rest.skip(":");
    let is_member: fn(u8) -> bool = match rest.0 {
        b"alnum:" => |byte| byte.is_ascii_alphanumeric(),
        b"alpha:" => |byte| byte.is_ascii_alphabetic(),
        b"ascii:" => |byte| byte.is_ascii(),
        b"blank:" => |byte| b" \t".contains(&byte),
        b"cntrl:" => |byte| byte.is_ascii_control(),
        b"digit:" => |byte| byte.is_ascii_digit(),
        b"graph:" => |byte| byte.is_ascii_graphic(),
        b"lower:" => |byte| byte.is_ascii_lowercase(),
        b"print:" => |byte| byte.is_ascii_graphic() || byte == b' ',
        b"punct:" => |byte| byte.is_ascii_punctuation(),
        b"space:" => is_space,
        b"upper:" => |byte| byte.is_ascii_uppercase(),
        b"word:" => is_word,
        b"xdigit:" => |byte| byte.is_ascii_hexdigit(),
        _ => return Err(invalid(format_args!("[{}] is not supported", name.escape_ascii()))),
    };
    Ok(ByteSet::of_bytes(is_member).negated_if(is_negated))
}

pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | b' ')
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn byte_of(digits: &[u8], radix: u32) -> Result<u8, PatternError> {
    let digits = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'));
    let byte = digits.and_then(|digits| u8::from_str_radix(digits, radix).ok());
    byte.ok_or_else(|| invalid("an escape needs the number of a byte"))
}
