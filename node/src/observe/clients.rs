//! Questions about the connections, channels and consumers of the whole cluster.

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

/// Which connections are meant: those that match all that is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    /// Their virtual host.
    pub vhost: Option<String>,
    /// Their user.
    pub user: Option<String>,
    /// The name of one.
    pub connection: Option<String>,
    /// Of their channels and consumers, only this channel's.
    pub channel: Option<u16>,
    /// Of their consumers, only this queue's.
    pub queue: Option<QueueId>,
}

impl Scope {
    fn connections<'a>(&self, registry: &'a Registry) -> impl Iterator<Item = &'a Connection> {
        let fits = |wanted: &Option<String>, found: &str| wanted.as_deref().is_none_or(|wanted| wanted == found);
        registry.connections.values().filter(move |Connection { line, .. }| {
            fits(&self.vhost, &line.profile.vhost)
                && fits(&self.user, &line.profile.user)
                && fits(&self.connection, &line.name)
        })
    }

    fn has_channel(&self, number: u16) -> bool {
        self.channel.is_none_or(|wanted| wanted == number)
    }
}

/// A connection, with as much of its channels and consumers as was asked for.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConnectionState {
    /// What operators know it by.
    pub name: String,
    /// The name of its node.
    pub node: String,
    /// What it began with.
    pub profile: Arc<Profile>,
    /// When it began.
    pub since: Timestamp,
    /// Whether an alarm holds up its publishes.
    pub blocked: bool,
    /// Of its bytes.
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
    /// Within its connection.
    pub number: u16,
    /// How it stands.
    pub status: ChannelStatus,
    /// How many consumers it has.
    pub consumer_count: usize,
    /// Of its messages.
    pub trends: Trends,
}

/// A consumer of a queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConsumerState {
    /// How its queue names it.
    pub id: (NodeId, ConsumerId),
    /// What it began with.
    pub profile: ConsumerProfile,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Subject {
    Connections,
    Channels,
    Consumers,
}

#[derive(Serialize, Deserialize)]
pub(super) struct List(Subject, Scope, Sampling);

impl Rpc for List {
    const TOPIC: &'static str = "clients";
    type Answer = Vec<ConnectionState>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct Count(CountScope);

impl Rpc for Count {
    const TOPIC: &'static str = "census";
    type Answer = ClientCounts;
}

#[derive(Serialize, Deserialize)]
pub(super) struct Close(Scope, String);

impl Rpc for Close {
    const TOPIC: &'static str = "close";
    type Answer = usize;
}

impl Observer {
    /// The connections in `scope`.
    pub async fn connections(&self, scope: Scope, sampling: Sampling) -> RpcAnswers<Vec<ConnectionState>> {
        self.list(List(Subject::Connections, scope, sampling)).await
    }

    /// The connections that have channels in `scope`, with those.
    pub async fn channels(&self, scope: Scope, sampling: Sampling) -> RpcAnswers<Vec<ConnectionState>> {
        self.list(List(Subject::Channels, scope, sampling)).await
    }

    /// The connections that have consumers in `scope`, with those.
    pub async fn consumers(&self, scope: Scope) -> RpcAnswers<Vec<ConnectionState>> {
        self.list(List(Subject::Consumers, scope, Sampling::default())).await
    }

    /// Counts on all nodes, without visiting any connection.
    pub async fn client_counts(&self, holder: CountScope) -> RpcAnswers<ClientCounts> {
        self.0.cluster.ask_all(&Count(holder)).await.map(|answers| {
            let mut sum = ClientCounts::default();
            for (_, client_counts) in answers {
                sum += client_counts;
            }
            sum
        })
    }

    /// Counts on the other nodes that answer.
    pub async fn remote_client_counts(&self, holder: CountScope) -> ClientCounts {
        let (here, mut sum) = (self.0.cluster.origin().node, ClientCounts::default());
        let answers = self.0.cluster.ask_all(&Count(holder)).await.found;
        answers.into_iter().filter(|&(node, _)| node != here).for_each(|(_, client_counts)| sum += client_counts);
        sum
    }

    /// Counts on this node.
    pub fn local_client_counts(&self, holder: &CountScope) -> ClientCounts {
        self.registry().client_counts(holder)
    }

    /// How many connections to this node an alarm holds up.
    pub fn local_blocked_count(&self) -> usize {
        self.current_books().connections.values().filter(|connection| connection.blocked).count()
    }

    /// Tells the connections in `scope` to close, on all nodes. Returns how many there were.
    pub async fn close(&self, scope: Scope, reason: String) -> RpcAnswers<usize> {
        let closed = self.0.cluster.ask_all(&Close(scope, reason)).await;
        closed.map(|answers| answers.into_iter().map(|(_, closed)| closed).sum())
    }

    /// Gives an order to the connections to this node that are in `scope`. Returns how many there were.
    pub fn command_local(&self, scope: &Scope, order: &ConnectionCommand) -> usize {
        let lines: Vec<_> = scope.connections(&self.registry()).map(|connection| connection.line.clone()).collect();
        for line in &lines {
            line.give(order.clone());
        }
        lines.len()
    }

    pub(super) fn answer_about_clients(&self) {
        self.answer(Self::list_here);
        self.answer(|observer, Close(scope, reason)| observer.command_local(&scope, &ConnectionCommand::Close(reason)));
        let observer = self.clone();
        self.0.cluster.answer(move |Count(holder)| future::ready(observer.local_client_counts(&holder)));
    }

    async fn list(&self, question: List) -> RpcAnswers<Vec<ConnectionState>> {
        self.0.cluster.ask_all(&question).await.map(|answers| answers.into_iter().flat_map(|(_, list)| list).collect())
    }

    fn list_here(&self, List(subject, scope, sampling): List) -> Vec<ConnectionState> {
        let node = self.0.cluster.origin().node;
        let registry = self.current_books();
        let now = self.now(&registry);
        let channels = |connection: &Connection| {
            let mut consumer_counts = BTreeMap::new();
            connection.consumers.values().for_each(|it| *consumer_counts.entry(it.channel).or_default() += 1);
            let channels = connection.channels.iter().filter(|&(&number, _)| scope.has_channel(number));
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
                |it: &ConsumerProfile| scope.has_channel(it.channel) && scope.queue.is_none_or(|id| id == it.queue);
            let consumers = connection.consumers.iter().filter(|(_, consumer)| fits(consumer));
            consumers.map(|(&id, profile)| ConsumerState { id: (node, id), profile: profile.clone() }).collect()
        };
        let describe = |connection: &Connection| {
            let channels = if subject == Subject::Channels { channels(connection) } else { Vec::new() };
            let consumers = if subject == Subject::Consumers { consumers(connection) } else { Vec::new() };
            (subject == Subject::Connections || !channels.is_empty() || !consumers.is_empty()).then(|| {
                ConnectionState {
                    name: connection.line.name.clone(),
                    node: self.node_name().to_owned(),
                    profile: connection.line.profile.clone(),
                    since: connection.since,
                    blocked: connection.blocked,
                    trends: connection.history.read(now, &sampling),
                    channel_count: connection.channels.len(),
                    channels,
                    consumers,
                }
            })
        };
        scope.connections(&registry).filter_map(describe).collect()
    }
}
