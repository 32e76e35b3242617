//! A stored message as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use crate::broker::Envelope;
use crate::http::Failure;
use crate::json;

/// How a caller wants bodies shown.
#[derive(Clone, Copy)]
pub(super) struct Format {
    /// If false, a body that is UTF-8 is shown as text.
    always_base64: bool,
    body_bytes_max: usize,
}

impl Format {
    pub(super) fn new(encoding: Option<&str>, truncate: Option<usize>) -> Result<Self, Failure> {
        let always_base64 = match encoding {
            None | Some("auto") => false,
            Some("base64") => true,
            Some(_) => return Err(Failure::bad_request("Unsupported encoding. Please use auto or base64.")),
        };
        Ok(Self { always_base64, body_bytes_max: truncate.unwrap_or(usize::MAX) })
    }

    pub(super) fn render(self, message: &Envelope<'_>) -> Result<Map<String, Value>, Failure> {
        self.render_part(message, message.body.len())
    }

    /// Renders a message that holds only the start of its body. The whole body has `body_bytes`.
    pub(super) fn render_part(self, message: &Envelope<'_>, body_bytes: usize) -> Result<Map<String, Value>, Failure> {
        let shown = message.body.get(..self.body_bytes_max).unwrap_or(message.body);
        let (payload, encoding) = match as_text(shown, shown.len() < body_bytes) {
            Some(text) if !self.always_base64 => (text.to_owned(), "string"),
            _ => (BASE64_STANDARD.encode(shown), "base64"),
        };
        let fields = [
            ("exchange", String::from_utf8_lossy(message.exchange).into()),
            ("routing_key", String::from_utf8_lossy(message.routing_key).into()),
            ("properties", json::table_to_json(&message.property_table()?)),
            ("payload", payload.into()),
            ("payload_bytes", body_bytes.into()),
            ("payload_encoding", encoding.into()),
        ];
        Ok(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

/// The bytes as UTF-8. A body that was cut inside a character is still text, and ends before that character.
fn as_text(bytes: &[u8], is_cut: bool) -> Option<&str> {
    match str::from_utf8(bytes) {
        Err(error) if is_cut && error.error_len().is_none() => str::from_utf8(&bytes[..error.valid_up_to()]).ok(),
        whole => whole.ok(),
    }
}
