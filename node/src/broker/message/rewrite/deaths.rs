//! A dead letter's history, in RabbitMQ's headers. `x-death` has a table for each queue and cause, the latest first.

use std::iter;

use warren_machine::queue::Reason;
use warren_proto::amqp091::{Array, ArrayBuf, Properties, Revision, Table, TableBuf, Value};
use warren_replication::HandoffSource;

use crate::broker::message::envelope::Past;
use crate::broker::message::headers::{self, CC, Headers};
use crate::broker::{Envelope, Error};

const DEATHS: &str = "x-death";
const FIRST: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

/// Marks the table of a death that came before an operator moved the message.
const MOVED_SINCE: &str = "moved-since";

const EXPIRED: &str = "expired";
const OVERFLOW: &str = "maxlen";

/// What the headers call a reason, if it is a death.
pub(super) fn cause(reason: Reason) -> Option<&'static str> {
    match reason {
        Reason::Rejected => Some("rejected"),
        Reason::Expired => Some(EXPIRED),
        Reason::Overflow => Some(OVERFLOW),
        Reason::DeliveryLimit => Some("delivery_limit"),
        Reason::Due | Reason::Moved | Reason::Replayed => None,
    }
}

/// The message's properties, with one more death. A repeated one is counted in the table of its first time.
pub(super) fn record<'a>(
    envelope: &Envelope<'a>,
    departure: &HandoffSource<'_>,
    cause: &str,
) -> Result<Revision<'a>, Error> {
    let properties = envelope.read_properties()?;
    let is_repeated = |death: &Table<'_>| text(*death, "queue") == departure.source && text(*death, "reason") == cause;
    let latest = match history(envelope).find(is_repeated) {
        Some(earlier) => recounted(earlier),
        None => describe(envelope, &properties, departure, cause)?,
    };
    let others = history(envelope).filter(|death| !is_repeated(death));
    let latest = iter::once(latest.as_value());
    let deaths: ArrayBuf = if envelope.past == Past::Moved {
        latest.chain(others.map(marked_as_moved).collect::<Vec<_>>().iter().map(TableBuf::as_value)).collect()
    } else {
        latest.chain(others.map(Value::Table)).collect()
    };

    let mut revision = properties.revise();
    revision.set_header(DEATHS, deaths.as_value());
    let summary = [departure.source.as_bytes(), cause.as_bytes(), envelope.exchange].map(Value::Text);
    for names in (envelope.past == Past::Published).then_some(FIRST).into_iter().chain([LAST]) {
        iter::zip(names, summary).for_each(|(name, value)| revision.set_header(name, value));
    }
    Ok(revision)
}

/// The queues that a message has died in since a consumer or an operator last had a hand in its fate. To enter one of
/// them again would be to go round for ever.
pub(super) fn unattended_since<'a>(envelope: &Envelope<'a>) -> impl Iterator<Item = &'a str> {
    let is_unattended =
        |&death: &Table<'_>| [EXPIRED, OVERFLOW].contains(&text(death, "reason")) && death.get(MOVED_SINCE).is_none();
    history(envelope).take_while(is_unattended).map(|death| text(death, "queue"))
}

impl<'a> Envelope<'a> {
    /// The queue that the message last died in. What a publisher has written into `x-death` does not count.
    pub fn died_in(&self) -> Option<&'a str> {
        history(self).next().map(|death| text(death, "queue"))
    }
}

/// The exchange and the routing keys that a message had where it last died.
pub(super) fn last_address<'a>(envelope: &Envelope<'a>) -> Option<(&'a [u8], Vec<&'a [u8]>)> {
    let death = history(envelope).next()?;
    let Value::Array(keys) = death.get("routing-keys")? else { return None };
    Some((death.get("exchange")?.as_text()?, keys.values().filter_map(Value::as_text).collect()))
}

fn history<'a>(envelope: &Envelope<'a>) -> impl Iterator<Item = Table<'a>> + use<'a> {
    let properties = (envelope.past != Past::Published).then(|| envelope.read_properties().ok()).flatten();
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
    departure: &HandoffSource<'_>,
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
    let unmarked = TableBuf::without(death, MOVED_SINCE);
    let mut death = TableBuf::without(unmarked.as_table(), "count");
    death.push("count", Value::I64(count.saturating_add(1)));
    death
}

fn marked_as_moved(death: Table<'_>) -> TableBuf {
    let mut death = TableBuf::without(death, MOVED_SINCE);
    death.push(MOVED_SINCE, Value::Bool(true));
    death
}

fn text<'a>(death: Table<'a>, name: &str) -> &'a str {
    death.get(name).and_then(Value::as_text).and_then(|text| str::from_utf8(text).ok()).unwrap_or_default()
}
