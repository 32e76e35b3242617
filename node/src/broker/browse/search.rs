//! Finds the messages that contain a text.

use bytes::Bytes;
use memchr::memmem::Finder;

use super::{Browser, Page, Preview, Query};
use crate::broker::{Envelope, Error};

/// One search reads about this much at most, and then returns what it has found with a position to go on from.
const READ_BYTES_MAX: u64 = 64 << 20;
const READ_MESSAGES_MAX: usize = 100_000;
/// It also ends once the messages that it has found come to this much.
const FOUND_BYTES_MAX: usize = 8 << 20;
const PAGE_MESSAGES: usize = 4096;

impl Browser {
    /// Like [`Self::page`], with only the messages that have `text` in their routing key, their properties or their
    /// body. The case of ASCII letters is ignored. A page can be empty though more follow.
    pub async fn search(&self, query: Query, text: &str) -> Result<Page, Error> {
        let text = text.to_ascii_lowercase();
        let finder = Finder::new(&text);
        let mut scan = Query { count: PAGE_MESSAGES, body_bytes_max: Some(usize::MAX), ..query };
        let mut found = Vec::new();
        let mut found_bytes = 0;
        let mut read_bytes = 0;
        let mut read_messages = 0;
        loop {
            let mut page = self.page(scan.clone()).await?;
            read_messages += PAGE_MESSAGES;
            for preview in std::mem::take(&mut page.previews) {
                if found.len() == query.count || found_bytes >= FOUND_BYTES_MAX {
                    return Ok(Page { previews: found, next: Some(preview.listed.position()), ..page });
                }
                read_bytes += u64::from(preview.listed.message.stored.size);
                if contains(&preview, &finder) {
                    found_bytes += preview.bytes.len();
                    // A slice would keep the whole block that was read in memory.
                    found.push(Preview { bytes: Bytes::copy_from_slice(&preview.bytes), ..preview });
                }
            }
            match page.next {
                Some(next) if read_bytes < READ_BYTES_MAX && read_messages < READ_MESSAGES_MAX => scan.from = next,
                _ => return Ok(Page { previews: found, ..page }),
            }
        }
    }
}

fn contains(preview: &Preview, finder: &Finder<'_>) -> bool {
    let Ok(Envelope { routing_key, properties, body, .. }) = Envelope::open(&preview.bytes) else { return false };
    [routing_key, properties, body].iter().any(|part| finder.find(&part.to_ascii_lowercase()).is_some())
}
