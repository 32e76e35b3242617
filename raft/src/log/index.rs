//! The index: what the log holds for each group, and where. It is a pure function of the records so far, and the
//! manifest is a copy of it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::record::{Change, Checkpoint, Content, Entry, EntryId, InitialState, Location, Members, Vote};
use super::spans::{Spans, StoredBlock};
use crate::{GroupId, ReplicaId};

/// How many leaderships a group remembers from before its first entry.
const PURGED_LEADERSHIPS_MAX: usize = 4;

/// The index of all groups. Each group is copied on write, so a clone costs one pointer for each group.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    pub(crate) groups: BTreeMap<GroupId, Arc<GroupIndex>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GroupIndex {
    /// `None` for a local group.
    pub(crate) replica: Option<ReplicaId>,
    /// The id of the replica that will replace this one, once it is marked for a rebuild.
    pub(crate) successor: Option<ReplicaId>,
    pub(crate) vote: Option<Vote>,
    pub(crate) committed: Option<EntryId>,
    pub(crate) purged: Option<EntryId>,
    pub(crate) entries: VecDeque<(Entry, Location)>,
    pub(crate) checkpoint: Option<(Arc<Checkpoint>, Location)>,
    pub(crate) spans: Spans,
    /// Bodies that have arrived for a snapshot, in rising order.
    pub(crate) staged: Vec<StoredBlock>,
    /// The index of the newest snapshot that any staged body came with.
    staged_for: u64,
    /// Present from when the replica is unloaded until its next change.
    pub(crate) summary: Option<Box<[u8]>>,
    /// Checkpoints that are being read, oldest first. Their states and bodies are kept even if a newer checkpoint does
    /// not need them.
    #[serde(skip)]
    pins: Vec<(Arc<Checkpoint>, Location)>,
    /// The first entry of each of the last leaderships that have been purged since this boot.
    #[serde(skip)]
    purged_leaderships: Box<[EntryId]>,
}

impl Index {
    /// Applies a record whose data lies at `location`. A record for a group that has been dropped changes nothing.
    pub(crate) fn apply(&mut self, group: GroupId, change: Change, location: Location) {
        match change {
            Change::Create(initial_state) => {
                self.groups.insert(group, Arc::new(GroupIndex::from_initial_state(initial_state)));
            }
            Change::Drop => {
                self.groups.remove(&group);
            }
            change => {
                if let Some(group) = self.group_mut(group) {
                    group.apply(change, location);
                }
            }
        }
    }

    /// The segments that the index refers to, with repeats.
    pub(crate) fn segments(&self) -> impl Iterator<Item = u32> {
        self.groups.values().flat_map(|group| group.usage()).map(|(segment, _)| segment)
    }

    pub(crate) fn group_mut(&mut self, group: GroupId) -> Option<&mut GroupIndex> {
        self.groups.get_mut(&group).map(Arc::make_mut)
    }
}

impl GroupIndex {
    fn from_initial_state(initial_state: InitialState) -> Self {
        match initial_state {
            InitialState::Local => Self::default(),
            InitialState::Empty(replica) => Self { replica: Some(replica), ..Self::default() },
            InitialState::InitialMember { replica, leader, members } => {
                let id = EntryId { term: 0, leader, index: 0 };
                Self {
                    replica: Some(replica),
                    vote: Some(Vote { term: 0, leader, won: true }),
                    entries: [(Entry { id, content: Content::Members(Box::new(members)) }, Location::default())].into(),
                    ..Self::default()
                }
            }
        }
    }

    fn apply(&mut self, change: Change, location: Location) {
        if !matches!(change, Change::Bodies(_) | Change::MoveEntry(_) | Change::MoveCheckpoint) {
            self.summary = None;
        }
        match change {
            Change::Summary(summary) => self.summary = Some(summary),
            Change::Create(_) | Change::Drop => unreachable!("these concern the whole index"),
            Change::MarkForRebuild(successor) => self.successor = Some(successor),
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Commit(committed) => self.committed = committed,
            Change::Append(entry) => self.append(entry, location),
            Change::Truncate(from) => self.truncate(from),
            Change::Purge(last) => self.purge(last),
            Change::Checkpoint(checkpoint) => self.adopt(checkpoint, location),
            Change::Install(checkpoint) => self.install(checkpoint, location),
            Change::Bodies(ids) => self.spans.insert(StoredBlock { ids, location }),
            Change::Stage { index, ids } => self.stage(index, StoredBlock { ids, location }),
            Change::MoveEntry(index) => self.move_entry(index, location),
            Change::MoveStaged(first) => {
                if let Some(at) = self.staged_at(first) {
                    self.staged[at].location = location;
                }
            }
            Change::MoveCheckpoint => {
                if let Some((_, old)) = &mut self.checkpoint {
                    *old = location;
                }
            }
        }
    }

