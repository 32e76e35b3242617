//! Logins, permissions and limits, and that secrets stay private.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::future::join_all;
use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldArray};
use reqwest::Method;
use reqwest::header::AUTHORIZATION;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use warren_cluster_tests::{Api, Client, Cluster, Node, address, eventually, in_time, refusal, text, with_header};

/// Patterns for configure, write and read.
pub(crate) const EVERYTHING: [&str; 3] = [".*"; 3];

/// Adds a user whose password is their name.
pub(crate) async fn add_user(api: &Api, user: &str, vhost: &str, patterns: [&str; 3]) {
    api.put(&format!("users/{user}"), json!({ "password": user, "tags": "management" })).await;
    permit(api, user, vhost, patterns).await;
}

async fn permit(api: &Api, user: &str, vhost: &str, [configure, write, read]: [&str; 3]) {
    let patterns = json!({ "configure": configure, "write": write, "read": read });
    api.put(&format!("permissions/{vhost}/{user}"), patterns).await;
}

pub(crate) fn url(port: u16, user: &str, vhost: &str) -> String {
    format!("amqp://{user}:{user}@{}/{vhost}", address(port))
}

async fn log_in(node: &Node, user: &str, vhost: &str) -> Result<Client, (u16, String)> {
    let url = url(node.amqp_port, user, vhost);
    in_time("a login", Client::try_connect(&url)).await.map_err(|error| refusal(&error))
}

/// Publishes, and returns the reply code and text if the broker refuses.
async fn publish(client: &Client, to: (&str, &str), properties: BasicProperties) -> Result<(), (u16, String)> {
    let confirmed = async { client.publish_with(to, 0, properties).await?.await };
    in_time("a confirm", confirmed).await.map(drop).map_err(|error| refusal(&error))
}

fn denied(what: &str) -> (u16, String) {
    (403, format!("ACCESS_REFUSED - {what} in vhost '/' refused for user 'app'"))
}

#[tokio::test]
async fn each_operation_needs_its_own_permission() {
    let mut cluster = Cluster::prepare_standalone().await;
    cluster.start_all().await;
    let api = cluster[0].api();
    let app = async || log_in(&cluster[0], "app", "%2F").await.unwrap();
    cluster[0].client().await.declare("theirs").await;
    add_user(&api, "app", "%2F", ["^mine", r"^(mine|amq\.topic)", "^mine"]).await;
    api.put("topic-permissions/%2F/app", json!({ "exchange": "amq.topic", "write": "^{username}$", "read": "" })).await;

    let client = app().await;
    client.declare("mine").await;
    assert_eq!(client.depth("theirs").await, 0);
    assert_eq!(publish(&client, ("amq.topic", "app"), BasicProperties::default()).await, Ok(()));
    let bcc = with_header("BCC", AMQPValue::FieldArray(FieldArray::from(vec![text("other")])));
    let hidden = publish(&client, ("amq.topic", "app"), bcc).await;
    assert_eq!(hidden, Err(denied("write access to topic 'other' in exchange 'amq.topic'")));

    let direct = publish(&app().await, ("", "mine"), BasicProperties::default()).await;
    assert_eq!(direct, Err(denied("write access to exchange 'amq.default'")));
    let declared = app().await.try_declare("theirs", QueueDeclareOptions::durable()).await;
    assert_eq!(refusal(&declared.unwrap_err()), denied("configure access to queue 'theirs'"));
    assert_eq!(refusal(&app().await.try_get("theirs").await.unwrap_err()), denied("read access to queue 'theirs'"));

    let user = api.as_user("app", "app");
    let cases = [
        (Method::DELETE, "queues/%2F/theirs", json!({}), "configure access to queue 'theirs'"),
        (Method::DELETE, "queues/%2F/theirs/contents", json!({}), "read access to queue 'theirs'"),
        (Method::PUT, "exchanges/%2F/theirs", json!({ "type": "direct" }), "configure access to exchange 'theirs'"),
        (Method::POST, "bindings/%2F/e/amq.direct/q/mine", json!({}), "read access to exchange 'amq.direct'"),
        (Method::POST, "bindings/%2F/e/amq.direct/q/theirs", json!({}), "write access to queue 'theirs'"),
        (
            Method::PUT,
            "queues/%2F/mine-too",
            json!({ "arguments": { "x-dead-letter-exchange": "amq.direct" } }),
            "write access to exchange 'amq.direct'",
        ),
    ];
    for (method, path, body, expected) in cases {
        let (status, answer) = user.call(method, path, Some(body)).await;
        assert!(status == 401 && answer.to_string().contains(expected), "{path}: {status} {answer}");
    }
}

