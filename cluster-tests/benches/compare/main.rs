//! Puts three Warren nodes and then three RabbitMQ nodes under the same loads of `warren bench`, on loopback. `make
//! bench` runs it.
//!
//! `loads` says what is measured, and `rabbitmq` starts the other broker. The results are printed as a table, and
//! `chart` draws them.

mod chart;
mod loads;
mod rabbitmq;

use std::fs;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use clap::Parser;
use clap::builder::PossibleValuesParser;
use serde_json::Value;
use warren_cluster_tests::{Cluster, Ports, address, warren};

use self::loads::{LOADS, Load, Metric};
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

    /// How many seconds to run before that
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

/// One metric, for both brokers.
struct Row {
    metric: &'static Metric,
    warren: f64,
    rabbitmq: f64,
}

impl Row {
    /// How many times better Warren does.
    fn advantage(&self) -> f64 {
        self.metric.unit.advantage(self.warren, self.rabbitmq)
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
    println!("| Load | Warren | {} | Warren's advantage |\n| --- | --- | --- | --- |", rabbitmq::NAME);
    for row @ Row { metric: Metric { label, unit, .. }, warren, rabbitmq } in &rows {
        println!("| {label} | {} | {} | {:.1}× |", unit.show(*warren), unit.show(*rabbitmq), row.advantage());
    }
    fs::write(&options.chart, chart::draw(&rows)).expect("the chart can be written");
    eprintln!("The chart is in {}", options.chart.display());
    ExitCode::SUCCESS
}

async fn compare(options: &Options) -> Vec<Row> {
    let cluster = Cluster::of(NODES).await;
    let of_warren = measure(concat!("Warren ", env!("CARGO_PKG_VERSION")), &cluster.ports, options).await;
    drop(cluster);
    let cluster = RabbitMq::start(&options.rabbitmq).await;
    let of_rabbitmq = measure(rabbitmq::NAME, &cluster.ports, options).await;
    let metrics = options.loads().flat_map(|load| load.metrics).zip(of_warren).zip(of_rabbitmq);
    metrics.map(|((metric, warren), rabbitmq)| Row { metric, warren, rabbitmq }).collect()
}

/// The median of each metric of each load, in order.
async fn measure(broker: &str, ports: &Ports, options: &Options) -> Vec<f64> {
    let mut medians = Vec::new();
    for load in options.loads() {
        let mut reports = Vec::new();
        for _ in 0..options.runs {
            let report = bench(load, ports, options).await;
            assert_eq!(report["broker"], broker);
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
async fn bench(load: &Load, ports: &Ports, options: &Options) -> Value {
    let mut command = tokio::process::Command::from(warren());
    command
        .args(["bench", "--quiet", "--formatter", "json"])
        .args(["--warmup", &options.warmup.to_string(), "--duration", &options.duration.to_string()])
        .args(load.flags.split(' '))
        .args((0..load.nodes).map(|node| format!("amqp://{}", address(ports.amqp(node)))));
    let child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().expect("warren starts");
    let output = child.wait_with_output().await.expect("a child can be waited for");
    assert!(output.status.success(), "`warren bench {}` ended with {}", load.flags, output.status);
    serde_json::from_slice(&output.stdout).expect("a report")
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}
