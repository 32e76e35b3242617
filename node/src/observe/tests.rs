//! Tests of looking up clients in a registry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use warren_machine::{ConsumerId, NodeId, QueueId, Timestamp};

use super::clients::{ListClients, ListKind};
use super::history::Moment;
use super::registration::ConnectionEntry;
use super::registry::Registry;
use super::{ClientFilter, ConnectionState, ConsumerProfile, Profile, SLOT, Sampling};

pub(super) fn profile(user: &str, vhost: &str) -> Profile {
    let address = "127.0.0.1:1".parse().unwrap();
    Profile {
        user: user.to_owned(),
        vhost: vhost.to_owned(),
        protocol: String::new(),
        peer: address,
        local: address,
        tls: None,
        mechanism: String::new(),
        client_properties: BTreeMap::new(),
        heartbeat: Duration::ZERO,
        frame_max: 0,
        channel_max: 0,
    }
}

/// Registers a connection whose name is its id.
pub(super) fn connect(registry: &mut Registry, id: u64, user: &str, vhost: &str) -> Arc<ConnectionEntry> {
    let entry = Arc::new(ConnectionEntry::new(id, id.to_string(), profile(user, vhost)));
    registry.open_connection(&entry, Timestamp(0));
    entry
}

fn consume(registry: &mut Registry, entry: &ConnectionEntry, id: u64, channel: u16, queue: u64) {
    let consumer = ConsumerProfile {
        channel,
        tag: id.to_string(),
        queue: QueueId(queue),
        prefetch: None,
        exclusive: false,
        arguments: BTreeMap::new(),
    };
    registry.add_consumer(entry, ConsumerId(id), consumer);
}

/// Connection `n` has the channels 1 and 2. On those, the consumers `2n` and `2n + 1` take from the queue `n / 2`.
fn registry_of(connections: u64) -> Registry {
    let mut registry = Registry::default();
    for id in 0..connections {
        let entry = connect(&mut registry, id, "ann", "/");
        for channel in [1, 2] {
            registry.open_channel(&entry, channel);
            consume(&mut registry, &entry, 2 * id + u64::from(channel) - 1, channel, id / 2);
        }
    }
    registry
}

fn list(registry: &mut Registry, kind: ListKind, filter: &ClientFilter) -> Vec<ConnectionState> {
    let now = Moment { slot: 0, elapsed: SLOT };
    ListClients(kind, filter.clone(), Sampling::default()).answer(registry, NodeId(1), "n1", now)
}

fn consumer_tags(registry: &mut Registry, filter: &ClientFilter) -> Vec<String> {
    let consumers = list(registry, ListKind::Consumers, filter).into_iter().flat_map(|state| state.consumers);
    consumers.map(|consumer| consumer.profile.tag).collect()
}

#[test]
fn a_lookup_visits_the_same_connections_however_many_there_are() {
    let connection = ClientFilter { connection: Some("7".into()), ..ClientFilter::default() };
    let channel = ClientFilter { channel: Some(2), ..connection.clone() };
    let queue = ClientFilter { queue: Some(QueueId(3)), ..ClientFilter::default() };
    for connections in [10, 10_000] {
        let mut registry = registry_of(connections);
        let visited = [&connection, &channel, &queue].map(|filter| filter.candidates(&registry).len());
        assert_eq!(visited, [1, 1, 2]);

        let found = list(&mut registry, ListKind::Connections, &connection);
        assert_eq!(found.iter().map(|state| &state.name).collect::<Vec<_>>(), ["7"]);
        let found = list(&mut registry, ListKind::Channels, &channel);
        assert_eq!(found[0].channels.iter().map(|it| (it.number, it.consumer_count)).collect::<Vec<_>>(), [(2, 1)]);
        assert_eq!(consumer_tags(&mut registry, &channel), ["15"]);
        assert_eq!(consumer_tags(&mut registry, &queue), ["12", "13", "14", "15"]);
    }
}

#[test]
fn a_lookup_finds_nothing_of_another_user_or_virtual_host() {
    let mut registry = registry_of(10);
    let by_name = ClientFilter { connection: Some("7".into()), user: Some("bob".into()), ..ClientFilter::default() };
    let by_queue = ClientFilter { queue: Some(QueueId(3)), vhost: Some("other".into()), ..ClientFilter::default() };
    for filter in [by_name, by_queue] {
        assert!(list(&mut registry, ListKind::Consumers, &filter).is_empty(), "{filter:?}");
    }
}

#[test]
fn the_indexes_forget_what_has_been_cancelled_replaced_or_closed() {
    let mut registry = registry_of(2);
    let queue = ClientFilter { queue: Some(QueueId(0)), ..ClientFilter::default() };
    let [first, second] = [0, 1].map(|id| registry.connections[&id].entry.clone());

    registry.remove_consumer(&first, ConsumerId(0));
    assert_eq!(consumer_tags(&mut registry, &queue), ["1", "2", "3"]);
    consume(&mut registry, &first, 1, 2, 9);
    assert_eq!(consumer_tags(&mut registry, &queue), ["2", "3"]);
    registry.close_connection(&second);
    assert!(queue.candidates(&registry).is_empty());
    assert_eq!(registry.connections_named("1").count(), 0);
}
