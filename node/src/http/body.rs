//! The bodies of requests, within bounds.

use std::num::ParseIntError;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Failure;

/// For all but messages and definitions.
pub(super) const JSON_BYTES_MAX: usize = 1 << 20;

const BUDGET_BYTES: u32 = 256 << 20;
const READ_WAIT_MAX: Duration = Duration::from_mins(1);

/// What editors on Windows put at the start of a file.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The memory for the bodies of all requests that are being answered.
pub(super) struct Budget(Arc<Semaphore>);

/// One request's part of the [`Budget`].
pub(super) type Share = OwnedSemaphorePermit;

impl Budget {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES as usize)))
    }

    /// Reads a body once there is room for it. One that declares no length needs room for the largest.
    pub(super) async fn read(&self, body: Body, bytes_max: usize) -> Result<(Bytes, Share), Failure> {
        let expected = body.size_hint().upper().unwrap_or(bytes_max as u64);
        if expected > bytes_max as u64 {
            return Err(too_large(bytes_max));
        }
        // No one request takes it all, so a slow upload does not hold up the small ones.
        let wanted = u32::try_from(expected).unwrap_or(u32::MAX).min(BUDGET_BYTES / 4);
        let share = timeout(READ_WAIT_MAX, self.0.clone().acquire_many_owned(wanted)).await.ok().and_then(Result::ok);
        let share = share.ok_or_else(|| Failure::unavailable("too many large requests are being answered"))?;
        let too_slow = |_| {
            let reason = format!("the body did not arrive within {} seconds", READ_WAIT_MAX.as_secs());
            Failure::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", reason)
        };
        Ok((timeout(READ_WAIT_MAX, collect(body, bytes_max)).await.map_err(too_slow)??, share))
    }
}

async fn collect(body: Body, bytes_max: usize) -> Result<Bytes, Failure> {
    let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
    let broken = |error| Failure::bad_request(format!("the body cannot be read: {error}"));
    while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
        if whole.len() + chunk.len() > bytes_max {
            return Err(too_large(bytes_max));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole.into())
}

fn too_large(bytes_max: usize) -> Failure {
    Failure::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "payload_too_large",
        format!("the body is larger than {bytes_max} bytes"),
    )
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

/// Refuses a name or a key that AMQP cannot carry.
pub(super) fn check_short(what: &str, text: &str) -> Result<(), Failure> {
    let too_long = |_| Failure::bad_request(format!("{what} cannot be longer than {} bytes", u8::MAX));
    u8::try_from(text.len()).map(drop).map_err(too_long)
}

/// A whole number, which may be in quotes.
#[derive(Deserialize)]
#[serde(try_from = "Number")]
pub(super) struct Count(pub(super) usize);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number from 0")]
enum Number {
    Bare(usize),
    Quoted(String),
}

impl TryFrom<Number> for Count {
    type Error = ParseIntError;

    fn try_from(number: Number) -> Result<Self, Self::Error> {
        match number {
            Number::Bare(count) => Ok(Self(count)),
            Number::Quoted(text) => text.parse().map(Self),
        }
    }
}
