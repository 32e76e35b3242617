//! Prometheus accepts the metrics and the alert rules, and the rules and the dashboard name only metrics that exist.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use warren_cluster_tests::{Cluster, address};

use crate::{run, shipped};

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("rabbitmq_") || word.starts_with("warren_")).collect()
}

#[tokio::test]
async fn promtool_accepts_the_metrics_and_the_shipped_files_name_no_others() {
    let cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare("a \"queue\" \\ 注文").await;
    client.send("a \"queue\" \\ 注文", 0..10).await;

    let folder = TempDir::new().unwrap();
    let mut served = String::new();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for path in ["metrics", "metrics/per-object"] {
        let request = http.get(format!("http://{}/{path}", address(cluster[0].http_port)));
        let answer = request.basic_auth("guest", Some("guest")).send().await.unwrap().error_for_status().unwrap();
        let text = answer.text().await.unwrap();
        fs::write(folder.path().join("scrape"), &text).unwrap();
        run(Command::new("sh").args(["-c", "promtool check metrics <scrape"]).current_dir(&folder)).await;
        served += &text;
    }

    let served = metrics_in(&served);
    for file in ["alerts.yaml", "dashboard.json"] {
        let text = fs::read_to_string(shipped(file)).unwrap();
        let named = metrics_in(&text);
        assert!(named.len() > 5 && named.is_subset(&served), "{file}: {:?}", named.difference(&served));
    }
}

#[tokio::test]
async fn the_alerts_fire_when_they_should() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/deploy/alerts.yaml");
    run(Command::new("promtool").args(["check", "rules"]).arg(shipped("alerts.yaml"))).await;
    run(Command::new("promtool").args(["test", "rules", cases])).await;
}

#[tokio::test]
async fn every_query_of_the_dashboard_is_valid() {
    let dashboard: Value = serde_json::from_slice(&fs::read(shipped("dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"));
    let rules: Vec<_> =
        queries.zip(0..).map(|(expr, at)| json!({ "record": format!("q{at}"), "expr": expr })).collect();
    assert!(!rules.is_empty());

    // promtool checks queries only as rules, and JSON is YAML.
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string()).unwrap();
    run(Command::new("promtool").args(["check", "rules"]).arg(file.path())).await;
}
