//! One round: new queues and clients, the main fault with checks on every node, the quick faults, and the final checks.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use lapin::BasicProperties;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use warren_cluster_tests::{Client, Load, eventually};

use crate::clients::{HeldPublish, IdleConsumer};
use crate::cluster::{self, Cluster, Queue};
use crate::fault::{Fault, Plan};
use crate::timeline::Timeline;

/// Time for the chart to show the load before the fault.
const BEFORE_FAULT: Duration = Duration::from_millis(600);
/// Longer than it takes to notice a missing node, and for a lease to run out.
const SHORT: Duration = Duration::from_millis(2500);
/// Longer than it takes to time out a node.
const LONG: Duration = Duration::from_secs(14);
const DESCRIBE_AFTER: Duration = Duration::from_secs(20);

pub(crate) async fn run(cluster: &mut Cluster, plan: &Plan, timeline: &Timeline) {
    let nodes = cluster.nodes();
    let mut round = Round::set_up(nodes, plan.number).await;
    // Over the rounds, each client is at every distance from its leader. A publisher starts at step 0, a consumer at 1.
    let node_at = |leader, step| (leader + plan.number + step) % nodes;
    let loads = join_all(round.busy.iter().enumerate().map(async |(leader, queue)| {
        let urls: Vec<_> = (0..nodes).map(|step| cluster::url(node_at(leader, step))).collect();
        Load::roaming_at_low_rate(&queue.name, &urls).await
    }))
    .await;

    let faults = async {
        sleep(BEFORE_FAULT).await;
        let held = round.check_during_fault(cluster, plan, timeline).await;
        for (fault, duration) in &plan.quick_faults {
            cluster.inject(fault).await;
            let _span = timeline.span(fault);
            sleep(*duration).await;
            cluster.end(fault);
        }
        cluster.await_health().await;
        join_all(loads.iter().zip(&round.busy).map(|(load, queue)| expect_progress(load, queue))).await;
        held
    };
    for held in timeline.watch(plan, &loads, Box::pin(faults)).await {
        let was_killed = plan.kills(held.node);
        held.expect_answer(was_killed).await;
    }

    join_all(loads.into_iter().zip(&round.busy).enumerate().map(async |(leader, (load, queue))| {
        let history = load.finish_through(cluster::client(leader).await).await;
        let outcome = if history.lost_connections == 0 { history.check_undisturbed() } else { history.check_roaming() };
        assert_eq!(outcome, Ok(()), "in {}", queue.name);
        let had_cause = plan.kills(node_at(leader, 0)) || !plan.spares(node_at(leader, 1), &queue.replicas);
        assert!(
            had_cause || history.lost_connections == 0,
            "a client of {} was disconnected without cause",
            queue.name
        );
    }))
    .await;
    round.tear_down().await;
    cluster.await_health().await;
}

/// Waits for a load's progress. If that is slow, prints the queue's state, which the nodes' logs do not show.
async fn expect_progress(load: &Load, queue: &Queue) {
    let mut progress = pin!(load.progress());
    while timeout(DESCRIBE_AFTER, &mut progress).await.is_err() {
        let columns = "leader,messages_ready,messages_unacknowledged,consumer_details.channel_details.node";
        let shown = cluster::api(queue.replicas[0]).get(&format!("queues/%2F/{}?columns={columns}", queue.name)).await;
        println!("{} has had {} confirms and {} deliveries: {shown}", queue.name, load.confirmed(), load.delivered());
    }
}

/// The queues and clients of a round. Each list has an item for each node, which is the first leader of its queues.
struct Round {
    clients: Vec<Client>,
    /// Under load.
    busy: Vec<Queue>,
    /// Used only once the fault has begun, so nobody has asked for a new leader by then.
    idle: Vec<Queue>,
    /// Each has one of `consumers`, on the next node.
    quiet: Vec<Queue>,
    consumers: Vec<IdleConsumer>,
    /// Each consumes from an exclusive queue of its own.
    owners: Vec<IdleConsumer>,
}

impl Round {
    async fn set_up(nodes: usize, round: usize) -> Self {
        let clients = join_all((0..nodes).map(cluster::client)).await;
        let name = |role, node| format!("{role}-{round}-n{}", node + 1);
        let declare = |role| join_all((0..nodes).map(|node| Queue::declare(name(role, node), node, &clients[node])));
        let busy = declare("busy").await;
        let idle = declare("idle").await;
        let quiet = declare("quiet").await;
        let consumers = join_all((0..nodes).map(|node| IdleConsumer::to(&quiet[node], (node + 1) % nodes))).await;
        let owners = join_all((0..nodes).map(|node| IdleConsumer::to_exclusive(name("exclusive", node), node))).await;
        Self { clients, busy, idle, quiet, consumers, owners }
    }

