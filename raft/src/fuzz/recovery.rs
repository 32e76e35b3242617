//! Fuzzes the log's recovery from damage.
//!
//! Where checksums show the damage, the log must report it or yield a true prefix of its history. Where checksums have
//! been forged, the log may hold wrong data, but must still either report damage or work.

use std::sync::Arc;

use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::Choices;
use crate::fs::FileSystem;
use crate::fs::names::MANIFEST;
use crate::log::frame::{self, ALIGNMENT, HEADER_BYTES, Header};
use crate::log::manifest::Manifest;
use crate::log::reclaim::Reclaimer;
use crate::log::record::Record;
use crate::log::segments::{self, name};
use crate::log::{BlockPart, BodyRead, GroupIndex, Log, Reader, to_u32};
use crate::testing::log_model::{Model, Run, SIZES, reopen};
use crate::{SimulatedDisk, StorageError};

const STEPS_MAX: usize = 200;
const BLOCK_BYTES: usize = ALIGNMENT as usize;

/// Builds a log, damages it, and recovers it.
pub async fn check_recovery(choices: &mut impl Choices) {
    let is_forged = choices.below(2) == 1;
    let is_idle = choices.below(4) < 3;
    let steps = choices.below(STEPS_MAX);
    let mut power = StdRng::seed_from_u64(choices.below(256) as u64);
    // The work has a generator of its own, so that a change to the damage leaves the work as it is.
    let (fs, mut run) = Run::on_a_new_disk(StdRng::seed_from_u64(choices.below(1 << 16) as u64));
    run.play(steps).expect("the simulated disk works");
    if is_idle {
        run.sync().and_then(|()| run.sync()).expect("the simulated disk works");
    } else {
        fs.fail_from_step(fs.steps() + choices.below(32) as u64);
        drop(run.play(32));
    }
    let disk = Disk::new(fs.after_power_cut(&mut power));
    let faults = choices.below(4) + usize::from(is_forged || is_idle);
    if is_forged {
        (0..faults).for_each(|_| disk.forge(choices));
        return tolerate_damage(exercise_log(disk.fs).await);
    }
    (0..faults).for_each(|_| disk.corrupt(choices));
    // The loss of all the last frames looks like the end of the log.
    let end_is_known = faults == 0 || (is_idle && disk.has_its_last_frame());
    tolerate_damage(salvage(&disk.fs, &run.history).await);
    let steps_before = disk.fs.steps();
    let outcome = match Log::open(Arc::new(disk.fs.clone()), SIZES) {
        Ok(_) => {
            check_after_recovery(&disk.fs, power, |found| {
                if end_is_known { run.may_leave(found) } else { run.history.contains(found) }
            })
            .await
        }
        Err(error) => {
            assert_eq!(disk.fs.steps(), steps_before, "a damaged log is left as it is");
            Err(error)
        }
    };
    if faults == 0 { outcome.expect("a power cut is no damage") } else { tolerate_damage(outcome) }
}

fn tolerate_damage(outcome: Result<(), StorageError>) {
    match outcome {
        Ok(()) | Err(StorageError::Damaged(_) | StorageError::NewerFormat { .. }) => {}
        Err(error) => panic!("{error:?}"),
    }
}

/// Checks what was recovered, and that nothing which was dropped comes back once the log has grown again.
async fn check_after_recovery(
    fs: &SimulatedDisk,
    rng: StdRng,
    is_true: impl Fn(&Model) -> bool,
) -> Result<(), StorageError> {
    let (log, found) = reopen(fs).await?;
    assert!(is_true(&found), "the log has lost or gained something in silence");
    let mut run = Run::new(rng, log, found);
    run.play(12)?;
    let (_, found) = reopen(&fs.after_power_cut(&mut run.rng)).await?;
    assert!(run.may_leave(&found), "the log goes wrong after its recovery");
    Ok(())
}

/// Whatever a salvage takes for an intact body must have been that body at some time.
async fn salvage(fs: &SimulatedDisk, history: &[Model]) -> Result<(), StorageError> {
    let log = Log::open_for_salvage(Arc::new(fs.clone()), &mut Vec::new())?;
    for group in log.groups() {
        let ids = log.inspect(group, some_bodies).unwrap_or_default();
        for (id, found) in ids.iter().zip(Reader::new(log.clone(), group).read(&ids).await?) {
            let BodyRead::Intact(bytes) = found else { continue };
            let mut versions = history.iter().filter_map(|model| model.get(&group)?.bodies.get(id)).peekable();
            assert!(versions.peek().is_none() || versions.any(|body| *body == bytes), "body {id} of group {group}");
        }
    }
    Ok(())
}

/// Reads, compacts and reopens a log, without asking what it holds.
async fn exercise_log(fs: SimulatedDisk) -> Result<(), StorageError> {
    drop(Log::open_for_salvage(Arc::new(fs.clone()), &mut Vec::new()));
    let log = Log::open(Arc::new(fs.clone()), SIZES)?;
    let mut reclaimer = Reclaimer::new(log.clone());
    reclaimer.release()?;
    for segments in [Vec::new(), log.segments().sealed_before(u32::MAX)] {
        reclaimer.evacuate(&segments)?;
        for group in log.groups() {
            for part in [BlockPart::Head, BlockPart::Whole] {
                tolerate_damage(log.entries(group, 0..u64::MAX, part, usize::MAX).await.map(drop));
            }
            let mut ids = log.inspect(group, some_bodies).unwrap_or_default();
            if let Some(pinned) = log.pin(group) {
                tolerate_damage(pinned.state().await.map(drop));
                ids.extend(pinned.checkpoint.live.batches(0, 1).filter_map(|batch| batch.last().copied()));
            }
            Reader::new(log.clone(), group).read(&ids).await?;
        }
    }
    log.write_manifest()?;
    Log::open(Arc::new(fs), SIZES).map(drop)
}

