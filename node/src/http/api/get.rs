//! Taking messages from a queue.
//!
//! The response is written a message at a time, as fast as the client reads it, so its length costs no memory. Nothing
//! is settled until the last message has been written: if the client goes away before that, they all go back.

use axum::body::Body;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use warren_machine::queue::Settlement;

use super::content::Format;
use crate::broker::{Envelope, GetBatch};
use crate::http::body::Count;
use crate::http::{Call, Failure, Reply, Role, Route, reply};

pub(super) fn routes() -> Vec<Route> {
    vec![Route::post("/api/queues/{vhost}/{queue}/get", Role::Management, get)]
}

#[derive(Deserialize)]
struct Request {
    count: Count,
    ackmode: AckMode,
    encoding: Option<String>,
    truncate: Option<Count>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

impl From<AckMode> for Settlement {
    fn from(mode: AckMode) -> Self {
        match mode {
            AckMode::AckRequeueTrue => Self::Requeue,
            AckMode::AckRequeueFalse => Self::Accept,
            AckMode::RejectRequeueTrue => Self::Fail,
            AckMode::RejectRequeueFalse => Self::Reject,
        }
    }
}

async fn get(mut call: Call) -> Reply {
    let Request { count: Count(wanted), ackmode, encoding, truncate } = call.json().await?;
    let format = Format::new(encoding.as_deref(), truncate.map(|Count(bytes)| bytes))?;
    let batch = call.client().await?.begin_gets(call.name("queue")).await?;
    let mut response = Response { batch, wanted, format, settlement: ackmode.into() };
    // Trouble with the first message gets a status. Later trouble can only break the response off.
    let Some(first) = response.next_message().await? else { return reply::json(&[(); 0]) };
    let rest = stream::try_unfold(Some(response), Response::next_piece);
    reply::json_stream(Body::from_stream(stream::iter([Ok(format!("[{first}"))]).chain(rest)))
}

/// The part of a response that has yet to be written.
struct Response {
    batch: GetBatch,
    /// How many more messages the response may have.
    wanted: usize,
    format: Format,
    settlement: Settlement,
}

impl Response {
    /// The next piece of JSON, and what is left after it.
    async fn next_piece(response: Option<Self>) -> Result<Option<(String, Option<Self>)>, Failure> {
        let Some(mut response) = response else { return Ok(None) };
        if let Some(message) = response.next_message().await? {
            return Ok(Some((format!(",{message}"), Some(response))));
        }
        // A settlement that is not committed in time still may be, so the client must be left with a whole response.
        let _ = response.batch.settle(response.settlement).await;
        Ok(Some(("]".to_owned(), None)))
    }

    async fn next_message(&mut self) -> Result<Option<Value>, Failure> {
        let Some(wanted) = self.wanted.checked_sub(1) else { return Ok(None) };
        let Some((delivery, remaining)) = self.batch.take().await? else { return Ok(None) };
        // The response does not chase publishers: what arrives from here on is left for the next call.
        self.wanted = wanted.min(remaining.try_into().unwrap_or(usize::MAX));

        let mut message = self.format.render(&Envelope::open(&delivery.bytes)?)?;
        message.insert("redelivered".into(), delivery.is_redelivered.into());
        message.insert("message_count".into(), remaining.into());
        let mut message = Value::from(message);
        if let Some(count) = delivery.delivery_count {
            message["properties"]["headers"]["x-delivery-count"] = count.into();
        }
        Ok(Some(message))
    }
}
