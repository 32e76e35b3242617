//! One node's registry: who is connected, and the history of everything that is counted on this node.
//!
//! Invariants:
//! - Each entry of `counts` equals the number of connections, channels and consumers in its scope.
//! - `by_name` has exactly the connections that are registered, and `by_queue` exactly their consumers.
//! - A virtual host's depths are the sums of the depths of its queues that this node leads.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{AddAssign, SubAssign};
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use warren_machine::catalog::Catalog;
use warren_machine::{ConsumerId, QueueId, Timestamp};

use super::history::{History, OBJECT_SLOTS_MAX, VHOST_SLOTS_MAX};
use super::registration::ConnectionEntry;
use super::{Activity, ChannelStatus, ConsumerProfile, Counters, Measure};

/// A number of connections, channels and consumers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientCounts {
    /// Connections.
    pub connections: usize,
    /// Open channels.
    pub channels: usize,
    /// Consumers of queues.
    pub consumers: usize,
}

impl ClientCounts {
    const NONE: Self = Self { connections: 0, channels: 0, consumers: 0 };
    const CONNECTION: Self = Self { connections: 1, ..Self::NONE };
    const CHANNEL: Self = Self { channels: 1, ..Self::NONE };
    const CONSUMER: Self = Self { consumers: 1, ..Self::NONE };
}

impl AddAssign for ClientCounts {
    fn add_assign(&mut self, other: Self) {
        self.connections += other.connections;
        self.channels += other.channels;
        self.consumers += other.consumers;
    }
}

impl SubAssign for ClientCounts {
    fn sub_assign(&mut self, other: Self) {
        self.connections -= other.connections;
        self.channels -= other.channels;
        self.consumers -= other.consumers;
    }
}

/// Whose connections are counted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CountScope {
    /// All connections.
    All,
    /// The connections to a virtual host.
    Vhost(String),
    /// The connections of a user.
    User(String),
}

#[derive(Default)]
pub(super) struct Registry {
    /// The number of the current slot of time.
    pub(super) slot: u32,
    /// By the id of their entry.
    pub(super) connections: BTreeMap<u64, Connection>,
    /// Each connection's name with its id. Names can repeat, since a proxy may report any addresses.
    by_name: BTreeSet<(String, u64)>,
    /// Each consumer's queue, with the id of its connection and its own id.
    by_queue: BTreeSet<(QueueId, u64, ConsumerId)>,
    pub(super) vhosts: BTreeMap<String, Vhost>,
    /// The queues that this node leads.
    pub(super) queues: HashMap<QueueId, Queue>,
    /// The counters of all clients since the node started.
    pub(super) totals: Counters,
    /// How many connections, channels and consumers have been opened since the node started.
    pub(super) opened: ClientCounts,
    /// What is open now. A scope with nothing open has no entry.
    counts: HashMap<CountScope, ClientCounts>,
}

pub(super) struct Connection {
    pub(super) entry: Arc<ConnectionEntry>,
    pub(super) since: Timestamp,
    pub(super) blocked: bool,
    pub(super) history: History,
    pub(super) channels: BTreeMap<u16, Channel>,
    pub(super) consumers: BTreeMap<ConsumerId, ConsumerProfile>,
}

#[derive(Default)]
pub(super) struct Channel {
    pub(super) status: ChannelStatus,
    pub(super) history: History,
}

#[derive(Default)]
pub(super) struct Vhost {
    pub(super) history: History,
    /// The exchanges that have been published to.
    pub(super) exchanges: BTreeMap<String, History>,
}

pub(super) struct Queue {
    vhost: String,
    pub(super) history: History,
    activity: Option<u64>,
    /// When `activity` last changed.
    pub(super) active_at: Timestamp,
}

impl Registry {
    pub(super) fn client_counts(&self, scope: &CountScope) -> ClientCounts {
        self.counts.get(scope).copied().unwrap_or_default()
    }

