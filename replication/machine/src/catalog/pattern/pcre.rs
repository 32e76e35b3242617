//! Translates a pattern from PCRE, which RabbitMQ uses, into the syntax of `fancy-regex`.
//!
//! The two look alike, but give many spellings different meanings. So every construct is read here, and one that is not
//! known to mean the same is rewritten or refused.

use super::PatternError;
use super::classes::{Item, Source, invalid, is_space};

/// What `$` and `\Z` match. In PCRE, they also match before a line feed that ends the name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// Only the very end. That is faster, and right for every name that does not end in a line feed.
    Strict,
    BeforeLineFeed,
}

struct Translator<'a> {
    source: Source<'a>,
    end: End,
    /// Whether the pattern begins with `(?x)`, so that white space and comments are skipped.
    is_extended: bool,
    written: String,
    /// Whether a quantifier may come next.
    can_repeat: bool,
}

pub(super) fn translate(pattern: &str, end: End) -> Result<String, PatternError> {
    let source = Source(pattern.as_bytes());
    let mut translator = Translator { source, end, is_extended: false, written: String::new(), can_repeat: false };
    while let Some(first) = translator.source.next() {
        translator.translate_next(first)?;
    }
    Ok(translator.written)
}

impl Translator<'_> {
    fn translate_next(&mut self, first: u8) -> Result<(), PatternError> {
        match first {
            b'#' if self.is_extended => _ = self.source.take_while(usize::MAX, |&byte| byte != b'\n'),
            _ if self.is_extended && is_space(first) => {}
            b'\\' => self.escape()?,
            b'[' => {
                let class = self.source.class()?;
                self.write_item(&class.to_string());
            }
            b'(' => self.open_group()?,
            b')' => self.write_item(")"),
            b'.' => self.write_item("."),
            b'|' => self.write_syntax("|"),
            b'^' => self.write_syntax("^"),
            b'$' => self.write_end("$"),
            b'*' | b'+' | b'?' => self.write_quantifier(&char::from(first).to_string())?,
            b'{' if let Some(counts) = self.counts()? => self.write_quantifier(&format!("{{{counts}}}"))?,
            _ => self.literal(first),
        }
        Ok(())
    }

    /// Writes a character as text, which is cheaper to match than its bytes. PCRE repeats only the last byte of a
    /// character, so one that may be repeated is written byte by byte.
    fn literal(&mut self, first: u8) {
        let bytes = [&[first], self.source.take_while(3, |byte| byte & 0xc0 == 0x80)].concat();
        let may_repeat = self.is_extended || self.source.0.first().is_some_and(|next| br"*+?{(\".contains(next));
        match str::from_utf8(&bytes) {
            Ok(text) if !first.is_ascii() && !may_repeat => self.write_item(text),
            _ => bytes.into_iter().for_each(|byte| self.write_byte(byte)),
        }
    }

    fn escape(&mut self) -> Result<(), PatternError> {
        let mut ahead = Source(self.source.0);
        match ahead.next() {
            Some(b'Q') => ahead.quoted().iter().for_each(|&byte| self.write_byte(byte)),
            Some(b'E') => {}
            // It moves the start of the match, which nothing reads.
            Some(b'K') => self.write_syntax(""),
            Some(b'A' | b'G') => self.write_syntax(r"\A"),
            Some(b'Z') => self.write_end(r"\z"),
            Some(letter @ (b'b' | b'B' | b'z')) => self.write_syntax(&format!(r"\{}", char::from(letter))),
            Some(b'N') => self.write_item(r"[^\n]"),
            Some(b'C') => self.write_item(r"[\x00-\xff]"),
            Some(b'R') => self.write_item(r"(?>\r\n|[\n-\r\x85])"),
            Some(b'1'..=b'9' | b'g' | b'k') => return self.back_reference(),
            _ => {
                match self.source.escape()? {
                    Item::Byte(byte) => self.write_byte(byte),
                    Item::Set(set) => self.write_item(&set.to_string()),
                }
                return Ok(());
            }
        }
        self.source = ahead;
        Ok(())
    }

    fn back_reference(&mut self) -> Result<(), PatternError> {
        let brackets = [("g{", "}"), ("k{", "}"), ("k<", ">"), ("k'", "'")];
        let group = if let Some((_, closing)) = brackets.into_iter().find(|(opening, _)| self.source.skip(opening)) {
            self.source.take_until(closing).unwrap_or_default()
        } else {
            self.source.skip("g");
            self.source.take_while(usize::MAX, u8::is_ascii_digit)
        };
        self.write_back_reference(group)
    }

    fn write_back_reference(&mut self, group: &[u8]) -> Result<(), PatternError> {
        let group = group_name(group.strip_prefix(b"-").unwrap_or(group)).map(|_| group.escape_ascii())?;
        self.write_item(&format!(r"\k<{group}>"));
        Ok(())
    }

    fn open_group(&mut self) -> Result<(), PatternError> {
        if !self.source.skip("?") {
            self.write_syntax("(");
        } else if let Some(kind) = [":", "=", "!", "<=", "<!", ">"].into_iter().find(|kind| self.source.skip(kind)) {
            self.write_syntax(&format!("(?{kind}"));
        } else if let Some((_, closing)) =
            [("<", ">"), ("P<", ">"), ("'", "'")].into_iter().find(|(opening, _)| self.source.skip(opening))
        {
            let name = group_name(self.source.take_until(closing).unwrap_or_default())?;
            self.write_syntax(&format!("(?<{name}>"));
        } else if self.source.skip("P=") {
            let name = self.source.take_until(")").unwrap_or_default();
            self.write_back_reference(name)?;
        } else if self.source.skip("#") {
            self.source.take_until(")").ok_or_else(|| invalid("a comment has no closing )"))?;
        } else {
            self.flags()?;
        }
        Ok(())
    }

    fn flags(&mut self) -> Result<(), PatternError> {
        let flags = self.source.take_while(usize::MAX, |flag| b"imsxU-".contains(flag)).escape_ascii().to_string();
        let Some(closing @ (b')' | b':')) = self.source.next() else {
            return Err(invalid("this kind of group is not supported"));
        };
        if flags.contains('x') {
            if !self.written.is_empty() || closing == b':' || flags.contains('-') || flags.contains("xx") {
                return Err(invalid("the flag x is supported only at the start, as (?x)"));
            }
            self.is_extended = true;
        }
        let flags = flags.replace('x', "");
        if !flags.is_empty() {
            self.write_syntax(&format!("(?{flags}{}", char::from(closing)));
        }
        Ok(())
    }

    /// Reads the counts of a quantifier, after its `{`. Any other brace is plain text.
    fn counts(&mut self) -> Result<Option<String>, PatternError> {
        let mut ahead = Source(self.source.0);
        let counts = ahead.take_while(usize::MAX, |&byte| byte.is_ascii_digit() || b", \t".contains(&byte));
        let counts = counts.escape_ascii().to_string();
        if !ahead.skip("}") || !counts.contains(|it: char| it.is_ascii_digit()) || counts.matches(',').count() > 1 {
            return Ok(None);
        }
        if counts.starts_with(',') || !counts.bytes().all(|byte| byte.is_ascii_digit() || byte == b',') {
            return Err(invalid(format_args!("releases of PCRE differ on {{{counts}}}; write it like {{0,3}}")));
        }
        if let Some((Ok(min), Ok(max))) = counts.split_once(',').map(|(min, max)| (min.parse(), max.parse::<u64>()))
            && max < min
        {
            return Err(invalid(format_args!("the numbers of {{{counts}}} are out of order")));
        }
        self.source = ahead;
        Ok(Some(counts))
    }

    fn write_quantifier(&mut self, quantifier: &str) -> Result<(), PatternError> {
        if !self.can_repeat {
            return Err(invalid(format_args!("{quantifier} follows nothing that can be repeated")));
        }
        let mode = ["?", "+"].into_iter().find(|mode| self.source.skip(mode)).unwrap_or_default();
        self.write_syntax(&format!("{quantifier}{mode}"));
        Ok(())
    }

    fn write_end(&mut self, assertion: &str) {
        match self.end {
            End::Strict => self.write_syntax(assertion),
            End::BeforeLineFeed => self.write_syntax(&format!(r"(?:{assertion}|(?=\n\z))")),
        }
    }

    fn write_byte(&mut self, byte: u8) {
        match byte {
            _ if byte.is_ascii_alphanumeric() => self.write_item(&char::from(byte).to_string()),
            _ if byte.is_ascii() => self.write_item(&format!(r"\x{byte:02x}")),
            // Outside a class, this escape would stand for a character.
            _ => self.write_item(&format!(r"[\x{byte:02x}]")),
        }
    }

    fn write_item(&mut self, text: &str) {
        self.written += text;
        self.can_repeat = true;
    }

    fn write_syntax(&mut self, text: &str) {
        self.written += text;
        self.can_repeat = false;
    }
}

fn group_name(name: &[u8]) -> Result<String, PatternError> {
    if name.is_empty() || !name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(invalid("a group needs a number, or a name of letters, digits and underscores"));
    }
    Ok(name.escape_ascii().to_string())
}
