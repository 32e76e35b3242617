//! Hands the items in a queue's outbox to other queues: dead letters, and delayed or moved messages. It runs on the
//! queue's leader, and keeps no state that matters, so the next leader starts afresh from the log.
//!
//! The [`router`] finds each item's targets, and commits them to the log. The [`sender`] then offers the item to each
//! target. Both work on *runs*, which are batches of consecutive items, within the [`budget`]. [`blockage`] tells the
//! machine when items cannot leave, and [`delay`] tells an operator why.

pub(super) mod blockage;
pub(super) mod budget;
pub(super) mod delay;
mod router;
mod sender;

use std::convert::Infallible;

use bytes::Bytes;
use warren_machine::catalog::Command;
use warren_machine::queue::{Item, LeaderOp, Outbox, cost};
use warren_raft::{BodyReader, StorageError};

use super::{QueueMachine, QueueServices};
use crate::leader::LeaderHandle;

/// Items move in runs of up to this many bytes. One message may overshoot.
const RUN_BYTES_MAX: u64 = 256 << 10;

pub(super) struct Forwarder {
    pub(super) source: QueueMachine,
    pub(super) leader: LeaderHandle<LeaderOp>,
}

impl Forwarder {
    pub(super) async fn run(self) {
        *self.source.findings() = blockage::Findings::default();
        let Err(error) = tokio::select! {
            failed = router::run(&self) => failed,
            failed = sender::run(&self) => failed,
            never = blockage::watch_targets(&self) => Ok(never),
            never = self.finish_deletion() => Ok(never),
            never = self.forget_sources() => Ok(never),
        };
        self.services().context.node.fatal().stop_node(error);
    }

    /// Once the queue is deleted, waits until its outbox is empty, and then has the catalog forget it.
    async fn finish_deletion(&self) -> Infallible {
        let mut entries = self.leader.entries();
        self.source.draining().cancelled().await;
        if !self.source.read(warren_machine::queue::Queue::is_sealed) {
            self.leader.propose(LeaderOp::Retire).await;
        }
        while !self.outbox(Outbox::is_empty) {
            entries.applied().await;
        }
        self.services().catalog.session().tell(Command::ForgetQueue(self.source.record().id));
        std::future::pending().await
    }

    /// Has the machine forget the deleted queues that have handed messages to this one. It checks only after an entry,
    /// so that an idle queue is not woken by every change to the catalog.
    async fn forget_sources(&self) -> Infallible {
        let mut entries = self.leader.entries();
        let replica = &self.services().catalog;
        let mut checked = 0;
        loop {
            entries.applied().await;
            if replica.index() == checked {
                continue;
            }
            let mut sources: Vec<_> = self.source.read(|queue| queue.sources().collect());
            {
                let catalog = replica.read();
                sources.retain(|&source| catalog.was_deleted(source));
                checked = replica.index();
            }
            if !sources.is_empty() {
                self.leader.propose(LeaderOp::ForgetSources { sources, catalog_index: checked }).await;
            }
        }
    }

    fn services(&self) -> &QueueServices {
        &self.source.services
    }

    fn outbox<T>(&self, read: impl FnOnce(&Outbox) -> T) -> T {
        self.source.read(|queue| read(queue.outbox()))
    }

    /// The items that `select` picks from the outbox, with their bytes.
    async fn load(
        &self,
        bodies: &mut BodyReader,
        select: impl Fn(&Outbox) -> Vec<Item>,
    ) -> Result<Vec<(Item, Bytes)>, StorageError> {
        loop {
            let items = self.outbox(&select);
            let ids: Vec<_> = items.iter().map(|item| item.stored.id.0).collect();
            if let Some(bodies) = bodies.read(&ids).await?.into_iter().collect::<Option<Vec<_>>>() {
                return Ok(items.into_iter().zip(bodies).collect());
            }
            // A body is deleted only after its item is, which a later leader may have done. Otherwise the log is
            // damaged.
            if self.outbox(&select).starts_with(&items) {
                return Err(StorageError::Damaged(format!("a body of group {} is missing", self.source.record().id.0)));
            }
        }
    }
}

/// The first of these items that make up one run.
fn one_run(items: impl Iterator<Item = Item>) -> Vec<Item> {
    let mut bytes = 0;
    let has_room = |item: &Item| {
        let before = bytes;
        bytes += cost(item.stored.size.into());
        before < RUN_BYTES_MAX
    };
    items.take_while(has_room).collect()
}

/// What a run takes up in memory.
fn run_bytes(run: &[Item]) -> u64 {
    run.iter().map(|item| cost(item.stored.size.into())).sum()
}
