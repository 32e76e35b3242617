//! What front ends report about their connections, channels and consumers.

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use warren_machine::{QueueId, Table};

use super::{Counters, Measure};
use crate::net;

/// The facts about a connection that never change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    /// Who logged in.
    pub user: String,
    /// The virtual host.
    pub vhost: String,
    /// The protocol with its version, such as `AMQP 0-9-1`.
    pub protocol: String,
    /// The client's end.
    pub peer: SocketAddr,
    /// The address that the client connected to.
    pub local: SocketAddr,
    /// `None` if the connection is not encrypted.
    pub tls: Option<Tls>,
    /// The SASL mechanism of the login.
    pub mechanism: String,
    /// What the client said about itself.
    pub client_properties: Table,
    /// The heartbeat interval, or zero if heartbeats are off.
    pub heartbeat: Duration,
    /// The largest frame, in bytes.
    pub frame_max: u32,
    /// How many channels the connection may have.
    pub channel_max: u16,
}

impl Profile {
    /// The connection's name in the API, where it must be unique across the cluster. `id` is unique on the node.
    pub(super) fn connection_name(&self, id: u64, node_name: &str) -> String {
        if self.local.port() == 0 {
            // The addresses of a private socket are placeholders, which repeat on every node.
            format!("private socket {id} -> {node_name}")
        } else {
            format!("{} -> {}", self.peer, self.local)
        }
    }
}

/// How a connection is encrypted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tls {
    /// Such as `tlsv1.3`.
    pub protocol: String,
    /// The cipher suite.
    pub cipher: String,
    /// The subject of the client's certificate, if it presented one.
    pub subject: Option<String>,
    /// That certificate's issuer.
    pub issuer: Option<String>,
    /// That certificate's validity period.
    pub validity: Option<String>,
}

impl From<net::Tls> for Tls {
    fn from(net::Tls { protocol, cipher, certificate }: net::Tls) -> Self {
        let validity = certificate.as_ref().map(|it| format!("{} - {}", it.not_before, it.not_after));
        let (subject, issuer) = certificate.map(|it| (it.subject, it.issuer)).unzip();
        Self { protocol: protocol.to_owned(), cipher, subject, issuer, validity }
    }
}

/// A channel's current modes and counts.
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
    /// Deliveries that the client has not settled.
    pub unacked: usize,
    /// Publishes that their queues have not confirmed.
    pub unconfirmed: usize,
    /// Publishes in its open transaction.
    pub uncommitted: usize,
    /// Acks and rejects in its open transaction.
    pub acks_uncommitted: usize,
}

/// The facts about a consumer that never change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerProfile {
    /// The number of its channel.
    pub channel: u16,
    /// The consumer tag.
    pub tag: String,
    /// The queue that it consumes from.
    pub queue: QueueId,
    /// The prefetch, or `None` in no-ack mode.
    pub prefetch: Option<u16>,
    /// Whether it must be the queue's only consumer.
    pub exclusive: bool,
    /// All of the consumer's arguments, including unknown ones.
    pub arguments: Table,
}

/// What a client has done since its last report. The client's task owns this value, so counting takes no lock.
#[derive(Debug, Default)]
pub struct Activity {
    /// The counts over all exchanges and queues.
    pub tally: Counters,
    /// The publishes to each exchange, and the copies that came of them.
    pub(super) exchanges: BTreeMap<Vec<u8>, (u64, u64)>,
}

impl Activity {
    /// Counts a message that was published to `exchange` and routed to `copies` queues.
    pub fn published(&mut self, exchange: &[u8], copies: usize) {
        self.tally[Measure::Published] += 1;
        self.tally[Measure::Routed] += copies as u64;
        match self.exchanges.get_mut(exchange) {
            Some((published, routed)) => {
                *published += 1;
                *routed += copies as u64;
            }
            None => {
                self.exchanges.insert(name_as_key(exchange), (1, copies as u64));
            }
        }
    }

    /// Whether there is nothing to report.
    pub fn is_empty(&self) -> bool {
        self.tally == Counters::default()
    }

    /// Adds the counts of `other` to these, and leaves `other` empty.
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
/// The default exchange's name is empty, and an empty vector has a dangling pointer. With AVX-512, glibc's `memcmp` is
/// many times slower on such a pointer, so this copy always allocates.
pub(crate) fn name_as_key(name: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len().max(1));
    key.extend_from_slice(name);
    key
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::tests::profile;

    #[test]
    fn the_first_private_connections_of_two_nodes_have_different_names() {
        let ends = |peer: &str, local: &str| Profile {
            peer: peer.parse().unwrap(),
            local: local.parse().unwrap(),
            ..profile("ann", "/")
        };
        let private = ends("0.0.0.0:1", "0.0.0.0:0");
        assert_eq!(private.connection_name(0, "n1"), "private socket 0 -> n1");
        assert_eq!(private.connection_name(0, "n2"), "private socket 0 -> n2");
        assert_eq!(ends("192.0.2.1:9", "192.0.2.2:5672").connection_name(0, "n1"), "192.0.2.1:9 -> 192.0.2.2:5672");
    }
}
