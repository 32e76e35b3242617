//! What the other nodes do when one has been restored.

use std::sync::Arc;

use tokio::time::sleep;
use warren_machine::queue::{Op, Settlement};
use warren_machine::{QueueId, Version};

use crate::context::{NodeContext, TICK};

/// Each may load a queue.
const SESSIONS_A_TICK_MAX: usize = 128;

/// After each restore, has every session send an operation that does nothing. A queue that has gone back in time learns
/// from it how far the session has come, and lets go of consumers that the two disagree on.
pub(super) async fn resume_sessions(hub: Arc<NodeContext>) {
    let mut handled = hub.node.last_restore();
    loop {
        sleep(TICK).await;
        let last_restore = hub.node.last_restore();
        if last_restore == handled || hub.codec.version() < Version::V2 {
            continue;
        }
        handled = last_restore;
        let mut after = Some(QueueId::default());
        while let Some(id) = after {
            let sessions;
            (sessions, after) = hub.queues.sessions_after(id);
            for batch in sessions.chunks(SESSIONS_A_TICK_MAX) {
                for session in batch {
                    session.tell(Op::Settle(Vec::new(), Settlement::Accept));
                }
                sleep(TICK).await;
            }
        }
    }
}
