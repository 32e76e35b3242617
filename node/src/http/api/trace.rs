//! A live trace: a line of JSON for each publish and each delivery, for as long as the client reads.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::content::Format;
use crate::broker::{Envelope, Tap};
use crate::http::{Call, Failure, Reply, Role, Route, body};

const BODY_BYTES_MAX: usize = 4096;
/// After so long a silence an empty line goes out, by which each end learns if the other is gone.
const SILENCE_MAX: Duration = Duration::from_secs(2);

pub(super) fn routes() -> Vec<Route> {
    vec![Route::post("/api/trace/{vhost}", Role::Administrator, trace)]
}

async fn trace(mut call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Request {
        pattern: Option<String>,
    }
    let Request { pattern } = call.json().await?;
    let pattern = pattern.as_deref().unwrap_or("#");
    body::check_short("pattern", pattern)?;
    let tap = call.client().await?.tap(pattern).await?;
    tracing::info!(user = call.user().name(), vhost = call.vhost(), pattern, "tracing");
    let lines = stream::unfold((call, tap), next_lines).map(Ok::<_, Infallible>);
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

/// `None` ends the response: the tap has ended, or the user may no longer trace.
async fn next_lines((mut call, mut tap): (Call, Tap)) -> Option<(String, (Call, Tap))> {
    let copies = timeout(SILENCE_MAX, tap.next()).await.unwrap_or(Some(Vec::new()))?;
    call.review().await.ok()?;
    let lines: Vec<_> = copies.iter().filter_map(|copy| Some(render(copy).ok()?.to_string())).collect();
    Some((lines.join("\n") + "\n", (call, tap)))
}

/// The headers of a copy describe the original.
fn render(stored: &[u8]) -> Result<Value, Failure> {
    let mut copy = Value::from(Format::new(None, Some(BODY_BYTES_MAX))?.render(&Envelope::open(stored)?)?);
    let mut event = copy["properties"]["headers"].take();
    let key = copy["routing_key"].take();
    let (kind, name) = key.as_str().and_then(|key| key.split_once('.')).unwrap_or_default();
    event["event"] = kind.into();
    event["queue"] = if kind == "deliver" { name.into() } else { Value::Null };
    for field in ["payload", "payload_bytes", "payload_encoding"] {
        event[field] = copy[field].take();
    }
    Ok(event)
}
