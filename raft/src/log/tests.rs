//! The log against a model, on a disk that loses power and flips bits. The tests do the work of the log's threads
//! themselves, so a seed always takes the same steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::reclaim::Reclaimer;
use super::record::{Birth, Change, Checkpoint, Content, Entry, EntryId, Vote};
use super::{Block, Found, Log, Part, Reader, Sizes};
use crate::fs::FileSystem;
use crate::fs::simulated::Simulated;
use crate::{GroupId, ReplicaId, StorageError};

const SIZES: Sizes = Sizes { segment_bytes: 32 << 10, cache_bytes_max: 12 << 10, unsynced_bytes_max: 1 << 20 };

type Model = BTreeMap<GroupId, Stored>;

/// What one group must be able to read back.
#[derive(Clone, Debug, Default, PartialEq)]
struct Stored {
    term: u64,
    /// The number and the bodies of each entry that has not been purged.
    entries: BTreeMap<u64, (u64, Vec<Bytes>)>,
    /// Its last index, the next body's number, and its state.
    checkpoint: Option<(u64, u64, Bytes)>,
    bodies: BTreeMap<u64, Bytes>,
}

impl Stored {
    /// The next index, and the next body's number.
    fn next(&self) -> (u64, u64) {
        let after_entry =
            self.entries.last_key_value().map(|(index, (first, all))| (index + 1, first + all.len() as u64));
        after_entry.max(self.checkpoint.as_ref().map(|&(index, next_body, _)| (index + 1, next_body))).unwrap_or((0, 0))
    }

    fn covered(&self) -> Option<u64> {
        self.checkpoint.as_ref().map(|&(index, ..)| index)
    }
}

struct Run {
    dice: StdRng,
    log: Log,
    reclaimer: Reclaimer,
    /// The model after each record since the last that is known to be durable.
    history: Vec<Model>,
}

impl Run {
    fn new(seed: u64, log: Log, model: Model) -> Self {
        Self { dice: StdRng::seed_from_u64(seed), reclaimer: Reclaimer::new(log.clone()), log, history: vec![model] }
    }

    fn fresh(seed: u64) -> (Simulated, Self) {
        let fs = Simulated::default();
        (fs.clone(), Self::new(seed, Log::create(Arc::new(fs), SIZES).unwrap(), Model::new()))
    }

    fn model(&self) -> Model {
        self.history.last().unwrap().clone()
    }

