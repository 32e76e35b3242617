//! The log against its model, on a disk that loses power and flips bits.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::fetch::Pinned;
use super::record::{Change, InitialState};
use super::{Block, BodyRead, Log, Reader, disk_cost};
use crate::fs::FileSystem;
use crate::testing::SimulatedDisk;
use crate::testing::log_model::{Model, Run, SIZES, contents, reopen};
use crate::{GroupId, StorageError};

impl Run<StdRng> {
    fn fresh(seed: u64) -> (SimulatedDisk, Self) {
        Self::on_a_new_disk(StdRng::seed_from_u64(seed))
    }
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
        let used = fs.bytes_used() as u64;
        let pool = 11 * u64::from(SIZES.segment_bytes);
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
            let mut rng = StdRng::seed_from_u64(seed << 32 | step);
            // The first recovery is cut short too.
            let fs = fs.after_power_cut(&mut rng);
            fs.fail_from_step(rng.random_range(0..14));
            drop(Log::open(Arc::new(fs.clone()), SIZES));
            let fs = fs.after_power_cut(&mut rng);
            let (log, found) = reopen(&fs).await.unwrap_or_else(|error| panic!("seed {seed}, step {step}: {error}"));
            assert!(run.may_leave(&found), "seed {seed}, step {step}");

            // What was left of a torn write must not come back later.
            let mut run = Run::new(StdRng::seed_from_u64(step), log, found);
            run.play(12).unwrap();
            let (_, found) = reopen(&fs.after_power_cut(&mut rng)).await.unwrap();
            assert!(run.may_leave(&found), "seed {seed}, step {step}, after the restart");
        }
    }
}

