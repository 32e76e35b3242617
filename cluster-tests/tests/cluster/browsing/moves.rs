//! Moves and replays lose no message and duplicate none, whatever happens to the source or the target.

use std::ops::Range;

use futures_util::future::join_all;
use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use reqwest::Method;
use serde_json::{Value, json};
use warren_cluster_tests::{Api, Client, Cluster, Node, all, dead_letters_to, eventually, with_ttl};

use super::{HOUR_MS, act, await_total, await_waiting, numbers, page, send};

async fn refusal(api: &Api, path: &str, body: Option<Value>) -> (u16, String) {
    let (status, answer) = api.call(if body.is_some() { Method::POST } else { Method::GET }, path, body).await;
    (status, answer["reason"].as_str().unwrap_or_default().to_owned())
}

#[tokio::test]
async fn a_replay_sends_each_dead_letter_back_to_its_queue_and_leaves_those_that_cannot_go() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let api = cluster[0].api();
    client.declare("dead").await;
    send(&client, ("", "dead"), 0..1, BasicProperties::default()).await;
    for (queue, numbers) in [("a", 1..3), ("b", 3..5), ("deleted", 5..6), ("secret", 6..7), ("a", 7..8)] {
        client.declare_with(queue, &dead_letters_to("dead")).await;
        send(&client, ("", queue), numbers.clone(), with_ttl(0).with_app_id("app".into())).await;
        await_total(&api, "dead", "ready", numbers.end).await;
    }
    client.delete("deleted").await;
    api.put("users/limited", json!({ "password": "limited", "tags": "management" })).await;
    api.put("permissions/%2F/limited", json!({ "configure": "", "write": "^(a|b|deleted)$", "read": "^dead$" })).await;
    let limited = api.as_user("limited", "limited");

    let dead_letter = page(&limited, "dead", "").await["items"][1].take();
    assert_eq!(
        [&dead_letter["died_in"], &dead_letter["properties"]["headers"]["x-death"][0]["reason"]],
        ["a", "expired"]
    );
    let chosen = act(&limited, "dead", "replay", json!({ "ids": [dead_letter["id"], dead_letter["id"], 9999] })).await;
    assert_eq!([&chosen["replayed"], &chosen["not_found"]], [1, 1]);
    let rest = json!({ "replayed": 4, "not_found": 0, "never_died": 1, "queue_missing": 1, "not_permitted": 1 });
    assert_eq!(act(&limited, "dead", "replay", json!({ "all": true })).await, rest);
    await_total(&api, "dead", "waiting", 0).await;
    let [a, b, dead] = [page(&api, "a", "").await, page(&api, "b", "").await, page(&api, "dead", "").await];
    assert_eq!([numbers(&a), numbers(&b), numbers(&dead)], [vec![1, 2, 7], vec![3, 4], vec![0, 5, 6]]);
    assert_eq!(
        [&a["items"][0]["properties"], &a["items"][0]["routing_key"]],
        [&dead_letter["properties"], &json!("a")]
    );

    let everything_to = |queue| Some(json!({ "destination": queue, "all": true }));
    for (path, body) in
        [("a/messages", None), ("a/messages/move", everything_to("b")), ("dead/messages/move", everything_to("secret"))]
    {
        assert_eq!(refusal(&limited, &format!("queues/%2F/{path}"), body).await.0, 401, "{path}");
    }
}

#[tokio::test]
async fn a_move_loses_nothing_if_a_queue_is_full_or_deleted_and_a_bad_request_changes_nothing() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let api = cluster[0].api();
    client.declare("q").await;
    client.try_declare("private", QueueDeclareOptions::exclusive()).await.unwrap();
    send(&client, ("", "q"), 0..6, BasicProperties::default()).await;
    let bad = [
        ("q/messages/move", Some(json!({ "destination": "absent", "all": true })), 404, "no queue 'absent'"),
        ("q/messages/move", Some(json!({ "destination": "q", "all": true })), 400, "to itself"),
        ("q/messages/move", Some(json!({ "destination": "private" })), 400, "exactly one of"),
        ("q/messages/replay", Some(json!({ "count": 1, "all": true })), 400, "exactly one of"),
        ("q/messages/replay", Some(json!({ "id": [1], "all": true })), 400, "unknown field `id`"),
        ("q/messages/replay", Some(json!({ "ids": all(0..4097) })), 400, "may have 4096"),
        ("q/messages?count=1001", None, 400, "from 1 to 1000"),
        ("q/messages?state=dead", None, 400, "state must be"),
        ("q/messages?state=delayed&cursor=ready-ff-0", None, 400, "cursor is not"),
        ("absent/messages", None, 404, "no queue 'absent'"),
        ("private/messages", None, 400, "exclusive"),
    ];
    for (path, body, status, cause) in bad {
        let answer = refusal(&api, &format!("queues/%2F/{path}"), body).await;
        assert!(answer.0 == status && answer.1.contains(cause), "{path}: {answer:?}");
    }
    assert!(refusal(&api, "exchanges/%2F/amq.topic/messages", None).await.1.contains("not a delayed exchange"));

    client.declare_with("narrow", &[("x-max-length", 1.into())]).await;
    assert_eq!(act(&api, "q", "move", json!({ "destination": "narrow", "count": 3 })).await["moved"], 3);
    await_total(&api, "q", "waiting", 2).await;
    assert_eq!(await_waiting(&api, "q", "target_full").await["reason"], "moved");
    assert_eq!(numbers(&page(&api, "narrow", "").await), [0]);
    client.delete("narrow").await;
    await_total(&api, "q", "waiting", 0).await;
    assert_eq!(numbers(&page(&api, "q", "").await), all(1..6));

    client.declare_with("narrow", &[("x-max-length", 1.into())]).await;
    assert_eq!(act(&api, "q", "move", json!({ "destination": "narrow", "all": true })).await["moved"], 5);
    client.delete("q").await;
    assert!(client.consume("narrow", 0).await.take(5).await.iter().map(|it| it.number).eq(1..6));
}

