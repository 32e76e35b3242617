//! Live numbers as RabbitMQ's fields: counts, and the `*_details` beside them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use warren_machine::{NodeId, Timestamp};
use warren_replication::Member;

pub(super) use crate::http::reply::with_missing_nodes;
use crate::http::{Call, Failure};
use crate::observe::Measure::{
    self, Acked, BytesIn, BytesOut, Confirmed, Delayed, Delivered, DeliveredNoAck, Dropped, Fetched, FetchedNoAck,
    FetchedNothing, Published, Ready, Redelivered, Returned, Routed, Unacked, Waiting,
};
use crate::observe::{SLOT, Sampling, Span, Trend, Trends, millis};

/// The names of JSON fields, each with the measures that add up to its value.
pub(super) type Fields = [(&'static str, &'static [Measure])];

pub(super) const DEPTHS: &Fields = &[
    ("messages", &[Ready, Unacked]),
    ("messages_ready", &[Ready]),
    ("messages_unacknowledged", &[Unacked]),
    ("messages_delayed", &[Delayed]),
    ("messages_dlx", &[Waiting]),
];
pub(super) const BYTES: &Fields = &[("recv_oct", &[BytesIn]), ("send_oct", &[BytesOut])];
/// The `message_stats` of a channel, and of any sum of channels.
pub(super) const MESSAGES: &Fields = &[
    ("publish", &[Published]),
    ("confirm", &[Confirmed]),
    ("return_unroutable", &[Returned]),
    ("drop_unroutable", &[Dropped]),
    ("deliver", &[Delivered]),
    ("deliver_no_ack", &[DeliveredNoAck]),
    ("get", &[Fetched]),
    ("get_no_ack", &[FetchedNoAck]),
    ("get_empty", &[FetchedNothing]),
    ("deliver_get", &[Delivered, DeliveredNoAck, Fetched, FetchedNoAck]),
    ("redeliver", &[Redelivered]),
    ("ack", &[Acked]),
];
const EXCHANGE_MESSAGES: &Fields = &[("publish_in", &[Published]), ("publish_out", &[Routed])];

/// Renders the live numbers of one answer.
pub(super) struct StatsRenderer {
    pub(super) sampling: Sampling,
    pub(super) now: Timestamp,
    pub(super) members: BTreeMap<NodeId, Member>,
}

impl StatsRenderer {
    /// For a list, which has rates and no samples: those would be hundreds for each row.
    pub(super) fn for_list(request: &Call) -> Self {
        let cluster = request.broker().cluster();
        Self { sampling: Sampling::default(), now: cluster.now(), members: cluster.members() }
    }

    /// For one object, with the samples that the query asks for.
    pub(super) fn for_one(request: &Call) -> Result<Self, Failure> {
        let seconds = |key: String| {
            let invalid = |_| Failure::bad_request(format!("{key} must be a number of seconds"));
            request.query(&key).map(str::parse).transpose().map_err(invalid)
        };
        let span = |name| {
            let given = seconds(format!("{name}_age"))?.zip(seconds(format!("{name}_incr"))?);
            Ok::<_, Failure>(given.map(|(age, step)| Span::new(age, step)).unwrap_or_default())
        };
        let sampling = Sampling { depths: span("lengths")?, messages: span("msg_rates")?, bytes: span("data_rates")? };
        Ok(Self { sampling, ..Self::for_list(request) })
    }

    /// The live fields of a virtual host.
    pub(super) fn vhost(&self, trends: Option<&Trends>) -> Map<String, Value> {
        let none = Trends::default();
        let trends = trends.unwrap_or(&none);
        let mut fields = self.fields(DEPTHS.iter().chain(BYTES), trends);
        fields.insert("message_stats".into(), self.fields(MESSAGES, trends).into());
        let states =
            self.members.values().map(|it| (it.name.clone(), json!(if it.up { "running" } else { "nodedown" })));
        fields.insert("cluster_state".into(), states.collect());
        fields
    }

    /// The live fields of an exchange. As in RabbitMQ, one that nobody has published to has none.
    pub(super) fn exchange(&self, trends: Option<&Trends>) -> Map<String, Value> {
        trends.map(|it| ("message_stats".to_owned(), self.fields(EXCHANGE_MESSAGES, it).into())).into_iter().collect()
    }

    /// Each field, and its `*_details`.
    pub(super) fn fields<'a>(
        &self,
        fields: impl IntoIterator<Item = &'a (&'static str, &'static [Measure])>,
        trends: &Trends,
    ) -> Map<String, Value> {
        let pair = |&(name, measures): &(&str, &[Measure])| {
            let trend = trends.sum(measures);
            let details = self.details(&trend, self.sampling.span(measures[0]));
            [(name.to_owned(), trend.value.into()), (format!("{name}_details"), details)]
        };
        fields.into_iter().flat_map(pair).collect()
    }

    #[expect(clippy::cast_precision_loss, reason = "no count comes near 2^52")]
    fn details(&self, trend: &Trend, span: Span) -> Value {
        let mut details = json!({ "rate": tenths(trend.rate) });
        let latest = self.now.0 - self.now.0 % millis(SLOT);
        let times = span.ages().map(|slots| latest.saturating_sub(millis(SLOT * slots)));
        let samples: Vec<_> = times.zip(trend.samples.iter().copied().chain(std::iter::repeat(0))).collect();
        if let (Some(&(end, last)), Some(&(start, first))) = (samples.first(), samples.last()) {
            let seconds = (end - start).max(1) as f64 / 1000.0;
            details["avg_rate"] = tenths((last as f64 - first as f64) / seconds).into();
            details["avg"] = (samples.iter().map(|&(_, it)| it as f64).sum::<f64>() / samples.len() as f64).into();
            details["samples"] = samples.iter().map(|(at, it)| json!({ "timestamp": at, "sample": it })).collect();
        }
        details
    }
}

fn tenths(rate: f64) -> f64 {
    (rate * 10.0).round() / 10.0
}

/// An object with more fields.
pub(super) fn merged(mut object: Value, more: Map<String, Value>) -> Value {
    object.as_object_mut().expect("it is an object").extend(more);
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn details_have_samples_at_whole_slots_and_newest_first() {
        let stats = StatsRenderer { sampling: Sampling::default(), now: Timestamp(101_234), members: BTreeMap::new() };
        let trend = Trend { value: 50, rate: 1.26, samples: vec![40, 20] };
        assert_eq!(stats.details(&trend, Span::default()), json!({ "rate": 1.3 }));
        let samples =
            [(100_000, 40), (90_000, 20), (80_000, 0)].map(|(at, it)| json!({ "timestamp": at, "sample": it }));
        let expected = json!({ "rate": 1.3, "avg_rate": 2.0, "avg": 20.0, "samples": samples });
        assert_eq!(stats.details(&trend, Span::new(20, 10)), expected);
    }
}
