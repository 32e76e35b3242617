//! One message to more idle queues than a node has room for.

use bytes::Bytes;
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::sync::mpsc;
use warren_machine::Table;
use warren_machine::catalog::{Command, DEFAULT_VHOST, Home, QueueDeclaration};
use warren_machine::queue::EnqueueOptions;

use super::{settings, start};
use crate::{Cluster, Event, Message, QueueHandle, Settings};

const QUEUES: usize = 480;
/// With this limit, a node has room for 256 loaded replicas.
const MEMORY_BYTES_MAX: u64 = 48 << 20;
/// Those 256, and the batch that was admitted last.
const LOADED_MAX: usize = 256 + 64;

async fn declare(cluster: &Cluster, count: usize) -> Vec<QueueHandle> {
    let declaration = |number| QueueDeclaration {
        vhost: DEFAULT_VHOST.into(),
        name: format!("q{number}"),
        durable: true,
        auto_delete: false,
        arguments: Table::new(),
        settings: Box::default(),
        home: Home::Replicated(vec![cluster.origin().node]),
    };
    for outcome in join_all((0..count).map(|number| cluster.change(Command::DeclareQueue(declaration(number))))).await {
        outcome.unwrap().unwrap();
    }
    cluster.last_known_catalog().queues().map(|record| cluster.queue(record)).collect()
}

#[tokio::test]
async fn a_wide_fan_out_stays_within_the_room_elects_each_leader_once_and_lets_another_client_pass() {
    let data = TempDir::new().unwrap();
    let cluster = start(Settings { memory_bytes_max: Some(MEMORY_BYTES_MAX), ..settings(&data) }).await;
    let queues = declare(&cluster, QUEUES).await;
    let elections_before = cluster.node_stats().elections;

    let (mailbox, mut events) = mpsc::unbounded_channel();
    let publish = move |queue: &QueueHandle, batch_id| {
        let message = Message { bytes: Bytes::from_static(b"x"), options: EnqueueOptions::default() };
        queue.publish(vec![message], queue.try_reserve(1).unwrap(), &mailbox, batch_id);
    };
    for queue in &queues {
        publish(queue, 0);
    }
    // Another client wants the very queue that is last in line.
    let last = queues[QUEUES - 1].clone();
    tokio::spawn(async move { publish(&last, 1) }).await.unwrap();

    let mut batch_ids = Vec::new();
    let mut loaded_peak = 0;
    while batch_ids.len() <= QUEUES {
        let Some(Event::Confirmed { batch_id, refused, queue_gone: false }) = events.recv().await else {
            panic!("only confirms are expected");
        };
        assert!(refused.is_empty());
        batch_ids.push(batch_id);
        loaded_peak = loaded_peak.max(cluster.replicas.running_count());
    }
    assert!(loaded_peak <= LOADED_MAX, "{loaded_peak} were loaded");
    assert_eq!(cluster.node_stats().elections - elections_before, QUEUES as u64);
    let place = batch_ids.iter().position(|&batch_id| batch_id == 1).unwrap();
    assert!(place <= LOADED_MAX, "the other client waited for {place} queues");
    assert_eq!(queues[0].inspect().await.unwrap().ready, 1);
    cluster.stop().await;
}
