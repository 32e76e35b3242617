//! The bodies of requests, within bounds.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::Failure;

/// For all but messages and definitions.
pub(super) const JSON_BYTES_MAX: usize = 1 << 20;

const READ_WAIT_MAX: Duration = Duration::from_mins(1);

/// What editors on Windows put at the start of a file.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) async fn read(body: Body, bytes_max: usize) -> Result<Bytes, Failure> {
    let too_large = || {
        let reason = format!("the body is larger than {bytes_max} bytes");
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large", reason)
    };
    if body.size_hint().lower() > bytes_max as u64 {
        return Err(too_large());
    }
    let broken = |error| Failure::bad_request(format!("the body cannot be read: {error}"));
    let whole = body.into_data_stream().map_err(broken).try_fold(Vec::new(), async |mut whole, chunk| {
        if whole.len() + chunk.len() > bytes_max {
            return Err(too_large());
        }
        whole.extend_from_slice(&chunk);
        Ok(whole)
    });
    let too_slow = |_| {
        let reason = format!("the body did not arrive within {} seconds", READ_WAIT_MAX.as_secs());
        Failure::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", reason)
    };
    timeout(READ_WAIT_MAX, whole).await.map_err(too_slow)?.map(Bytes::from)
}

/// Reads a JSON object, whatever the request calls its type: `curl -d` says that it is a form.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    let text = match body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii() {
        [] => b"{}",
        text @ [b'{', ..] => text,
        _ => return Err(Failure::bad_request("not_json: the body must be a JSON object")),
    };
    let not_json = |error| Failure::bad_request(format!("not_json: {error}"));
    let mut reader = serde_json::Deserializer::from_slice(text);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        if error.inner().is_data() { Failure::bad_request(error.to_string()) } else { not_json(error.into_inner()) }
    })?;
    reader.end().map_err(not_json)?;
    Ok(value)
}
