//! The load that the user asks for, and how the queues are divided among the clients.

use std::time::Duration;

use anyhow::ensure;
use clap::builder::RangedU64ValueParser;
use serde::{Serialize, Serializer};

use super::message::STAMP_BYTES;
use super::schedule::Schedule;
use crate::cli::client::seconds;
use crate::cli::exit::Exit;

const CLIENTS_MAX: usize = 10_000;
const QUEUES_MAX: usize = 100_000;
const RATE_MAX: u64 = 10_000_000;
const BODY_BYTES_MAX: usize = 128 << 20;

/// Publishers wait while this much is undelivered, which bounds both the audit's memory and the broker's disk.
const BACKLOG_MESSAGES_MAX: usize = 1_000_000;
const BACKLOG_BYTES_MAX: usize = 1 << 30;

#[derive(Clone, Debug, clap::Args, Serialize)]
#[command(next_help_heading = "Load")]
pub(super) struct Load {
    /// How many connections publish
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = within(1, CLIENTS_MAX))]
    pub(super) publishers: usize,

    /// How many connections consume
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = within(1, CLIENTS_MAX))]
    pub(super) consumers: usize,

    /// How many queues to make for the run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = within(1, QUEUES_MAX))]
    pub(super) queues: usize,

    /// The x-queue-type of those queues
    #[arg(long, value_name = "TYPE", default_value = "quorum", value_parser = ["quorum", "classic"])]
    pub(super) queue_type: String,

    /// The size of a body
    #[arg(long, value_name = "BYTES", default_value_t = 1024, value_parser = within(STAMP_BYTES, BODY_BYTES_MAX))]
    pub(super) size: usize,

    /// Messages a second, of all publishers together [default: as many as the broker takes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=RATE_MAX))]
    pub(super) rate: Option<u64>,

    /// How many messages each publisher may have unconfirmed; 0 turns confirms off
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = within(0, BACKLOG_MESSAGES_MAX))]
    pub(super) confirms: usize,

    /// How many deliveries a consumer may hold of each queue
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) prefetch: u16,

    /// How long to run before measuring
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds_or_zero)]
    #[serde(serialize_with = "as_seconds")]
    pub(super) warmup: Duration,

    /// How long to measure
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    #[serde(serialize_with = "as_seconds")]
    pub(super) duration: Duration,

    /// At the end, count what is undelivered as lost once nothing has come for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    #[serde(serialize_with = "as_seconds")]
    pub(super) lost_after: Duration,
}

impl Load {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        // Each publisher has a message of its own in memory.
        let fits = self.publishers.saturating_mul(self.size) <= BACKLOG_BYTES_MAX;
        ensure!(fits, Exit::Usage.because("--publishers times --size may be 1 GiB at most"));
        Ok(())
    }

    pub(super) fn has_confirms(&self) -> bool {
        self.confirms > 0
    }

    pub(super) fn schedule(&self) -> Option<Schedule> {
        self.rate.map(|rate| Schedule { rate, publishers: self.publishers as u64 })
    }

    pub(super) fn backlog_max(&self) -> usize {
        BACKLOG_MESSAGES_MAX.min(BACKLOG_BYTES_MAX / self.size)
    }
}

/// The queues of client number `client`, out of `clients`. Every client gets a queue, and every queue a client.
pub(super) fn queues_of_client<Queue>(queues: &[Queue], client: usize, clients: usize) -> impl Iterator<Item = &Queue> {
    queues[client % queues.len()..].iter().step_by(clients)
}

fn within(min: usize, max: usize) -> RangedU64ValueParser<usize> {
    (min as u64..=max as u64).into()
}

fn seconds_or_zero(text: &str) -> Result<Duration, &'static str> {
    if text.parse() == Ok(0.0) { Ok(Duration::ZERO) } else { seconds(text) }
}

fn as_seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    duration.as_secs_f64().serialize(serializer)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn every_client_has_a_queue_and_every_queue_a_client() {
        let cases =
            [("a", 3, "a a a"), ("abc", 1, "abc"), ("abc", 3, "a b c"), ("abcde", 2, "ace bd"), ("ab", 3, "a b a")];
        for (queues, clients, expected) in cases {
            let queues = queues.chars().collect_vec();
            assert_eq!(
                (0..clients).map(|client| queues_of_client(&queues, client, clients).join("")).join(" "),
                expected
            );
        }
    }
}
