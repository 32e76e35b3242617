//! An upgrade of all nodes at once is an outage, which begins and ends at version 1.

use std::time::Duration;

use lapin::options::QueueDeclareOptions;
use serde_json::json;
use tokio::time::sleep;
use warren_cluster_tests::eventually;

use crate::{Build, await_versions, released_cluster};

const EXPIRES_MS: u32 = 15_000;

#[tokio::test(flavor = "multi_thread")]
async fn queues_that_delete_themselves_outlast_an_upgrade_of_all_nodes_though_one_is_late() {
    let mut cluster = released_cluster().await;
    let client = cluster[0].client().await;
    let auto_delete = QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::durable() };
    client.try_declare("consumed", auto_delete).await.unwrap();
    let _inbox = client.consume("consumed", 1).await;
    let policy = json!({ "pattern": "^ruled$", "definition": { "expires": EXPIRES_MS } });
    cluster[0].api().put("policies/%2F/brief", policy).await;
    client.declare("ruled").await;
    client.declare_with("declared", &[("x-expires", EXPIRES_MS.into())]).await;
    for queue in ["consumed", "ruled", "declared"] {
        client.send(queue, 0..3).await;
    }
    // The consumer's node goes last, or the release would delete its queue.
    for node in cluster.nodes.iter_mut().rev() {
        node.kill().await;
        node.set_program(Build::New.program());
    }
    sleep(Duration::from_millis(EXPIRES_MS.into())).await;

    cluster[0].spawn();
    cluster[1].start().await;
    for queue in ["ruled", "declared"] {
        assert_eq!(cluster[1].client().await.drain(queue).await, [0, 1, 2], "{queue}");
    }
    cluster[2].start().await;
    await_versions(&cluster[1], 2, &[2, 2, 2]).await;
    let api = cluster[1].api();
    eventually("the unused queues to expire", async || api.get("queues").await.as_array().unwrap().len() == 1).await;
    assert_eq!(cluster[1].client().await.depth("consumed").await, 3);
}
