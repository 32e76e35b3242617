//! `status`, `cluster_status` and the verbs that print a part of them, with the headings and keys that scripts look
//! for.

use indicatif::HumanBytes;
use itertools::Itertools;
use serde_json::{Value, json};

use super::Ctl;
use crate::cli::output::{self, cell};

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Describe the node
    Status,
    /// Name the cluster's nodes, and say which are running
    ClusterStatus,
    /// List the alarms of all nodes
    Alarms,
    /// List the node's listeners
    Listeners,
    /// Print the release of RabbitMQ that the node is compatible with
    ServerVersion,
}

/// A heading, and the lines under it.
type Section = (&'static str, Vec<String>);

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        let (overview, nodes): (Value, Vec<Value>) =
            tokio::try_join!(ctl.api.get(&["overview"]), ctl.api.get(&["nodes"]))?;
        let (title, (document, sections)) = match self {
            Self::Status => ("Status", of_node(&overview, &nodes, &ctl.api.get::<Vec<Value>>(&["vhosts"]).await?)),
            Self::ClusterStatus => ("Cluster status", of_cluster(&overview, &nodes)),
            Self::Alarms => return show_alarms(ctl, &overview, &nodes),
            Self::Listeners => return show_listeners(ctl, &overview),
            Self::ServerVersion => {
                let version = &overview["rabbitmq_version"];
                return show_part(ctl, &json!({ "result": "ok", "value": version }), vec![cell(version)]);
            }
        };
        if ctl.output.is_json() {
            return output::json(&document);
        }
        ctl.output.info(format_args!("{title} of node {} ...", cell(&overview["node"])))?;
        let parts = sections.into_iter().flat_map(|(heading, lines)| {
            let lines = if lines.is_empty() { vec!["(none)".to_owned()] } else { lines };
            [String::new(), heading.to_owned(), String::new()].into_iter().chain(lines)
        });
        parts.skip(1).try_for_each(output::line)
    }
}

fn show_alarms(ctl: &Ctl, overview: &Value, nodes: &[Value]) -> anyhow::Result<()> {
    let of = |is_local: bool| {
        let nodes = nodes.iter().filter(|node| (node["name"] == overview["node"]) == is_local);
        nodes.flat_map(alarm_lines).collect_vec()
    };
    let lines = [of(true), of(false)].concat();
    if lines.is_empty() && !ctl.output.is_json() {
        return ctl
            .output
            .info(format_args!("Node {} reported no alarms, local or clusterwide", cell(&overview["node"])));
    }
    show_part(ctl, &json!({ "result": "ok", "node": overview["node"], "local": of(true), "global": of(false) }), lines)
}

fn show_listeners(ctl: &Ctl, overview: &Value) -> anyhow::Result<()> {
    let own = listeners(overview).filter(|listener| listener["node"] == overview["node"]).collect_vec();
    let lines = own.iter().map(|listener| format!("Interface: {}", describe(listener))).collect();
    show_part(ctl, &json!({ "result": "ok", "node": overview["node"], "listeners": own }), lines)
}

fn show_part(ctl: &Ctl, document: &Value, lines: Vec<String>) -> anyhow::Result<()> {
    if ctl.output.is_json() { output::json(document) } else { lines.into_iter().try_for_each(output::line) }
}

