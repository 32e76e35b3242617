//! Connections, channels, queues and requests that come and go, on each node in turn. No name is used twice, so a leak
//! of anything that is kept by name adds up.

use futures_util::StreamExt;
use futures_util::future::join_all;
use lapin::BasicProperties;
use lapin::options::{
    BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, ExchangeDeleteOptions, QueueDeclareOptions,
};
use lapin::types::FieldTable;
use reqwest::Method;
use warren_cluster_tests::{Client, Cluster, Node, eventually, in_time};

use crate::ticker::Ticker;
use crate::traffic::{accept, declare, expect_empty};

const PAGES: [&str; 8] = [
    "/metrics",
    "/metrics/per-object",
    "/api/overview",
    "/api/nodes",
    "/api/queues",
    "/api/exchanges",
    "/api/connections",
    "/api/channels",
];
/// The prefix of the name of every short-lived queue, exchange and binding.
const SHORT_LIVED: &str = "passing";

/// Each connection gets one message through an exclusive queue. Half of them then close cleanly, and half break.
pub(crate) async fn connections(cluster: &Cluster, mut ticker: Ticker) {
    let publisher = cluster[0].client().await;
    while let Some(tick) = ticker.tick().await {
        let (client, relay) = in_turn(&cluster.nodes, tick).client_through_relay().await;
        let name = format!("{SHORT_LIVED}.exclusive.{tick}");
        client.try_declare(&name, QueueDeclareOptions::exclusive()).await.expect("an exclusive queue");
        client.bind(&name, "amq.topic", &name).await;
        let mut inbox = client.consume(&name, 1).await;
        publisher.send_with(("amq.topic", &name), tick, BasicProperties::default()).await;
        accept(&mut inbox, [tick]).await;
        if tick % 2 == 0 {
            client.close().await.expect("a clean close");
        } else {
            let failure = client.failure();
            drop(relay);
            failure.await;
        }
    }
    publisher.close().await.expect("a clean close");
}

/// On long-lived connections, each new channel consumes one message. Half of them cancel before they close.
pub(crate) async fn channels(cluster: &Cluster, mut ticker: Ticker) {
    let publisher = declare(cluster, 1, "visited", &[]).await;
    let clients = join_all(cluster.nodes.iter().map(Node::client)).await;
    while let Some(tick) = ticker.tick().await {
        publisher.send("visited", tick..tick + 1).await;
        let visit = async {
            let channel = in_turn(&clients, tick).connection().create_channel().await?;
            let options = BasicConsumeOptions::default();
            let arguments = FieldTable::default();
            let mut consumer = channel.basic_consume("visited".into(), "".into(), options, arguments).await?;
            let delivery = consumer.next().await.expect("the consumer goes on")?;
            assert!(delivery.data.starts_with(&tick.to_be_bytes()) && !delivery.redelivered, "{delivery:?} for {tick}");
            delivery.ack(BasicAckOptions::default()).await?;
            if tick % 2 == 0 {
                channel.basic_cancel(consumer.tag(), BasicCancelOptions::default()).await?;
            }
            channel.close(200, "done".into()).await
        };
        in_time("a channel's visit", visit).await.expect("a clean close");
    }
    close(clients).await;
    expect_empty(publisher, "visited").await;
}

/// On long-lived channels, a durable queue and an exchange are declared, used, and deleted with a message still queued.
pub(crate) async fn topology(cluster: &Cluster, mut ticker: Ticker) {
    let clients = join_all(cluster.nodes.iter().map(Node::client)).await;
    while let Some(tick) = ticker.tick().await {
        let [maker, publisher, consumer] = [0, 1, 2].map(|step| in_turn(&clients, tick + step));
        let name = format!("{SHORT_LIVED}.durable.{tick}");
        maker.declare(&name).await;
        let kind = in_turn(&["direct", "topic", "fanout", "headers"], tick);
        maker.declare_exchange(&name, kind, &[]).await;
        maker.bind(&name, &name, &name).await;
        let mut inbox = consumer.consume(&name, 1).await;
        publisher.send_with((&name, &name), tick, BasicProperties::default()).await;
        accept(&mut inbox, [tick]).await;

        publisher.send(&name, tick..tick + 2).await;
        let held = inbox.take(1).await;
        let deleted = maker.channel().exchange_delete(name.as_str().into(), ExchangeDeleteOptions::default());
        in_time("exchange.delete-ok", deleted).await.expect("the exchange is deleted");
        maker.delete(&name).await;
        assert!(in_time("a cancel", inbox.next()).await.is_none(), "{name} delivers beyond the prefetch");
        held[0].ack().await.expect("a stale ack is harmless");
    }
    close(clients).await;
}

/// Each request has a connection of its own.
pub(crate) async fn scrapes(cluster: &Cluster, mut ticker: Ticker) {
    while let Some(tick) = ticker.tick().await {
        let api = in_turn(&cluster.nodes, tick).api();
        let path = in_turn(&PAGES, tick);
        let request = api.anonymous(Method::GET, path).basic_auth("guest", Some("guest"));
        let scrape = async { request.send().await?.error_for_status()?.bytes().await };
        in_time(path, scrape).await.expect("a path");
    }
}

/// Checks that once all clients have gone, so has everything short-lived that they made.
pub(crate) async fn expect_nothing_left(cluster: &Cluster) {
    let api = cluster[0].api();
    for list in ["connections", "channels", "consumers"] {
        eventually(&format!("all {list} to go"), async || api.get(list).await.as_array().is_some_and(Vec::is_empty))
            .await;
    }
    for list in ["queues", "exchanges", "bindings"] {
        let is_clear = async || !api.get(list).await.to_string().contains(SHORT_LIVED);
        eventually(&format!("all passing {list} to go"), is_clear).await;
    }
}

fn in_turn<T>(items: &[T], tick: u64) -> &T {
    &items[usize::try_from(tick).expect("a bounded run") % items.len()]
}

async fn close(clients: Vec<Client>) {
    for client in clients {
        client.close().await.expect("a clean close");
    }
}
