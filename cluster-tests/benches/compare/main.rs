//! Puts three Warren nodes and then three RabbitMQ nodes under the same loads, on loopback. `make bench` runs it.
//!
//! `loads` says what is measured, with `warren bench` or in `steps`, and `rabbitmq` starts the other broker. The
//! results are printed as a table, and `chart` draws them.

mod chart;
mod loads;
mod rabbitmq;
mod steps;

use std::fs;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};
use warren_cluster_tests::{Cluster, Ports, address, warren};

use self::loads::{LOADS, Load, LoadClient, Metric};
use self::rabbitmq::RabbitMq;

const NODES: u16 = 3;

/// Measures Warren beside RabbitMQ. The nodes keep their data in TMPDIR, which must be on a real disk
#[derive(Parser)]
struct Options {
    /// Measure only these
    #[arg(value_name = "LOAD", value_parser = PossibleValuesParser::new(LOADS.iter().map(|load| load.name)))]
    only: Vec<String>,

    /// How many seconds to measure each time
    #[arg(long, default_value_t = 10.0)]
    duration: f64,

    /// How many seconds `warren bench` runs before that
    #[arg(long, default_value_t = 3.0)]
    warmup: f64,

    /// Each result is the median of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,

    /// The conda environment that has RabbitMQ, which micromamba makes if it is missing
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/rabbitmq"))]
    rabbitmq: PathBuf,

    /// Where to draw the chart
    #[arg(long, value_name = "FILE", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/performance.svg"))]
    chart: PathBuf,

    /// Cargo passes this flag to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Options {
    fn loads(&self) -> impl Iterator<Item = &'static Load> {
        LOADS.iter().filter(|load| self.only.is_empty() || self.only.iter().any(|name| name == load.name))
    }
}

/// One metric, for Warren and for both of RabbitMQ's types of queue.
struct Row {
    metric: &'static Metric,
    warren: f64,
    quorum: f64,
    classic: f64,
}

impl Row {
    /// How many times better Warren does than quorum queues, and than classic ones.
    fn advantages(&self) -> [f64; 2] {
        [self.quorum, self.classic].map(|theirs| self.metric.unit.advantage(self.warren, theirs))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    rabbitmq::install(&options.rabbitmq);
    // Dropping the comparison ends its nodes and deletes their data.
    let rows = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => return ExitCode::FAILURE,
        rows = compare(&options) => rows,
    };
    println!(
        "| Load | Warren | Quorum queues | Classic queues | Warren's advantage |\n| --- | --- | --- | --- | --- |"
    );
    for row in &rows {
        let [warren, quorum, classic] = [row.warren, row.quorum, row.classic].map(|value| row.metric.unit.show(value));
        let [over_quorum, over_classic] = row.advantages();
        println!(
            "| {} | {warren} | {quorum} | {classic} | {over_quorum:.1}× and {over_classic:.1}× |",
            row.metric.label
        );
    }
    fs::write(&options.chart, chart::draw(&rows)).expect("the chart can be written");
    eprintln!("The chart is in {}", options.chart.display());
    ExitCode::SUCCESS
}

async fn compare(options: &Options) -> Vec<Row> {
    let cluster = Cluster::of(NODES).await;
    let of_warren = measure(concat!("Warren ", env!("CARGO_PKG_VERSION")), "quorum", &cluster.ports, options).await;
    drop(cluster);
    let cluster = RabbitMq::start(&options.rabbitmq).await;
    let of_quorum = measure(rabbitmq::NAME, "quorum", &cluster.ports, options).await;
    let of_classic = measure(rabbitmq::NAME, "classic", &cluster.ports, options).await;
    let metrics = options.loads().flat_map(|load| load.metrics).enumerate();
    metrics
        .map(|(at, metric)| Row { metric, warren: of_warren[at], quorum: of_quorum[at], classic: of_classic[at] })
        .collect()
}

/// The median of each metric of each load, in order.
async fn measure(broker: &str, queue_type: &str, ports: &Ports, options: &Options) -> Vec<f64> {
    let url = |node| format!("amqp://{}", address(ports.amqp(node)));
    let mut medians = Vec::new();
    for load in options.loads() {
        let mut reports = Vec::new();
        for _ in 0..options.runs {
            let report = match load.client {
                LoadClient::Bench { nodes, flags } => {
                    let report = bench(flags, queue_type, (0..nodes).map(url), options).await;
                    assert_eq!(report["broker"], broker);
                    report
                }
                LoadClient::Steps(step) => {
                    let rate = step.rate(&url(0), queue_type, Duration::from_secs_f64(options.duration)).await;
                    json!({ "broker": broker, "queue_type": queue_type, "load": load.name, "steps_per_second": rate })
                }
            };
            eprintln!("{report}");
            reports.push(report);
        }
        for Metric { pointer, .. } in load.metrics {
            let read =
                |report: &Value| report.pointer(pointer).and_then(Value::as_f64).expect("something was measured");
            medians.push(median(reports.iter().map(read).collect()));
        }
    }
    medians
}

/// One run, which must pass its audit.
async fn bench(flags: &str, queue_type: &str, urls: impl Iterator<Item = String>, options: &Options) -> Value {
    let mut command = tokio::process::Command::from(warren());
    command
        .args(["bench", "--quiet", "--formatter", "json", "--queue-type", queue_type])
        .args(["--warmup", &options.warmup.to_string(), "--duration", &options.duration.to_string()])
        .args(flags.split(' '))
        .args(urls);
    let child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().expect("warren starts");
    let output = child.wait_with_output().await.expect("a child can be waited for");
    assert!(output.status.success(), "`warren bench {flags}` ended with {}", output.status);
    serde_json::from_slice(&output.stdout).expect("a report")
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}
