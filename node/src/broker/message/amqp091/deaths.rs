//! A dead letter's history, in RabbitMQ's headers. `x-death` has a table for each queue and reason, the latest first.

use std::iter;

use warren_proto::amqp091::{ArrayBuf, Properties, Table, TableBuf, Value};
use warren_replication::HandoffSource;

use super::headers::{self, CC, KnownHeaders};
use super::parse;
use crate::broker::message::envelope::History;
use crate::broker::message::view::Death;
use crate::broker::{Envelope, Error};

const DEATHS: &str = "x-death";
const FIRST_EXCHANGE: &str = "x-first-death-exchange";
const FIRST_SUMMARY: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", FIRST_EXCHANGE];
const LAST_SUMMARY: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

/// Marks the table of a death that came before an operator moved the message.
const MOVED_SINCE: &str = "moved-since";

/// The deaths that the broker has recorded, the latest first.
pub(in crate::broker::message) fn read<'a>(envelope: &Envelope<'a>) -> Vec<Death<'a>> {
    tables(envelope).into_iter().map(to_death).collect()
}

/// The exchange that the message had before its first death, unless it has been moved since its last one.
pub(in crate::broker::message) fn first_exchange<'a>(envelope: &Envelope<'a>) -> Result<Option<&'a [u8]>, Error> {
    let headers = parse(envelope.properties)?.headers;
    if envelope.history != History::DeadLettered {
        return Ok(None);
    }
    Ok(headers.and_then(|headers| headers.get(FIRST_EXCHANGE)).and_then(Value::as_text))
}

/// The message's properties with one more death, and without the expiration. A repeated death is counted in the table
/// of its first time.
pub(in crate::broker::message) fn record(
    envelope: &Envelope<'_>,
    source: &HandoffSource<'_>,
    reason: &str,
) -> Result<Vec<u8>, Error> {
    let properties = parse(envelope.properties)?;
    let is_repeated = |death: &Table<'_>| text(*death, "queue") == source.source && text(*death, "reason") == reason;
    let (repeated, others): (Vec<_>, Vec<_>) = tables(envelope).into_iter().partition(is_repeated);
    let latest = match repeated.first() {
        Some(&earlier) => counted_again(earlier),
        None => describe(envelope, &properties, source, reason)?,
    };
    let mut deaths = ArrayBuf::default();
    deaths.push(latest.as_value());
    for death in others {
        if envelope.history == History::Moved {
            deaths.push(marked_as_moved(death).as_value());
        } else {
            deaths.push(Value::Table(death));
        }
    }

    let mut revision = properties.revise();
    revision.set_header(DEATHS, deaths.as_value());
    let summary = [source.source.as_bytes(), reason.as_bytes(), envelope.exchange].map(Value::Text);
    if !envelope.is_dead_letter() {
        for (name, value) in iter::zip(FIRST_SUMMARY, summary) {
            revision.set_header(name, value);
        }
    }
    for (name, value) in iter::zip(LAST_SUMMARY, summary) {
        revision.set_header(name, value);
    }
    revision.remove_expiration();
    Ok(revision.encode())
}

/// The tables of `x-death`, if the broker wrote that header and not the publisher.
fn tables<'a>(envelope: &Envelope<'a>) -> Vec<Table<'a>> {
    let mut tables = Vec::new();
    if envelope.is_dead_letter()
        && let Ok(Properties { headers: Some(headers), .. }) = parse(envelope.properties)
        && let Some(Value::Array(deaths)) = headers.get(DEATHS)
    {
        for death in deaths.values() {
            if let Value::Table(table) = death {
                tables.push(table);
            }
        }
    }
    tables
}

fn to_death(table: Table<'_>) -> Death<'_> {
    let routing_keys = match table.get("routing-keys") {
        Some(Value::Array(keys)) => keys.values().filter_map(Value::as_text).collect(),
        _ => Vec::new(),
    };
    Death {
        queue: text(table, "queue"),
        reason: text(table, "reason"),
        exchange: table.get("exchange").and_then(Value::as_text),
        routing_keys,
        was_moved_since: table.get(MOVED_SINCE).is_some(),
    }
}

/// The table for the first death in this queue for this reason.
fn describe(
    envelope: &Envelope<'_>,
    properties: &Properties<'_>,
    source: &HandoffSource<'_>,
    reason: &str,
) -> Result<TableBuf, Error> {
    // The keys of `BCC` stay hidden, and those of `CC` no longer count once a queue has replaced the message's keys.
    let cc = if envelope.other_keys.is_empty() { None } else { KnownHeaders::find(properties).cc };
    let keys: ArrayBuf =
        iter::once(envelope.routing_key).chain(headers::routing_keys(CC, cc)?).map(Value::Text).collect();

    let mut death = TableBuf::default();
    death.push("count", Value::I64(1));
    death.push("reason", Value::Text(reason.as_bytes()));
    death.push("queue", Value::Text(source.source.as_bytes()));
    death.push("time", Value::Timestamp(source.at.0 / 1000));
    death.push("exchange", Value::Text(envelope.exchange));
    death.push("routing-keys", keys.as_value());
    if let Some(expiration) = properties.expiration {
        death.push("original-expiration", Value::Text(expiration));
    }
    Ok(death)
}

fn counted_again(death: Table<'_>) -> TableBuf {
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
