//! The RPCs that list, count and close the connections, channels and consumers of the whole cluster.

use std::collections::BTreeMap;
use std::future;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_machine::{ConsumerId, NodeId, QueueId, Timestamp};
use warren_replication::{Rpc, RpcAnswers};

use super::registry::{Connection, Registry};
use super::{
    ChannelStatus, ClientCounts, ConnectionCommand, ConsumerProfile, CountScope, Observer, Profile, Sampling, Trends,
};

/// Selects connections, and their channels and consumers. Every field that is set must match.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClientFilter {
    /// The connection's virtual host.
    pub vhost: Option<String>,
    /// The connection's user.
    pub user: Option<String>,
    /// The connection's name.
    pub connection: Option<String>,
    /// Of the channels and consumers, only those of the channel with this number.
    pub channel: Option<u16>,
    /// Only the consumers of this queue.
    pub queue: Option<QueueId>,
}

impl ClientFilter {
    fn connections<'a>(&self, registry: &'a Registry) -> impl Iterator<Item = &'a Connection> {
        let fits = |wanted: &Option<String>, found: &str| wanted.as_deref().is_none_or(|wanted| wanted == found);
        registry.connections.values().filter(move |Connection { entry, .. }| {
            fits(&self.vhost, &entry.profile.vhost)
                && fits(&self.user, &entry.profile.user)
                && fits(&self.connection, &entry.name)
        })
    }

    fn has_channel(&self, number: u16) -> bool {
        self.channel.is_none_or(|wanted| wanted == number)
    }
}

/// A connection, with its channels or its consumers if those were asked for.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConnectionState {
    /// Its name in the API and in logs.
    pub name: String,
    /// The name of its node.
    pub node: String,
    /// The facts that never change.
    pub profile: Arc<Profile>,
    /// When it was opened.
    pub since: Timestamp,
    /// Whether an alarm blocks its publishes.
    pub blocked: bool,
    /// Its bytes in and out.
    pub trends: Trends,
    /// How many channels it has.
    pub channel_count: usize,
    /// Empty unless asked for.
    pub channels: Vec<ChannelState>,
    /// Empty unless asked for.
    pub consumers: Vec<ConsumerState>,
}

/// An open channel.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChannelState {
    /// Its number within its connection.
    pub number: u16,
    /// Its modes and counts.
    pub status: ChannelStatus,
    /// How many consumers it has.
    pub consumer_count: usize,
    /// Its counts of messages.
    pub trends: Trends,
}

