//! Dead letters and delayed messages move exactly once, and never early, whatever happens to either end.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use lapin::types::AMQPValue;
use serde_json::{Value, json};
use tokio::time::Instant;
use warren_cluster_tests::{Client, Cluster, Node, all, dead_letters_to, eventually, text, with_delay, with_ttl};

const WAIT_MS_MAX: u64 = 400;
const BATCH: usize = 20;
/// A stream publishes no further batch while this many messages are in flight.
const IN_FLIGHT_MAX: usize = 60;

fn room_for(messages: i32) -> [(&'static str, AMQPValue); 2] {
    [("x-max-length", messages.into()), ("x-overflow", text("reject-publish"))]
}

/// What makes a message leave its source.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Trigger {
    Expiry,
    Rejection,
    Delay,
}

/// Messages that keep moving from a source to a target. The clients are on a node that gets no fault.
struct Stream {
    trigger: Trigger,
    source: String,
    target: String,
    client: Client,
    /// The earliest time at which each message in flight may arrive.
    in_flight: RefCell<BTreeMap<u64, Instant>>,
    arrived: Cell<usize>,
    ending: Cell<bool>,
}

impl Stream {
    async fn declare(trigger: Trigger, [source_leader, target_leader, clients]: [&Node; 3], round: usize) -> Self {
        let [source, target] = ["from", "to"].map(|end| format!("{round}-{trigger:?}-{end}-{}", source_leader.name));
        target_leader.client().await.declare(&target).await;
        let declarer = source_leader.client().await;
        if trigger == Trigger::Delay {
            declarer.declare_delayed_exchange(&source).await;
            declarer.bind(&target, &source, "").await;
        } else {
            declarer.declare_with(&source, &dead_letters_to(&target)).await;
        }
        Self {
            trigger,
            source,
            target,
            client: clients.client().await,
            in_flight: RefCell::default(),
            arrived: Cell::new(0),
            ending: Cell::new(false),
        }
    }

    async fn run(&self) {
        tokio::select! {
            () = self.publish() => {}
            () = self.reject(), if self.trigger == Trigger::Rejection => {}
            () = self.receive() => {}
        }
    }

    /// The last message is sent once all others have arrived, so a duplicate of any would come before it.
    async fn publish(&self) {
        let mut number = 0;
        while !self.ending.get() {
            eventually("messages to arrive", async || self.in_flight.borrow().len() < IN_FLIGHT_MAX).await;
            join_all((number..number + BATCH as u64).map(|number| self.send(number))).await;
            number += BATCH as u64;
        }
        self.await_all_arrived().await;
        self.send(number).await;
        self.await_all_arrived().await;
    }

    async fn await_all_arrived(&self) {
        eventually("every message to arrive", async || self.in_flight.borrow().is_empty()).await;
    }

    async fn send(&self, number: u64) {
        let wait_ms = if self.trigger == Trigger::Rejection { 0 } else { 1 + number * 37 % WAIT_MS_MAX };
        self.in_flight.borrow_mut().insert(number, Instant::now() + Duration::from_millis(wait_ms));
        match self.trigger {
            Trigger::Expiry => self.client.send_with(("", &self.source), number, with_ttl(wait_ms)).await,
            Trigger::Delay => self.client.send_with((&self.source, ""), number, with_delay(wait_ms)).await,
            Trigger::Rejection => self.client.send(&self.source, number..number + 1).await,
        }
    }

    async fn reject(&self) {
        let mut inbox = self.client.consume(&self.source, 100).await;
        loop {
            inbox.take_one().await.reject().await.unwrap();
        }
    }

    async fn receive(&self) {
        let mut inbox = self.client.consume(&self.target, 100).await;
        loop {
            let received = inbox.take_one().await;
            let number = received.number;
            let due = self.in_flight.borrow_mut().remove(&received.number);
            let due = due.unwrap_or_else(|| panic!("message {number} has come to {} twice", self.target));
            assert!(Instant::now() >= due, "message {number} has come to {} early", self.target);
            self.arrived.set(self.arrived.get() + 1);
            received.ack().await.unwrap();
        }
    }
}

