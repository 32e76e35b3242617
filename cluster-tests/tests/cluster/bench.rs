//! `warren bench`: what it counts and what it leaves behind, never how fast anything is.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use warren_cluster_tests::{Cluster, Node, Process, address, warren};

fn url(node: &Node) -> String {
    format!("amqp://{}", address(node.amqp_port))
}

fn urls(cluster: &Cluster) -> String {
    cluster.nodes.iter().map(url).collect::<Vec<_>>().join(",")
}

fn spawn_bench(urls: &str, flags: &str) -> Process {
    let fixed = ["bench", urls, "--warmup", "0", "--formatter", "json"];
    Process::spawn("bench", warren().args(fixed).args(flags.split(' ')))
}

async fn report(mut bench: Process, code: i32) -> Value {
    let status = bench.ended().await;
    let output = bench.output();
    assert_eq!(status.code(), Some(code), "{output}");
    serde_json::from_str(output.lines().find(|line| line.starts_with('{')).unwrap()).unwrap()
}

async fn fails(mut bench: Process, code: i32, reason: &str) {
    let status = bench.ended().await;
    let output = bench.output();
    assert!(status.code() == Some(code) && output.contains(reason), "{status}: {output}");
}

async fn queues(node: &Node) -> String {
    node.run("ctl -s list_queues name").await
}

#[tokio::test]
async fn a_run_accounts_for_every_message_and_leaves_only_the_users_queues() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(1, "mine").await;
    cluster[1].client().await.send("mine", 0..3).await;

    for shape in ["--publishers 3 --consumers 2 --queues 4", "--consumers 3 --prefetch 1 --confirms 0"] {
        let report =
            report(spawn_bench(&urls(&cluster), &format!("{shape} --size 16 --rate 200 --duration 0.5")), 0).await;
        let counts = ["published", "unsent", "lost", "duplicated", "damaged"].map(|name| report[name].as_u64());
        assert_eq!(counts, [100, 0, 0, 0, 0].map(Some), "{report}");
        assert_eq!(report["confirmed"].is_null(), shape.ends_with("--confirms 0"));
        let [median, max] = ["p50_ms", "max_ms"].map(|name| report["delivered"][name].as_f64().unwrap());
        assert!(0.0 < median && median <= max, "{report}");
        assert!(report["broker"].as_str().unwrap().starts_with("Warren "));
    }

    // The first node leads the queue, and has no client.
    let mut bench = spawn_bench(&urls(&cluster), "--rate 100 --duration 600");
    bench.await_output("delivered/s").await;
    cluster[0].kill().await;
    bench.signal(Signal::INT);
    let report = report(bench, 0).await;
    assert!(report["published"].as_u64() > Some(0) && report["measured_seconds"].as_f64() < Some(600.0), "{report}");

    assert_eq!(queues(&cluster[1]).await, "mine\n");
    assert_eq!(cluster[1].client().await.drain("mine").await, [0, 1, 2]);
}

#[tokio::test]
async fn loss_refusal_and_a_rate_that_is_not_kept_are_reported() {
    let cluster = Cluster::of(1).await;
    let node = &cluster[0];
    let url = url(&cluster[0]);

    let behind = report(spawn_bench(&url, "--rate 1000000 --duration 0.1 --confirms 1"), 0).await;
    let [published, unsent] = ["published", "unsent"].map(|name| behind[name].as_u64().unwrap());
    assert!(unsent > 0 && published + unsent == 100_000, "{behind}");

    let burst = "--rate 100000 --duration 0.001 --prefetch 1 --size 16 --lost-after 0.2";
    let limit = async |overflow: &str| {
        let policy = json!({ "pattern": "^warren-bench-", "definition": { "max-length": 1, "overflow": overflow } });
        node.api().put("policies/%2F/short", policy).await;
    };
    limit("drop-head").await;
    let lossy = report(spawn_bench(&url, burst), 70).await;
    assert!(lossy["published"] == 100 && lossy["lost"].as_u64() > Some(0), "{lossy}");
    limit("reject-publish").await;
    fails(spawn_bench(&url, burst), 75, "has refused a message").await;

    fails(spawn_bench(&url.replace("//", "//guest:wrong@"), burst), 77, "cannot log in").await;
    fails(spawn_bench(&format!("{url}/nowhere"), burst), 77, "nowhere").await;
    fails(spawn_bench(&format!("amqp://{}", address(cluster.ports.amqp(1))), burst), 69, "cannot reach").await;
    assert_eq!(queues(node).await, "");
}

#[tokio::test]
async fn bodies_of_many_frames_pass_over_tls_to_a_node_that_is_trusted() {
    let mut cluster = Cluster::prepare_of(1).await;
    let files = tempfile::tempdir().unwrap();
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let pems = [("cert", ours.cert.pem()), ("key", ours.signing_key.serialize_pem()), ("other", other.cert.pem())];
    let [certificate, key, other] = pems.map(|(name, pem)| {
        let path = files.path().join(name);
        fs::write(&path, pem).unwrap();
        path.display().to_string()
    });
    let secure = address(cluster.ports.amqp(1));
    cluster[0].command.args(["--tls-cert", &certificate, "--tls-key", &key, "--amqps", &secure]);
    cluster.start_all().await;

    let bench = |ca| {
        spawn_bench(&format!("amqps://{secure}"), &format!("--size 300000 --rate 10 --duration 0.3 --ca-file {ca}"))
    };
    let report = report(bench(certificate), 0).await;
    assert!(report["published"].as_u64() > Some(0) && report["damaged"] == 0, "{report}");
    fails(bench(other), 69, "TLS has failed").await;
}
