//! Files that are damaged while their node is down.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tempfile::TempDir;
use warren_cluster_tests::{Cluster, Node, Ports, Process, all, eventually, warren};

const QUEUE: &str = "orders";
const BODY_BYTES: usize = 16 << 10;
const FIRST_SEGMENT: &str = "0000000001.log";

/// Where the body of message `number` starts in the first segment.
fn find(data_dir: &Path, number: u64) -> u64 {
    let needle = number.to_be_bytes().repeat(8);
    let mut start = vec![0; 8 << 20];
    File::open(data_dir.join(FIRST_SEGMENT)).unwrap().read_exact_at(&mut start, 0).unwrap();
    start.windows(needle.len()).position(|window| window == needle).expect("the body is there") as u64
}

fn overwrite(data_dir: &Path, offset: u64, bytes: &[u8]) {
    File::options().write(true).open(data_dir.join(FIRST_SEGMENT)).unwrap().write_all_at(bytes, offset).unwrap();
}

/// The last node is stopped, and has messages 0 to 199.
async fn cluster_with_a_stopped_replica() -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, QUEUE).await;
    cluster[1].kill().await;
    cluster[0].client().await.with_body_bytes(BODY_BYTES).send(QUEUE, 0..200).await;
    cluster[1].start().await;
    let stored = cluster[2].data_dir.join("catalog/db");
    eventually("the catalog's store", async || stored.exists()).await;
    cluster[2].terminate().await;
    // With this confirmed, the second node has caught up.
    cluster[0].client().await.send(QUEUE, 200..201).await;
    cluster
}

#[tokio::test]
async fn a_bad_body_is_fetched_from_a_peer() {
    let mut cluster = cluster_with_a_stopped_replica().await;
    overwrite(&cluster[2].data_dir, find(&cluster[2].data_dir, 7) + 100, b"?");
    cluster[2].start().await;
    assert_eq!(cluster.drain_the_last_nodes_copy(QUEUE, 201).await, all(0..202));
    assert!(cluster[2].process().output().contains("fetched from another replica"));
}

#[tokio::test]
async fn a_node_whose_log_is_damaged_is_rebuilt_with_no_operator() {
    let mut cluster = cluster_with_a_stopped_replica().await;
    fs::remove_file(cluster[2].data_dir.join(FIRST_SEGMENT)).unwrap();
    cluster[2].start().await;
    for line in
        ["0000000001.log is missing", "group 0 has been rebuilt", "group 1 has been rebuilt", "has been deleted"]
    {
        cluster[2].process().await_output(line).await;
    }
    cluster[2].kill().await;
    cluster[2].start().await;
    cluster.declare_on(2, "later").await;
    assert_eq!(cluster.drain_the_last_nodes_copy(QUEUE, 201).await, all(0..202));
    assert!(!cluster[2].process().output().contains("rebuilt"));
}

#[tokio::test]
async fn a_damaged_catalog_store_is_set_aside_and_rebuilt() {
    let mut cluster = cluster_with_a_stopped_replica().await;
    let store = cluster[2].data_dir.join("catalog");
    fs::write(store.join("conf"), "not what sled wrote").unwrap();
    cluster[2].start().await;
    assert_eq!(cluster[2].client().await.drain(QUEUE).await, all(0..201));
    assert!(store.with_extension("damaged").exists());
    eventually("a new store", async || store.join("db").exists()).await;
}

async fn check(data_dir: &Path, salvage_into: Option<&Path>) -> (bool, String) {
    let mut command = warren();
    command.arg("check").arg(data_dir).args(salvage_into.into_iter().flat_map(|new| [Path::new("--salvage"), new]));
    let mut process = Process::spawn("check", &mut command);
    (process.ended().await.success(), process.output())
}

/// A node that has been stopped, with messages 0 to 19, each in a frame of its own.
async fn stopped_single_node(ports: &Ports, data_dir: &Path) -> Node {
    let mut node = Node::new(0, ports, data_dir);
    node.start().await;
    let client = node.client().await;
    client.declare(QUEUE).await;
    for number in 0..20 {
        client.send(QUEUE, number..number + 1).await;
    }
    assert!(check(data_dir, None).await.1.contains("in use"));
    node.terminate().await;
    node
}

async fn drain_salvaged(ports: &Ports, data_dir: &Path) -> Vec<u64> {
    let mut salvaged = Node::new(3, ports, data_dir);
    salvaged.start().await;
    salvaged.client().await.drain(QUEUE).await
}

#[tokio::test]
async fn check_names_a_bad_body_and_salvages_all_the_others() {
    let ports = Ports::claim().await;
    let old = TempDir::new().unwrap();
    let new = TempDir::new().unwrap();
    stopped_single_node(&ports, old.path()).await;
    let intact = "queue \"orders\" in vhost \"/\": 20 intact\nNo damage was found.\n";
    assert_eq!(check(old.path(), None).await, (true, intact.to_owned()));

    overwrite(old.path(), find(old.path(), 7) + 9, b"?");
    let (intact, report) = check(old.path(), None).await;
    assert!(!intact && report.contains(FIRST_SEGMENT) && report.contains("19 intact, 1 lost"), "{report}");
    assert!(check(old.path(), Some(new.path())).await.0);
    assert!(check(new.path(), None).await.0);
    assert_eq!(drain_salvaged(&ports, new.path()).await, [all(0..7), all(8..20)].concat());
}

#[tokio::test]
async fn a_lone_node_with_a_lost_frame_refuses_to_start_and_what_follows_the_frame_is_salvaged() {
    let ports = Ports::claim().await;
    let old = TempDir::new().unwrap();
    let new = TempDir::new().unwrap();
    let mut node = stopped_single_node(&ports, old.path()).await;
    let frame = find(old.path(), 7) / 4096 * 4096;
    overwrite(old.path(), frame, &[0; 4096]);

    assert!(!node.spawn().ended().await.success());
    let error_output = node.process().output();
    assert!(error_output.contains(FIRST_SEGMENT) && error_output.contains("warren check"), "{error_output}");
    assert!(check(old.path(), Some(new.path())).await.1.contains("7 intact, 12 intact but perhaps consumed"));
    assert_eq!(drain_salvaged(&ports, new.path()).await, [all(0..7), all(8..20)].concat());
}

#[tokio::test]
async fn one_node_of_a_cluster_can_be_salvaged_to_stand_alone() {
    let cluster = cluster_with_a_stopped_replica().await;
    let new = TempDir::new().unwrap();
    assert!(check(&cluster[2].data_dir, Some(new.path())).await.0);
    assert_eq!(drain_salvaged(&cluster.ports, new.path()).await, all(0..200));
}
