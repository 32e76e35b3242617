//! A rolling restart behind the shipped configuration of `HAProxy`.

use std::fs;
use std::process::Command;

use futures_util::future::join_all;
use serde_json::json;
use tempfile::NamedTempFile;
use warren_cluster_tests::{Api, Client, Cluster, Load, Process, address, eventually};

use crate::shipped;

/// Where the proxy connects from, so that the nodes can tell it from the test's own clients.
const PROXY: &str = "127.0.0.2";
/// The index of the ports that the proxy takes.
const FRONT: u16 = 3;

/// The shipped file, with nothing changed but addresses.
fn configuration(cluster: &Cluster) -> NamedTempFile {
    let ports = &cluster.ports;
    let mut text = fs::read_to_string(shipped("haproxy.cfg")).unwrap();
    let mut replace = |old: &str, new: String| {
        assert!(text.contains(old), "{old}");
        text = text.replace(old, &new);
    };
    replace("bind :5672", format!("bind {}", address(ports.amqp(FRONT))));
    replace("bind :15672", format!("bind {}", address(ports.http(FRONT))));
    replace("mode tcp", format!("mode tcp\n    source {PROXY}"));
    for node in 0..3 {
        let host = format!("192.0.2.{}", node + 1);
        let amqp = ports.amqp(node);
        let http = ports.http(node);
        replace(&format!("{host}:5672 port 15672"), format!("{} port {http}", address(amqp)));
        replace(&format!("{host}:15672"), address(http));
    }
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_loses_nothing_and_disturbs_no_client_of_another_node() {
    let mut cluster = Cluster::with_args(3, &["--proxy-from", PROXY]).await;
    let api = cluster[0].api();
    api.put("users/app", json!({ "password": "app", "tags": "monitoring" })).await;
    api.permit_all("%2F", "app").await;

    let file = configuration(&cluster);
    let _proxy = Process::spawn("haproxy", Command::new("haproxy").arg("-db").arg("-f").arg(file.path()));
    let url = [format!("amqp://app:app@{}", address(cluster.ports.amqp(FRONT)))];
    eventually("the proxy", async || Client::try_connect(&url[0]).await.is_ok()).await;

    let mut proxied = Vec::new();
    for node in 0..3 {
        cluster.declare_on(node, &format!("proxied-{node}")).await;
        proxied.push(Load::roaming(&format!("proxied-{node}"), &url).await);
    }
    let seen = Api::new(&address(cluster.ports.http(FRONT)), "app", "app").get("connections").await;
    let clients: Vec<_> = seen.as_array().unwrap().iter().filter(|client| client["user"] == "app").collect();
    assert!(clients.len() >= 6 && clients.iter().all(|client| client["peer_host"] == "127.0.0.1"), "{clients:#?}");

    for node in 0..3 {
        // These clients stay on the other nodes, with a queue that the stopping node leads and one that it follows.
        let [near, far] = Cluster::others(node);
        let mut staying = Vec::new();
        for leader in [node, near] {
            let queue = format!("staying-{node}-{leader}");
            cluster.declare_on(leader, &queue).await;
            staying.push(Load::start(&queue, &cluster[near], &cluster[far]).await);
        }
        assert!(cluster[node].terminate().await.success());
        join_all(staying.iter().chain(&proxied).map(Load::progress)).await;
        cluster[node].start().await;
        let api = cluster[node].api();
        eventually("the cluster to settle", async || api.get("cluster").await["settled"] == true).await;
        join_all(staying.iter().chain(&proxied).map(Load::progress)).await;
        for load in staying {
            let history = load.finish(&cluster[near]).await;
            assert_eq!(history.check_undisturbed(), Ok(()));
            println!("longest pause on another node while n{} restarted: {:?}", node + 1, history.longest_pause);
        }
    }

    let mut lost_connections = 0;
    for load in proxied {
        let history = load.finish(&cluster[0]).await;
        assert_eq!(history.check_roaming(), Ok(()));
        lost_connections += history.lost_connections;
    }
    assert!(lost_connections >= 6, "every client was on some node");
}
