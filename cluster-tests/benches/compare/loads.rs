//! The loads, and the metrics that are taken from each.

use super::NODES;

pub(super) struct Load {
    pub(super) name: &'static str,
    /// How many nodes `warren bench` is told of. The queues are on all three in any case.
    pub(super) nodes: u16,
    pub(super) flags: &'static str,
    pub(super) metrics: &'static [Metric],
}

pub(super) struct Metric {
    pub(super) label: &'static str,
    /// The JSON pointer to this value in a report of `warren bench`.
    pub(super) pointer: &'static str,
    pub(super) unit: Unit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    PerSecond,
    Milliseconds,
}

pub(super) static LOADS: [Load; 7] = [
    Load {
        name: "one-queue",
        nodes: 1,
        flags: "--prefetch 5000",
        metrics: &[rate("One queue, clients on its leader")],
    },
    Load {
        name: "any-node",
        nodes: NODES,
        flags: "--prefetch 5000",
        metrics: &[rate("One queue, clients on other nodes")],
    },
    Load {
        name: "many-queues",
        nodes: NODES,
        flags: "--queues 100 --publishers 100 --consumers 100 --confirms 200",
        metrics: &[rate("100 queues")],
    },
    Load { name: "small", nodes: 1, flags: "--size 16 --prefetch 5000", metrics: &[rate("16-byte messages")] },
    Load { name: "large", nodes: 1, flags: "--size 65536 --confirms 500", metrics: &[rate("64 KB messages")] },
    Load {
        name: "confirm-one",
        nodes: 1,
        flags: "--confirms 1",
        metrics: &[time("Confirm, one at a time, median", "/confirmed/p50_ms")],
    },
    Load {
        name: "steady",
        nodes: 1,
        flags: "--rate 5000",
        metrics: &[
            time("Delivery at 5,000/s, median", "/delivered/p50_ms"),
            time("Delivery at 5,000/s, p99", "/delivered/p99_ms"),
        ],
    },
];

const fn rate(label: &'static str) -> Metric {
    Metric { label, pointer: "/delivered/per_second", unit: Unit::PerSecond }
}

const fn time(label: &'static str, pointer: &'static str) -> Metric {
    Metric { label, pointer, unit: Unit::Milliseconds }
}

impl Unit {
    pub(super) fn show(self, value: f64) -> String {
        match self {
            Self::PerSecond if value >= 1000.0 => {
                let tens = (value / 10.0).round();
                format!("{},{:02}0/s", (tens / 100.0).floor(), tens % 100.0)
            }
            Self::PerSecond => format!("{value:.0}/s"),
            Self::Milliseconds if value >= 10.0 => format!("{value:.0} ms"),
            Self::Milliseconds => format!("{value:.2} ms"),
        }
    }

    /// How many times better `ours` is.
    pub(super) fn advantage(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Self::PerSecond => ours / theirs,
            Self::Milliseconds => theirs / ours,
        }
    }
}
