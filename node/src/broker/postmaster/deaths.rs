//! A dead letter's history, in RabbitMQ's headers. `x-death` has a table for each queue and cause, the latest first.

use std::iter;

use warren_machine::queue::Reason;
use warren_proto::amqp::{Array, ArrayBuf, Properties, Revision, Table, TableBuf, Value};
use warren_replication::Departure;

use crate::broker::envelope::Past;
use crate::broker::headers::{self, CC, Headers};
use crate::broker::{Envelope, Error};

const DEATHS: &str = "x-death";
const FIRST: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

const EXPIRED: &str = "expired";
const OVERFLOW: &str = "maxlen";

/// What the headers call a reason, if it is a death.
pub(super) fn cause(reason: Reason) -> Option<&'static str> {
    match reason {
        Reason::Rejected => Some("rejected"),
        Reason::Expired => Some(EXPIRED),
        Reason::Overflow => Some(OVERFLOW),
        Reason::DeliveryLimit => Some("delivery_limit"),
        Reason::Due => None,
    }
}

/// The message's properties, with one more death. A repeated one is counted in the table of its first time.
pub(super) fn record<'a>(
    envelope: &Envelope<'a>,
    departure: &Departure<'_>,
    cause: &str,
) -> Result<Revision<'a>, Error> {
    let properties = envelope.read_properties()?;
    let is_repeated = |death: &Table<'_>| text(*death, "queue") == departure.source && text(*death, "reason") == cause;
    let latest = match history(envelope).find(is_repeated) {
        Some(earlier) => recounted(earlier),
        None => describe(envelope, &properties, departure, cause)?,
    };
    let others = history(envelope).filter(|death| !is_repeated(death)).map(Value::Table);

    let mut revision = properties.revise();
    revision.set_header(DEATHS, iter::once(latest.as_value()).chain(others).collect::<ArrayBuf>().as_value());
    let summary = [departure.source.as_bytes(), cause.as_bytes(), envelope.exchange].map(Value::Text);
    for names in (envelope.past == Past::Published).then_some(FIRST).into_iter().chain([LAST]) {
        iter::zip(names, summary).for_each(|(name, value)| revision.set_header(name, value));
    }
    Ok(revision)
}

/// The queues that a message has died in since a consumer last had a hand in its death. To enter one of them again
/// would be to go round for ever.
pub(super) fn unattended_since<'a>(envelope: &Envelope<'a>) -> impl Iterator<Item = &'a str> {
    let unattended = history(envelope).take_while(|&death| [EXPIRED, OVERFLOW].contains(&text(death, "reason")));
    unattended.map(|death| text(death, "queue"))
}

fn history<'a>(envelope: &Envelope<'a>) -> impl Iterator<Item = Table<'a>> + use<'a> {
    let properties = (envelope.past == Past::Died).then(|| envelope.read_properties().ok()).flatten();
    let deaths = match properties.and_then(|properties| properties.headers?.get(DEATHS)) {
        Some(Value::Array(deaths)) => Some(deaths),
        _ => None,
    };
    let tables = deaths.into_iter().flat_map(Array::values);
    tables.filter_map(|death| if let Value::Table(death) = death { Some(death) } else { None })
}

fn describe(
    envelope: &Envelope<'_>,
    properties: &Properties<'_>,
    departure: &Departure<'_>,
    cause: &str,
) -> Result<TableBuf, Error> {
    // The keys of `BCC` stay hidden, and those of `CC` no longer count once a queue has replaced the message's keys.
    let copies = headers::keys(CC, Headers::of(properties).cc.filter(|_| !envelope.other_keys.is_empty()))?;
    let keys: ArrayBuf = iter::once(envelope.routing_key).chain(copies).map(Value::Text).collect();

    let mut death = TableBuf::default();
    death.push("count", Value::I64(1));
    death.push("reason", Value::Text(cause.as_bytes()));
    death.push("queue", Value::Text(departure.source.as_bytes()));
    death.push("time", Value::Timestamp(departure.at.0 / 1000));
    death.push("exchange", Value::Text(envelope.exchange));
    death.push("routing-keys", keys.as_value());
    if let Some(expiration) = properties.expiration {
        death.push("original-expiration", Value::Text(expiration));
    }
    Ok(death)
}

fn recounted(death: Table<'_>) -> TableBuf {
    let count = death.get("count").and_then(Value::as_integer).unwrap_or_default();
    let mut death = TableBuf::without(death, "count");
    death.push("count", Value::I64(count.saturating_add(1)));
    death
}

fn text<'a>(death: Table<'a>, name: &str) -> &'a str {
    death.get(name).and_then(Value::as_text).and_then(|text| str::from_utf8(text).ok()).unwrap_or_default()
}
