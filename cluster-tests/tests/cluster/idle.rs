//! An idle cluster writes nothing, even if it has a policy that it cannot fulfil.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};
use warren_cluster_tests::{Cluster, eventually, with_ttl};

/// Longer than a leader sleeps before it looks at a far deadline again.
const QUIET: Duration = Duration::from_secs(6);

#[tokio::test]
async fn a_policy_that_cannot_take_effect_writes_nothing_and_nor_does_a_held_or_waiting_message() {
    let cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare("orders").await;
    client.send("orders", 0..5).await;
    let _held = client.consume("orders", 1).await;
    let definition = json!({
        "target-group-size": 5,
        "max-length": 3,
        "dead-letter-exchange": "missing",
    });
    client.send_with(("", "orders"), 5, with_ttl(3_600_000)).await;
    cluster[1].api().put("policies/%2F/p", json!({ "pattern": "", "definition": definition })).await;
    eventually("the oldest to die", async || client.depth("orders").await == 3).await;

    let syncs = async || join_all(cluster.nodes.iter().map(|it| it.metric("warren_log_sync_seconds_count"))).await;
    let mut before = syncs().await;
    let mut since = Instant::now();
    eventually("the writes to end", async || {
        sleep(QUIET / 20).await;
        let now = syncs().await;
        if now != before {
            before = now;
            since = Instant::now();
        }
        since.elapsed() >= QUIET
    })
    .await;
}
