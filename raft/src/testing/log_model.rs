//! Random work for a log, and a model of what the log must then hold. A run does the work of the log's threads itself,
//! so the same seed always takes the same steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use rand::Rng;

use crate::log::reclaim::Reclaimer;
use crate::log::record::{Change, Checkpoint, Content, Entry, EntryId, InitialState, Vote};
use crate::log::{Block, BlockPart, BodyRead, Log, Reader, Sizes};
use crate::testing::SimulatedDisk;
use crate::{GroupId, ReplicaId, StorageError};

pub(crate) const SIZES: Sizes =
    Sizes { segment_bytes: 32 << 10, cache_bytes_max: 12 << 10, unsynced_bytes_max: 1 << 20 };

pub(crate) type Model = BTreeMap<GroupId, Stored>;

/// What one group must be able to read back.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stored {
    term: u64,
    /// By index, the first body id and the bodies of each entry that has not been purged.
    entries: BTreeMap<u64, (u64, Vec<Bytes>)>,
    /// The checkpoint's last index, the next body id, and the state.
    checkpoint: Option<(u64, u64, Bytes)>,
    pub(crate) bodies: BTreeMap<u64, Bytes>,
}

impl Stored {
    /// The next index, and the next body id.
    fn next(&self) -> (u64, u64) {
        let after_entry =
            self.entries.last_key_value().map(|(index, (first, all))| (index + 1, first + all.len() as u64));
        after_entry.max(self.checkpoint.as_ref().map(|&(index, next_body, _)| (index + 1, next_body))).unwrap_or((0, 0))
    }

    fn covered(&self) -> Option<u64> {
        self.checkpoint.as_ref().map(|&(index, ..)| index)
    }
}

pub(crate) struct Run<D> {
    pub(crate) rng: D,
    pub(crate) log: Log,
    pub(crate) reclaimer: Reclaimer,
    /// The model after each record.
    pub(crate) history: Vec<Model>,
    /// The last position in `history` that is known to be durable.
    durable: usize,
}

impl<D: Rng> Run<D> {
    pub(crate) fn new(rng: D, log: Log, model: Model) -> Self {
        Self { rng, reclaimer: Reclaimer::new(log.clone()), log, history: vec![model], durable: 0 }
    }

    pub(crate) fn on_a_new_disk(rng: D) -> (SimulatedDisk, Self) {
        let fs = SimulatedDisk::default();
        (fs.clone(), Self::new(rng, Log::create(Arc::new(fs), SIZES).expect("the simulated disk works"), Model::new()))
    }

    pub(crate) fn model(&self) -> Model {
        self.history[self.history.len() - 1].clone()
    }

    /// Whether a power cut may leave `found` behind.
    pub(crate) fn may_leave(&self, found: &Model) -> bool {
        self.history[self.durable..].contains(found)
    }

    pub(crate) fn play(&mut self, steps: usize) -> Result<(), StorageError> {
        for _ in 0..steps {
            match self.rng.random_range(0..10) {
                0 => self.reclaim()?,
                1..=3 => self.sync()?,
                _ => self.change(),
            }
        }
        Ok(())
    }

    pub(crate) fn sync(&mut self) -> Result<(), StorageError> {
        self.log.write_all()?;
        self.durable = self.history.len() - 1;
        Ok(())
    }

    pub(crate) fn reclaim(&mut self) -> Result<(), StorageError> {
        let victims = self.reclaimer.release()?;
        self.reclaimer.evacuate(&victims)?;
        self.log.segments().add_spares(2)?;
        Ok(self.log.segments().trim_spares(self.rng.random_range(1..6))?)
    }

    pub(crate) fn change(&mut self) {
        let mut model = self.model();
        let group = GroupId(self.rng.random_range(0..3));
        let (change, data) = match (model.get_mut(&group), self.rng.random_range(0..60)) {
            (None, _) => {
                model.insert(group, Stored::default());
                (Change::Create(InitialState::Empty(ReplicaId::default())), Bytes::new())
            }
            (Some(_), 0) => {
                model.remove(&group);
                (Change::Drop, Bytes::new())
            }
            (Some(stored), 1..=3) => {
                stored.term += 1;
                (Change::Vote(Vote { term: stored.term, leader: ReplicaId::default(), won: false }), Bytes::new())
            }
            (Some(stored), 4..=7) if stored.entries.keys().next_back().copied() > stored.covered() => {
                let (index, (first, _)) = stored.entries.pop_last().expect("it has an entry");
                stored.bodies.split_off(&first);
                (Change::Truncate(index), Bytes::new())
            }
            (Some(stored), 8..=18) if !stored.entries.is_empty() => self.checkpoint(stored),
            (Some(stored), 19..=28) if let Some(index) = stored.covered() => {
                stored.entries = stored.entries.split_off(&(index + 1));
                (Change::Purge(EntryId { index, ..EntryId::default() }), Bytes::new())
            }
            (Some(stored), 29..=30) => self.snapshot(group, stored),
            (Some(stored), _) => self.append(stored),
        };
        self.log.add(group, change, data);
        self.history.push(model);
    }

    fn bytes(&mut self) -> Bytes {
        let len = if self.rng.random_ratio(1, 150) { 40_000 } else { self.rng.random_range(0..900) };
        let stamp: [u8; 8] = self.rng.random();
        stamp.into_iter().cycle().take(len).collect()
    }

