//! The open channels of a connection, and which of them run in a pass.
//!
//! A channel is **active** while it has something to do or to wait for. Each pass begins by making all active channels
//! **runnable**, and runs each until it has to wait. An idle channel costs a pass nothing.

use std::collections::{BTreeMap, VecDeque};

use super::ChannelId;
use super::channel::Channel;
use super::output_limit::WaitingOutput;

#[derive(Default)]
pub(super) struct Channels {
    /// Boxed, since a node of the map has room for eleven, and most connections have one.
    by_id: BTreeMap<ChannelId, Box<Entry>>,
    /// The channels take turns at being first.
    active: VecDeque<ChannelId>,
    /// The active channels that have yet to run in this pass.
    runnable: VecDeque<ChannelId>,
}

struct Entry {
    channel: Channel,
    is_active: bool,
    is_runnable: bool,
}

const LISTED_IS_OPEN: &str = "a channel leaves both lists as it closes";

impl Channels {
    pub(super) fn insert(&mut self, id: ChannelId, channel: Channel) {
        let replaced = self.by_id.insert(id, Box::new(Entry { channel, is_active: false, is_runnable: false }));
        assert!(replaced.is_none(), "the id of an open channel is not used again");
        self.schedule(id);
    }

    pub(super) fn remove(&mut self, id: ChannelId) -> Option<Channel> {
        let entry = self.by_id.remove(&id)?;
        self.active.retain(|&other| other != id);
        self.runnable.retain(|&other| other != id);
        Some(entry.channel)
    }

    /// Makes a channel run in this pass, and returns it if it is open.
    pub(super) fn schedule(&mut self, id: ChannelId) -> Option<&mut Channel> {
        let entry = self.by_id.get_mut(&id)?;
        if !entry.is_active {
            entry.is_active = true;
            self.active.push_back(id);
        }
        if !entry.is_runnable {
            entry.is_runnable = true;
            self.runnable.push_back(id);
        }
        entry.channel.restart_run();
        Some(&mut entry.channel)
    }

    /// Makes all active channels run in this pass, in the order of their turns.
    pub(super) fn schedule_active(&mut self) {
        self.runnable.clone_from(&self.active);
        for id in &self.active {
            let entry = self.by_id.get_mut(id).expect(LISTED_IS_OPEN);
            entry.is_runnable = true;
            entry.channel.restart_run();
        }
    }

    pub(super) fn first_runnable(&mut self) -> Option<(ChannelId, &mut Channel)> {
        let id = *self.runnable.front()?;
        Some((id, &mut self.by_id.get_mut(&id).expect(LISTED_IS_OPEN).channel))
    }

    /// Notes that [`Self::first_runnable`] has to wait.
    pub(super) fn unschedule_first(&mut self) {
        if let Some(id) = self.runnable.pop_front() {
            self.by_id.get_mut(&id).expect(LISTED_IS_OPEN).is_runnable = false;
        }
    }

    /// Ends a pass. Returns the memory of the operations that still wait in the channels.
    pub(super) fn deactivate_idle(&mut self) -> usize {
        let mut queued_bytes = 0;
        self.active.retain(|id| {
            let entry = self.by_id.get_mut(id).expect(LISTED_IS_OPEN);
            queued_bytes += entry.channel.memory_bytes();
            entry.is_active = entry.is_runnable || !entry.channel.is_idle();
            entry.is_active
        });
        if !self.active.is_empty() {
            self.active.rotate_left(1);
        }
        queued_bytes
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut Channel> {
        self.by_id.values_mut().map(|entry| &mut entry.channel)
    }

    /// Fails the channels that have a consumer whose user may no longer read its queue.
    pub(super) fn review_permissions(&mut self) {
        let mut revoked = Vec::new();
        for (&id, entry) in &self.by_id {
            if let Err(error) = entry.channel.consumers.review_permissions() {
                revoked.push((id, error));
            }
        }
        for (id, error) in revoked {
            self.schedule(id).expect("the channel was just found").revoked = Some(Box::new(error));
        }
    }

    pub(super) fn waiting_output(&self) -> WaitingOutput {
        let of_each = self.active.iter().map(|id| self.by_id[id].channel.waiting_output());
        of_each.fold(WaitingOutput::default(), WaitingOutput::plus)
    }

    /// Gives all parked deliveries back to their queues. Returns whether there were any.
    pub(super) fn shed_deliveries(&mut self) -> bool {
        let mut has_shed = false;
        for id in &self.active {
            has_shed |= self.by_id.get_mut(id).expect(LISTED_IS_OPEN).channel.consumers.shed_deliveries();
        }
        has_shed
    }
}
