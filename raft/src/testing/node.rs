//! A node with no threads of its own, for a simulation to drive and to look into.

use std::io;
use std::sync::Arc;

use super::stepper::LogStepper;
use crate::group::GroupContext;
use crate::log::{GroupIndex, Sizes};
use crate::peer::PingThread;
use crate::{GroupId, Node, Settings, StartError};

/// Small enough for a few hundred messages to fill segments, and to be read back from them.
const SIZES: Sizes =
    Sizes { segment_bytes: TestNode::SEGMENT_BYTES, cache_bytes_max: 16 << 10, unsynced_bytes_max: 256 << 10 };

/// Drives the log of a node that has no threads. Nothing reaches the disk except through this handle.
pub struct TestNode {
    context: Arc<GroupContext>,
    stepper: LogStepper,
}

impl TestNode {
    /// The size of each file of the log.
    pub const SEGMENT_BYTES: u32 = 64 << 10;

    /// Like [`Node::start`].
    pub async fn start(settings: Settings) -> Result<(Node, Self), StartError> {
        let node = Node::start_without_log_threads(settings, SIZES, PingThread::none()).await?;
        let test_node = Self { context: node.context().clone(), stepper: LogStepper::new(node.context().log.clone()) };
        Ok((node, test_node))
    }

    /// Writes and syncs the frame that is in flight, and begins the next if one is due. Returns whether it has begun
    /// one.
    pub fn write(&mut self) -> io::Result<bool> {
        self.stepper.write()
    }

    /// Runs a round of the reclaimer, if one is due.
    pub fn reclaim(&mut self) -> io::Result<()> {
        self.stepper.reclaim()
    }

    /// Writes what is left of the log, after [`Node::stop`].
    pub fn close(self) -> io::Result<()> {
        self.stepper.close()
    }

    /// The groups that the log holds data of.
    pub fn stored_groups(&self) -> Vec<GroupId> {
        self.context.log.groups()
    }

    /// For each replica that has applied anything: its last applied index, and the CRC-32 of its machine's state. For
    /// an unloaded replica, both come from its checkpoint.
    pub fn digests(&self) -> Vec<(GroupId, u64, u32)> {
        let of_unloaded = |stored: &GroupIndex| {
            let (checkpoint, _) = stored.checkpoint.as_ref().filter(|_| stored.summary.is_some())?;
            stored.entries.is_empty().then_some((checkpoint.last.index, checkpoint.state_crc))
        };
        let digest = |group| match self.context.slot(group) {
            Some(slot) => slot.applier.state().map(|(index, state)| (index, crc32fast::hash(&state))),
            None => self.context.log.inspect(group, of_unloaded)?,
        };
        let groups = self.stored_groups().into_iter();
        groups.filter_map(|group| digest(group).map(|(index, digest)| (group, index, digest))).collect()
    }
}
