//! Replicas that believe in a leader which is no more, though its node runs.

use super::{GROUP, TestCluster};

#[tokio::test]
async fn a_follower_stops_believing_in_a_leader_whose_node_has_left_the_group() {
    let mut cluster = TestCluster::new().await;
    let new_node = cluster.join().await;
    cluster.lead_from(0).await;
    cluster.write(1, 0).await;
    cluster.expect_whole(2).await;
    cluster.running(2).node.flush().await.unwrap();
    let stays = [1, 2, new_node].map(|number| cluster.id(number));
    cluster.cut_power(&[2]);
    cluster.await_move(1, &stays, &[1, new_node]).await;
    cluster.running(0).node.remove(GROUP).await;
    cluster.lead_from(1).await;
    cluster.cut_power(&[1]);
    cluster.start(&[2]).await;
    cluster.write_despite_leader_changes().await;
    cluster.expect_whole(2).await;
}

#[tokio::test]
async fn a_leader_whose_followers_have_all_left_the_group_steps_down_for_a_candidate() {
    let mut cluster = TestCluster::new().await;
    let new_nodes = [cluster.join().await, cluster.join().await];
    cluster.lead_from(0).await;
    cluster.write(1, 0).await;
    let stays = [0, new_nodes[0], new_nodes[1]].map(|number| cluster.id(number));
    cluster.isolate(0);
    cluster
        .without(0, async |cluster| {
            cluster.await_move(1, &stays, &new_nodes).await;
            for gone in [1, 2] {
                cluster.running(gone).node.remove(GROUP).await;
            }
            cluster.lead_from(new_nodes[0]).await;
        })
        .await;
    cluster.cut_power(&[new_nodes[0]]);
    cluster.heal();
    cluster.without(0, async |cluster| cluster.write_despite_leader_changes().await).await;
    cluster.expect_whole(0).await;
}