    /// The connections of this name: nearly always one, or none.
    pub(super) fn connections_named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Connection> + use<'a> {
        let named = self.by_name.range((name.to_owned(), 0)..=(name.to_owned(), u64::MAX));
        named.map(|(_, id)| &self.connections[id])
    }

    /// The connections that have a consumer of `queue`.
    pub(super) fn connections_consuming(&self, queue: QueueId) -> impl Iterator<Item = &Connection> {
        let consumers = self.by_queue.range((queue, 0, ConsumerId(0))..=(queue, u64::MAX, ConsumerId(u64::MAX)));
        consumers.map(|(_, connection, _)| connection).dedup().map(|id| &self.connections[id])
    }

    /// The consumers of `queue` on one connection.
    pub(super) fn consumers_of(&self, queue: QueueId, connection: u64) -> impl Iterator<Item = ConsumerId> {
        let ids = (queue, connection, ConsumerId(0))..=(queue, connection, ConsumerId(u64::MAX));
        self.by_queue.range(ids).map(|&(_, _, id)| id)
    }

    pub(super) fn open_connection(&mut self, entry: &Arc<ConnectionEntry>, since: Timestamp) {
        let connection = Connection {
            entry: entry.clone(),
            since,
            blocked: false,
            history: History::default(),
            channels: BTreeMap::new(),
            consumers: BTreeMap::new(),
        };
        self.connections.insert(entry.id, connection);
        self.by_name.insert((entry.name.clone(), entry.id));
        self.count_opened(entry, ClientCounts::CONNECTION);
    }

    pub(super) fn close_connection(&mut self, entry: &ConnectionEntry) {
        self.apply_report(entry);
        let Some(Connection { channels, consumers, .. }) = self.connections.remove(&entry.id) else { return };
        self.by_name.remove(&(entry.name.clone(), entry.id));
        for (&id, consumer) in &consumers {
            self.by_queue.remove(&(consumer.queue, entry.id, id));
        }
        self.count_closed(entry, ClientCounts { connections: 1, channels: channels.len(), consumers: consumers.len() });
    }

    pub(super) fn open_channel(&mut self, entry: &ConnectionEntry, number: u16) {
        // A pending report on this number belongs to an earlier channel, and must not count for the new one.
        self.apply_report(entry);
        let Some(connection) = self.connections.get_mut(&entry.id) else { return };
        if connection.channels.insert(number, Channel::default()).is_none() {
            self.count_opened(entry, ClientCounts::CHANNEL);
        }
    }

    pub(super) fn close_channel(&mut self, entry: &ConnectionEntry, number: u16) {
        if self.connections.get_mut(&entry.id).and_then(|connection| connection.channels.remove(&number)).is_some() {
            self.count_closed(entry, ClientCounts::CHANNEL);
        }
    }

    pub(super) fn add_consumer(&mut self, entry: &ConnectionEntry, id: ConsumerId, consumer: ConsumerProfile) {
        let Some(connection) = self.connections.get_mut(&entry.id) else { return };
        let queue = consumer.queue;
        match connection.consumers.insert(id, consumer) {
            Some(replaced) => {
                self.by_queue.remove(&(replaced.queue, entry.id, id));
            }
            None => self.count_opened(entry, ClientCounts::CONSUMER),
        }
        self.by_queue.insert((queue, entry.id, id));
    }

    pub(super) fn remove_consumer(&mut self, entry: &ConnectionEntry, id: ConsumerId) -> Option<ConsumerProfile> {
        let consumer = self.connections.get_mut(&entry.id)?.consumers.remove(&id)?;
        self.by_queue.remove(&(consumer.queue, entry.id, id));
        self.count_closed(entry, ClientCounts::CONSUMER);
        Some(consumer)
    }

    /// Applies a connection's pending report, if it has one. The counts go to the virtual host even if their channel
    /// has closed.
    pub(super) fn apply_report(&mut self, entry: &ConnectionEntry) {
        let Some(report) = entry.take_report() else { return };
        let mut all = Activity { tally: report.bytes, ..Activity::default() };
        let mut connection = self.connections.get_mut(&entry.id);
        if let Some(connection) = &mut connection {
            connection.history.add(self.slot, &report.bytes);
            connection.blocked = report.blocked.unwrap_or(connection.blocked);
        }
        for (number, reported) in report.channels {
            let (mut activity, status) = *reported;
            if let Some(channel) = connection.as_mut().and_then(|connection| connection.channels.get_mut(&number)) {
                channel.history.add(self.slot, &activity.tally);
                channel.status = status;
            }
            all.take_from(&mut activity);
        }
        self.add_activity(&entry.profile.vhost, all);
    }

    pub(super) fn add_activity(&mut self, vhost: &str, Activity { tally, exchanges }: Activity) {
        self.totals += &tally;
        let vhost = self.vhosts.entry(vhost.to_owned()).or_default();
        vhost.history.add(self.slot, &tally);
        for (name, (published, routed)) in exchanges {
            let exchange = vhost.exchanges.entry(String::from_utf8_lossy(&name).into_owned()).or_default();
            exchange.add(self.slot, &Counters::of([(Measure::Published, published), (Measure::Routed, routed)]));
        }
    }

    /// Records the current counters of a queue that this node leads. If the queue is new to the registry, its history
    /// starts at `first`.
    pub(super) fn update_queue(&mut self, id: QueueId, vhost: &str, first: &Counters, now: &Counters) {
        let before = self.depths(id);
        let new = || Queue {
            vhost: vhost.to_owned(),
            history: History::starting_at(first),
            activity: None,
            active_at: Timestamp(0),
        };
        self.queues.entry(id).or_insert_with(new).history.set_all(self.slot, now);
        if before != self.depths(id) {
            let sums = &mut self.vhosts.entry(vhost.to_owned()).or_default().history;
            replace_in_sums(sums, self.slot, &before, now);
        }
    }

    /// Notes the time, if a queue's count of `activity` is new.
    pub(super) fn note_activity(&mut self, id: QueueId, activity: u64, now: Timestamp) {
        if let Some(queue) = self.queues.get_mut(&id)
            && queue.activity.replace(activity) != Some(activity)
        {
            queue.active_at = now;
        }
    }

    /// Forgets a queue that this node no longer leads.
    pub(super) fn remove_queue(&mut self, id: QueueId) {
        let before = self.depths(id);
        if let Some(vhost) = self.queues.remove(&id).and_then(|queue| self.vhosts.get_mut(&queue.vhost)) {
            replace_in_sums(&mut vhost.history, self.slot, &before, &Counters::default());
        }
    }

    /// Drops the histories of deleted virtual hosts and exchanges.
    pub(super) fn forget_deleted(&mut self, catalog: &Catalog) {
        self.vhosts.retain(|name, Vhost { history, exchanges }| {
            let vhost = catalog.vhost(name);
            exchanges.retain(|name, _| vhost.as_ref().is_ok_and(|vhost| vhost.exchange(name).is_ok()));
            vhost.is_ok() || Measure::DEPTHS.into_iter().any(|depth| history.value(depth) > 0)
        });
    }

    /// Drops samples that are too old. This visits every object.
    pub(super) fn forget_old_samples(&mut self) {
        let forget = |history: &mut History| history.forget_before(self.slot.saturating_sub(OBJECT_SLOTS_MAX));
        self.queues.values_mut().for_each(|queue| forget(&mut queue.history));
        for connection in self.connections.values_mut() {
            forget(&mut connection.history);
            connection.channels.values_mut().for_each(|channel| forget(&mut channel.history));
        }
        for vhost in self.vhosts.values_mut() {
            vhost.history.forget_before(self.slot.saturating_sub(VHOST_SLOTS_MAX));
            vhost.exchanges.values_mut().for_each(forget);
        }
    }

    fn depths(&self, id: QueueId) -> Counters {
        let of = |queue: &Queue| Counters::of(Measure::DEPTHS.map(|depth| (depth, queue.history.value(depth))));
        self.queues.get(&id).map(of).unwrap_or_default()
    }

    fn count_opened(&mut self, entry: &ConnectionEntry, more: ClientCounts) {
        self.opened += more;
        for scope in scopes_of(entry) {
            *self.counts.entry(scope).or_default() += more;
        }
    }

    fn count_closed(&mut self, entry: &ConnectionEntry, fewer: ClientCounts) {
        for scope in scopes_of(entry) {
            let client_counts = self.counts.get_mut(&scope).expect("only what was opened is closed");
            *client_counts -= fewer;
            if *client_counts == ClientCounts::NONE {
                self.counts.remove(&scope);
            }
        }
    }
}

