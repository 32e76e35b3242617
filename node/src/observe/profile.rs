//! What front ends tell of their connections, channels and consumers.

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use warren_machine::{QueueId, Table};

use super::{Counters, Measure};
use crate::net;

/// What stays the same for as long as a connection lasts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    /// Who logged in.
    pub user: String,
    /// Where.
    pub vhost: String,
    /// With its version, such as `AMQP 0-9-1`.
    pub protocol: String,
    /// The client's end.
    pub peer: SocketAddr,
    /// The end that it connected to.
    pub local: SocketAddr,
    /// `None` if it is not encrypted.
    pub tls: Option<Tls>,
    /// How it logged in.
    pub mechanism: String,
    /// What it said about itself.
    pub client_properties: Table,
    /// Zero if there are none.
    pub heartbeat: Duration,
    /// The largest frame, in bytes.
    pub frame_max: u32,
    /// How many channels it may have.
    pub channel_max: u16,
}

/// How a connection is encrypted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tls {
    /// Such as `tlsv1.3`.
    pub protocol: String,
    /// The cipher suite.
    pub cipher: String,
    /// Of the client's certificate, if it showed one.
    pub subject: Option<String>,
    /// Likewise.
    pub issuer: Option<String>,
    /// Likewise: from when until when.
    pub validity: Option<String>,
}

impl From<net::Tls> for Tls {
    fn from(net::Tls { protocol, cipher, certificate }: net::Tls) -> Self {
        let validity = certificate.as_ref().map(|it| format!("{} - {}", it.not_before, it.not_after));
        let (subject, issuer) = certificate.map(|it| (it.subject, it.issuer)).unzip();
        Self { protocol: protocol.to_owned(), cipher, subject, issuer, validity }
    }
}

/// How a channel stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelStatus {
    /// Whether its publishes are confirmed.
    pub confirms: bool,
    /// Whether it has transactions.
    pub transactional: bool,
    /// Whether its publishes are being held.
    pub held: bool,
    /// The prefetch that a new consumer gets.
    pub prefetch_each: u16,
    /// The prefetch that its consumers share.
    pub prefetch_shared: u16,
    /// Deliveries that await the client's answer.
    pub unacked: usize,
    /// Publishes that await their queues' answer.
    pub unconfirmed: usize,
    /// Publishes in its open transaction.
    pub uncommitted: usize,
    /// Answers in its open transaction.
    pub acks_uncommitted: usize,
}

/// What a consumer was started with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerProfile {
    /// The number of its channel.
    pub channel: u16,
    /// What its client calls it.
    pub tag: String,
    /// What it consumes from.
    pub queue: QueueId,
    /// `None` if its deliveries need no answer.
    pub prefetch: Option<u16>,
    /// Whether it must be the queue's only consumer.
    pub exclusive: bool,
    /// All of them, known or not.
    pub arguments: Table,
}

/// What a client has done since it last reported. It is the client's own, so counting takes no lock.
#[derive(Debug, Default)]
pub struct Activity {
    /// In all.
    pub tally: Counters,
    /// The publishes to each exchange, and the copies that came of them.
    pub(super) exchanges: BTreeMap<Vec<u8>, (u64, u64)>,
}

impl Activity {
    /// Counts a message that was published to `exchange`, and went to so many queues.
    pub fn published(&mut self, exchange: &[u8], copies: usize) {
        self.tally[Measure::Published] += 1;
        self.tally[Measure::Routed] += copies as u64;
        match self.exchanges.get_mut(exchange) {
            Some((published, routed)) => (*published, *routed) = (*published + 1, *routed + copies as u64),
            None => _ = self.exchanges.insert(name_as_key(exchange), (1, copies as u64)),
        }
    }

    /// Whether there is nothing to report.
    pub fn is_empty(&self) -> bool {
        self.tally == Counters::default()
    }

    /// Takes over all that `other` has counted.
    pub(super) fn take_from(&mut self, other: &mut Self) {
        self.tally += &mem::take(&mut other.tally);
        while let Some((exchange, (published, routed))) = other.exchanges.pop_first() {
            let sums = self.exchanges.entry(exchange).or_default();
            *sums = (sums.0 + published, sums.1 + routed);
        }
    }
}

/// A copy of an exchange's name, for a map that every publish looks into.
///
/// The default exchange's name is empty, and an empty vector points at no memory. With AVX-512, glibc's `memcmp` takes
/// many times longer over such a pointer, so this one always has memory.
pub(crate) fn name_as_key(name: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len().max(1));
    key.extend_from_slice(name);
    key
}
