//! Upgrades from the last release to this build. `make upgrade-test` builds that release and names it in
//! `RELEASED_WARREN`.
//!
//! The tests here store `contents` with one build and check them with the other. `outages` covers queues that expire.
#![cfg(test)]

mod contents;
mod outages;

use std::env;
use std::ffi::OsString;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use warren_cluster_tests::{Cluster, Load, Node, eventually, warren};

use self::contents::Contents;

/// How long the clients of the other nodes may wait while one node is restarted.
const PAUSE_MAX: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
enum Build {
    Released,
    New,
}

impl Build {
    fn program(self) -> OsString {
        match self {
            Self::Released => env::var_os("RELEASED_WARREN").expect("`make upgrade-test` sets RELEASED_WARREN"),
            Self::New => warren().get_program().to_owned(),
        }
    }
}

/// Three nodes of the last release, which unload a queue soon after its use.
async fn released_cluster() -> Cluster {
    let mut cluster = Cluster::prepare().await;
    for node in &mut cluster.nodes {
        node.set_program(Build::Released.program());
        node.command.args(["--unload-after-seconds", "1"]);
    }
    cluster.start_all().await;
    cluster
}

async fn restart(node: &mut Node, build: Build) {
    assert!(node.terminate().await.success());
    node.set_program(build.program());
    node.start().await;
}

/// Waits until a node has at most `in_use` replicas loaded, and so has written the others' checkpoints and summaries.
async fn await_unloading(node: &Node, in_use: u64) {
    let what = format!("{} to unload its idle queues", node.name);
    eventually(&what, async || node.metric("warren_replicas_loaded").await <= in_use).await;
}

/// The cluster's version and each node's, in the order of their names.
fn versions(status: &Value) -> (u64, Vec<u64>) {
    let version = |it: &Value| it["version"].as_u64().unwrap();
    (version(status), status["nodes"].as_array().unwrap().iter().map(version).collect())
}

async fn await_versions(node: &Node, cluster: u64, nodes: &[u64]) -> Value {
    let what = format!("{} to show version {cluster}, and {nodes:?} for the nodes", node.name);
    node.await_status(&what, |status| versions(status) == (cluster, nodes.to_vec())).await
}

