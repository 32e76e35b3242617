//! The RPCs that list, count and close the connections, channels and consumers of the whole cluster.

use std::collections::BTreeMap;
use std::future;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_machine::{ConsumerId, NodeId, QueueId, Timestamp};
use warren_replication::{Rpc, RpcAnswers};

use super::history::Moment;
use super::registration::ConnectionEntry;
use super::registry::{Channel, Connection, Registry};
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
    /// The connections that have to be examined. If the filter names a connection or a queue, an index gives them.
    pub(super) fn candidates<'a>(&self, registry: &'a Registry) -> Vec<&'a Connection> {
        match (&self.connection, self.queue) {
            (Some(name), _) => registry.connections_named(name).collect(),
            (None, Some(queue)) => registry.connections_consuming(queue).collect(),
            (None, None) => registry.connections.values().collect(),
        }
    }

    /// The entries of the connections that match.
    fn select(&self, registry: &Registry) -> Vec<Arc<ConnectionEntry>> {
        let fits = |wanted: &Option<String>, found: &str| wanted.as_deref().is_none_or(|wanted| wanted == found);
        let entries = self.candidates(registry).into_iter().map(|connection| &connection.entry);
        let matching =
            entries.filter(|entry| fits(&self.vhost, &entry.profile.vhost) && fits(&self.user, &entry.profile.user));
        matching.cloned().collect()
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
pub(super) enum ListKind {
    Connections,
    Channels,
    Consumers,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ListClients(pub(super) ListKind, pub(super) ClientFilter, pub(super) Sampling);

impl Rpc for ListClients {
    const TOPIC: &'static str = "clients";
    type Answer = Vec<ConnectionState>;
}

impl ListClients {
    /// Answers from the registry of the node with this id and name. Only the pending reports of the selected
    /// connections are applied, so a lookup costs nothing for the other connections.
    pub(super) fn answer(
        &self,
        registry: &mut Registry,
        node: NodeId,
        node_name: &str,
        now: Moment,
    ) -> Vec<ConnectionState> {
        let Self(kind, filter, sampling) = self;
        let mut states = Vec::new();
        for entry in filter.select(registry) {
            registry.apply_report(&entry);
            let connection = &registry.connections[&entry.id];
            let mut channels = Vec::new();
            let mut consumers = Vec::new();
            match kind {
                ListKind::Connections => {}
                ListKind::Channels => channels = self.channels_of(connection, now),
                ListKind::Consumers => consumers = self.consumers_of(connection, registry, node),
            }
            if *kind != ListKind::Connections && channels.is_empty() && consumers.is_empty() {
                continue;
            }
            states.push(ConnectionState {
                name: entry.name.clone(),
                node: node_name.to_owned(),
                profile: entry.profile.clone(),
                since: connection.since,
                blocked: connection.blocked,
                trends: connection.history.read(now, sampling),
                channel_count: connection.channels.len(),
                channels,
                consumers,
            });
        }
        states
    }

    fn channels_of(&self, connection: &Connection, now: Moment) -> Vec<ChannelState> {
        let Self(_, filter, sampling) = self;
        let mut consumer_counts = BTreeMap::new();
        for consumer in connection.consumers.values() {
            *consumer_counts.entry(consumer.channel).or_default() += 1;
        }
        let numbers = filter.channel.map_or(0..=u16::MAX, |number| number..=number);
        let describe = |(&number, channel): (&u16, &Channel)| ChannelState {
            number,
            status: channel.status,
            consumer_count: consumer_counts.get(&number).copied().unwrap_or_default(),
            trends: channel.history.read(now, sampling),
        };
        connection.channels.range(numbers).map(describe).collect()
    }

    fn consumers_of(&self, connection: &Connection, registry: &Registry, node: NodeId) -> Vec<ConsumerState> {
        let Self(_, filter, _) = self;
        let ids: Vec<_> = match filter.queue {
            Some(queue) => registry.consumers_of(queue, connection.entry.id).collect(),
            None => connection.consumers.keys().copied().collect(),
        };
        let mut states = Vec::new();
        for id in ids {
            let profile = &connection.consumers[&id];
            if filter.channel.is_none_or(|number| number == profile.channel) {
                states.push(ConsumerState { id: (node, id), profile: profile.clone() });
            }
        }
        states
    }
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
        let entries = filter.select(&self.registry());
        for entry in &entries {
            entry.send_command(command.clone());
        }
        entries.len()
    }

    pub(super) fn serve_client_rpcs(&self) {
        self.answer(|observer, request: ListClients| {
            let mut registry = observer.registry();
            let now = observer.now(&registry);
            request.answer(&mut registry, observer.0.cluster.origin().node, observer.node_name(), now)
        });
        self.answer(|observer, CloseConnections(filter, reason)| {
            observer.command_local(&filter, &ConnectionCommand::Close(reason))
        });
        let observer = self.clone();
        self.0.cluster.answer(move |CountClients(scope)| future::ready(observer.local_client_counts(&scope)));
    }

    async fn list(&self, request: ListClients) -> RpcAnswers<Vec<ConnectionState>> {
        self.0.cluster.ask_all(&request).await.map(|answers| answers.into_iter().flat_map(|(_, list)| list).collect())
    }
}