/// Waits until each stream has moved more messages than it can have had in flight.
async fn progress(streams: &[Stream]) {
    let goals: Vec<_> = streams.iter().map(|stream| stream.arrived.get() + IN_FLIGHT_MAX + 2 * BATCH).collect();
    eventually("progress", async || streams.iter().zip(&goals).all(|(it, &goal)| it.arrived.get() >= goal)).await;
}

/// Runs streams through a fault on a node that leads the sources of some, and the targets of the others.
async fn run_streams_through(fault: impl AsyncFn(&mut Node), end_fault: impl AsyncFn(&mut Node)) {
    let mut cluster = Cluster::start().await;
    for (victim, partner) in [(0, 1), (1, 0)] {
        let mut streams = Vec::new();
        for trigger in [Trigger::Expiry, Trigger::Rejection, Trigger::Delay] {
            for ends in [[victim, partner, 2], [partner, victim, 2]] {
                streams.push(Stream::declare(trigger, ends.map(|node| &cluster[node]), victim).await);
            }
        }
        tokio::join!(join_all(streams.iter().map(Stream::run)), async {
            progress(&streams).await;
            fault(&mut cluster[victim]).await;
            progress(&streams).await;
            end_fault(&mut cluster[victim]).await;
            progress(&streams).await;
            for stream in &streams {
                stream.ending.set(true);
            }
        });
    }
}

#[tokio::test]
async fn killing_the_leader_of_either_end_moves_each_message_once_and_never_early() {
    run_streams_through(async |node| node.kill().await, async |node| node.start().await).await;
}

#[tokio::test]
async fn freezing_the_leader_of_either_end_moves_each_message_once_and_never_early() {
    run_streams_through(async |node| node.freeze(), async |node| node.thaw()).await;
}

#[tokio::test]
async fn changing_the_members_and_leaders_of_both_ends_moves_each_message_once_and_never_early() {
    let cluster = Cluster::start().await;
    let api = cluster[2].api();
    let mut streams = Vec::new();
    for (trigger, ends) in [(Trigger::Expiry, [0, 1, 2]), (Trigger::Rejection, [1, 0, 2])] {
        streams.push(Stream::declare(trigger, ends.map(|node| &cluster[node]), 0).await);
    }
    tokio::join!(join_all(streams.iter().map(Stream::run)), async {
        progress(&streams).await;
        // To have three replicas, a group must grow onto the drained node too.
        for (size, drained) in [(1, None), (3, Some(0)), (2, Some(1))] {
            api.post("cluster/undrain", json!({ "nodes": ["n1", "n2"] })).await;
            if let Some(node) = drained {
                api.post("cluster/drain", json!({ "nodes": [cluster[node].name] })).await;
            }
            let definition = json!({ "target-group-size": size });
            api.put("policies/%2F/size", json!({ "pattern": "", "apply-to": "queues", "definition": definition }))
                .await;
            let has_moved = |status: &Value| {
                let nodes = status["nodes"].as_array().unwrap();
                let replicas: u64 = nodes.iter().map(|node| node["replicas"].as_u64().unwrap()).sum();
                replicas == 4 * size
                    && status["queues"]["moving"] == 0
                    && drained.is_none_or(|it| nodes[it]["leaders"] == 0)
            };
            cluster[2].await_status("the moves to end", has_moved).await;
        }
        progress(&streams).await;
        for stream in &streams {
            stream.ending.set(true);
        }
    });
}

async fn receive(client: &Client, queue: &str, count: usize) -> Vec<u64> {
    let mut inbox = client.consume(queue, 1).await;
    let mut numbers = Vec::new();
    for _ in 0..count {
        let received = inbox.take_one().await;
        received.ack().await.unwrap();
        numbers.push(received.number);
    }
    numbers
}