#[tokio::test]
async fn a_change_of_permissions_on_one_node_applies_at_once_to_the_clients_of_another() {
    let cluster = Cluster::of(2).await;
    let api = cluster[0].api();
    let other_node = &cluster[1];
    api.put("vhosts/shop", json!({})).await;
    add_user(&api, "app", "%2F", EVERYTHING).await;
    assert_eq!(log_in(other_node, "app", "shop").await.err().unwrap().0, 530);
    permit(&api, "app", "shop", EVERYTHING).await;
    let connect = async |vhost| log_in(other_node, "app", vhost).await.unwrap();
    let (publisher, consumer, idle, in_shop) =
        tokio::join!(connect("%2F"), connect("%2F"), connect("%2F"), connect("shop"));
    publisher.declare("orders").await;
    publisher.send("orders", 0..1).await;
    let mut inbox = consumer.consume("orders", 10).await;
    inbox.take(1).await;

    let signed = || publish(&publisher, ("", "nowhere"), BasicProperties::default().with_user_id("alice".into()));
    api.put("users/app", json!({ "password": "app", "tags": "impersonator" })).await;
    assert_eq!(signed().await, Ok(()));

    let stopped = consumer.failure();
    permit(&api, "app", "%2F", [".*", "", ""]).await;
    assert_eq!(signed().await, Err(denied("write access to exchange 'amq.default'")));
    assert_eq!(refusal(&stopped.await), denied("read access to queue 'orders'"));
    let guest = other_node.client().await;
    eventually("the delivery to be requeued", async || guest.depth("orders").await == 1).await;

    let ended = in_shop.failure();
    api.delete("vhosts/shop").await;
    assert_eq!(refusal(&ended.await), (320, "CONNECTION_FORCED - vhost 'shop' is deleted".to_owned()));
    let ended = idle.failure();
    api.delete("users/app").await;
    assert_eq!(refusal(&ended.await), (320, "CONNECTION_FORCED - user 'app' is deleted".to_owned()));
    assert_eq!(log_in(other_node, "app", "%2F").await.err().unwrap().0, 403);
    guest.declare("untouched").await;
}

#[tokio::test]
async fn limits_count_the_clients_of_every_node() {
    let cluster = Cluster::of(2).await;
    let api = cluster[0].api();
    add_user(&api, "app", "%2F", EVERYTHING).await;
    api.put("vhost-limits/%2F/max-connections", json!({ "value": 3 })).await;

    let logins = join_all((0..8).map(|_| log_in(&cluster[0], "app", "%2F"))).await;
    let mut admitted: Vec<_> = logins.into_iter().flatten().collect();
    assert_eq!(admitted.len(), 3);
    let (code, reason) = log_in(&cluster[1], "guest", "%2F").await.err().unwrap();
    assert!(code == 530 && reason.ends_with("user 'guest': connection limit (3) is reached"), "{reason}");

    admitted.pop().unwrap().close().await.unwrap();
    api.put("user-limits/app/max-connections", json!({ "value": 2 })).await;
    let (code, reason) = log_in(&cluster[1], "app", "%2F").await.err().unwrap();
    assert!(code == 530 && reason.ends_with("user connection limit (2) is reached"), "{reason}");

    api.delete("user-limits/app/max-connections").await;
    api.put("user-limits/app/max-channels", json!({ "value": 3 })).await;
    let last = log_in(&cluster[1], "app", "%2F").await.unwrap();
    let (code, reason) = refusal(&last.connection().create_channel().await.unwrap_err());
    assert!(code == 530 && reason.ends_with("maximum allowed user limit of (3)"), "{reason}");
}

#[tokio::test]
async fn a_node_without_a_quorum_lets_in_the_users_that_it_knows() {
    let mut cluster = Cluster::of(2).await;
    cluster[1].kill().await;
    cluster[0].await_health(503).await;
    assert_eq!(cluster[0].api().get("whoami").await["name"], "guest");
    assert_eq!(cluster[0].api().as_user("new", "new").call(Method::GET, "whoami", None).await.0, 503);
}

