//! A client whose node has failed reconnects to another at once, and asks for its exclusive queues and consumers again.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lapin::options::{BasicConsumeOptions, ExchangeDeclareOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Consumer, ExchangeKind};
use warren_cluster_tests::{Client, Cluster, in_time, refusal};

/// How long a silent node keeps its clients' exclusive rights, less the time that it may take to notice the silence.
const SILENCE_MIN: Duration = Duration::from_secs(9);

async fn consume_alone(client: &Client, queue: &str) -> lapin::Result<Consumer> {
    let options = BasicConsumeOptions { exclusive: true, ..BasicConsumeOptions::default() };
    let consuming = client.channel().basic_consume(queue.into(), "".into(), options, FieldTable::default());
    in_time("an answer to basic.consume", consuming).await
}

fn auto_delete() -> QueueDeclareOptions {
    QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::default() }
}

/// A client of the first node, with exclusive queues and exclusive consumers.
struct Owner {
    _client: Client,
    _consumers: Vec<Consumer>,
}

impl Owner {
    async fn start(cluster: &Cluster) -> Self {
        let client = cluster[0].client().await;
        for queue in ["declared", "consumed", "deleted"] {
            client.try_declare(queue, QueueDeclareOptions::exclusive()).await.unwrap();
        }
        cluster.declare_on(0, "led-by-the-owner").await;
        cluster.declare_on(2, "led-elsewhere").await;
        cluster.declare_on(2, "unused").await;
        client.try_declare("temporary", auto_delete()).await.unwrap();
        let mut consumers = Vec::new();
        for queue in ["led-by-the-owner", "led-elsewhere", "unused", "temporary"] {
            consumers.push(consume_alone(&client, queue).await.unwrap());
        }
        Self { _client: client, _consumers: consumers }
    }
}

/// A cluster with an [`Owner`], and clients of the second node: one for each request, since a refusal closes a channel.
async fn cluster_with_owner() -> (Cluster, Owner, Vec<Client>) {
    let cluster = Cluster::start().await;
    let owner = Owner::start(&cluster).await;
    let clients = join_all((0..7).map(|_| cluster[1].client())).await;
    (cluster, owner, clients)
}

/// Asks for all that the [`Owner`] has, at the same time. Returns the reply code of each request, or 200.
async fn ask_for_everything(clients: &[Client]) -> [u16; 7] {
    let if_unused = QueueDeleteOptions { if_unused: true, ..QueueDeleteOptions::default() };
    let answers = tokio::join!(
        async { clients[0].try_declare("declared", QueueDeclareOptions::exclusive()).await.map(drop) },
        async { consume_alone(&clients[1], "consumed").await.map(drop) },
        async { clients[2].channel().queue_delete("deleted".into(), QueueDeleteOptions::default()).await.map(drop) },
        async { consume_alone(&clients[3], "led-by-the-owner").await.map(drop) },
        async { clients[4].try_consume("led-elsewhere", 0).await.map(drop) },
        async { clients[5].channel().queue_delete("unused".into(), if_unused).await.map(drop) },
        async {
            clients[6].try_declare("temporary", auto_delete()).await?;
            consume_alone(&clients[6], "temporary").await.map(drop)
        },
    );
    <[_; 7]>::from(answers).map(|answer| answer.map_or_else(|error| refusal(&error).0, |()| 200))
}

const REFUSED: [u16; 7] = [405, 405, 405, 403, 403, 406, 403];
/// The exclusive queue that was to be consumed has ended with its owner.
const GRANTED: [u16; 7] = [200, 404, 200, 200, 200, 200, 200];

#[tokio::test]
async fn what_a_crashed_nodes_client_held_exclusively_is_granted_without_waiting_for_a_timeout() {
    let (mut cluster, _owner, clients) = cluster_with_owner().await;
    cluster[0].kill().await;
    let killed_at = Instant::now();
    assert_eq!(ask_for_everything(&clients).await, GRANTED);
    assert!(killed_at.elapsed() < SILENCE_MIN, "{:?}", killed_at.elapsed());
}

#[tokio::test]
async fn requests_that_meet_a_silent_owner_wait_until_it_times_out() {
    let (mut cluster, _owner, clients) = cluster_with_owner().await;
    cluster[0].freeze();
    let frozen_at = Instant::now();
    assert_eq!(ask_for_everything(&clients).await, GRANTED);
    assert!(frozen_at.elapsed() > SILENCE_MIN, "{:?}", frozen_at.elapsed());
}

#[tokio::test]
async fn requests_that_meet_a_silent_owner_are_refused_when_it_answers_again() {
    let (mut cluster, _owner, clients) = cluster_with_owner().await;
    cluster[0].freeze();
    let thaw = async {
        cluster[1].await_reachable_nodes(2).await;
        cluster[0].thaw();
    };
    let (answers, ()) = tokio::join!(ask_for_everything(&clients), thaw);
    assert_eq!(answers, REFUSED);
}

#[tokio::test]
async fn requests_that_meet_a_live_owner_are_refused_promptly_while_another_node_is_silent() {
    let (mut cluster, _owner, clients) = cluster_with_owner().await;
    cluster[2].freeze();
    let frozen_at = Instant::now();
    assert_eq!(ask_for_everything(&clients).await, REFUSED);
    assert!(frozen_at.elapsed() < SILENCE_MIN, "{:?}", frozen_at.elapsed());
}

#[tokio::test]
async fn a_crashed_nodes_single_active_consumer_is_promptly_replaced_and_its_deliveries_requeued() {
    let mut cluster = Cluster::start().await;
    let active = cluster[0].client().await;
    active.declare_with("jobs", &[("x-single-active-consumer", AMQPValue::Boolean(true))]).await;
    let mut active_inbox = active.consume("jobs", 0).await;
    let standby = cluster[1].client().await;
    let mut standby_inbox = standby.consume("jobs", 0).await;
    standby.send("jobs", 0..2).await;
    active_inbox.take(2).await;

    // The node is silent at first, so the others find its port closed only after they have dropped its link.
    cluster[0].freeze();
    let frozen_at = Instant::now();
    cluster[1].await_reachable_nodes(2).await;
    cluster[0].kill().await;

    let requeued = standby_inbox.take(2).await;
    assert!(frozen_at.elapsed() < SILENCE_MIN, "{:?}", frozen_at.elapsed());
    assert!(requeued.iter().map(|it| (it.number, it.redelivered)).eq([(0, true), (1, true)]));
}

#[tokio::test]
async fn an_auto_delete_exchange_that_is_declared_again_after_a_crash_can_be_bound() {
    async fn set_up(client: &Client) {
        let options = ExchangeDeclareOptions { auto_delete: true, ..ExchangeDeclareOptions::default() };
        let declared =
            client.channel().exchange_declare("news".into(), ExchangeKind::Fanout, options, FieldTable::default());
        in_time("exchange.declare-ok", declared).await.unwrap();
        client.try_declare("inbox", QueueDeclareOptions::exclusive()).await.unwrap();
        client.bind("inbox", "news", "").await;
    }
    let mut cluster = Cluster::start().await;
    let old = cluster[0].client().await;
    let new = cluster[1].client().await;
    set_up(&old).await;
    cluster[0].kill().await;
    set_up(&new).await;
    cluster[2].client().await.send_with(("news", ""), 7, lapin::BasicProperties::default()).await;
    assert_eq!(new.drain("inbox").await, [7]);
}
