//! Reads the links and the heading anchors of one Markdown page.

use std::collections::BTreeSet;

use pulldown_cmark::{BrokenLink, CowStr, Event, Options, Parser, Tag, TagEnd};

/// What other pages can link to in a page, and what the page links to.
pub(crate) struct Page {
    pub(crate) anchors: BTreeSet<String>,
    pub(crate) links: Vec<Link>,
}

/// A link or an image.
pub(crate) struct Link {
    /// The line on which the link begins, counting from 1.
    pub(crate) line: usize,
    /// The destination, as the page has it.
    pub(crate) destination: String,
    /// The link's text, if all of that text is one span in backticks.
    pub(crate) code: Option<String>,
}

impl Page {
    pub(crate) fn parse(markdown: &str) -> Self {
        // A reference without a definition would be shown as plain text. As a link to its own label, it is reported.
        let undefined = |link: BrokenLink<'_>| Some((CowStr::from(link.reference.to_string()), CowStr::from("")));
        let parser = Parser::new_with_broken_link_callback(markdown, Options::ENABLE_TABLES, Some(undefined));
        let (events, ranges): (Vec<_>, Vec<_>) = parser.into_offset_iter().unzip();

        let mut page = Self { anchors: BTreeSet::new(), links: Vec::new() };
        for (index, event) in events.iter().enumerate() {
            let following = &events[index + 1..];
            match event {
                Event::Start(Tag::Heading { .. }) => page.add_anchor(&heading_text(following)),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    let line = markdown[..ranges[index].start].matches('\n').count() + 1;
                    let code = match following {
                        [Event::Code(code), Event::End(TagEnd::Link), ..] => Some(code.to_string()),
                        _ => None,
                    };
                    page.links.push(Link { line, destination: dest_url.to_string(), code });
                }
                _ => {}
            }
        }
        page
    }

    /// Adds the anchor that GitHub gives a heading: lower case, with dashes for spaces and without punctuation. A
    /// repeated heading gets `-1`, `-2` and so on.
    fn add_anchor(&mut self, heading: &str) {
        let mut slug = heading.to_lowercase().replace(' ', "-");
        slug.retain(|character| character.is_alphanumeric() || character == '-' || character == '_');

        let mut anchor = slug.clone();
        let mut repeats = 0;
        while self.anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{slug}-{repeats}");
        }
        self.anchors.insert(anchor);
    }
}

/// The text of a heading, given the events that follow its start.
fn heading_text(events: &[Event<'_>]) -> String {
    let mut heading = String::new();
    for event in events {
        match event {
            Event::Text(text) | Event::Code(text) => heading.push_str(text),
            Event::End(TagEnd::Heading(_)) => break,
            _ => {}
        }
    }
    heading
}
