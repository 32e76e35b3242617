//! A group of one that skips Raft and waits for no sync. Its bodies still go to the log, so they take no memory.

use std::sync::Arc;

use bytes::Bytes;

use super::applier::Applier;
use super::{GroupContext, Machine};
use crate::log::record::{Change, Checkpoint, InitialState};
use crate::{Block, GroupId};

pub(crate) struct Local {
    pub(super) context: Arc<GroupContext>,
    pub(super) group: GroupId,
    pub(super) applier: Applier,
}

impl Local {
    pub(crate) fn open(context: &Arc<GroupContext>, group: GroupId, machine: Box<dyn Machine>) -> Arc<Self> {
        context.log.add(group, Change::Create(InitialState::Local), Bytes::new());
        let local = Arc::new(Self { context: context.clone(), group, applier: Applier::new(machine) });
        context.locals.lock().insert(group, local.clone());
        local
    }

    pub(super) async fn commit(&self, block: &Block) -> bool {
        if !block.ids().is_empty() {
            self.context.log.wait_for_capacity().await;
            self.context.log.add(self.group, Change::Bodies(block.ids()), block.bytes());
        }
        let applied = self.applier.apply(0, block);
        self.context.housekeeping.insert(self.group);
        applied.inspect_err(|error| self.context.fatal.stop_node(format_args!("group {}: {error}", self.group))).is_ok()
    }

    /// Tells the log which bodies it can free. The state itself is not stored, since it is never read back.
    pub(super) async fn checkpoint(&self) {
        if let Ok((checkpoint, state)) = tokio::task::spawn_blocking(self.applier.freeze(Checkpoint::default())).await {
            self.applier.checkpointed(&state);
            self.context.log.add(self.group, Change::Checkpoint(Arc::new(checkpoint)), Bytes::new());
        }
    }
}