    /// Injects the main fault, checks who is served while it lasts, and ends it. Returns the publishes that still wait.
    async fn check_during_fault(
        &mut self,
        cluster: &mut Cluster,
        plan: &Plan,
        timeline: &Timeline,
    ) -> Vec<HeldPublish> {
        let Plan { fault, is_long, .. } = plan;
        let routed = self.idle.iter().max_by_key(|queue| self.served(queue, fault).len()).expect("there are queues");
        // These clients connect now, since a node without a majority accepts no logins.
        let mut without_quorum = Vec::new();
        let mut outsiders = Vec::new();
        for node in 0..cluster.nodes() {
            if let Some(queue) = self.idle.iter().find(|queue| fault.must_hold(node, &queue.replicas)) {
                without_quorum.push((node, queue, cluster::client(node).await));
            }
            if !fault.kills(node) && !fault.must_serve(node, &routed.replicas) {
                outsiders.push((node, cluster::client(node).await));
            }
        }
        cluster.inject(fault).await;
        let _span = timeline.span(fault);
        let end = Instant::now() + if *is_long { LONG } else { SHORT };
        let mut held = Vec::new();
        for (node, queue, client) in without_quorum {
            held.push(HeldPublish::publish(("", &queue.name), node, client).await);
        }

        self.expect_service(fault).await;
        let late = self.expect_current_routing(fault, routed, outsiders).await;
        sleep_until(end).await;
        self.expect_consumers_hear(fault, *is_long).await;
        held.iter_mut().for_each(HeldPublish::expect_no_answer);
        cluster.end(fault);
        held.extend(late);
        held
    }

    fn served(&self, queue: &Queue, fault: &Fault) -> Vec<usize> {
        (0..self.clients.len()).filter(|&node| fault.must_serve(node, &queue.replicas)).collect()
    }

    /// Each node publishes to and gets from every queue that must serve it.
    async fn expect_service(&self, fault: &Fault) {
        join_all(self.clients.iter().enumerate().map(async |(node, client)| {
            for Queue { name, .. } in self.idle.iter().filter(|queue| fault.must_serve(node, &queue.replicas)) {
                client.send(name, 0..1).await;
                let got = client.try_get(name).await;
                assert!(matches!(got, Ok(true)), "a get from {name} on n{} gave {got:?}", node + 1);
            }
        }))
        .await;
    }

    /// Each node that must be served makes a binding, and the next publishes by it at once. So do the `outsiders`,
    /// whose nodes may not have heard of it, and must not answer before they have.
    async fn expect_current_routing(
        &self,
        fault: &Fault,
        queue: &Queue,
        outsiders: Vec<(usize, Client)>,
    ) -> Vec<HeldPublish> {
        let served = self.served(queue, fault);
        let keys = join_all(served.iter().zip(served.iter().cycle().skip(1)).map(async |(&node, &next)| {
            let key = format!("{}-by-n{}", queue.name, node + 1);
            self.clients[node].bind(&queue.name, "amq.direct", &key).await;
            self.clients[next].send_with(("amq.direct", &key), 0, BasicProperties::default()).await;
            key
        }))
        .await;
        let publishes = outsiders.into_iter().zip(keys.iter().cycle());
        join_all(publishes.map(|((node, client), key)| HeldPublish::publish(("amq.direct", key), node, client))).await
    }

    /// Checks that each consumer that must be served is. In a long fault, every other must be served or be cancelled.
    async fn expect_consumers_hear(&mut self, fault: &Fault, is_long: bool) {
        for (index, queue) in self.quiet.iter().enumerate() {
            let served = self.served(queue, fault);
            let node = self.consumers[index].node;
            let consumer = &mut self.consumers[index];
            let sender = served.first().map(|&node| &self.clients[node]);
            match sender {
                Some(sender) if served.contains(&node) => {
                    assert!(consumer.hears_from(sender).await, "the consumer of {} was cancelled", queue.name);
                }
                Some(sender) if is_long && fault.runs(node) => _ = consumer.hears_from(sender).await,
                None if is_long && fault.must_hold(node, &queue.replicas) => consumer.await_cancel().await,
                _ => {}
            }
        }
    }

    /// With the faults over, every queue has a leader, delivers, and can be deleted.
    async fn tear_down(self) {
        let nodes = self.clients.len();
        for client in self.clients {
            let _ = client.close().await; // Its node may have been killed.
        }
        let clients = join_all((0..nodes).map(cluster::client)).await;
        for mut consumer in self.consumers.into_iter().chain(self.owners) {
            consumer.hears_from(&clients[(consumer.node + 1) % nodes]).await;
            consumer.leave().await;
        }
        join_all(clients.into_iter().enumerate().map(async |(node, client)| {
            let api = cluster::api(node);
            for Queue { name, .. } in [&self.busy[node], &self.idle[node], &self.quiet[node]] {
                let path = format!("queues/%2F/{name}");
                eventually(&format!("a leader of {name}"), async || api.get(&path).await["leader"].is_string()).await;
                client.send(name, 0..1).await;
                assert!(client.try_get(name).await.expect("an answer"), "{name} does not deliver");
                client.delete(name).await;
            }
            client.close().await.expect("a clean close");
        }))
        .await;
    }
}