    fn append(&mut self, entry: Entry, location: Location) {
        // This truncation matters only in a salvage, where the `Truncate` record before the entry may be lost.
        self.truncate(entry.id.index);
        if let Content::Block { ids, .. } = &entry.content {
            // Later ids can only be left over from entries that were never committed.
            self.spans.remove(&(ids.start..u64::MAX));
            self.spans.insert(StoredBlock { ids: ids.clone(), location });
        }
        self.entries.push_back((entry, location));
    }

    fn truncate(&mut self, from: u64) {
        for (entry, _) in self.entries.drain(self.position(from)..) {
            if let Content::Block { ids, .. } = entry.content {
                self.spans.remove(&ids);
            }
        }
    }

    fn purge(&mut self, last: EntryId) {
        if self.purged.is_none_or(|purged| purged.index < last.index) {
            let mut leaderships = self.leaderships_before(last.index + 1);
            leaderships.drain(..leaderships.len().saturating_sub(PURGED_LEADERSHIPS_MAX));
            self.purged_leaderships = leaderships.into();
            self.purged = Some(last);
            self.entries.drain(..self.position(last.index + 1));
            self.entries.shrink_to(self.entries.len() * 2);
        }
    }

    fn adopt(&mut self, checkpoint: Arc<Checkpoint>, location: Location) {
        // A checkpoint is built in the background, and a snapshot can overtake it.
        if self.checkpoint.as_ref().is_some_and(|(current, _)| current.last.index > checkpoint.last.index) {
            return;
        }
        if checkpoint.last.index >= self.staged_for {
            self.staged = Vec::new();
        }
        self.checkpoint = Some((checkpoint, location));
        self.forget_dead_bodies();
    }

    fn install(&mut self, checkpoint: Arc<Checkpoint>, location: Location) {
        let staged = std::mem::take(&mut self.staged);
        if self.staged_for <= checkpoint.last.index {
            for block in staged {
                self.spans.insert(block);
            }
        }
        self.purge(checkpoint.last);
        // The entries here need not have led up to this checkpoint.
        self.purged_leaderships = Box::default();
        self.adopt(checkpoint, location);
    }

    fn stage(&mut self, index: u64, block: StoredBlock) {
        if index < self.staged_for {
            self.staged.clear();
        }
        self.staged_for = index;
        self.staged.push(block);
    }

    /// Whether staged bodies await their checkpoint. Those of a broken transfer are of no use once the committed
    /// entries have reached the snapshot's index.
    pub(crate) fn awaits_snapshot(&self) -> bool {
        !self.staged.is_empty() && self.committed.is_none_or(|committed| committed.index < self.staged_for)
    }

    pub(crate) fn staged_at(&self, first: u64) -> Option<usize> {
        self.staged.binary_search_by_key(&first, |block| block.ids.start).ok()
    }

    /// The id from which the snapshot at `index` still lacks bodies. Bodies that came with an older snapshot serve a
    /// newer one, which can only need fewer of them.
    pub(crate) fn staged_up_to(&self, index: u64) -> u64 {
        self.staged.last().filter(|_| self.staged_for <= index).map_or(0, |block| block.ids.end)
    }

    fn move_entry(&mut self, index: u64, location: Location) {
        let at = self.position(index);
        let Some((entry, old)) = self.entries.get_mut(at).filter(|(entry, _)| entry.id.index == index) else { return };
        if let Content::Block { ids, .. } = &entry.content
            && self.spans.find(ids.start).is_some_and(|block| block.location == *old)
        {
            self.spans.insert(StoredBlock { ids: ids.clone(), location });
        }
        *old = location;
    }

    /// Keeps the current checkpoint's state and bodies until [`Self::unpin`].
    pub(crate) fn pin(&mut self) -> Option<(Arc<Checkpoint>, Location)> {
        self.pins.extend(self.checkpoint.clone());
        self.checkpoint.clone()
    }

