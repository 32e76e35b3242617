//! Reads request bodies, with bounds on their size, their time and the memory of all together.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::Failure;
use crate::json::Whole;

/// The largest body of any request but a publish or an import of definitions.
pub(super) const JSON_BYTES_MAX: usize = 1 << 20;

const BUDGET_BYTES: u32 = 256 << 20;
/// One user's part of the budget, so that one user's slow uploads cannot block everybody else's.
const USER_BYTES_MAX: u32 = BUDGET_BYTES / 4;
/// A body up to this size takes nothing from the budget. The limit on connections bounds these.
const FREE_BYTES: usize = 64 << 10;

const READ_WAIT_MAX: Duration = Duration::from_mins(1);
const SILENCE_MAX: Duration = Duration::from_secs(10);

/// What editors on Windows put at the start of a file.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The memory for the bodies of all requests that are being answered.
pub(super) struct BodyBudget {
    all: Arc<Semaphore>,
    /// The remaining budget of each user who holds or awaits a permit.
    by_user: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// One request's permits: from its user's budget, and from the whole [`BodyBudget`].
pub(super) type BodyPermit = [OwnedSemaphorePermit; 2];

impl BodyBudget {
    pub(super) fn new() -> Self {
        Self { all: Arc::new(Semaphore::new(BUDGET_BYTES as usize)), by_user: Mutex::default() }
    }

    /// Reads a body. Once more than [`FREE_BYTES`] have arrived, this waits for a permit for the declared length, or
    /// for `bytes_max` if no length is declared.
    pub(super) async fn read(
        &self,
        user: &str,
        body: Body,
        bytes_max: usize,
    ) -> Result<(Bytes, Option<BodyPermit>), Failure> {
        let expected = body.size_hint().upper().unwrap_or(bytes_max as u64);
        if expected > bytes_max as u64 {
            return Err(too_large(bytes_max));
        }
        let mut chunks = body.into_data_stream();
        let mut whole = Vec::new();
        let mut permit = None;
        let mut deadline = Instant::now() + READ_WAIT_MAX;
        while let Some(chunk) = next_chunk(&mut chunks, deadline).await? {
            if whole.len() + chunk.len() > bytes_max {
                return Err(too_large(bytes_max));
            }
            if whole.len() + chunk.len() > FREE_BYTES && permit.is_none() {
                let acquired = timeout(READ_WAIT_MAX, self.acquire(user, expected)).await.ok().flatten();
                permit =
                    Some(acquired.ok_or_else(|| Failure::unavailable("too many large requests are being answered"))?);
                deadline = Instant::now() + READ_WAIT_MAX;
            }
            whole.extend_from_slice(&chunk);
        }
        Ok((whole.into(), permit))
    }

    async fn acquire(&self, user: &str, bytes: u64) -> Option<BodyPermit> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(USER_BYTES_MAX);
        let own = self.budget_of(user).acquire_many_owned(bytes).await.ok()?;
        Some([own, self.all.clone().acquire_many_owned(bytes).await.ok()?])
    }

    fn budget_of(&self, user: &str) -> Arc<Semaphore> {
        let mut by_user = self.by_user.lock();
        by_user.retain(|_, budget| budget.strong_count() > 0);
        let budget = by_user.get(user).and_then(Weak::upgrade);
        let budget = budget.unwrap_or_else(|| Arc::new(Semaphore::new(USER_BYTES_MAX as usize)));
        by_user.insert(user.to_owned(), Arc::downgrade(&budget));
        budget
    }
}

async fn next_chunk(chunks: &mut BodyDataStream, deadline: Instant) -> Result<Option<Bytes>, Failure> {
    let too_slow = |_| {
        let silence = SILENCE_MAX.as_secs();
        let all = READ_WAIT_MAX.as_secs();
        let reason = format!("the body must arrive within {all} seconds, and never pause for {silence}");
        Failure::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", reason)
    };
    let chunk = timeout_at(deadline.min(Instant::now() + SILENCE_MAX), chunks.try_next()).await.map_err(too_slow)?;
    chunk.map_err(|error| Failure::bad_request(format!("the body cannot be read: {error}")))
}

fn too_large(bytes_max: usize) -> Failure {
    Failure::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "payload_too_large",
        format!("the body is larger than {bytes_max} bytes"),
    )
}

/// Parses a JSON object, whatever the request's content type: `curl -d` calls everything a form.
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
    WithFraction(Whole),
    Quoted(String),
}

impl TryFrom<Number> for Count {
    type Error = &'static str;

    fn try_from(number: Number) -> Result<Self, Self::Error> {
        let count = match number {
            Number::Bare(count) => Some(count),
            Number::WithFraction(Whole(count)) => count.try_into().ok(),
            Number::Quoted(text) => text.parse().ok(),
        };
        count.map(Self).ok_or("expected a whole number from 0")
    }
}