fn scopes_of(entry: &ConnectionEntry) -> [CountScope; 3] {
    [CountScope::All, CountScope::Vhost(entry.profile.vhost.clone()), CountScope::User(entry.profile.user.clone())]
}

/// Replaces one queue's part in its virtual host's sums of depths.
fn replace_in_sums(sums: &mut History, slot: u32, before: &Counters, after: &Counters) {
    for depth in Measure::DEPTHS {
        sums.set(slot, depth, sums.value(depth) + after[depth] - before[depth]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::tests::connect;

    #[test]
    fn counts_follow_the_connections_and_leave_nothing_behind() {
        let mut registry = Registry::default();
        let ann = connect(&mut registry, 1, "ann", "/");
        let bob = connect(&mut registry, 2, "bob", "/");
        for (entry, number) in [(&ann, 1), (&ann, 2), (&bob, 1)] {
            registry.open_channel(entry, number);
        }
        registry.close_channel(&ann, 2);
        registry.close_channel(&ann, 2);
        assert_eq!(
            registry.client_counts(&CountScope::Vhost("/".into())),
            ClientCounts { connections: 2, channels: 2, consumers: 0 }
        );
        assert_eq!(
            registry.client_counts(&CountScope::User("ann".into())),
            ClientCounts { connections: 1, channels: 1, consumers: 0 }
        );
        for entry in [&ann, &bob, &bob] {
            registry.close_connection(entry);
            registry.open_channel(entry, 3);
        }
        assert!(registry.counts.is_empty() && registry.by_name.is_empty());
        assert_eq!(registry.opened, ClientCounts { connections: 2, channels: 3, consumers: 0 });
    }

    #[test]
    fn a_virtual_hosts_depth_is_that_of_the_queues_led_here() {
        let mut registry = Registry::default();
        let ready = |messages| Counters::of([(Measure::Ready, messages)]);
        let depth = |registry: &Registry| registry.vhosts["/"].history.value(Measure::Ready);
        registry.update_queue(QueueId(1), "/", &ready(0), &ready(3));
        registry.update_queue(QueueId(2), "/", &ready(10), &ready(10));
        assert_eq!(depth(&registry), 13);
        registry.update_queue(QueueId(1), "/", &ready(3), &ready(1));
        registry.remove_queue(QueueId(9));
        assert_eq!(depth(&registry), 11);
        registry.forget_deleted(&Catalog::from_records([]));
        registry.remove_queue(QueueId(2));
        assert_eq!(depth(&registry), 1);
    }
}
