//! Replicas that believe in a leader which is no more, though its node runs.

use super::{GROUP, Trio};

#[tokio::test]
async fn a_follower_stops_believing_in_a_leader_whose_node_has_left_the_group() {
    let mut trio = Trio::new().await;
    let newcomer = trio.join().await;
    trio.lead_from(0).await;
    trio.write(1, 0).await;
    trio.expect_whole(2).await;
    trio.running(2).node.flush().await.unwrap();
    let stays = [1, 2, newcomer].map(|number| trio.id(number));
    trio.cut_power(&[2]);
    trio.await_move(1, &stays, &[1, newcomer]).await;
    trio.running(0).node.remove(GROUP).await;
    trio.lead_from(1).await;
    trio.cut_power(&[1]);
    trio.start(&[2]).await;
    trio.write_through_hand_overs().await;
    trio.expect_whole(2).await;
}

#[tokio::test]
async fn a_leader_whose_followers_have_all_left_the_group_steps_down_for_a_candidate() {
    let mut trio = Trio::new().await;
    let newcomers = [trio.join().await, trio.join().await];
    trio.lead_from(0).await;
    trio.write(1, 0).await;
    let stays = [0, newcomers[0], newcomers[1]].map(|number| trio.id(number));
    trio.isolate(0);
    trio.without(0, async |trio| {
        trio.await_move(1, &stays, &newcomers).await;
        for gone in [1, 2] {
            trio.running(gone).node.remove(GROUP).await;
        }
        trio.lead_from(newcomers[0]).await;
    })
    .await;
    trio.cut_power(&[newcomers[0]]);
    trio.heal();
    trio.without(0, async |trio| trio.write_through_hand_overs().await).await;
    trio.expect_whole(0).await;
}
