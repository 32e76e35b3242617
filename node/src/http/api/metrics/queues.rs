//! The metrics of the queues that this node leads.

use std::sync::Arc;

use warren_machine::NodeId;
use warren_machine::catalog::{QueueRecord, Role};
use warren_machine::queue::QueueStats;
use warren_replication::Cluster;

use super::{MetricsText, Number, labelled};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Sums,
    EachQueue,
}

/// The stats of one queue that this node leads, at the time of a scrape.
struct QueueSample {
    record: Arc<QueueRecord>,
    stats: QueueStats,
    oldest_seconds: u64,
    lag_entries: u64,
}

type Metric = (&'static str, &'static str, fn(&QueueSample) -> u64);

/// Metrics whose value over many queues is their sum.
const AMOUNTS: [Metric; 9] = [
    ("rabbitmq_queue_messages", "Messages that are ready or unacked", |it| {
        it.stats.ready.messages + it.stats.unacked.messages
    }),
    ("rabbitmq_queue_messages_ready", "Messages that wait for a consumer", |it| it.stats.ready.messages),
    ("rabbitmq_queue_messages_unacked", "Messages that consumers hold", |it| it.stats.unacked.messages),
    ("rabbitmq_queue_messages_bytes", "Body bytes of ready and unacked messages", |it| {
        it.stats.ready.body_bytes + it.stats.unacked.body_bytes
    }),
    ("rabbitmq_queue_messages_ready_bytes", "Body bytes of ready messages", |it| it.stats.ready.body_bytes),
    ("rabbitmq_queue_messages_unacked_bytes", "Body bytes of unacked messages", |it| it.stats.unacked.body_bytes),
    ("rabbitmq_queue_consumers", "Consumers, on all nodes", |it| it.stats.consumers),
    ("warren_queue_messages_delayed", "Delayed messages that are not due yet", |it| it.stats.delayed.messages),
    ("warren_queue_dead_letters_waiting", "Messages that wait for another queue to take them", |it| {
        it.stats.waiting.messages
    }),
];

/// Metrics whose value over many queues is their maximum.
const PEAKS: [Metric; 2] = [
    ("warren_queue_replica_lag_entries", "Entries that the slowest reachable replica lacks", |it| it.lag_entries),
    ("warren_queue_oldest_message_age_seconds", "Age of the oldest ready or unacked message", |it| it.oldest_seconds),
];

/// Counters that are shown only for each queue. They move with a queue to its next leader, so their sum on one node
/// would jump.
const TOTALS: [Metric; 9] = [
    ("rabbitmq_queue_messages_published_total", "Messages enqueued", |it| it.stats.totals.published),
    ("warren_queue_messages_delivered_total", "Deliveries and gets", |it| {
        it.stats.totals.delivered + it.stats.totals.fetched
    }),
    ("warren_queue_messages_redelivered_total", "Deliveries and gets flagged as redelivered", |it| {
        it.stats.totals.redelivered
    }),
    ("warren_queue_messages_acked_total", "Messages acknowledged, also automatically", |it| it.stats.totals.acked),
    ("warren_queue_messages_rejected_total", "Messages rejected without requeue", |it| it.stats.totals.rejected),
    ("warren_queue_messages_expired_total", "Messages whose TTL expired", |it| it.stats.totals.expired),
    ("warren_queue_messages_overflowed_total", "Messages removed by a length limit", |it| it.stats.totals.overflowed),
    ("warren_queue_messages_over_delivery_limit_total", "Messages removed by the delivery limit", |it| {
        it.stats.totals.over_delivery_limit
    }),
    ("warren_queue_dead_letters_unroutable_total", "Dead letters that reached no queue", |it| it.stats.unroutable),
];

pub(super) fn write(out: &mut MetricsText, cluster: &Cluster, detail: Detail) {
    let replicas = cluster.replicas();
    let now = cluster.now();
    let members = cluster.members();
    let is_up = |node: &NodeId| members.get(node).is_some_and(|member| member.up);
    let mut samples = Vec::new();
    let mut leaderless = 0_usize;
    for replica in &replicas {
        if replica.leads() {
            let stats = replica.stats();
            let oldest_seconds = stats.oldest.map_or(0, |oldest| now.0.saturating_sub(oldest.0) / 1000);
            let lags = replica.lags().filter(|(node, _)| is_up(node));
            let lag_entries = lags.map(|(_, lag)| lag).max().unwrap_or_default();
            samples.push(QueueSample { record: replica.record(), stats, oldest_seconds, lag_entries });
        } else if replica.leader().is_none() {
            leaderless += 1;
        }
    }
    let lacks_a_replica = |queue: &&QueueSample| !queue.record.nodes().iter().all(is_up);
    out.add("rabbitmq_queues", "Queues that this node leads", visible(&samples, Role::Named).count());
    let under_replicated = samples.iter().filter(lacks_a_replica).count();
    out.add(
        "warren_queues_under_replicated",
        "Queues that this node leads with a replica on a node that is down",
        under_replicated,
    );
    out.add("warren_replicas", "Replicas of queues on this node", replicas.len());
    let loaded = replicas.iter().filter(|replica| replica.is_loaded()).count();
    out.add("warren_replicas_loaded", "Replicas on this node that are loaded in memory", loaded);
    out.add("warren_replicas_leaderless", "Replicas on this node that know of no reachable leader", leaderless);
    match detail {
        Detail::Sums => sums(out, &samples),
        Detail::EachQueue => each(out, &samples),
    }
}

/// The sums include the messages in delayed exchanges, and those that deleted queues have yet to hand off.
fn sums(out: &mut MetricsText, samples: &[QueueSample]) {
    for (name, help, read) in AMOUNTS {
        out.add(name, help, samples.iter().map(read).sum::<u64>());
    }
    for (name, help, read) in PEAKS {
        out.add(name, help, samples.iter().map(read).max().unwrap_or_default());
    }
}

fn each(out: &mut MetricsText, samples: &[QueueSample]) {
    let labels = |role, kind| -> Vec<_> {
        visible(samples, role).map(|it| labelled([("vhost", &it.record.vhost), (kind, &it.record.name)])).collect()
    };
    let mut queues = labels(Role::Named, "queue");
    for (name, help, read) in AMOUNTS.into_iter().chain(PEAKS).chain(TOTALS) {
        out.add_series(name, help, &mut queues, visible(samples, Role::Named).map(|it| read(it).to_f64()));
    }
    let delayed = visible(samples, Role::Delay).map(|it| it.stats.delayed.messages.to_f64());
    let help = "Messages in a delayed exchange that are not due yet";
    out.add_series("warren_exchange_messages_delayed", help, &mut labels(Role::Delay, "exchange"), delayed);
}

fn visible(samples: &[QueueSample], role: Role) -> impl Iterator<Item = &QueueSample> {
    samples.iter().filter(move |it| it.record.role == role && !it.record.draining)
}
