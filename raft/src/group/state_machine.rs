//! A [`Machine`](super::Machine) and its checkpoints, as openraft's state machine.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;

use super::store::Store;
use super::types::{LogId, Snapshot, SnapshotMeta, StoredMembership, Types};
use crate::GroupId;
use crate::log::Log;
use crate::log::record::{Change, Checkpoint};

/// What openraft passes around as a snapshot.
pub(crate) enum SnapshotHandle {
    /// The checkpoint in this group's log. It is read only when it is sent.
    Stored(Log, GroupId),
    /// A checkpoint that has arrived from the leader, and whose bodies are staged.
    Received(Arc<Checkpoint>, Bytes),
}

impl Store {
    fn handle(&self) -> SnapshotHandle {
        SnapshotHandle::Stored(self.log().clone(), self.slot.group)
    }
}

pub(crate) struct StateMachine {
    store: Store,
    applied: Option<LogId>,
    membership: StoredMembership,
}

impl StateMachine {
    /// Starts from the group's checkpoint, if it has one.
    pub(super) async fn load(store: Store) -> io::Result<Self> {
        let mut machine = Self { store, applied: None, membership: StoredMembership::default() };
        let slot = machine.store.slot.clone();
        if let Some(pinned) = slot.context.log.pin(slot.group) {
            machine.restore(&pinned.checkpoint, &pinned.state().await.map_err(|error| slot.fail(error))?)?;
        }
        Ok(machine)
    }

    fn restore(&mut self, checkpoint: &Checkpoint, state: &[u8]) -> io::Result<()> {
        self.store.slot.applier.restore(checkpoint, state)?;
        self.adopt(SnapshotMeta::from(checkpoint).last_membership);
        self.advance(checkpoint.last.into());
        self.store.slot.schedule_housekeeping();
        Ok(())
    }

    fn adopt(&mut self, membership: StoredMembership) {
        self.store.slot.set_members(membership.membership().into(), *membership.log_id());
        self.membership = membership;
    }

    fn advance(&mut self, applied: LogId) {
        if self.applied.replace(applied).is_none_or(|before| before.leader_id != applied.leader_id) {
            self.store.slot.status.send_modify(|status| status.applied_from = Some(applied.leader_id));
        }
        if self.store.slot.group == GroupId::ROOT {
            self.store.slot.context.lease.send_modify(|lease| lease.advance(applied.index));
        }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotHandle;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.applied, self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => self.adopt(StoredMembership::new(Some(entry.log_id), members)),
                EntryPayload::Normal(block) => {
                    self.store
                        .slot
                        .applier
                        .apply(entry.log_id.index, &block)
                        .map_err(|error| self.store.slot.fail(error))?;
                }
            }
            self.advance(entry.log_id);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        self.store.slot.schedule_housekeeping();
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let position = self.applied.map(|last| Checkpoint {
            last: last.into(),
            members: self.membership.membership().into(),
            members_since: self.membership.log_id().map(Into::into),
            ..Checkpoint::default()
        });
        let encode = position.map(|position| Box::new(self.store.slot.applier.freeze(position)) as Encode);
        Builder { store: self.store.clone(), encode: Mutex::new(encode) }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, handle: SnapshotHandle) -> io::Result<()> {
        let (checkpoint, state) = match handle {
            SnapshotHandle::Received(checkpoint, state) => (checkpoint, state),
            SnapshotHandle::Stored(log, group) => {
                let pinned = log.pin(group).ok_or(io::ErrorKind::NotFound)?;
                (pinned.checkpoint.clone(), pinned.state().await?)
            }
        };
        self.store.add(Change::Install(checkpoint.clone()), state.clone());
        self.store.log().flush().await?;
        self.restore(&checkpoint, &state).map_err(|error| self.store.slot.fail(error))?;
        tracing::debug!(group = %self.store.slot.group, "installed a snapshot");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot<SnapshotHandle>>> {
        let meta =
            self.store.inspect(|index| index.checkpoint.as_ref().map(|(checkpoint, _)| (&**checkpoint).into()))?;
        Ok(meta.map(|meta| Snapshot { meta, snapshot: self.store.handle() }))
    }
}

type Encode = Box<dyn FnOnce() -> (Checkpoint, Bytes) + Send>;

pub(crate) struct Builder {
    store: Store,
    /// `None` if nothing has been applied. The mutex only makes the builder `Sync`, as openraft asks.
    encode: Mutex<Option<Encode>>,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = SnapshotHandle;

    /// The checkpoint follows its entries in the log, and any purge follows it, so it needs no sync of its own.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot<SnapshotHandle>> {
        let mut meta = SnapshotMeta::default();
        if let Some(encode) = self.encode.get_mut().take() {
            let (checkpoint, state) = tokio::task::spawn_blocking(encode).await?;
            meta = (&checkpoint).into();
            self.store.slot.applier.checkpointed(&state);
            if self.store.inspect(|stored| {
                stored.checkpoint.as_ref().is_none_or(|(current, _)| current.last != checkpoint.last)
            })? {
                self.store.add(Change::Checkpoint(Arc::new(checkpoint)), state);
                tracing::debug!(group = %self.store.slot.group, "took a checkpoint");
            }
            self.store.slot.schedule_housekeeping();
        }
        Ok(Snapshot { meta, snapshot: self.store.handle() })
    }
}

#[cfg(test)]
mod tests {
    use openraft::testing::log::{StoreBuilder, Suite};

    use super::*;
    use crate::group::ReplicaSlot;
    use crate::log::record::InitialState;
    use crate::tests::{TestMachine, lone_node};
    use crate::{Node, NodeId, ReplicaId};

    impl From<u64> for ReplicaId {
        fn from(node: u64) -> Self {
            NodeId(node).into()
        }
    }

    struct Fresh;

    impl StoreBuilder<Types, Store, StateMachine, Node> for Fresh {
        async fn build(&self) -> Result<(Node, Store, StateMachine), openraft::StorageError<Types>> {
            let node = lone_node().await;
            let store =
                Store::new(&ReplicaSlot::new(node.context(), GroupId(1), &[], Box::new(TestMachine::default())));
            store.add(Change::Create(InitialState::Empty(0.into())), Bytes::new());
            Ok((node, store.clone(), StateMachine::load(store).await.unwrap()))
        }
    }

    #[tokio::test]
    async fn the_log_passes_openrafts_storage_suite() {
        Suite::test_all(Fresh).await.unwrap();
    }
}