/// A consumer of a queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConsumerState {
    /// The id by which its queue knows it.
    pub id: (NodeId, ConsumerId),
    /// The facts that never change.
    pub profile: ConsumerProfile,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum ListKind {
    Connections,
    Channels,
    Consumers,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ListClients(ListKind, ClientFilter, Sampling);

impl Rpc for ListClients {
    const TOPIC: &'static str = "clients";
    type Answer = Vec<ConnectionState>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct CountClients(CountScope);

impl Rpc for CountClients {
    const TOPIC: &'static str = "census";
    type Answer = ClientCounts;
}

#[derive(Serialize, Deserialize)]
pub(super) struct CloseConnections(ClientFilter, String);

impl Rpc for CloseConnections {
    const TOPIC: &'static str = "close";
    type Answer = usize;
}

impl Observer {
    /// The connections that match `filter`.
    pub async fn connections(&self, filter: ClientFilter, sampling: Sampling) -> RpcAnswers<Vec<ConnectionState>> {
        self.list(ListClients(ListKind::Connections, filter, sampling)).await
    }

    /// The channels that match `filter`, grouped by connection.
    pub async fn channels(&self, filter: ClientFilter, sampling: Sampling) -> RpcAnswers<Vec<ConnectionState>> {
        self.list(ListClients(ListKind::Channels, filter, sampling)).await
    }

    /// The consumers that match `filter`, grouped by connection.
    pub async fn consumers(&self, filter: ClientFilter) -> RpcAnswers<Vec<ConnectionState>> {
        self.list(ListClients(ListKind::Consumers, filter, Sampling::default())).await
    }

    /// The counts of all nodes, added up. No node visits any connection for this.
    pub async fn client_counts(&self, scope: CountScope) -> RpcAnswers<ClientCounts> {
        self.0.cluster.ask_all(&CountClients(scope)).await.map(|answers| {
            let mut sum = ClientCounts::default();
            for (_, client_counts) in answers {
                sum += client_counts;
            }
            sum
        })
    }

    /// The counts of the other nodes that answer, added up.
    pub async fn remote_client_counts(&self, scope: CountScope) -> ClientCounts {
        let here = self.0.cluster.origin().node;
        let mut sum = ClientCounts::default();
        for (node, client_counts) in self.0.cluster.ask_all(&CountClients(scope)).await.found {
            if node != here {
                sum += client_counts;
            }
        }
        sum
    }

    /// The counts of this node.
    pub fn local_client_counts(&self, scope: &CountScope) -> ClientCounts {
        self.registry().client_counts(scope)
    }

    /// How many of this node's connections an alarm blocks.
    pub fn local_blocked_count(&self) -> usize {
        self.updated_registry().connections.values().filter(|connection| connection.blocked).count()
    }

    /// Tells the connections that match `filter` to close, on all nodes. Returns how many there were.
    pub async fn close(&self, filter: ClientFilter, reason: String) -> RpcAnswers<usize> {
        let closed = self.0.cluster.ask_all(&CloseConnections(filter, reason)).await;
        closed.map(|answers| answers.into_iter().map(|(_, closed)| closed).sum())
    }

    /// Sends a command to this node's connections that match `filter`. Returns how many there were.
    pub fn command_local(&self, filter: &ClientFilter, command: &ConnectionCommand) -> usize {
        let entries: Vec<_> = filter.connections(&self.registry()).map(|connection| connection.entry.clone()).collect();
        for entry in &entries {
            entry.send_command(command.clone());
        }
        entries.len()
    }

    pub(super) fn serve_client_rpcs(&self) {
        self.answer(Self::list_local);
        self.answer(|observer, CloseConnections(filter, reason)| {
            observer.command_local(&filter, &ConnectionCommand::Close(reason))
        });
        let observer = self.clone();
        self.0.cluster.answer(move |CountClients(scope)| future::ready(observer.local_client_counts(&scope)));
    }

    async fn list(&self, request: ListClients) -> RpcAnswers<Vec<ConnectionState>> {
        self.0.cluster.ask_all(&request).await.map(|answers| answers.into_iter().flat_map(|(_, list)| list).collect())
    }

    fn list_local(&self, ListClients(kind, filter, sampling): ListClients) -> Vec<ConnectionState> {
        let node = self.0.cluster.origin().node;
        let registry = self.updated_registry();
        let now = self.now(&registry);
        let channels = |connection: &Connection| {
            let mut consumer_counts = BTreeMap::new();
            connection.consumers.values().for_each(|it| *consumer_counts.entry(it.channel).or_default() += 1);
            let channels = connection.channels.iter().filter(|&(&number, _)| filter.has_channel(number));
            let channels = channels.map(|(&number, channel)| ChannelState {
                number,
                status: channel.status,
                consumer_count: consumer_counts.get(&number).copied().unwrap_or_default(),
                trends: channel.history.read(now, &sampling),
            });
            channels.collect()
        };
        let consumers = |connection: &Connection| {
            let fits =
                |it: &ConsumerProfile| filter.has_channel(it.channel) && filter.queue.is_none_or(|id| id == it.queue);
            let consumers = connection.consumers.iter().filter(|(_, consumer)| fits(consumer));
            consumers.map(|(&id, profile)| ConsumerState { id: (node, id), profile: profile.clone() }).collect()
        };
        let describe = |connection: &Connection| {
            let channels = if kind == ListKind::Channels { channels(connection) } else { Vec::new() };
            let consumers = if kind == ListKind::Consumers { consumers(connection) } else { Vec::new() };
            (kind == ListKind::Connections || !channels.is_empty() || !consumers.is_empty()).then(|| ConnectionState {
                name: connection.entry.name.clone(),
                node: self.node_name().to_owned(),
                profile: connection.entry.profile.clone(),
                since: connection.since,
                blocked: connection.blocked,
                trends: connection.history.read(now, &sampling),
                channel_count: connection.channels.len(),
                channels,
                consumers,
            })
        };
        filter.connections(&registry).filter_map(describe).collect()
    }
}
