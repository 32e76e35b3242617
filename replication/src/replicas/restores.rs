//! What every node does when one node has been restored from an older copy.

use std::sync::Arc;

use tokio::time::sleep;
use warren_machine::queue::{Op, Settlement};
use warren_machine::{QueueId, Version};

use super::ReplicaTable;
use crate::context::TICK;

/// This is a limit on loads, since each session's operation may load its queue.
const SESSIONS_A_TICK_MAX: usize = 128;

/// After each restore, has every session send an operation that does nothing. A queue that has lost entries learns from
/// it how far the session has got, and drops the consumers that the two disagree on.
pub(super) async fn resume_sessions(table: Arc<ReplicaTable>) {
    let context = &table.context;
    let mut handled = context.node.last_restore();
    loop {
        sleep(TICK).await;
        let last_restore = context.node.last_restore();
        if last_restore == handled || context.codec.version() < Version::V2 {
            continue;
        }
        handled = last_restore;
        let mut after = Some(QueueId::default());
        while let Some(id) = after {
            let page = table.handles_after(id);
            after = page.last;
            for batch in page.items.chunks(SESSIONS_A_TICK_MAX) {
                for queue in batch {
                    queue.session().tell(Op::Settle(Vec::new(), Settlement::Accept));
                }
                sleep(TICK).await;
            }
        }
    }
}