#[tokio::test]
async fn a_replay_of_many_pages_ends_though_its_messages_are_dead_lettered_again_at_once() {
    const DEAD_LETTERS: u64 = 4200;
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let api = cluster[0].api();
    let [exchange, key] = dead_letters_to("dead");
    client.declare("dead").await;
    client.declare("parked").await;
    client.declare_with("q", &[exchange, key, ("x-message-ttl", 0.into())]).await;
    send(&client, ("", "q"), 0..DEAD_LETTERS, BasicProperties::default()).await;
    await_total(&api, "dead", "ready", DEAD_LETTERS).await;
    assert_eq!(act(&api, "dead", "replay", json!({ "all": true })).await["replayed"], DEAD_LETTERS);
    await_total(&api, "dead", "ready", DEAD_LETTERS).await;
    assert_eq!(
        act(&api, "dead", "move", json!({ "destination": "parked", "count": DEAD_LETTERS - 2 })).await["moved"],
        DEAD_LETTERS - 2
    );
    let last = page(&api, "dead", "").await;
    assert_eq!(numbers(&last), all(DEAD_LETTERS - 2..DEAD_LETTERS));
    assert_eq!(last["items"][1]["properties"]["headers"]["x-death"][0]["count"], 2);
}

const MOVED: u64 = 600;

/// Messages that are about to go to a target with room for few, so that most wait for its consumer.
struct PreparedMove {
    source: String,
    target: String,
    action: &'static str,
}

impl PreparedMove {
    async fn prepare(action: &'static str, [source_leader, target_leader]: [&Node; 2], round: usize) -> Self {
        let [source, target] = ["from", "to"].map(|end| format!("{action}-{end}-{round}"));
        let client = source_leader.client().await;
        client.declare(&source).await;
        let [exchange, key] = dead_letters_to(&source);
        target_leader.client().await.declare_with(&target, &[exchange, key, ("x-max-length", 100.into())]).await;
        let (first_queue, properties) =
            if action == "move" { (&source, with_ttl(HOUR_MS)) } else { (&target, with_ttl(0)) };
        send(&client, ("", first_queue), 0..MOVED, properties).await;
        await_total(&source_leader.api(), &source, "ready", MOVED).await;
        Self { source, target, action }
    }

    async fn request_half(&self, api: &Api) {
        let (body, done) = match self.action {
            "move" => (json!({ "destination": self.target, "count": MOVED / 2 }), "moved"),
            _ => (json!({ "count": MOVED / 2 }), "replayed"),
        };
        assert_eq!(act(api, &self.source, self.action, body).await[done], MOVED / 2);
    }

    /// Consumes `rest` from the target, and checks that both queues are then empty.
    async fn receive(&self, client: Client, api: &Api, rest: Range<u64>) {
        let mut inbox = client.consume(&self.target, 200).await;
        for number in rest {
            let received = inbox.take_one().await;
            assert_eq!(received.number, number, "in {}", self.target);
            received.ack().await.unwrap();
        }
        await_total(api, &self.source, "waiting", 0).await;
        client.close().await.unwrap();
        for queue in [&self.source, &self.target] {
            assert_eq!(page(api, queue, "").await["total_count"], 0, "in {queue}");
        }
    }
}

#[tokio::test]
async fn killing_the_leader_of_either_end_in_the_middle_of_a_move_or_a_replay_loses_and_doubles_nothing() {
    let mut cluster = Cluster::start().await;
    let api = cluster[2].api();
    for victim in [0, 1] {
        let moves = [
            PreparedMove::prepare("move", [&cluster[0], &cluster[1]], victim).await,
            PreparedMove::prepare("replay", [&cluster[1], &cluster[0]], victim).await,
        ];
        let client = cluster[2].client().await;
        for prepared in &moves {
            prepared.request_half(&api).await;
            eventually("the first arrival", async || client.try_get(&prepared.target).await.unwrap()).await;
        }
        let receive = async |prepared: &PreparedMove, client| prepared.receive(client, &api, 1..MOVED).await;
        let clients = [cluster[2].client().await, cluster[2].client().await];
        tokio::join!(
            join_all(moves.iter().map(|prepared| prepared.request_half(&api))),
            join_all(moves.iter().zip(clients).map(|(prepared, client)| receive(prepared, client))),
            cluster[victim].kill(),
        );
        cluster[victim].start().await;
    }
}
