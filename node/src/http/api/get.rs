//! Taking messages from a queue.
//!
//! The answer is written a message at a time, as fast as the client reads it, so its length costs no memory. Nothing is
//! settled until the last message has been written: if the client goes away before that, they all go back.

use axum::body::Body;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use warren_machine::queue::Settlement;
use warren_replication::Fetched;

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
    let loan = call.client().await?.borrow_from(call.name("queue")).await?;
    let mut answer = Answer { loan, wanted, format, settlement: ackmode.into() };
    // Trouble with the first message gets a status. Later trouble can only break the answer off.
    let Some(first) = answer.next_message().await? else { return reply::json(&[(); 0]) };
    let rest = stream::try_unfold(Some(answer), Answer::next_piece);
    reply::json_stream(Body::from_stream(stream::iter([Ok(format!("[{first}"))]).chain(rest)))
}

struct Answer {
    loan: GetBatch,
    /// How many more messages it may take.
    wanted: usize,
    format: Format,
    settlement: Settlement,
}

impl Answer {
    async fn next_piece(answer: Option<Self>) -> Result<Option<(String, Option<Self>)>, Failure> {
        let Some(mut answer) = answer else { return Ok(None) };
        if let Some(message) = answer.next_message().await? {
            return Ok(Some((format!(",{message}"), Some(answer))));
        }
        // A settlement that is not committed in time still may be, so the client must be left with a whole answer.
        let _ = answer.loan.settle(answer.settlement).await;
        Ok(Some(("]".to_owned(), None)))
    }

    async fn next_message(&mut self) -> Result<Option<Value>, Failure> {
        let Some(wanted) = self.wanted.checked_sub(1) else { return Ok(None) };
        let Some(Fetched { delivery, remaining, .. }) = self.loan.take().await? else { return Ok(None) };
        // It does not chase publishers: what arrives from here on is left for the next call.
        self.wanted = wanted.min(remaining.try_into().unwrap_or(usize::MAX));

        let mut message = self.format.render(&Envelope::open(&delivery.bytes)?)?;
        message.insert("redelivered".into(), delivery.returns.is_flagged().into());
        message.insert("message_count".into(), remaining.into());
        let mut message = Value::from(message);
        if delivery.returns.count() > 0 && self.loan.queue().shows_delivery_count() {
            message["properties"]["headers"]["x-delivery-count"] = delivery.returns.count().into();
        }
        Ok(Some(message))
    }
}