#[tokio::test]
async fn writes_are_reported_in_order_and_only_once_they_would_outlast_a_power_cut() {
    let (fs, mut run) = Run::fresh(1);
    let (report, reports) = std::sync::mpsc::channel();
    let mut models = Vec::new();
    for number in 0..60 {
        run.change();
        models.push(run.model());
        let fs = fs.clone();
        let report = report.clone();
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

/// An idle log, as the writer leaves it after a burst.
fn idle_log(seed: u64) -> (SimulatedDisk, Model) {
    let (fs, mut run) = Run::fresh(seed);
    run.play(300).and_then(|()| run.sync()).and_then(|()| run.sync()).unwrap();
    (fs, run.model())
}

#[tokio::test]
async fn damage_to_any_file_is_harmless_or_reported() {
    let mut reported = 0;
    let mut harmless = 0;
    for seed in 0..4 {
        let (intact, model) = idle_log(seed);
        let mut rng = StdRng::seed_from_u64(seed);
        for name in intact.list().unwrap() {
            for trial in 0..24 {
                let fs = intact.after_power_cut(&mut rng);
                let size = usize::try_from(fs.open(&name).unwrap().size().unwrap()).unwrap();
                match trial {
                    0 => fs.remove(&name).unwrap(),
                    1 => fs.tamper(&name, |bytes| bytes.truncate(rng.random_range(0..size))),
                    // Most bytes are padding or dead, so the starts of frames are chosen more often.
                    2..12 => fs.flip_bit(&name, (rng.random_range(0..size) & !4095) * 8 + rng.random_range(0..400)),
                    _ => fs.flip_bit(&name, rng.random_range(0..size * 8)),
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
fn a_spare_that_was_cut_short_stalls_the_log_on_a_full_disk_and_does_not_end_it() {
    let fs = SimulatedDisk::default();
    let log = Log::create(Arc::new(fs.clone()), SIZES).unwrap();
    fs.tamper(&crate::fs::names::segment_name(2), Vec::clear);
    fs.set_capacity(Some(fs.bytes_used()));
    log.add(GroupId(1), Change::Create(InitialState::Local), Bytes::new());
    for first in 0..3 {
        let block = Block::entry(first, &[], vec![vec![0; SIZES.segment_bytes as usize / 2].into()]);
        log.add(GroupId(1), Change::Bodies(block.ids()), block.bytes());
    }
    assert!(log.stalls_on(&log.write_all().unwrap_err()));
    fs.set_capacity(None);
    log.write_all().unwrap();
}

#[test]
fn records_that_are_taken_for_as_long_as_they_fit_can_all_be_written() {
    let segment_bytes = SIZES.segment_bytes as usize;
    for body_bytes in [100, segment_bytes / 3, segment_bytes, 2 * segment_bytes, 5 * segment_bytes] {
        let fs = SimulatedDisk::default();
        let log = Log::create(Arc::new(fs.clone()), SIZES).unwrap();
        fs.set_capacity(Some(fs.bytes_used() + 20 * segment_bytes));
        log.measure_space().unwrap();
        log.add(GroupId(1), Change::Create(InitialState::Local), Bytes::new());
        let mut taken = 0;
        loop {
            let block = Block::entry(taken, &[], vec![vec![0; body_bytes].into()]);
            if disk_cost(block.whole_len() as u64, SIZES.segment_bytes) > log.usable_bytes() {
                break;
            }
            log.add(GroupId(1), Change::Bodies(block.ids()), block.bytes());
            taken += 1;
        }
        assert!(taken >= 3, "only {taken} bodies of {body_bytes} bytes were taken");
        log.write_all().unwrap_or_else(|error| panic!("{taken} bodies of {body_bytes} bytes: {error}"));
    }
}

#[test]
fn a_log_whose_disk_fills_before_it_has_ever_reclaimed_opens_again() {
    let (fs, mut run) = Run::fresh(1);
    run.change();
    run.sync().unwrap();
    fs.set_capacity(Some(fs.bytes_used()));
    let fs = fs.after_power_cut(&mut run.rng);
    let log = Log::open(Arc::new(fs), SIZES).unwrap();
    assert!(log.groups().iter().eq(run.model().keys()));
}

#[tokio::test]
async fn reading_one_of_a_hundred_interleaved_groups_reads_only_its_own_bytes() {
    let (fs, run) = Run::fresh(0);
    for id in 0..20 {
        for group in (0..100).map(GroupId) {
            if id == 0 {
                run.log.add(group, Change::Create(InitialState::Local), Bytes::new());
            }
            let block = Block::entry(id, &[], vec![vec![7; 1000].into()]);
            run.log.add(group, Change::Bodies(block.ids()), block.bytes());
        }
        run.log.write_all().unwrap();
    }
    let before = fs.bytes_read();
    let mut reader = Reader::new(run.log.clone(), GroupId(3));
    for id in 0..20 {
        assert!(matches!(reader.read(&[id]).await.unwrap()[..], [BodyRead::Intact(_)]));
    }
    assert!((20_000..21_000).contains(&(fs.bytes_read() - before)));
}

/// A backlog of 300-byte bodies that is on the disk alone. Each body starts with its id.
fn cold_backlog(bodies: u64, block_bodies: usize) -> (SimulatedDisk, Log) {
    let (fs, run) = Run::fresh(0);
    run.log.add(GroupId(0), Change::Create(InitialState::Local), Bytes::new());
    for ids in (0..bodies).collect::<Vec<_>>().chunks(block_bodies) {
        let body = |id: &u64| [&id.to_le_bytes()[..], &[7; 292]].concat().into();
        let block = Block::entry(ids[0], &[], ids.iter().map(body).collect());
        run.log.add(GroupId(0), Change::Bodies(block.ids()), block.bytes());
        run.log.write_all().unwrap();
    }
    (fs, run.log)
}

#[tokio::test]
async fn what_is_read_stays_in_proportion_in_whatever_order_bodies_are_asked_for() {
    type Key = fn(u64) -> u64;
    const BODIES: u64 = 2000;
    // Each order sorts the ids by a key, as priorities or delays would.
    let orders: [(&str, Key, u64); 7] = [
        ("in order", |_| 0, 12),
        ("three levels", |id| id % 3, 35),
        ("eight levels", |id| id % 8, 35),
        ("scattered levels", |id| id * id % 61, 35),
        ("levels in runs", |id| id / 10 % 20, 35),
        ("two streams", |id| id % 1000, 35),
        ("scattered", |id| id * 769 % BODIES, 35),
    ];
    for block_bodies in [1, 80] {
        let (fs, log) = cold_backlog(BODIES, block_bodies);
        for (name, key, tenths_max) in orders {
            let mut ids: Vec<_> = (0..BODIES).collect();
            ids.sort_by_key(|&id| key(id));
            for at_once in [1, 50] {
                let before = fs.bytes_read() as u64;
                let mut reader = Reader::new(log.clone(), GroupId(0));
                for ids in ids.chunks(at_once) {
                    for (id, found) in ids.iter().zip(reader.read(ids).await.unwrap()) {
                        let BodyRead::Intact(body) = found else { panic!("body {id} is not intact") };
                        assert!(body.len() == 300 && body.starts_with(&id.to_le_bytes()));
                    }
                }
                let tenths = (fs.bytes_read() as u64 - before) * 10 / (BODIES * 300);
                assert!(tenths <= tenths_max, "{name}, {at_once} at once, {block_bodies} to a block: {tenths} tenths");
            }
        }
    }
}

/// The scrub pins every checkpoint in turn, which must not keep the reclaimer busy.
#[test]
fn only_the_unpinning_of_a_replaced_checkpoint_starts_a_search_for_garbage() {
    let (_, run) = Run::fresh(0);
    let group = GroupId(0);
    let checkpoint = || run.log.add(group, Change::Checkpoint(Arc::default()), Bytes::from_static(b"state"));
    let starts_a_search = |pinned: Pinned| {
        let before = run.log.0.state.lock().garbage_events;
        drop(pinned);
        run.log.0.state.lock().garbage_events > before
    };
    run.log.add(group, Change::Create(InitialState::Local), Bytes::new());
    checkpoint();
    assert!(!starts_a_search(run.log.pin(group).unwrap()));
    let replaced = run.log.pin(group).unwrap();
    checkpoint();
    assert!(starts_a_search(replaced));
}

#[test]
fn the_reclaimer_measures_only_the_groups_that_have_changed() {
    let (_, mut run) = Run::fresh(0);
    let log = run.log.clone();
    let checkpoint = |group| log.add(group, Change::Checkpoint(Arc::default()), Bytes::from_static(b"state"));
    for group in (0..200).map(GroupId) {
        log.add(group, Change::Create(InitialState::Local), Bytes::new());
        checkpoint(group);
    }
    let mut measured_in_a_round = || {
        let before = run.reclaimer.usage.groups_measured;
        run.reclaimer.release().unwrap();
        run.reclaimer.usage.groups_measured - before
    };
    assert_eq!(measured_in_a_round(), 200);
    assert_eq!(measured_in_a_round(), 0);
    checkpoint(GroupId(7));
    log.add(GroupId(8), Change::Drop, Bytes::new());
    assert_eq!(measured_in_a_round(), 2);
}

#[test]
fn the_running_totals_of_the_segments_equal_a_count_over_all_groups() {
    for seed in 0..4 {
        let (_, mut run) = Run::fresh(seed);
        let mut pins = Vec::new();
        for round in 0..60 {
            run.play(10).unwrap();
            // A pin outlives a few rounds, in which its checkpoint may be replaced.
            if round % 4 == 0 {
                pins.clear();
            }
            pins.extend(run.log.pin(GroupId(round % 3)));
            run.reclaimer.release().unwrap();
            let state = run.log.0.state.lock();
            let mut expected = BTreeMap::<u32, u64>::new();
            for (segment, bytes) in state.index.groups.values().flat_map(|group| group.usage()) {
                *expected.entry(segment).or_default() += bytes;
            }
            let head = state.tail.segment();
            drop(state);
            for segment in 0..=head {
                assert_eq!(run.reclaimer.usage.live_bytes(segment), expected.get(&segment).copied(), "seed {seed}");
            }
        }
    }
}
