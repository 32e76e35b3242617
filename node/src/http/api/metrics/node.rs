//! The metrics of the node itself, and of its clients.

use super::{MetricsText, labelled};
use crate::broker::Broker;
use crate::observe::Measure::{
    self, Acked, BytesIn, BytesOut, Confirmed, Delivered, DeliveredNoAck, Dropped, Fetched, FetchedNoAck,
    FetchedNothing, Published, Redelivered, Returned, Routed,
};
use crate::observe::{NodeState, Observer};
use crate::rabbitmq;

/// The name, help text and measures of each traffic counter. The full name is `rabbitmq_NAME_total`.
#[rustfmt::skip]
const TRAFFIC: [(&str, &str, &[Measure]); 15] = [
    ("connection_incoming_bytes", "Bytes from clients", &[BytesIn]),
    ("connection_outgoing_bytes", "Bytes to clients", &[BytesOut]),
    ("global_messages_received", "Messages that clients have published", &[Published]),
    ("global_messages_routed", "Copies of published messages that went to queues", &[Routed]),
    ("global_messages_confirmed", "Publishes that were confirmed to their publishers", &[Confirmed]),
    ("global_messages_unroutable_dropped", "Publishes that reached no queue and were dropped", &[Dropped]),
    ("global_messages_unroutable_returned", "Publishes that reached no queue and were returned", &[Returned]),
    ("global_messages_delivered", "Deliveries and gets", &[Delivered, DeliveredNoAck, Fetched, FetchedNoAck]),
    ("global_messages_delivered_consume_manual_ack", "Deliveries that need an ack", &[Delivered]),
    ("global_messages_delivered_consume_auto_ack", "Deliveries that need no ack", &[DeliveredNoAck]),
    ("global_messages_delivered_get_manual_ack", "Gets that need an ack", &[Fetched]),
    ("global_messages_delivered_get_auto_ack", "Gets that need no ack", &[FetchedNoAck]),
    ("global_messages_get_empty", "Gets that found nothing", &[FetchedNothing]),
    ("global_messages_redelivered", "Deliveries and gets that were flagged as redelivered", &[Redelivered]),
    ("global_messages_acknowledged", "Deliveries and gets that clients have acknowledged", &[Acked]),
];

pub(super) fn write(out: &mut MetricsText, broker: &Broker) {
    let node = broker.observer().local_node();
    identity(out, broker, &node);
    resources(out, &node);
    clients(out, broker.observer(), &node);
    cluster(out, broker, &node);
}

fn identity(out: &mut MetricsText, broker: &Broker, node: &NodeState) {
    let names = labelled([("rabbitmq_node", &node.name), ("rabbitmq_cluster", &broker.cluster_name())]);
    out.add_series("rabbitmq_identity_info", "The names of this node and of its cluster", &mut vec![names], [1.0]);
    let versions = labelled([("product_version", &node.version), ("rabbitmq_version", rabbitmq::VERSION)]);
    out.add_series("rabbitmq_build_info", "Warren's version, and that of its API", &mut vec![versions], [1.0]);
    out.add("warren_uptime_seconds", "Time since this node started", node.uptime.as_secs());
}

fn resources(out: &mut MetricsText, node: &NodeState) {
    let amounts = [
        ("rabbitmq_process_resident_memory_bytes", "Memory in use, less mapped files", node.memory_bytes),
        ("rabbitmq_resident_memory_limit_bytes", "Memory use that raises the memory alarm", node.memory_bytes_max),
        ("rabbitmq_disk_space_available_bytes", "Free space for the data directory", Some(node.disk_free_bytes)),
        (
            "rabbitmq_disk_space_available_limit_bytes",
            "Free space that raises the alarm",
            Some(node.disk_free_bytes_min),
        ),
        ("rabbitmq_process_open_fds", "Open files and sockets", node.files_open.map(|files| files as u64)),
        ("rabbitmq_process_max_fds", "The limit on open files and sockets", node.files_max),
    ];
    for (name, help, amount) in amounts {
        if let Some(amount) = amount {
            out.add(name, help, amount);
        }
    }
    out.add("rabbitmq_alarms_memory_used_watermark", "1 while the memory alarm is raised", node.low_on_memory);
    out.add("rabbitmq_alarms_free_disk_space_watermark", "1 while the disk alarm is raised", node.low_on_disk);
}

fn clients(out: &mut MetricsText, observer: &Observer, NodeState { client_counts, opened, .. }: &NodeState) {
    out.add("rabbitmq_connections", "Open connections", client_counts.connections);
    out.add("rabbitmq_connections_opened_total", "Connections opened", opened.connections);
    out.add("rabbitmq_connections_closed_total", "Connections closed", opened.connections - client_counts.connections);
    out.add(
        "warren_connections_blocked",
        "Connections that an alarm blocks from publishing",
        observer.local_blocked_count(),
    );
    out.add("rabbitmq_channels", "Open channels", client_counts.channels);
    out.add("rabbitmq_channels_opened_total", "Channels opened", opened.channels);
    out.add("rabbitmq_channels_closed_total", "Channels closed", opened.channels - client_counts.channels);
    out.add("rabbitmq_consumers", "Consumers that are connected to this node", client_counts.consumers);
    let totals = observer.totals();
    for (name, help, measures) in TRAFFIC {
        out.add(&format!("rabbitmq_{name}_total"), help, measures.iter().map(|&it| totals[it]).sum::<u64>());
    }
    out.add_collected(observer.confirm_latency());
    out.add_collected(observer.traces_dropped());
}

fn cluster(out: &mut MetricsText, broker: &Broker, node: &NodeState) {
    let nodes = broker.cluster().members().len();
    let stats = broker.cluster().node_stats();
    let is_current = broker.cluster().catalog().is_some();
    out.add("warren_nodes", "Members of the cluster", nodes);
    out.add(
        "warren_nodes_reachable",
        "Members that this node can reach, including itself",
        nodes.saturating_sub(node.unreachable.len()),
    );
    out.add(
        "warren_catalog_current",
        "1 while this node's catalog is known to be current, which routing requires",
        is_current,
    );
    out.add("warren_elections_total", "Elections started by replicas on this node", stats.elections);
    out.add_collected(&stats.syncs);
}