/// Restarts one node, while clients of the other two use a queue that it leads and one that it follows.
async fn restart_under_load(cluster: &mut Cluster, node: usize, build: Build, roaming: &[Load]) {
    let [near, far] = Cluster::others(node);
    let mut staying = Vec::new();
    for leader in [node, near] {
        let queue = format!("staying-{leader}");
        cluster.declare_on(leader, &queue).await;
        staying.push((Load::start(&queue, &cluster[near], &cluster[far]).await, queue));
    }
    let progress = async || join_all(staying.iter().map(|(load, _)| load).chain(roaming).map(Load::progress)).await;

    assert!(cluster[node].terminate().await.success());
    progress().await;
    cluster[node].set_program(build.program());
    cluster[node].start().await;
    cluster[node].await_settled(3).await;
    progress().await;

    for (load, queue) in staying {
        let history = load.finish(&cluster[near]).await;
        assert_eq!(history.check_undisturbed(), Ok(()));
        let pause = history.longest_pause;
        println!("n{} to {build:?}: the longest pause on {queue} was {pause:?}", node + 1);
        // Unoptimized nodes pause for as long as the machine is busy with them.
        assert!(cfg!(debug_assertions) || pause < PAUSE_MAX, "clients of other nodes paused for {pause:?}");
        cluster[near].client().await.delete(&queue).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_upgrade_loses_nothing_and_can_be_undone_until_its_last_node() {
    let mut cluster = released_cluster().await;
    let by_the_release = Contents::store("released", &cluster[0]).await;
    for node in &cluster.nodes {
        await_unloading(node, 0).await;
    }
    let urls: Vec<_> = cluster.nodes.iter().map(Node::url).collect();
    let mut roaming = Vec::new();
    for node in 0..3 {
        let queue = format!("roaming-{node}");
        cluster.declare_on(node, &queue).await;
        roaming.push(Load::roaming_at_low_rate(&queue, &urls).await);
    }

    restart_under_load(&mut cluster, 0, Build::New, &roaming).await;
    await_versions(&cluster[0], 1, &[2, 1, 1]).await;
    restart_under_load(&mut cluster, 1, Build::New, &roaming).await;
    let status = await_versions(&cluster[0], 1, &[2, 2, 1]).await;
    let note = "The cluster stays at version 1 until n3 is upgraded.";
    assert!(status["notes"].as_array().unwrap().contains(&note.into()), "{status}");

    // What the new build writes meanwhile, the release must read: from its peers, and from its own disk.
    let for_the_release = Contents::store("undone", &cluster[0]).await;
    let in_between = Contents::store("mixed", &cluster[1]).await;
    await_unloading(&cluster[0], 3).await;
    restart_under_load(&mut cluster, 0, Build::Released, &roaming).await;
    await_versions(&cluster[1], 1, &[1, 2, 1]).await;
    for_the_release.verify(&cluster[0]).await;
    restart_under_load(&mut cluster, 0, Build::New, &roaming).await;
    await_versions(&cluster[0], 1, &[2, 2, 1]).await;

    restart_under_load(&mut cluster, 2, Build::New, &roaming).await;
    for node in &cluster.nodes {
        await_versions(node, 2, &[2, 2, 2]).await;
    }
    let afterwards = Contents::store("new", &cluster[2]).await;
    restart_under_load(&mut cluster, 1, Build::New, &roaming).await;

    for load in roaming {
        let history = load.finish(&cluster[0]).await;
        assert_eq!(history.check_roaming(), Ok(()));
        assert!(history.lost_connections > 0);
    }
    for (node, contents) in cluster.nodes.iter().zip([afterwards, by_the_release, in_between]) {
        contents.verify(node).await;
    }
    for node in &mut cluster.nodes {
        let output = node.process().output();
        assert!(!output.contains("ERROR warren"), "{output}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn all_nodes_can_be_upgraded_at_once_and_the_release_is_then_refused_by_name() {
    let mut cluster = released_cluster().await;
    let unloaded = Contents::store("unloaded", &cluster[0]).await;
    await_unloading(&cluster[0], 0).await;
    let in_the_log = Contents::store("logged", &cluster[1]).await;
    cluster[2].kill().await;
    for node in 0..2 {
        assert!(cluster[node].terminate().await.success());
    }
    for node in &mut cluster.nodes {
        node.set_program(Build::New.program());
    }
    cluster.start_all().await;
    await_versions(&cluster[0], 2, &[2, 2, 2]).await;

    assert!(cluster[2].terminate().await.success());
    cluster[2].set_program(Build::Released.program());
    let process = cluster[2].spawn();
    assert!(!process.ended().await.success());
    let refusal = "has format version 2, but this release reads only up to 1; upgrade Warren";
    assert!(process.output().contains(refusal), "{}", process.output());
    cluster[2].set_program(Build::New.program());
    cluster[2].start().await;

    let new_node = cluster.add();
    cluster[new_node].set_program(Build::Released.program());
    let process = cluster[new_node].spawn();
    process.await_output("is refused: it speaks protocol versions 2 to 2, and this node 1 to 1").await;
    cluster[0].process().await_output("is refused: it speaks protocol versions 1 to 1, and this node 2 to 2").await;
    await_versions(&cluster[0], 2, &[2, 2, 2]).await;
    cluster[new_node].kill().await;
    cluster[new_node].set_program(Build::New.program());
    cluster[new_node].start().await;
    await_versions(&cluster[new_node], 2, &[2, 2, 2, 2]).await;

    unloaded.verify(&cluster[new_node]).await;
    in_the_log.verify(&cluster[2]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_down_or_has_just_joined_holds_the_version_and_can_be_rolled_back() {
    let mut cluster = released_cluster().await;
    let contents = Contents::store("released", &cluster[0]).await;
    restart(&mut cluster[0], Build::New).await;
    restart(&mut cluster[1], Build::New).await;
    let new_node = cluster.add();
    cluster[new_node].start().await;
    cluster[0].await_settled(4).await;

    // Every member was last seen with the new build, but one of them is on its way back to the release.
    assert!(cluster[new_node].terminate().await.success());
    restart(&mut cluster[2], Build::New).await;
    let note = Value::from("The cluster stays at version 1 until n4 is up.");
    cluster[2].await_status("the note on n4", |status| status["notes"].as_array().unwrap().contains(&note)).await;
    let meanwhile = Contents::store("meanwhile", &cluster[2]).await;
    cluster[new_node].set_program(Build::Released.program());
    cluster[new_node].start().await;
    await_versions(&cluster[2], 1, &[2, 2, 2, 1]).await;
    meanwhile.verify(&cluster[new_node]).await;

    cluster[0].run("cluster remove n4").await;
    await_versions(&cluster[0], 2, &[2, 2, 2]).await;
    contents.verify(&cluster[1]).await;
}