    /// Releases a pin. Returns whether that can have made garbage, which is never so for the current checkpoint.
    pub(crate) fn unpin(&mut self, checkpoint: &Arc<Checkpoint>, location: Location) -> bool {
        let is_this_pin = |pin: &(Arc<Checkpoint>, Location)| Arc::ptr_eq(&pin.0, checkpoint) && pin.1 == location;
        let Some(at) = self.pins.iter().position(is_this_pin) else { return false };
        self.pins.remove(at);
        self.pins.shrink_to_fit();
        self.forget_dead_bodies();
        !self.checkpoint.as_ref().is_some_and(is_this_pin)
    }

    /// The checkpoint that decides which bodies are kept: the oldest pinned one, or else the current. An older
    /// checkpoint keeps all that a newer one does.
    pub(crate) fn retention(&self) -> Option<&Arc<Checkpoint>> {
        self.pins.first().or(self.checkpoint.as_ref()).map(|(checkpoint, _)| checkpoint)
    }

    pub(crate) fn keeps_any(&self, ids: &Range<u64>) -> bool {
        self.retention().is_none_or(|checkpoint| checkpoint.keeps_any(ids))
    }

    /// The ids among `ids` whose bodies are kept, in rising order.
    pub(crate) fn kept_in(&self, ids: &Range<u64>) -> impl Iterator<Item = u64> {
        let older = self.retention().into_iter().flat_map(|checkpoint| checkpoint.live.ids_in(ids));
        older.chain(ids.start.max(self.retention().map_or(0, |checkpoint| checkpoint.next_body))..ids.end)
    }

    pub(crate) fn forget_dead_bodies(&mut self) {
        if let Some(checkpoint) = self.retention().cloned() {
            self.spans.retain(|ids| checkpoint.keeps_any(ids));
        }
    }

    pub(crate) fn last_entry(&self) -> Option<EntryId> {
        self.entries.back().map(|(entry, _)| entry.id).or(self.purged)
    }

    /// The first entry that is known of each leadership before `end`, back to the oldest that is remembered.
    pub(crate) fn leaderships_before(&self, end: u64) -> Vec<EntryId> {
        let mut firsts = self.purged_leaderships.to_vec();
        for id in self.purged.into_iter().chain(self.entries_in(0..end).map(|(entry, _)| entry.id)) {
            if firsts.last().is_none_or(|first| (first.term, first.leader) != (id.term, id.leader)) {
                firsts.push(id);
            }
        }
        firsts
    }

    /// The latest members among the entries before `end` or in the checkpoint, committed or not.
    pub(crate) fn members_before(&self, end: u64) -> Option<Members> {
        let listed = self.entries.range(..self.position(end)).rev().find_map(|(entry, _)| match &entry.content {
            Content::Members(members) => Some(&**members),
            _ => None,
        });
        listed.or(self.checkpoint.as_ref().map(|(checkpoint, _)| &checkpoint.members)).cloned()
    }

    pub(crate) fn entries_in(&self, indexes: Range<u64>) -> impl Iterator<Item = &(Entry, Location)> {
        self.entries.range(self.position(indexes.start)..).take_while(move |(entry, _)| entry.id.index < indexes.end)
    }

    fn position(&self, index: u64) -> usize {
        self.entries.partition_point(|(entry, _)| entry.id.index < index)
    }

    /// Everything that keeps a segment from being reused, as (segment, about how many live bytes).
    pub(crate) fn usage(&self) -> impl Iterator<Item = (u32, u64)> {
        let whole = (self.entries.iter().map(|(_, location)| location))
            .chain(self.checkpoint.iter().chain(&self.pins).map(|(_, location)| location))
            .chain(self.staged.iter().map(|block| &block.location))
            .filter(|location| location.len > 0)
            .map(|location| (location.segment, u64::from(location.len)));
        let retention = self.retention();
        let bodies = self.spans.iter().map(move |span| {
            let older = retention.map_or(0, |checkpoint| checkpoint.live.bytes_in(&span.ids()));
            let newer = span.blocks_from(retention.map_or(0, |checkpoint| checkpoint.next_body));
            (span.segment, older + newer.map(|block| u64::from(block.location.len)).sum::<u64>())
        });
        whole.chain(bodies)
    }
}