    fn play(&mut self, steps: usize) -> Result<(), StorageError> {
        for _ in 0..steps {
            match self.dice.random_range(0..10) {
                0 => self.reclaim()?,
                1..=3 => self.sync()?,
                _ => self.change(),
            }
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        self.log.write_all()?;
        self.history = vec![self.model()];
        Ok(())
    }

    fn reclaim(&mut self) -> Result<(), StorageError> {
        let victims = self.reclaimer.release()?;
        self.reclaimer.evacuate(&victims)?;
        self.log.0.segments.stock(2)?;
        Ok(self.log.0.segments.shed(self.dice.random_range(1..6))?)
    }

    fn change(&mut self) {
        let (mut model, group) = (self.model(), GroupId(self.dice.random_range(0..3)));
        let (change, data) = match (model.get_mut(&group), self.dice.random_range(0..60)) {
            (None, _) => {
                model.insert(group, Stored::default());
                (Change::Create(Birth::Empty(ReplicaId::default())), Bytes::new())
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
                let (index, (first, _)) = stored.entries.pop_last().unwrap();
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
        let len = if self.dice.random_ratio(1, 150) { 40_000 } else { self.dice.random_range(0..900) };
        let stamp: [u8; 8] = self.dice.random();
        stamp.into_iter().cycle().take(len).collect()
    }

    fn append(&mut self, stored: &mut Stored) -> (Change, Bytes) {
        let (index, first) = stored.next();
        let bodies: Vec<_> = (0..self.dice.random_range(0..6)).map(|_| self.bytes()).collect();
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
        let live = stored.bodies.range(..next_body).map(|(&id, body)| (id, super::narrow(body.len()))).collect();
        let (last, state_crc) = (EntryId { index, ..EntryId::default() }, crc32fast::hash(&state));
        (Arc::new(Checkpoint { last, next_body, live, state_crc, ..Checkpoint::default() }), state)
    }

    fn checkpoint(&mut self, stored: &mut Stored) -> (Change, Bytes) {
        let (next_index, next_body) = stored.next();
        let survived_before = stored.checkpoint.as_ref().map_or(0, |&(_, next_body, _)| next_body);
        stored.bodies.retain(|&id, _| self.dice.random_bool(if id < survived_before { 0.9 } else { 0.2 }));
        let (checkpoint, state) = self.describe(stored, next_index - 1, next_body);
        (Change::Checkpoint(checkpoint), state)
    }

    /// The leader's bodies take the numbers of any that were never committed here.
    fn snapshot(&mut self, group: GroupId, stored: &mut Stored) -> (Change, Bytes) {
        let (index, next_body) = (stored.next().0 + 5, stored.next().1 + 8);
        let committed = stored.checkpoint.as_ref().map_or(0, |&(_, next_body, _)| next_body);
        // So do those that a transfer had staged before a power cut.
        let staged = self.log.inspect(group, |stored| stored.staged.first().map(|block| block.ids.start)).unwrap();
        stored.bodies.split_off(&committed.min(staged.unwrap_or(committed)));
        stored.entries.clear();
        let from = committed.max(self.log.inspect(group, |stored| stored.staged_up_to(index)).unwrap());
        let next_body = next_body.max(from);
        for id in (from..next_body).step_by(3) {
            let body = self.bytes();
            let block = Block::entry(id, &[], vec![body.clone()]);
            self.log.add(group, Change::Stage { index, ids: block.ids() }, block.bytes());
            stored.bodies.insert(id, body);
        }
        // Staged blocks must follow a compaction too. If the power is off, the next step will say so.
        let staged = self.log.inspect(group, |stored| stored.staged.first().map(|block| block.place.segment));
        drop(self.reclaimer.evacuate(staged.flatten().as_slice()));
        let (checkpoint, state) = self.describe(stored, index, next_body);
        (Change::Install(checkpoint), state)
    }
}

/// Reads all that a log holds.
async fn contents(log: &Log) -> Result<Model, StorageError> {
    let mut model = Model::new();
    for group in log.groups() {
        let term = log.inspect(group, |stored| stored.vote.map_or(0, |vote| vote.term)).unwrap();
        let mut stored = Stored { term, ..Stored::default() };
        for (entry, block) in log.entries(group, 0..u64::MAX, Part::Whole, usize::MAX).await? {
            let block = block.unwrap();
            let bodies = block.bodies(|_| true).map(super::block::Body::intact).collect::<Option<_>>();
            let bodies = bodies.ok_or_else(|| StorageError::Damaged("a body in an entry".to_owned()))?;
            stored.entries.insert(entry.id.index, (block.ids().start, bodies));
        }
        let (mut ids, mut newer) = (Vec::new(), 0);
        if let Some(pinned) = log.pin(group) {
            let state = pinned.state().await?;
            stored.checkpoint = Some((pinned.checkpoint.last.index, pinned.checkpoint.next_body, state));
            (ids, newer) = (pinned.checkpoint.live.batches(0, 1).flatten().collect(), pinned.checkpoint.next_body);
        }
        ids.extend(newer..stored.next().1);
        let mut reader = Reader::new(log.clone(), group);
        let bodies: Result<Vec<_>, _> = reader.read(&ids).await?.into_iter().map(Found::unspoiled).collect();
        let bodies = bodies.map_err(|spoiled| reader.describe(&spoiled))?;
        stored.bodies = ids.into_iter().zip(bodies).filter_map(|(id, body)| Some((id, body?))).collect();
        model.insert(group, stored);
    }
    Ok(model)
}

async fn reopen(fs: &Simulated) -> Result<(Log, Model), StorageError> {
    let log = Log::open(Arc::new(fs.clone()), SIZES)?;
    Ok((log.clone(), contents(&log).await?))
}

#[tokio::test]
async fn all_that_is_needed_can_be_read_at_any_time_and_the_disk_follows_it() {
    for seed in 0..8 {
        let (fs, mut run) = Run::fresh(seed);
        for _ in 0..60 {
            run.play(25).unwrap();
            assert!(contents(&run.log).await.unwrap() == run.model(), "seed {seed}");
        }
        for _ in 0..10 {
            run.sync().and_then(|()| run.reclaim()).unwrap();
        }
        let index = run.log.0.state.lock().index.clone();
        let live: u64 = index.groups.values().flat_map(|group| group.usage()).map(|(_, bytes)| bytes).sum();
        let (used, pool) = (fs.bytes_used() as u64, 11 * u64::from(SIZES.segment_bytes));
        assert!(used <= 2 * live + pool, "seed {seed}: {used} bytes on disk for {live} live");
    }
}

#[tokio::test]
async fn a_power_cut_at_any_step_leaves_a_prefix_with_all_that_was_synced() {
    for seed in 0..3 {
        for step in 0.. {
            let (fs, mut run) = Run::fresh(seed);
            fs.fail_from_step(fs.steps() + step);
            if run.play(220).is_ok() {
                assert!(step > 200, "the run is too short to mean much");
                break;
            }
            let mut dice = StdRng::seed_from_u64(seed << 32 | step);
            // The first recovery is cut short too.
            let fs = fs.after_power_cut(&mut dice);
            fs.fail_from_step(dice.random_range(0..14));
            drop(Log::open(Arc::new(fs.clone()), SIZES));
            let fs = fs.after_power_cut(&mut dice);
            let (log, found) = reopen(&fs).await.unwrap_or_else(|error| panic!("seed {seed}, step {step}: {error}"));
            assert!(run.history.contains(&found), "seed {seed}, step {step}");

            // What was left of a torn write must not come back later.
            let mut run = Run::new(step, log, found);
            run.play(12).unwrap();
            let (_, found) = reopen(&fs.after_power_cut(&mut dice)).await.unwrap();
            assert!(run.history.contains(&found), "seed {seed}, step {step}, after the restart");
        }
    }
}

#[tokio::test]
async fn writes_are_reported_in_order_and_only_once_they_would_outlast_a_power_cut() {
    let ((fs, mut run), (report, reports)) = (Run::fresh(1), std::sync::mpsc::channel());
    let mut models = Vec::new();
    for number in 0..60 {
        run.change();
        models.push(run.model());
        let (fs, report) = (fs.clone(), report.clone());
        let on_durable = move || report.send((number, fs.after_power_cut(&mut StdRng::seed_from_u64(number)))).unwrap();
        run.log.add_all(GroupId(0), [], on_durable);
        if number % 10 == 9 {
            run.sync().unwrap();
        }
    }
    for expected in 0..models.len() {
        let (number, fs) = reports.try_recv().unwrap();
        assert_eq!(number, expected as u64);
        assert!(models[expected..].contains(&reopen(&fs).await.unwrap().1), "write {number}");
    }
}

/// A log at rest, as the writer leaves it after a burst.
fn at_rest(seed: u64) -> (Simulated, Model) {
    let (fs, mut run) = Run::fresh(seed);
    run.play(300).and_then(|()| run.sync()).and_then(|()| run.sync()).unwrap();
    (fs, run.model())
}

#[tokio::test]
async fn damage_to_any_file_is_harmless_or_reported() {
    let (mut reported, mut harmless) = (0, 0);
    for seed in 0..4 {
        let ((intact, model), mut dice) = (at_rest(seed), StdRng::seed_from_u64(seed));
        for name in intact.list().unwrap() {
            for trial in 0..24 {
                let fs = intact.after_power_cut(&mut dice);
                let size = usize::try_from(fs.open(&name).unwrap().size().unwrap()).unwrap();
                match trial {
                    0 => fs.remove(&name).unwrap(),
                    1 => fs.tamper(&name, |bytes| bytes.truncate(dice.random_range(0..size))),
                    // Most bytes are padding or dead, so aim at the starts of frames too.
                    2..12 => fs.flip_bit(&name, (dice.random_range(0..size) & !4095) * 8 + dice.random_range(0..400)),
                    _ => fs.flip_bit(&name, dice.random_range(0..size * 8)),
                }
                match reopen(&fs).await {
                    Ok((_, found)) if found == model => harmless += 1,
                    Err(StorageError::Damaged(_)) => reported += 1,
                    other => panic!("seed {seed}, {name}, trial {trial}: {:?}", other.map(|_| "lost in silence")),
                }
            }
        }
    }
    assert!(reported > 50 && harmless > 50, "{reported} reported, {harmless} harmless");
}

#[tokio::test]
async fn after_a_failed_sync_nothing_is_reported_durable() {
    let (fs, mut run) = Run::fresh(1);
    run.play(20).and_then(|()| run.sync()).unwrap();
    run.change();
    fs.fail_from_step(fs.steps() + 1);
    assert!(run.sync().is_err());
    fs.fail_from_step(u64::MAX);
    let steps = fs.steps();
    assert!(run.sync().is_err() && run.log.flush().await.is_err());
    assert_eq!(fs.steps(), steps, "nothing was tried again");
}

#[test]
fn a_log_whose_disk_fills_before_it_has_ever_reclaimed_opens_again() {
    let (fs, mut run) = Run::fresh(1);
    run.change();
    run.sync().unwrap();
    fs.set_capacity(Some(fs.bytes_used()));
    let fs = fs.after_power_cut(&mut run.dice);
    let log = Log::open(Arc::new(fs), SIZES).unwrap();
    assert!(log.groups().iter().eq(run.model().keys()));
}

#[tokio::test]
async fn reading_one_of_a_hundred_interleaved_groups_reads_only_its_own_bytes() {
    let (fs, run) = Run::fresh(0);
    for id in 0..20 {
        for group in (0..100).map(GroupId) {
            if id == 0 {
                run.log.add(group, Change::Create(Birth::Local), Bytes::new());
            }
            let block = Block::entry(id, &[], vec![vec![7; 1000].into()]);
            run.log.add(group, Change::Bodies(block.ids()), block.bytes());
        }
        run.log.write_all().unwrap();
    }
    let (before, mut reader) = (fs.bytes_read(), Reader::new(run.log.clone(), GroupId(3)));
    for id in 0..20 {
        assert!(matches!(reader.read(&[id]).await.unwrap()[..], [Found::Intact(_)]));
    }
    assert!((20_000..21_000).contains(&(fs.bytes_read() - before)));
}
