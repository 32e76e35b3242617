//! One round: fresh queues and clients, a fault with a look at every side of it, a flurry, and the verdict.

use std::time::Duration;

use futures_util::future::join_all;
use lapin::BasicProperties;
use tokio::time::{Instant, sleep, sleep_until};
use warren_cluster_tests::{Client, Load, eventually};

use crate::fault::{Fault, Kind, Plan};
use crate::site::{self, Queue, Site};
use crate::timeline::Timeline;
use crate::witness::{Held, Listener};

/// Longer than it takes to miss a node, and for a lease to run out.
const SHORT: Duration = Duration::from_millis(2500);
/// Longer than it takes to give up on a node.
const LONG: Duration = Duration::from_secs(14);

pub(crate) async fn play(site: &mut Site, plan: &Plan, timeline: &Timeline) {
    let nodes = site.nodes();
    let mut scene = Scene::set(nodes, plan.number).await;
    let loads = join_all(scene.busy.iter().enumerate().map(async |(leader, queue)| {
        // Over the rounds, each client takes every place beside its leader.
        let urls: Vec<_> = (0..nodes).map(|step| site::url((leader + plan.number + step) % nodes)).collect();
        Load::strolling(&queue.name, &urls).await
    }))
    .await;

    let harm = async {
        let span = timeline.span(&plan.fault);
        let held = scene.suffer(site, plan).await;
        drop(span);
        for (fault, lasting) in &plan.flurry {
            let _span = timeline.span(fault);
            site.inflict(fault).await;
            sleep(*lasting).await;
            site.lift(fault);
        }
        site.await_health().await;
        join_all(loads.iter().map(Load::progress)).await;
        held
    };
    for (node, held) in timeline.watch(&loads, Box::pin(harm)).await {
        held.expect_answer(plan.flurry.iter().any(|(fault, _)| fault.kind == Kind::Kill && !fault.runs(node))).await;
    }

    join_all(loads.into_iter().enumerate().map(async |(node, load)| {
        let history = load.finish_through(site::client(node).await).await;
        let verdict = if history.lost_connections == 0 { history.check_undisturbed() } else { history.check_roaming() };
        assert_eq!(verdict, Ok(()), "in {}", scene.busy[node].name);
    }))
    .await;
    scene.clear().await;
}

/// Each list has an item for each node. The node is the first leader of its queues.
struct Scene {
    clients: Vec<Client>,
    /// Under load.
    busy: Vec<Queue>,
    /// Used only once the fault has struck, so nobody has asked for a new leader by then.
    idle: Vec<Queue>,
    /// Each has a listener on the next node.
    quiet: Vec<Queue>,
    listeners: Vec<Listener>,
    owners: Vec<Listener>,
}

impl Scene {
    async fn set(nodes: usize, round: usize) -> Self {
        let clients = join_all((0..nodes).map(site::client)).await;
        let name = |role, node| format!("{role}-{round}-n{}", node + 1);
        let declare = |role| join_all((0..nodes).map(|node| Queue::declare(name(role, node), node, &clients[node])));
        let (busy, idle, quiet) = (declare("busy").await, declare("idle").await, declare("quiet").await);
        let listeners = join_all((0..nodes).map(|node| Listener::to(&quiet[node], (node + 1) % nodes))).await;
        let owners = join_all((0..nodes).map(|node| Listener::to_exclusive(name("exclusive", node), node))).await;
        Self { clients, busy, idle, quiet, listeners, owners }
    }

    /// Inflicts the fault, sees who is served while it lasts, and lifts it.
    async fn suffer(&mut self, site: &mut Site, Plan { fault, is_long, .. }: &Plan) -> Vec<(usize, Held)> {
        let mut stranded = Vec::new();
        for node in 0..site.nodes() {
            if let Some(queue) = self.idle.iter().find(|queue| fault.must_hold(node, &queue.replicas)) {
                stranded.push((node, queue, site::client(node).await));
            }
        }
        site.inflict(fault).await;
        let end = Instant::now() + if *is_long { LONG } else { SHORT };
        let mut held = Vec::new();
        for (node, queue, client) in stranded {
            held.push((node, Held::publish(queue, node, client).await));
        }

        self.expect_service(fault).await;
        self.expect_current_routing(fault).await;
        sleep_until(end).await;
        self.expect_word(fault, *is_long).await;
        for (_, publish) in &mut held {
            publish.expect_no_answer();
        }
        site.lift(fault);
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

    /// Each node that must be served makes a binding, and the next publishes by it at once.
    async fn expect_current_routing(&self, fault: &Fault) {
        let queue = self.idle.iter().max_by_key(|queue| self.served(queue, fault).len()).expect("there are queues");
        let served = self.served(queue, fault);
        join_all(served.iter().zip(served.iter().cycle().skip(1)).map(async |(&node, &next)| {
            let key = format!("{}-by-n{}", queue.name, node + 1);
            self.clients[node].bind(&queue.name, "amq.direct", &key).await;
            self.clients[next].send_with(("amq.direct", &key), 0, BasicProperties::default()).await;
        }))
        .await;
    }

    /// A consumer that must be served is. Any other, given time, is served or is told that it is not.
    async fn expect_word(&mut self, fault: &Fault, is_long: bool) {
        for (index, queue) in self.quiet.iter().enumerate() {
            let (served, node) = (self.served(queue, fault), self.listeners[index].node);
            let (listener, sender) = (&mut self.listeners[index], served.first().map(|&node| &self.clients[node]));
            match sender {
                Some(sender) if served.contains(&node) => {
                    assert!(listener.hears_from(sender).await, "the consumer of {} was dismissed", queue.name);
                }
                Some(sender) if is_long && fault.runs(node) => _ = listener.hears_from(sender).await,
                None if is_long && fault.must_hold(node, &queue.replicas) => listener.await_dismissal().await,
                _ => {}
            }
        }
    }

    /// With the faults over, every queue has a leader, delivers, and can be deleted.
    async fn clear(self) {
        let nodes = self.clients.len();
        for client in self.clients {
            let _ = client.close().await; // Its node may have been killed.
        }
        let clients = join_all((0..nodes).map(site::client)).await;
        for mut listener in self.listeners.into_iter().chain(self.owners) {
            listener.hears_from(&clients[(listener.node + 1) % nodes]).await;
            listener.leave().await;
        }
        join_all(clients.into_iter().enumerate().map(async |(node, client)| {
            let api = site::api(node);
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
