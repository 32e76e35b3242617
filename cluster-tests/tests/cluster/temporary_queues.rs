//! A client comes back at once, and asks for a temporary queue under the name that its last one had.

use lapin::Confirmation;
use lapin::options::{QueueBindOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use warren_cluster_tests::{Client, Cluster, Inbox, eventually, in_time, refusal};

pub(crate) const EXCHANGE: &str = "amq.direct";

/// The name and the options of each kind of temporary queue.
pub(crate) fn kinds() -> [(&'static str, QueueDeclareOptions); 2] {
    let auto_delete = QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::default() };
    [("exclusive", QueueDeclareOptions::exclusive()), ("auto-delete", auto_delete)]
}

/// Declares a queue, binds it by its name, and consumes from it.
pub(crate) async fn listen(client: &Client, (queue, options): (&str, QueueDeclareOptions)) -> lapin::Result<Inbox> {
    client.try_declare(queue, options).await?;
    let options = QueueBindOptions::default();
    let arguments = FieldTable::default();
    client.channel().queue_bind(queue.into(), EXCHANGE.into(), queue.into(), options, arguments).await?;
    client.try_consume(queue, 0).await
}

/// Publishes through the binding on each node, and expects each message.
pub(crate) async fn expect_routed(cluster: &Cluster, queue: &str, inbox: &mut Inbox) {
    for (number, node) in (0..).zip(&cluster.nodes) {
        let publisher = node.client().await;
        let confirm = publisher.publish(EXCHANGE, queue, number).await.unwrap();
        assert_eq!(in_time("a confirm", confirm).await.unwrap(), Confirmation::Ack(None), "{queue}");
        let received = inbox.take_one().await;
        assert_eq!(received.number, number);
        received.ack().await.unwrap();
    }
}

#[tokio::test]
async fn the_clean_up_after_a_lost_connection_never_takes_the_queue_of_its_successor() {
    let cluster = Cluster::start().await;
    for kind @ (queue, _) in kinds() {
        let (mut old, mut relay) = cluster[0].client_through_relay().await;
        let mut _inbox = listen(&old, kind).await.unwrap();
        for node in cluster.nodes.iter().cycle().skip(1).take(9) {
            let mut next = Some(node.client_through_relay().await);
            drop(relay);
            let mut served = None;
            eventually("the name to be free", async || {
                let (client, relay) =
                    if let Some(ready) = next.take() { ready } else { node.client_through_relay().await };
                match listen(&client, kind).await {
                    Ok(inbox) => served = Some((client, relay, inbox)),
                    // The old queue is still locked, or has gone since it was found. Either way the client is told.
                    Err(error) => assert!([404, 405].contains(&refusal(&error).0), "{error}"),
                }
                served.is_some()
            })
            .await;
            let mut inbox;
            (old, relay, inbox) = served.unwrap();
            // Until the old consumer is cleaned up, it may share an auto-delete queue with the new one.
            let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
            let count = async || old.channel().queue_declare(queue.into(), passive, FieldTable::default()).await;
            eventually("the old consumer to go", async || count().await.unwrap().consumer_count() == 1).await;
            expect_routed(&cluster, queue, &mut inbox).await;
            // A synchronous method waits until the earlier acks are committed.
            old.depth(queue).await;
            _inbox = inbox;
        }
    }
}
