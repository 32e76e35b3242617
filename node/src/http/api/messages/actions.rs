//! Moves, replays, deletes and cancels messages. A request must say which messages it means: there is no default of
//! all.

use serde::Deserialize;
use serde_json::{Value, json};
use warren_machine::{MessageId, Timestamp};

use super::browser;
use crate::broker::{BrokerEvent, CHOSEN_MAX, Choice, Error, ErrorKind, Tally};
use crate::http::{Call, Failure, Reply, reply};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Move {
    destination: String,
    ids: Option<Vec<MessageId>>,
    count: Option<u64>,
    #[serde(default)]
    all: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadyMessages {
    ids: Option<Vec<MessageId>>,
    count: Option<u64>,
    #[serde(default)]
    all: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cancel {
    messages: Option<Vec<DelayedMessage>>,
    count: Option<u64>,
    #[serde(default)]
    all: bool,
}

/// Identifies a delayed message. Other fields are ignored, so an item of a listing can be sent back as it is.
#[derive(Deserialize)]
struct DelayedMessage {
    id: MessageId,
    due: Timestamp,
}

pub(super) async fn move_to(mut request: Call) -> Reply {
    let Move { destination, ids, count, all } = request.json().await?;
    let choice = choice("ids", ids, count, all)?;
    let mut tally = Tally::default();
    let outcome = browser(&request).await?.move_to(&destination, choice, &mut tally).await;
    to_reply(&request, "messages.moved", outcome, tally, &json!({ "moved": tally.done, "not_found": tally.not_found }))
}

pub(super) async fn replay(mut request: Call) -> Reply {
    let ReadyMessages { ids, count, all } = request.json().await?;
    let choice = choice("ids", ids, count, all)?;
    let mut tally = Tally::default();
    let outcome = browser(&request).await?.replay(choice, &mut tally).await;
    let Tally { done, not_found, never_died, queue_missing, not_permitted } = tally;
    let answer = json!({
        "replayed": done,
        "not_found": not_found,
        "never_died": never_died,
        "queue_missing": queue_missing,
        "not_permitted": not_permitted,
    });
    to_reply(&request, "messages.replayed", outcome, tally, &answer)
}

pub(super) async fn delete(mut request: Call) -> Reply {
    let ReadyMessages { ids, count, all } = request.json().await?;
    let choice = choice("ids", ids, count, all)?;
    let mut tally = Tally::default();
    let outcome = browser(&request).await?.delete(choice, &mut tally).await;
    to_reply(
        &request,
        "messages.deleted",
        outcome,
        tally,
        &json!({ "deleted": tally.done, "not_found": tally.not_found }),
    )
}

pub(super) async fn cancel(mut request: Call) -> Reply {
    let Cancel { messages, count, all } = request.json().await?;
    let delayed = messages.map(|delayed| delayed.into_iter().map(|DelayedMessage { id, due }| (due, id)).collect());
    let choice = choice("messages", delayed, count, all)?;
    let mut tally = Tally::default();
    let outcome = browser(&request).await?.cancel(choice, &mut tally).await;
    to_reply(
        &request,
        "messages.cancelled",
        outcome,
        tally,
        &json!({ "cancelled": tally.done, "not_found": tally.not_found }),
    )
}

fn choice<Key: Ord>(
    field: &str,
    keys: Option<Vec<Key>>,
    count: Option<u64>,
    all: bool,
) -> Result<Choice<Key>, Failure> {
    match (keys, count, all) {
        (Some(keys), None, false) if keys.len() > CHOSEN_MAX => {
            Err(Failure::bad_request(format!("{field} has {} items, and may have {CHOSEN_MAX}", keys.len())))
        }
        (Some(keys), None, false) => Ok(Choice::These(keys.into_iter().collect())),
        (None, Some(count), false) => Ok(Choice::First(count)),
        (None, None, true) => Ok(Choice::First(u64::MAX)),
        _ => Err(Failure::bad_request(format!(r#"give exactly one of "{field}", "count" and "all": true"#))),
    }
}

/// An error says how many messages were handled before it, so that the caller does not assume that nothing changed.
fn to_reply(
    request: &Call,
    event: &'static str,
    outcome: Result<(), Error>,
    Tally { done, .. }: Tally,
    answer: &Value,
) -> Reply {
    if done > 0 {
        let name = request.optional_param("queue").unwrap_or_else(|| request.exchange("exchange"));
        let event = BrokerEvent::about(event, request.vhost(), name).with("count", done.cast_signed());
        request.broker().announce(request.user().name(), event);
    }
    match outcome {
        Ok(()) => reply::json(answer),
        Err(error) if error.kind() == ErrorKind::Failed => {
            let remark = format!("{done} messages were handled before that, and up to {CHOSEN_MAX} more may yet be");
            Err(Failure::from(error).noting(&remark))
        }
        Err(error) if done > 0 => {
            Err(Failure::from(error).noting(&format!("{done} messages were handled before that")))
        }
        Err(error) => Err(error.into()),
    }
}
