//! The live fields of a queue.

use serde_json::{Map, Value, json};
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::QueueStats;
use warren_machine::{NodeId, Timestamp};

use super::stats::{DEPTHS, Fields, StatsRenderer};
use crate::http::listing::field;
use crate::observe::Measure::{Acked, Delivered, Fetched, Published, Redelivered};
use crate::observe::{QueueState, SLOT, millis};

/// A queue does not know which of its consumers are in no-ack mode, so there are no `*_no_ack` fields.
const MESSAGES: &Fields = &[
    ("publish", &[Published]),
    ("deliver", &[Delivered]),
    ("get", &[Fetched]),
    ("deliver_get", &[Delivered, Fetched]),
    ("redeliver", &[Redelivered]),
    ("ack", &[Acked]),
];

impl StatsRenderer {
    /// A queue's live fields. If no replica has answered, the counts are left out, because zeros would suggest an empty
    /// queue.
    pub(super) fn queue(&self, record: &QueueRecord, state: Option<&QueueState>) -> Map<String, Value> {
        self.queue_fields(record, state, |_| true)
    }

    /// The one field of [`Self::queue`] at `path`, without rendering the others. Sorting uses this.
    pub(super) fn queue_field(&self, record: &QueueRecord, state: Option<&QueueState>, path: &str) -> Option<Value> {
        let names = || path.split('.').map(|key| key.strip_suffix("_details").unwrap_or(key));
        let fields = self.queue_fields(record, state, |name| names().any(|wanted| wanted == name));
        Some(field(&fields.into(), path)).filter(|found| !found.is_null())
    }

    fn queue_fields(
        &self,
        record: &QueueRecord,
        state: Option<&QueueState>,
        wanted: impl Fn(&str) -> bool,
    ) -> Map<String, Value> {
        let nodes = record.nodes();
        let online = || nodes.iter().filter(|node| self.members.get(node).is_some_and(|it| it.up));
        let name = |node: &NodeId| self.members.get(node).map(|it| it.name.as_str());
        let leader = state.and_then(|state| state.leader);
        let condition = match online().count() {
            0 => "down",
            up if 2 * up <= nodes.len() => "minority",
            _ => "running",
        };
        let placement: [(_, &dyn Fn() -> Value); 5] = [
            ("state", &|| condition.into()),
            ("leader", &|| leader.as_ref().and_then(name).into()),
            ("node", &|| leader.as_ref().or(nodes.first()).and_then(name).into()),
            ("members", &|| nodes.iter().filter_map(name).collect()),
            ("online", &|| online().filter_map(name).collect()),
        ];
        let placement = placement.into_iter().filter(|(name, _)| wanted(name));
        let mut fields: Map<_, _> = placement.map(|(name, value)| (name.to_owned(), value())).collect();

        let Some(QueueState { stats, trends, active_at, .. }) = state else { return fields };
        // A message is ready only while no consumer can take it.
        let capacity = if stats.consumers > 0 && stats.ready.messages == 0 { 1.0 } else { 0.0 };
        for name in ["consumer_capacity", "consumer_utilisation"].into_iter().filter(|name| wanted(name)) {
            fields.insert(name.to_owned(), capacity.into());
        }
        if let Some(since) = active_at.filter(|_| wanted("idle_since")).and_then(|at| self.idle_since(at)) {
            fields.insert("idle_since".to_owned(), since.into());
        }
        let amounts = self.amounts(stats).into_iter().filter(|(name, _)| wanted(name));
        fields.extend(amounts.map(|(name, amount)| (name.to_owned(), json!(amount))));
        fields.extend(self.fields(DEPTHS.iter().filter(|(name, _)| wanted(name)), trends));
        if wanted("message_stats") {
            let counts = self.fields(MESSAGES.iter().filter(|(name, _)| wanted(name)), trends);
            fields.insert("message_stats".to_owned(), counts.into());
        }
        fields
    }

    /// `None` if the queue has been active within the last slot.
    fn idle_since(&self, active_at: Timestamp) -> Option<String> {
        let since = jiff::Timestamp::from_millisecond(active_at.0.cast_signed()).ok()?;
        let is_idle = self.now.0.saturating_sub(active_at.0) >= millis(SLOT);
        is_idle.then(|| since.strftime("%Y-%m-%dT%H:%M:%S%.3f+00:00").to_string())
    }

    fn amounts(&self, stats: &QueueStats) -> [(&'static str, Option<u64>); 15] {
        let QueueStats { ready, unacked, delayed, waiting, .. } = stats;
        [
            ("consumers", Some(stats.consumers)),
            // Every message is kept on disk, whatever its delivery mode.
            ("messages_persistent", Some(ready.messages + unacked.messages)),
            ("message_bytes", Some(ready.body_bytes + unacked.body_bytes)),
            ("message_bytes_persistent", Some(ready.body_bytes + unacked.body_bytes)),
            ("message_bytes_ready", Some(ready.body_bytes)),
            ("message_bytes_unacknowledged", Some(unacked.body_bytes)),
            ("message_bytes_delayed", Some(delayed.body_bytes)),
            ("message_bytes_dlx", Some(waiting.body_bytes)),
            ("memory", Some(memory_bytes(stats))),
            // No queue keeps a message's body in memory.
            ("messages_ram", Some(0)),
            ("messages_ready_ram", Some(0)),
            ("messages_unacknowledged_ram", Some(0)),
            ("message_bytes_ram", Some(0)),
            ("dead_letters_unroutable", Some(stats.unroutable)),
            ("oldest_message_age_ms", stats.oldest.map(|oldest| self.now.0.saturating_sub(oldest.0))),
        ]
    }
}

/// An estimate of what one loaded replica takes for its messages and consumers, by the figures in the manual's sizing.
fn memory_bytes(stats: &QueueStats) -> u64 {
    let QueueStats { ready, unacked, delayed, waiting, consumers, .. } = stats;
    24 * ready.messages + 64 * (unacked.messages + delayed.messages + consumers) + 40 * waiting.messages
}