    fn append(&mut self, stored: &mut Stored) -> (Change, Bytes) {
        let (index, first) = stored.next();
        let bodies: Vec<_> = (0..self.rng.random_range(0..6)).map(|_| self.bytes()).collect();
        let block = Block::entry(first, b"command", bodies.clone());
        stored.bodies.extend((first..).zip(bodies.clone()));
        stored.entries.insert(index, (first, bodies));
        (
            Change::Append(Entry { id: EntryId { index, ..EntryId::default() }, content: Content::of(&block) }),
            block.bytes(),
        )
    }

    fn describe(&mut self, stored: &mut Stored, index: u64, next_body: u64) -> (Arc<Checkpoint>, Bytes) {
        let state = self.bytes();
        stored.checkpoint = Some((index, next_body, state.clone()));
        let live = stored.bodies.range(..next_body).map(|(&id, body)| (id, crate::log::to_u32(body.len()))).collect();
        let last = EntryId { index, ..EntryId::default() };
        let state_crc = crc32fast::hash(&state);
        (Arc::new(Checkpoint { last, next_body, live, state_crc, ..Checkpoint::default() }), state)
    }

    fn checkpoint(&mut self, stored: &mut Stored) -> (Change, Bytes) {
        let (next_index, next_body) = stored.next();
        let survived_before = stored.checkpoint.as_ref().map_or(0, |&(_, next_body, _)| next_body);
        stored.bodies.retain(|&id, _| self.rng.random_bool(if id < survived_before { 0.9 } else { 0.2 }));
        let (checkpoint, state) = self.describe(stored, next_index - 1, next_body);
        (Change::Checkpoint(checkpoint), state)
    }

    /// Installs a snapshot. The leader's bodies take the ids of any bodies that were never committed here.
    fn snapshot(&mut self, group: GroupId, stored: &mut Stored) -> (Change, Bytes) {
        let index = stored.next().0 + 5;
        let next_body = stored.next().1 + 8;
        let committed = stored.checkpoint.as_ref().map_or(0, |&(_, next_body, _)| next_body);
        // They also replace the bodies that a transfer had staged before a power cut.
        let staged = self.log.inspect(group, |stored| stored.staged.first().map(|block| block.ids.start)).flatten();
        stored.bodies.split_off(&committed.min(staged.unwrap_or(committed)));
        stored.entries.clear();
        let from = committed.max(self.log.inspect(group, |stored| stored.staged_up_to(index)).unwrap_or_default());
        let next_body = next_body.max(from);
        for id in (from..next_body).step_by(3) {
            let body = self.bytes();
            let block = Block::entry(id, &[], vec![body.clone()]);
            self.log.add(group, Change::Stage { index, ids: block.ids() }, block.bytes());
            stored.bodies.insert(id, body);
        }
        // Staged blocks must survive a compaction too. If the power is off, the next step reports that.
        let staged = self.log.inspect(group, |stored| stored.staged.first().map(|block| block.location.segment));
        drop(self.reclaimer.evacuate(staged.flatten().as_slice()));
        let (checkpoint, state) = self.describe(stored, index, next_body);
        (Change::Install(checkpoint), state)
    }
}

/// Reads all that a log holds.
pub(crate) async fn contents(log: &Log) -> Result<Model, StorageError> {
    let mut model = Model::new();
    for group in log.groups() {
        let term = log.inspect(group, |stored| stored.vote.map_or(0, |vote| vote.term)).unwrap_or_default();
        let mut stored = Stored { term, ..Stored::default() };
        for (entry, block) in log.entries(group, 0..u64::MAX, BlockPart::Whole, usize::MAX).await? {
            let block = block.expect("every entry here has a block");
            let bodies = block.bodies(|_| true).map(crate::log::Body::intact).collect::<Option<_>>();
            let bodies = bodies.ok_or_else(|| StorageError::Damaged("a body in an entry".to_owned()))?;
            stored.entries.insert(entry.id.index, (block.ids().start, bodies));
        }
        let mut ids = Vec::new();
        let mut newer = 0;
        if let Some(pinned) = log.pin(group) {
            let state = pinned.state().await?;
            stored.checkpoint = Some((pinned.checkpoint.last.index, pinned.checkpoint.next_body, state));
            ids = pinned.checkpoint.live.batches(0, 1).flatten().collect();
            newer = pinned.checkpoint.next_body;
        }
        ids.extend(newer..stored.next().1);
        let mut reader = Reader::new(log.clone(), group);
        let bodies: Result<Vec<_>, _> = reader.read(&ids).await?.into_iter().map(BodyRead::undamaged).collect();
        let bodies = bodies.map_err(|damaged| reader.describe(&damaged))?;
        stored.bodies = ids.into_iter().zip(bodies).filter_map(|(id, body)| Some((id, body?))).collect();
        model.insert(group, stored);
    }
    Ok(model)
}

pub(crate) async fn reopen(fs: &SimulatedDisk) -> Result<(Log, Model), StorageError> {
    let log = Log::open(Arc::new(fs.clone()), SIZES)?;
    Ok((log.clone(), contents(&log).await?))
}
