//! A group of one that skips Raft and waits for no sync. Its bodies still go to the log, so they take no memory.

use std::sync::Arc;

use bytes::Bytes;

use super::Machine;
use super::applier::Applier;
use crate::log::record::{Change, Checkpoint, InitialState};
use crate::shared::Core;
use crate::{Block, GroupId};

pub(crate) struct Local {
    pub(super) core: Arc<Core>,
    pub(super) group: GroupId,
    pub(super) applier: Applier,
}

impl Local {
    pub(crate) fn open(core: &Arc<Core>, group: GroupId, machine: Box<dyn Machine>) -> Arc<Self> {
        core.log.add(group, Change::Create(InitialState::Local), Bytes::new());
        let local = Arc::new(Self { core: core.clone(), group, applier: Applier::new(machine) });
        core.locals.lock().insert(group, local.clone());
        local
    }

    pub(super) async fn commit(&self, block: &Block) -> bool {
        if !block.ids().is_empty() {
            self.core.log.wait_for_capacity().await;
            self.core.log.add(self.group, Change::Bodies(block.ids()), block.bytes());
        }
        let applied = self.applier.apply(0, block);
        applied.inspect_err(|error| self.core.fatal.stop_node(format_args!("group {}: {error}", self.group))).is_ok()
    }

    /// Tells the log which bodies it can let go of. The state itself is never read back.
    pub(super) async fn checkpoint(&self) {
        if let Ok((checkpoint, state)) = tokio::task::spawn_blocking(self.applier.freeze(Checkpoint::default())).await {
            self.applier.checkpointed(&state);
            self.core.log.add(self.group, Change::Checkpoint(Arc::new(checkpoint)), Bytes::new());
        }
    }
}
