//! A page of messages. Times are milliseconds since the Unix epoch.

use std::ops::RangeInclusive;

use serde_json::{Map, Value, json};
use warren_machine::queue::{Listed, Location, Part, Position, Reason};

use super::browser;
use crate::broker::{Envelope, HandoffDelay, Page, Preview, Query};
use crate::http::api::content::Format;
use crate::http::{Call, Failure, Reply, reply};

const COUNT_DEFAULT: usize = 100;
const COUNTS: RangeInclusive<usize> = 1..=1000;
const TRUNCATE_BYTES_DEFAULT: usize = 50_000;
const TRUNCATE_BYTES: RangeInclusive<usize> = 0..=16 << 20;

const STATES: [(&str, Part); 4] =
    [("ready", Part::Ready), ("unacked", Part::Unacked), ("delayed", Part::Delayed), ("waiting", Part::Waiting)];

pub(super) async fn browse(request: Call) -> Reply {
    let usual_state = if request.optional_param("queue").is_some() { "ready" } else { "delayed" };
    let state = request.query("state").unwrap_or(usual_state);
    let Some((_, part)) = STATES.into_iter().find(|&(name, _)| name == state) else {
        return Err(Failure::bad_request("state must be ready, unacked, delayed or waiting"));
    };
    let from = request.query("cursor").filter(|it| !it.is_empty()).map(|it| read_cursor(state, it)).transpose()?;
    let count = number(&request, "count", COUNTS)?.unwrap_or(COUNT_DEFAULT);
    let truncate = number(&request, "truncate", TRUNCATE_BYTES)?.unwrap_or(TRUNCATE_BYTES_DEFAULT);
    let format = Format::new(request.query("encoding"), Some(truncate))?;

    let query =
        Query { part, from: from.unwrap_or_default(), count, body_bytes_max: Some(truncate), ..Query::default() };
    let browser = browser(&request).await?;
    let Page { previews, next, total, .. } = match request.query("search") {
        None | Some("") => browser.page(query).await?,
        Some(text) => browser.search(query, text).await?,
    };
    let items: Vec<_> = previews.iter().map(|it| render(it, state, &format)).collect::<Result<_, _>>()?;
    let next_cursor = next.map(|Position(major, minor)| format!("{state}-{major:x}-{minor:x}"));
    reply::json(&json!({ "items": items, "next_cursor": next_cursor, "total_count": total }))
}

fn number(request: &Call, key: &str, range: RangeInclusive<usize>) -> Result<Option<usize>, Failure> {
    let refusal = || Failure::bad_request(format!("{key} must be a number from {} to {}", range.start(), range.end()));
    request.query(key).map(|text| text.parse().ok().filter(|it| range.contains(it)).ok_or_else(refusal)).transpose()
}

fn read_cursor(state: &str, cursor: &str) -> Result<Position, Failure> {
    let read = || {
        let (major, minor) = cursor.strip_prefix(state)?.strip_prefix('-')?.split_once('-')?;
        Some(Position(u64::from_str_radix(major, 16).ok()?, u64::from_str_radix(minor, 16).ok()?))
    };
    read().ok_or_else(|| Failure::bad_request(format!("cursor is not the next_cursor of a page of {state} messages")))
}

fn render(preview: &Preview, state: &str, format: &Format) -> Result<Map<String, Value>, Failure> {
    let (envelope, body_bytes) = Envelope::from_preview(preview)?;
    let Listed { message, place } = preview.listed;
    let mut item = format.render_part(&envelope, body_bytes)?;
    let mut set = |key: &str, value| item.insert(key.to_owned(), value);
    set("id", json!(message.stored.id));
    set("state", json!(state));
    set("redelivered", json!(message.returns.is_flagged()));
    set("delivery_count", json!(message.returns.count()));
    set("expires", json!(message.expires_at()));
    set("died_in", json!(envelope.died_in()));
    match place {
        Location::Ready | Location::Unacked(..) => {}
        Location::Delayed(due) => _ = set("due", json!(due)),
        Location::Waiting(leaving, _) => {
            let (why, exchange) = describe(preview.handoff_delay.as_ref());
            let since = leaving.at;
            let reason = reason(leaving.reason);
            let target = &preview.target;
            set(
                "waiting",
                json!({ "since": since, "reason": reason, "why": why, "exchange": exchange, "target": target }),
            );
        }
    }
    Ok(item)
}

/// A dead letter's reason has the name that `x-death` will give it.
fn reason(reason: Reason) -> &'static str {
    match reason {
        Reason::Rejected => "rejected",
        Reason::Expired => "expired",
        Reason::Overflow => "maxlen",
        Reason::DeliveryLimit => "delivery_limit",
        Reason::Due => "due",
        Reason::Moved => "moved",
        Reason::Replayed => "replayed",
    }
}

/// Why a hand-off is waiting, with the exchange that is at fault, if one is.
fn describe(handoff_delay: Option<&HandoffDelay>) -> (&'static str, Option<&str>) {
    match handoff_delay {
        None => ("in_transit", None),
        Some(HandoffDelay::NoExchange(exchange)) => ("no_exchange", Some(exchange)),
        Some(HandoffDelay::NoBinding(exchange)) => ("no_binding", Some(exchange)),
        Some(HandoffDelay::TargetFull) => ("target_full", None),
        Some(HandoffDelay::TargetWithoutQuorum) => ("target_without_quorum", None),
        Some(HandoffDelay::TargetUnderAlarm) => ("target_under_alarm", None),
    }
}