/// The first few numbers of each block.
fn some_bodies(group: &GroupIndex) -> Vec<u64> {
    group.spans.blocks_from(0).flat_map(|block| block.ids.take(8)).collect()
}

/// The files of a stopped log, and where its frames were before the damage.
struct Disk {
    fs: SimulatedDisk,
    salt: u64,
    /// The newest first.
    frames: Vec<(Header, Vec<u8>)>,
}

impl Disk {
    fn new(fs: SimulatedDisk) -> Self {
        let salt = Manifest::expect(&fs).expect("a log has a manifest").salt;
        let mut frames = Vec::new();
        for segment in segments::list(&fs, None).expect("the simulated disk works") {
            let bytes = read(&fs, &name(segment));
            for start in (0..bytes.len()).step_by(BLOCK_BYTES) {
                let header = Header::parse(salt, segment, to_u32(start), &bytes[start..]);
                frames.extend(
                    header.and_then(|header| Some((header, bytes[start..].get(..header.frame_len() as usize)?.into()))),
                );
            }
        }
        frames.sort_by_key(|(header, _): &(Header, _)| std::cmp::Reverse(header.position));
        Self { fs, salt, frames }
    }

    fn has_its_last_frame(&self) -> bool {
        self.frames.first().is_some_and(|(Header { position, .. }, frame)| {
            let bytes = read(&self.fs, &name(position.segment));
            bytes.get(position.offset as usize..).is_some_and(|now| now.starts_with(&frame[..HEADER_BYTES as usize]))
        })
    }

    /// Damages a file, and leaves the checksums as they were.
    fn corrupt(&self, choices: &mut impl Choices) {
        let names = self.fs.list().expect("the simulated disk works");
        // Most bytes are padding or dead, so the frames are chosen more often.
        let (file, at) = match self.frames.get(choices.below(self.frames.len())).filter(|_| choices.below(4) > 0) {
            Some((header, _)) => {
                let directory = (HEADER_BYTES + header.data_len) as usize;
                let within =
                    [0..HEADER_BYTES as usize, 0..directory, directory..directory + header.directory_len as usize];
                let within = &within[choices.below(3)];
                (
                    name(header.position.segment),
                    header.position.offset as usize + within.start + choices.below(within.len()),
                )
            }
            None => (names.get(choices.below(names.len())).cloned().unwrap_or_default(), choices.below(1 << 16)),
        };
        match choices.below(8) {
            _ if !names.contains(&file) => {}
            0 => self.fs.remove(&file).expect("the simulated disk works"),
            how => self.fs.tamper(&file, |bytes| {
                let at = at % bytes.len().max(1);
                match how {
                    1 => bytes.truncate(at),
                    2 | 3 => bytes.iter_mut().skip(at & !511).take(512 << choices.below(7)).for_each(|byte| *byte = 0),
                    _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << choices.below(8)),
                }
            }),
        }
    }

    /// Damages a file in a way that no checksum shows.
    fn forge(&self, choices: &mut impl Choices) {
        let Some((header, frame)) = self.frames.get(choices.below(self.frames.len().min(16))) else { return };
        let (head, rest) = frame.split_at(HEADER_BYTES as usize);
        let (data, directory) = rest.split_at(header.data_len as usize);
        let position = header.position;
        let mut directory = directory[..header.directory_len as usize].to_vec();
        let sealed = |directory: &[u8]| frame::encode(self.salt, position, &[Bytes::copy_from_slice(data)], directory);
        let forged = match choices.below(8) {
            0..3 => return self.forge_manifest(choices),
            3 => {
                let mut head = head.to_vec();
                choices.damage(&mut head);
                head.resize(HEADER_BYTES as usize - size_of::<u32>(), 0xFF);
                head.extend(frame::salted_crc(self.salt, position.segment, position.offset, &head).to_le_bytes());
                head
            }
            4 => {
                choices.damage(&mut directory);
                sealed(&directory).into()
            }
            // A write to the wrong place.
            5 => self.frames[choices.below(self.frames.len())].1.clone(),
            _ => {
                let Some((group, change)) = choices.value() else { return };
                sealed(&postcard::to_extend(&Record { group, change, data_len: 0 }, directory).expect("it encodes"))
                    .into()
            }
        };
        let file = self.fs.open(&name(position.segment)).expect("the frame was read from it");
        file.write(position.offset.into(), &forged).expect("the simulated disk works");
    }

    fn forge_manifest(&self, choices: &mut impl Choices) {
        self.fs.tamper(&format!("{MANIFEST}.a"), |bytes| {
            bytes.truncate(bytes.len().saturating_sub(size_of::<u32>()));
            choices.damage(bytes);
            bytes.extend(crc32fast::hash(bytes).to_le_bytes());
        });
    }
}

/// All of a file, or nothing if there is none.
fn read(fs: &SimulatedDisk, name: &str) -> Vec<u8> {
    fs.open(name).and_then(|file| file.read(0, to_u32(file.size()?) as usize)).unwrap_or_default()
}