fn of_node(overview: &Value, nodes: &[Value], vhosts: &[Value]) -> (Value, Vec<Section>) {
    let node = nodes.iter().find(|node| node["name"] == overview["node"]).unwrap_or(&Value::Null);
    let listeners = listeners(overview).filter(|listener| listener["node"] == overview["node"]).collect_vec();
    let totals = &overview["object_totals"];
    let uptime = node["uptime"].as_u64().map(|milliseconds| milliseconds / 1000);
    let document = json!({
        "node": overview["node"],
        "pid": cell(&node["os_pid"]).parse::<u32>().ok(),
        "uptime": uptime,
        "product_name": overview["product_name"],
        "product_version": overview["product_version"],
        "rabbitmq_version": overview["rabbitmq_version"],
        "is_under_maintenance": node["being_drained"],
        "alarms": alarms(node).map(|resource| json!({ "node": node["name"], "resource": resource })).collect_vec(),
        "memory": { "total": { "rss": node["mem_used"] } },
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "disk_free": node["disk_free"],
        "disk_free_limit": node["disk_free_limit"],
        "totals": {
            "connection_count": totals["connections"],
            "queue_count": totals["queues"],
            "virtual_host_count": vhosts.len(),
        },
        "listeners": listeners,
    });
    let fact = |label, value: &Value| format!("{label}: {}", cell(value));
    let size =
        |label, field: &str| fact(label, &node[field].as_u64().map(|bytes| HumanBytes(bytes).to_string()).into());
    let runtime = vec![
        fact("OS PID", &node["os_pid"]),
        fact("Uptime (seconds)", &uptime.into()),
        fact("Is under maintenance?", &node["being_drained"]),
        fact("Product name", &overview["product_name"]),
        fact("Product version", &overview["product_version"]),
        fact("RabbitMQ version", &overview["rabbitmq_version"]) + " (whose API this is)",
        fact("Node name", &overview["node"]),
    ];
    let totals = vec![
        fact("Connection count", &totals["connections"]),
        fact("Queue count", &totals["queues"]),
        fact("Virtual host count", &vhosts.len().into()),
    ];
    let sections = vec![
        ("Runtime", runtime),
        ("Alarms", alarm_lines(node).collect()),
        ("Memory", vec![size("Total memory used", "mem_used"), size("Memory high watermark", "mem_limit")]),
        (
            "Free Disk Space",
            vec![size("Low free disk space watermark", "disk_free_limit"), size("Free disk space", "disk_free")],
        ),
        ("Totals", totals),
        ("Listeners", listeners.iter().map(|listener| format!("Interface: {}", describe(listener))).collect()),
    ];
    (document, sections)
}

fn of_cluster(overview: &Value, nodes: &[Value]) -> (Value, Vec<Section>) {
    let name = |node: &Value| cell(&node["name"]);
    let all = nodes.iter().map(name).collect_vec();
    let running = || nodes.iter().filter(|node| node["running"] == true);
    let maintenance =
        |node: &Value| if node["being_drained"] == true { "under maintenance" } else { "not under maintenance" };
    let on = |node: &Value| listeners(overview).filter(|listener| listener["node"] == node["name"]).collect::<Value>();
    let alarms = nodes
        .iter()
        .flat_map(|node| alarms(node).map(|resource| json!({ "node": node["name"], "resource": resource })));
    let document = json!({
        "cluster_name": overview["cluster_name"],
        "disk_nodes": all,
        "ram_nodes": [],
        "running_nodes": running().map(name).collect_vec(),
        "maintenance_status": running().map(|node| (name(node), maintenance(node))).collect::<Value>(),
        "alarms": alarms.collect_vec(),
        // A minority serves nothing, so the cluster never has two sides to reconcile.
        "partitions": {},
        "listeners": running().map(|node| (name(node), on(node))).collect::<Value>(),
    });
    let listener = |listener: Value| format!("Node: {}, interface: {}", cell(&listener["node"]), describe(&listener));
    let sections = vec![
        ("Basics", vec![format!("Cluster name: {}", cell(&overview["cluster_name"]))]),
        ("Disk Nodes", all),
        ("Running Nodes", running().map(name).collect()),
        (
            "Maintenance status",
            running().map(|node| format!("Node: {}, status: {}", name(node), maintenance(node))).collect(),
        ),
        ("Alarms", nodes.iter().flat_map(alarm_lines).collect()),
        ("Network Partitions", Vec::new()),
        ("Listeners", listeners(overview).map(listener).collect()),
    ];
    (document, sections)
}

fn alarms(node: &Value) -> impl Iterator<Item = &'static str> {
    let kinds = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")];
    kinds.into_iter().filter(|&(field, _)| node[field] == true).map(|(_, resource)| resource)
}

fn alarm_lines(node: &Value) -> impl Iterator<Item = String> {
    alarms(node).map(|resource| format!("A {resource} alarm on node {}", cell(&node["name"])))
}

fn listeners(overview: &Value) -> impl Iterator<Item = Value> {
    overview["listeners"].as_array().into_iter().flatten().map(|it| {
        json!({ "node": it["node"], "interface": it["ip_address"], "port": it["port"], "protocol": it["protocol"] })
    })
}

fn describe(listener: &Value) -> String {
    format!("{}, port: {}, protocol: {}", cell(&listener["interface"]), listener["port"], cell(&listener["protocol"]))
}