#[tokio::test]
async fn a_full_target_holds_up_no_other_and_gets_its_share_after_the_source_is_deleted() {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare_with("source", &[("x-dead-letter-exchange", text("amq.fanout")), ("x-message-ttl", 0.into())]).await;
    client.declare_with("narrow", &room_for(2)).await;
    client.declare("wide").await;
    for target in ["narrow", "wide"] {
        client.bind(target, "amq.fanout", "").await;
    }
    client.send("source", 0..50).await;
    assert_eq!(receive(&client, "wide", 50).await, all(0..50));
    client.delete("source").await;
    cluster[0].kill().await;
    assert_eq!(receive(&cluster[1].client().await, "narrow", 50).await, all(0..50));
}

#[tokio::test]
async fn a_dead_letter_waits_for_its_exchange_and_if_asked_for_its_binding_without_holding_up_others() {
    let cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    let strategy = ("x-dead-letter-strategy", text("at-least-once"));
    client.declare_with("early", &[("x-dead-letter-exchange", text("later")), ("x-message-ttl", 0.into())]).await;
    client
        .declare_with("safe", &[("x-dead-letter-exchange", text("amq.topic")), ("x-message-ttl", 0.into()), strategy])
        .await;
    client.bind("safe", "amq.fanout", "").await;
    for target in ["first", "second", "third"] {
        client.declare(target).await;
    }
    client.bind("first", "amq.topic", "bound").await;
    client.send_with(("amq.fanout", "unbound"), 1, with_ttl(0)).await;
    client.send_with(("amq.fanout", "bound"), 2, with_ttl(0)).await;
    assert_eq!(receive(&client, "first", 1).await, [2]);
    client.bind("second", "amq.topic", "unbound").await;
    assert_eq!(receive(&client, "second", 1).await, [1]);

    client.send("early", 3..6).await;
    client.bind("third", "amq.direct", "early").await;
    client.declare_exchange("later", "fanout", &[("alternate-exchange", text("amq.direct"))]).await;
    assert_eq!(receive(&client, "third", 3).await, all(3..6));
}

#[tokio::test]
async fn a_dead_letter_that_cycles_by_expiry_or_has_no_route_is_dropped_and_a_rejected_one_may_cycle() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let api = cluster[0].api();
    let passing = [("ping", "pong"), ("pong", "ping"), ("self", "self"), ("astray", "nowhere")];
    for (queue, next) in passing {
        client.declare_with(queue, &[&dead_letters_to(next)[..], &[("x-message-ttl", 0.into())]].concat()).await;
    }
    for (first, last) in [("ping", "pong"), ("self", "self"), ("astray", "astray")] {
        client.send(first, 0..3).await;
        eventually(&format!("{last} to drop and count the letters"), async || {
            let queue = api.get(&format!("queues/%2F/{last}")).await;
            queue["dead_letters_unroutable"] == 3 && queue["message_bytes_dlx"] == 0 && queue["messages"] == 0
        })
        .await;
    }

    client.declare_with("retry", &dead_letters_to("retry")).await;
    client.send("retry", 7..8).await;
    let mut inbox = client.consume("retry", 1).await;
    for _ in 0..3 {
        let received = inbox.take_one().await;
        assert_eq!(received.number, 7);
        received.reject().await.unwrap();
    }
}

#[tokio::test]
async fn deadlines_and_outboxes_outlast_the_loss_of_every_node() {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare_with("target", &room_for(1)).await;
    client.declare_with("source", &dead_letters_to("target")).await;
    client.declare_delayed_exchange("later").await;
    client.bind("target", "later", "").await;
    for number in 0..5 {
        client.send_with(("", "source"), number, with_ttl(0)).await;
    }
    let began = Instant::now();
    client.send_with(("", "source"), 5, with_ttl(3000)).await;
    client.send_with(("later", ""), 6, with_delay(3000)).await;
    cluster.kill_all().await;
    cluster.start_all().await;
    let mut numbers = receive(&cluster[2].client().await, "target", 7).await;
    numbers.sort_unstable();
    assert_eq!((numbers, began.elapsed() >= Duration::from_secs(3)), (all(0..7), true));
}
