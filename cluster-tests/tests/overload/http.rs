//! Clients of the HTTP port that take what others need.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_all};
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;
use warren_cluster_tests::in_time;

use crate::raw_client::RawClient;
use crate::{allow_open_files, standalone_node};

/// The head of a request from `guest` or `slow`, with a body of this length.
pub(crate) fn head(line: &str, user: &str, body_bytes: usize) -> String {
    let login = if user == "guest" { "Z3Vlc3Q6Z3Vlc3Q=" } else { "c2xvdzpzbG93" };
    format!(
        "{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic {login}\r\nContent-Length: {body_bytes}\r\n\r\n"
    )
}

/// Keeps connections from timing out, by writing `text` on each now and then.
async fn keep_alive(raw_clients: &mut [RawClient], text: &[u8]) -> ! {
    loop {
        join_all(raw_clients.iter_mut().map(|raw| raw.try_write(text))).await;
        sleep(Duration::from_secs(2)).await;
    }
}

#[tokio::test]
async fn anonymous_clients_keep_out_neither_the_health_check_nor_a_user() {
    allow_open_files();
    let cluster = standalone_node(|_| ()).await;
    let node = &cluster[0];
    let mut user = RawClient::dial(node.http_port).await;
    user.write(head("GET /api/whoami", "guest", 0).as_bytes()).await;
    user.await_text("200 OK").await;

    let mut anonymous = join_all((0..700).map(|_| RawClient::dial(node.http_port))).await;
    let served = async {
        assert_eq!(in_time("the health check", node.health()).await, Some(200));
        assert_eq!(node.api().get("whoami").await["name"], "guest");
        user.write(head("GET /api/nothing", "guest", 0).as_bytes()).await;
        user.await_text("404 Not Found").await;
    };
    tokio::select! {
        () = served => {}
        _ = keep_alive(&mut anonymous, b"GET /api/version HTTP/1.1\r\nHost: localhost\r\n\r\n") => {}
    }
}

#[tokio::test]
async fn one_users_slow_uploads_hold_up_no_other_users() {
    let cluster = standalone_node(|_| ()).await;
    let node = &cluster[0];
    let api = cluster[0].api();
    api.put("users/slow", json!({ "password": "slow", "tags": "management" })).await;
    api.permit_all("%2F", "slow").await;
    api.as_user("slow", "slow").get("whoami").await;

    // Together they announce more than all requests may take.
    let beginning = head("POST /api/exchanges/%2F/amq.direct/publish", "slow", 32 << 20) + &" ".repeat(100 << 10);
    let mut uploads = join_all([(); 10].map(|()| RawClient::dial(node.http_port))).await;
    for raw in &mut uploads {
        raw.write(beginning.as_bytes()).await;
    }
    let publish = |bytes| json!({ "properties": {}, "routing_key": "", "payload": "x".repeat(bytes), "payload_encoding": "string" });
    api.as_user("slow", "slow").post("exchanges/%2F/amq.direct/publish", publish(10)).await;
    api.post("exchanges/%2F/amq.direct/publish", publish(1 << 20)).await;
    let answers = uploads.iter_mut().map(|raw| raw.await_text("HTTP/1.1").boxed());
    assert!(select_all(answers).now_or_never().is_none(), "it had to wait until an upload was abandoned");
}

#[tokio::test]
async fn a_pattern_that_would_hold_up_the_catalog_is_refused() {
    let cluster = standalone_node(|_| ()).await;
    let api = cluster[0].api();
    let put_policy = async |pattern: &str| {
        let policy = json!({ "pattern": pattern, "definition": { "max-length": 1 } });
        api.call(Method::PUT, "policies/%2F/limit", Some(policy)).await
    };
    let assert_slow = |(status, answer): (u16, serde_json::Value)| {
        assert!(status == 400 && answer.to_string().contains("takes too long"), "{status} {answer}");
    };
    let slow = |letter: &str| {
        format!(r"^(?:(?:(?={letter}*$){letter})*?{letter}(?:(?={letter}*$){letter})*+(?=\d)|{letter})*(?=\d)")
    };
    assert_slow(put_policy(&slow("q")).await);
    let permission = json!({ "configure": "", "write": slow("[a-z]"), "read": "" });
    assert_slow(api.call(Method::PUT, "permissions/%2F/guest", Some(permission)).await);

    // This pattern is slow only for names that do not exist yet.
    assert_slow(put_policy(&format!("^eu-{}", &slow("q")[1..])).await);
    assert_eq!(put_policy(r"^(?!amq\.)[\w.-]{1,255}$").await.0, 201);
}
