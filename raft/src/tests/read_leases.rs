//! A leader may read only while the group has no other.

use super::{TestCluster, eventually};

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_reading_before_another_leads() {
    let mut cluster = TestCluster::new().await;
    cluster.lead_from(0).await;
    cluster.write(1, 0).await;
    let old = cluster.running(0).group.lead().unwrap();
    let lease = old.request_read_lease().await.expect("the followers grant it");
    cluster.isolate(0);
    cluster.without(0, async |cluster| cluster.write_despite_leader_changes().await).await;
    assert!(old.is_current(), "it has not heard of its successor");
    assert!(!old.may_read(&lease));
    assert!(old.request_read_lease().await.is_none());
}

#[tokio::test]
async fn a_follower_that_has_voted_for_another_grants_no_lease() {
    let mut cluster = TestCluster::new().await;
    cluster.lead_from(0).await;
    cluster.write(1, 0).await;
    let old = cluster.running(0).group.lead().unwrap();
    eventually("a lease that holds", async || old.request_read_lease().await.is_some_and(|it| old.may_read(&it))).await;
    cluster.lead_from(1).await;
    cluster.write(1, 0).await;
    cluster.expect_whole(2).await;
    assert!(old.request_read_lease().await.is_none());
}
