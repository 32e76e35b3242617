//! Health checks fail when they should, and a node that cannot reach the others still answers with what it knows.

use std::fs;

use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;
use warren_cluster_tests::{Api, Cluster, address, eventually};

use super::{column, send};

const LEADERS: &str = "quorum-queues-without-elected-leaders/all-vhosts";

async fn status(api: &Api, check: &str) -> u16 {
    api.call(Method::GET, &format!("health/checks/{check}"), None).await.0
}

#[tokio::test]
async fn a_dead_node_makes_answers_partial_and_a_lost_majority_fails_the_checks() {
    let mut cluster = Cluster::start().await;
    let api = cluster[0].api();
    cluster[2].api().put("queues/%2F/q", json!({})).await;
    send(&api, "q", "kept").await;
    let cases = [
        (format!("port-listener/{}", cluster[0].amqp_port), 200),
        (format!("port-listener/{}", cluster[1].amqp_port), 503),
        ("protocol-listener/amqp091,HTTP".to_owned(), 200),
        ("protocol-listener/amqp,mqtt".to_owned(), 503),
        ("certificate-expiration/4/weeks".to_owned(), 200),
        ("certificate-expiration/4/moons".to_owned(), 400),
        (LEADERS.to_owned(), 200),
    ];
    for (check, expected) in cases {
        assert_eq!(status(&api, &check).await, expected, "{check}");
    }

    cluster[2].kill().await;
    send(&api, "q", "too").await;
    let response = api.request(Method::GET, "queues").send().await.unwrap();
    assert_eq!(response.headers()["warren-missing-nodes"], "n3");
    assert_eq!(column(&response.json().await.unwrap(), "name"), json!(["q"]));
    eventually("the count", async || api.get("queues/%2F/q").await["messages"] == 2).await;

    cluster[1].kill().await;
    eventually("the check to fail", async || status(&api, "is-in-service").await == 503).await;
    let response = api.request(Method::GET, "users").send().await.unwrap();
    assert!(response.headers().contains_key("warren-missing-nodes"));
    assert_eq!(column(&response.json().await.unwrap(), "name"), json!(["guest"]));
}

#[tokio::test]
async fn the_certificate_check_fails_if_the_certificate_expires_within_the_given_time() {
    let mut cluster = Cluster::prepare_of(1).await;
    let directory = TempDir::new().unwrap();
    // The certificate lasts until the year 4096.
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    for (variable, text) in [("WARREN_TLS_CERT", made.cert.pem()), ("WARREN_TLS_KEY", made.signing_key.serialize_pem())]
    {
        fs::write(directory.path().join(variable), text).unwrap();
        cluster[0].command.env(variable, directory.path().join(variable));
    }
    let port = cluster.ports.amqp(1);
    cluster[0].command.env("WARREN_AMQPS", address(port));
    cluster.start_all().await;
    let api = cluster[0].api();
    assert_eq!(status(&api, "protocol-listener/amqps").await, 200);
    assert_eq!(status(&api, "certificate-expiration/100/years").await, 200);
    assert_eq!(status(&api, "certificate-expiration/4294967295/years").await, 503);
}

#[tokio::test]
async fn an_alarm_fails_its_checks() {
    let mut cluster = Cluster::prepare_of(1).await;
    cluster[0].command.env("WARREN_DISK_FREE_BYTES_MIN", (1_u64 << 60).to_string());
    cluster.start_all().await;
    let api = cluster[0].api();
    eventually("the alarm", async || status(&api, "local-alarms").await == 503).await;
    let (_, answer) = api.call(Method::GET, "health/checks/alarms", None).await;
    assert_eq!(answer["alarms"], json!([{ "node": "n1", "resource": "disk" }]));
}
