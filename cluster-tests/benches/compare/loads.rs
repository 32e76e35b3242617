//! The loads, and the metrics that are taken from each.

use super::NODES;
use super::steps::Step;

pub(super) struct Load {
    pub(super) name: &'static str,
    pub(super) client: LoadClient,
    pub(super) metrics: &'static [Metric],
}

pub(super) enum LoadClient {
    /// `warren bench`, which is told of this many nodes. Replicated queues are on all three in any case.
    Bench { nodes: u16, flags: &'static str },
    /// One client on the queue's node.
    Steps(Step),
}

pub(super) struct Metric {
    pub(super) label: &'static str,
    /// The JSON pointer to this value in the load's report.
    pub(super) pointer: &'static str,
    pub(super) unit: Unit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    MessagesPerSecond,
    StepsPerSecond,
    Milliseconds,
}

pub(super) static LOADS: [Load; 15] = [
    bench("one-queue", 1, "--prefetch 5000", &[rate("One queue, clients on its leader")]),
    bench("any-node", NODES, "--prefetch 5000", &[rate("One queue, clients on other nodes")]),
    bench("many-queues", NODES, "--queues 100 --publishers 100 --consumers 100 --confirms 200", &[rate("100 queues")]),
    bench("small", 1, "--size 16 --prefetch 5000", &[rate("16-byte messages")]),
    bench("large", 1, "--size 65536 --confirms 500", &[rate("64 KB messages")]),
    steps("confirm-each", Step::ConfirmEach, &[step_rate("Publish, and wait for the confirm")]),
    steps("prefetch-1", Step::Work { prefetch: 1 }, &[step_rate("Work off a backlog, prefetch 1")]),
    steps("prefetch-4", Step::Work { prefetch: 4 }, &[step_rate("Work off a backlog, prefetch 4")]),
    steps("get-and-ack", Step::GetAndAck, &[step_rate("Get and ack")]),
    steps("poll-empty", Step::PollEmpty, &[step_rate("Get from an empty queue")]),
    steps("poll-depth", Step::PollDepth, &[step_rate("Passive declare")]),
    steps("declare-again", Step::DeclareAgain, &[step_rate("Declare and bind again")]),
    steps("temporary-queue", Step::TemporaryQueue, &[step_rate("Make and delete an exclusive queue")]),
    bench("confirm-one", 1, "--confirms 1", &[time("Confirm, one at a time, median", "/confirmed/p50_ms")]),
    bench(
        "steady",
        1,
        "--rate 5000",
        &[
            time("Delivery at 5,000/s, median", "/delivered/p50_ms"),
            time("Delivery at 5,000/s, p99", "/delivered/p99_ms"),
        ],
    ),
];

const fn bench(name: &'static str, nodes: u16, flags: &'static str, metrics: &'static [Metric]) -> Load {
    Load { name, client: LoadClient::Bench { nodes, flags }, metrics }
}

const fn steps(name: &'static str, step: Step, metrics: &'static [Metric]) -> Load {
    Load { name, client: LoadClient::Steps(step), metrics }
}

const fn rate(label: &'static str) -> Metric {
    Metric { label, pointer: "/delivered/per_second", unit: Unit::MessagesPerSecond }
}

const fn step_rate(label: &'static str) -> Metric {
    Metric { label, pointer: "/steps_per_second", unit: Unit::StepsPerSecond }
}

const fn time(label: &'static str, pointer: &'static str) -> Metric {
    Metric { label, pointer, unit: Unit::Milliseconds }
}

impl Unit {
    pub(super) fn show(self, value: f64) -> String {
        match self {
            Self::MessagesPerSecond | Self::StepsPerSecond if value >= 1000.0 => {
                let tens = (value / 10.0).round();
                format!("{},{:02}0/s", (tens / 100.0).floor(), tens % 100.0)
            }
            Self::MessagesPerSecond | Self::StepsPerSecond => format!("{value:.0}/s"),
            Self::Milliseconds if value >= 10.0 => format!("{value:.0} ms"),
            Self::Milliseconds => format!("{value:.2} ms"),
        }
    }

    /// How many times better `ours` is.
    pub(super) fn advantage(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Self::MessagesPerSecond | Self::StepsPerSecond => ours / theirs,
            Self::Milliseconds => theirs / ours,
        }
    }
}
