//! Tests of whole nodes in this process. This file starts them.

mod fan_out;
mod unreadable;

use std::time::Duration;

use tempfile::TempDir;
use warren_machine::QueueId;
use warren_machine::catalog::Vhost;
use warren_machine::routing::Routes;

use crate::{Cluster, HandoffSource, Message, MessageRewriter, Settings, Timeouts};

/// No message leaves a queue in these tests.
struct NoRewriter;

impl MessageRewriter for NoRewriter {
    fn readdress(&self, _: &[u8], _: &HandoffSource<'_>) -> Option<Message> {
        None
    }

    fn route(&self, _: &Message, _: &HandoffSource<'_>, _: &Vhost, _: &mut Routes) -> Option<Vec<QueueId>> {
        None
    }
}

/// The settings of a single node.
fn settings(data: &TempDir) -> Settings {
    Settings {
        name: "n1".to_owned(),
        zone: None,
        data_dir: data.path().to_owned(),
        peering: None,
        disk_free_bytes_min: 0,
        memory_bytes_max: None,
        waits: Timeouts { heal_after: Duration::from_mins(10), unload_after: Duration::from_hours(1) },
    }
}

async fn start(settings: Settings) -> Cluster {
    let cluster = Cluster::start(settings, NoRewriter).await.unwrap();
    cluster.await_catalog().await.unwrap();
    cluster
}