#[tokio::test]
async fn a_node_that_missed_a_change_of_password_lets_the_old_one_change_nothing() {
    let mut cluster = Cluster::start().await;
    let api = cluster[0].api();
    api.put("users/app", json!({ "password": "app", "tags": "administrator" })).await;
    permit(&api, "app", "%2F", EVERYTHING).await;
    assert!(cluster[2].terminate().await.success());
    api.put("users/app", json!({ "password": "changed" })).await;
    cluster[1].kill().await;
    cluster[0].kill().await;
    cluster[2].spawn().await_output("ready").await;

    let stale = cluster[2].api().as_user("app", "app");
    let url = url(cluster[2].amqp_port, "app", "%2F");
    assert_eq!(stale.get("whoami").await["name"], "app");
    let ((status, _), login, ()) = tokio::join!(
        stale.call(Method::PUT, "vhosts/theirs", Some(json!({}))),
        Client::try_connect(&url),
        cluster[0].start()
    );
    assert!(matches!(status, 401 | 503) && login.is_err(), "{status}");
    assert_eq!(api.call(Method::GET, "vhosts/theirs", None).await.0, 404);
}

#[tokio::test]
async fn the_default_user_replaces_guest_once_and_no_secret_is_logged() {
    let [secret, first, second, wrong] =
        ["the-secret-of-this-cluster", "first-password", "second-password", "wrong-password"];
    let mut cluster = Cluster::prepare_of(2).await;
    for node in &mut cluster.nodes {
        node.command.env("WARREN_CLUSTER_SECRET", secret).env("WARREN_LOG_LEVEL", "trace");
        node.command.env("WARREN_DEFAULT_USER", "admin").env("WARREN_DEFAULT_PASS", first);
    }
    cluster[1].command.args(["--log-format", "json"]);
    cluster.start_all().await;
    let amqp = async |node: &Node, password| {
        Client::try_connect(&format!("amqp://admin:{password}@{}", address(node.amqp_port))).await.is_ok()
    };
    assert!(amqp(&cluster[1], first).await && !amqp(&cluster[1], wrong).await);
    assert_eq!(log_in(&cluster[0], "guest", "%2F").await.err().unwrap().0, 403);

    cluster[0].api().as_user("admin", first).put("users/admin", json!({ "password": second })).await;
    cluster[1].kill().await;
    let mut logs = vec![cluster[1].process().output()];
    cluster[1].start().await;
    assert!(amqp(&cluster[1], second).await && !amqp(&cluster[1], first).await && !amqp(&cluster[0], wrong).await);
    let api = cluster[1].api().as_user("admin", second);
    let record = api.get("users/admin").await;
    assert_eq!(record["hashing_algorithm"], "warren_password_hashing_argon2id");

    let request = api.request(Method::GET, "").build().unwrap();
    let basic = request.headers()[AUTHORIZATION].to_str().unwrap().trim_start_matches("Basic ");
    logs.extend(cluster.nodes.iter_mut().map(|node| node.process().output()));
    assert!(logs.iter().all(|log| log.contains("DEBUG") && log.contains("login refused")));
    assert!(
        logs[0]
            .lines()
            .any(|line| serde_json::from_str::<serde_json::Value>(line).is_ok_and(|it| it["user"] == "admin"))
    );
    for text in [secret, first, second, wrong, basic, record["password_hash"].as_str().unwrap(), "$argon2id$"] {
        let as_numbers = format!("{:?}", text.as_bytes());
        let forms = [text, as_numbers.trim_matches(['[', ']'])];
        let leak = logs.iter().flat_map(|log| log.lines()).find(|line| forms.iter().any(|form| line.contains(form)));
        assert_eq!(leak, None, "{text} is in a log");
    }
}

#[tokio::test]
async fn the_data_directory_is_private_and_its_socket_needs_no_password() {
    fn assert_private(path: &Path) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
        for item in fs::read_dir(path).into_iter().flatten() {
            assert_private(&item.unwrap().path());
        }
    }
    let mut cluster = Cluster::prepare_standalone().await;
    let node = &mut cluster[0];
    fs::create_dir(&node.data_dir).unwrap();
    fs::set_permissions(&node.data_dir, Permissions::from_mode(0o755)).unwrap();
    node.start().await;
    node.kill().await;
    assert_private(&node.data_dir);
    node.start().await;

    let path = node.data_dir.join("warren.sock");
    let mut socket = UnixStream::connect(&path).await.unwrap();
    let mut answer = String::new();
    socket.write_all(b"GET /api/users HTTP/1.0\r\n\r\n").await.unwrap();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.0 200") && answer.contains("guest"), "{answer}");
    assert!(node.terminate().await.success() && !path.exists());
}
