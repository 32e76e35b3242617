//! Nodes that join a cluster, change address, belong to another cluster, or are the last survivor of one.

use std::process::ExitStatus;

use warren_cluster_tests::{Cluster, Load, Node, Process, all, warren};

async fn recover(node: &Node, flags: &[&str]) -> (ExitStatus, String) {
    let mut process = Process::spawn("recover", warren().arg("recover").arg(&node.data_dir).args(flags));
    (process.ended().await, process.output())
}

#[tokio::test]
async fn a_node_that_ran_alone_grows_into_three_which_can_do_without_it() {
    let mut cluster = Cluster::prepare_of(0).await;
    let first = cluster.add_alone();
    cluster[first].start().await;
    cluster.declare_on(first, "orders").await;
    cluster[first].client().await.send("orders", 0..100).await;
    assert!(cluster[first].terminate().await.success());

    let port = cluster.ports.peer(0);
    cluster[first].set_peering(port, &[]);
    cluster.add_with_peers(&[port]);
    cluster.add_with_peers(&[port]);
    cluster.start_all().await;
    cluster[1].await_settled(3).await;
    assert_eq!(cluster[1].replicas_of("orders").await.len(), 3);
    cluster[first].wipe().await;

    cluster[1].client().await.send("orders", 100..110).await;
    // The wiped node lists no peers, so it would be standalone again if the others did not connect to it.
    cluster[first].start().await;
    assert_eq!(cluster[first].client().await.drain("orders").await, all(0..110));
}

#[tokio::test]
async fn two_wiped_nodes_bootstrap_no_new_cluster_and_join_the_one_that_the_third_recovers() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(2, "orders").await;
    cluster[2].client().await.send("orders", 0..100).await;
    assert!(cluster[2].terminate().await.success());
    for member in [0, 1] {
        cluster[member].wipe().await;
        cluster[member].spawn();
    }
    for member in [0, 1] {
        cluster[member].process().await_output("to join a cluster or found one").await;
    }
    cluster[2].spawn();
    for member in [0, 1] {
        cluster[member].process().await_output("which needs a majority").await;
        assert_eq!(cluster[member].health().await, Some(503));
    }

    let (status, output) = recover(&cluster[2], &["--accept-data-loss"]).await;
    assert!(!status.success() && output.contains("in use"), "{output}");
    cluster[2].kill().await;
    let (status, output) = recover(&cluster[2], &[]).await;
    assert!(
        !status.success() && output.contains("100 intact") && output.contains("nothing has been changed"),
        "{output}"
    );
    let (status, output) = recover(&cluster[2], &["--accept-data-loss"]).await;
    assert!(status.success(), "{output}");

    cluster[2].spawn();
    cluster.await_healthy().await;
    cluster[0].await_settled(3).await;
    cluster[2].kill().await;
    assert_eq!(cluster[0].client().await.drain("orders").await, all(0..100));
}

#[tokio::test]
async fn the_old_members_of_a_recovered_node_are_refused_by_name() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, "orders").await;
    cluster[0].client().await.send("orders", 0..10).await;
    cluster.terminate_all().await;
    assert!(recover(&cluster[0], &["--accept-data-loss"]).await.0.success());
    cluster[0].start().await;

    cluster[1].spawn().await_output(r#"node "n1" at"#).await;

    cluster[0].process().await_output(r#"node "n2" at"#).await;
    assert!(cluster[0].process().output().contains("is refused: it belongs to another cluster"));
    assert_eq!(cluster[1].health().await, Some(503));
    assert_eq!(cluster[0].client().await.drain("orders").await, all(0..10));
}

#[tokio::test]
async fn a_node_joins_by_one_address_and_all_find_each_other_after_trading_addresses() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, "orders").await;
    let joiner = cluster.add_with_peers(&[cluster.ports.peer(2)]);
    cluster[joiner].start().await;
    cluster[joiner].client().await.send("orders", 0..10).await;
    cluster.kill_all().await;

    let ports = [5, 0, 6, 1].map(|index| cluster.ports.peer(index));
    for (node, port) in cluster.nodes.iter_mut().zip(ports) {
        node.set_peering(port, &ports[..1]);
    }
    cluster.start_all().await;

    cluster[0].kill().await;
    assert_eq!(cluster[joiner].client().await.drain("orders").await, all(0..10));
}

#[tokio::test]
async fn a_node_with_data_of_its_own_or_the_name_of_a_running_member_is_told_why_it_cannot_join() {
    let mut cluster = Cluster::prepare_of(1).await;
    let standalone = cluster.add_alone();
    let same_name = cluster.add();
    for node in [0, standalone] {
        cluster[node].start().await;
    }
    cluster[standalone].kill().await;
    let ports = [0, 1].map(|index| cluster.ports.peer(index));
    cluster[standalone].set_peering(ports[1], &ports[..1]);
    cluster[same_name].rename("n1");

    for (node, expected) in [(standalone, r#""n1" belongs to another cluster"#), (same_name, r#"a member named "n1""#)]
    {
        let process = cluster[node].spawn();
        assert_eq!(process.ended().await.code(), Some(1));
        assert!(process.output().contains(expected), "{}", process.output());
    }
}

#[tokio::test]
async fn a_rolling_restart_disturbs_no_client_of_another_node() {
    let mut cluster = Cluster::start().await;
    for restarted in 0..3 {
        let queue = format!("led-by-{restarted}");
        let [publisher, consumer] = Cluster::others(restarted);
        cluster.declare_on(restarted, &queue).await;
        let load = Load::start(&queue, &cluster[publisher], &cluster[consumer]).await;
        load.progress().await;

        assert!(cluster[restarted].terminate().await.success());
        load.progress().await;
        cluster[restarted].start().await;
        load.progress().await;

        assert_eq!(load.finish(&cluster[consumer]).await.check_undisturbed(), Ok(()));
    }
}
