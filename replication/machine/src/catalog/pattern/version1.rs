//! How version 1 translates a pattern. A pattern that was set at that version keeps the meaning that it had.

use std::borrow::Cow;

use fancy_regex::escape;

/// Rewrites some of what PCRE takes as plain text and `fancy-regex` does not. The rest is passed on as it is.
pub(super) fn translate(source: &str) -> String {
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
