//! Frees disk space: reuses segments that nothing needs, and copies the survivors out of segments that are mostly dead.
//!
//! Copying starts only when more than half of the sealed bytes are dead, and takes the emptiest segment first. So the
//! log stays under twice its live bytes plus a fixed pool, and a copy always frees more than it writes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::frame::Position;
use super::record::{Change, Location};
use super::spans::{Span, StoredBlock};
use super::usage::Usage;
use super::{Block, Body, GroupIndex, Log, Phase, stopped};
use crate::GroupId;
use crate::fs::is_full;

const PAUSE_MIN: Duration = Duration::from_millis(100);
/// After this long without anything to do, the pool of spares shrinks.
const IDLE_AFTER: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const SPARES_BUSY: u32 = 6;
const SPARES_IDLE: u32 = 3;
/// This many segments' worth of dead bytes are never worth a copy.
const SLACK_SEGMENTS: u64 = 2;
/// Survivors are copied this much at a time, at no more than `COPY_BYTES_PER_S`.
const COPY_BYTES_MAX: u32 = 512 << 10;
const COPY_BYTES_PER_S: u32 = 64 << 20;
/// A manifest that frees nothing is still written after this many segments, to bound the replay at a restart.
const REPLAY_SEGMENTS_MAX: u32 = 4;

pub(crate) struct Reclaimer {
    log: Log,
    pub(super) usage: Usage,
    /// Where the log was last seen to end, and since when.
    end: (Position, Instant),
    /// The segments that have been evacuated, and when. One that stays here holds something that could not be moved.
    tried: BTreeMap<u32, Instant>,
    /// The log's segment and its count of garbage events, at the last round that had work.
    seen: Option<(u32, u64)>,
    last_work: Instant,
    /// The time until the next round.
    pub(crate) pause: Duration,
}

impl Reclaimer {
    /// A log has one reclaimer at a time.
    pub(crate) fn new(log: Log) -> Self {
        let mut state = log.0.state.lock();
        state.changed_groups = state.index.groups.keys().copied().collect();
        let end = (state.tail.end(), Instant::now());
        drop(state);
        Self {
            log,
            usage: Usage::default(),
            end,
            tried: BTreeMap::new(),
            seen: None,
            last_work: Instant::now(),
            pause: PAUSE_MIN,
        }
    }

    pub(super) fn run(mut self) -> io::Result<()> {
        while self.sleep(self.pause) {
            self.round()?;
        }
        Ok(())
    }

    pub(crate) fn round(&mut self) -> io::Result<()> {
        self.log.measure_space()?;
        let retries = self.tried.extract_if(.., |_, at| at.elapsed() > RETRY_AFTER).count();
        let progress = self.log.write(|state| (state.tail.segment(), state.garbage_events));
        let round = if self.seen != progress || retries > 0 {
            self.seen = progress;
            self.last_work = Instant::now();
            self.release().and_then(|victims| {
                // A manifest takes longer as the index grows, so the pause keeps the reclaimer to a quarter of the
                // time.
                self.pause = PAUSE_MIN.max(self.last_work.elapsed() * 3).min(IDLE_AFTER);
                self.evacuate(&victims)
            })
        } else if self.last_work.elapsed() > IDLE_AFTER {
            self.tidy_idle_log()
        } else {
            Ok(())
        };
        match round.and_then(|()| self.log.0.segments.add_spares(SPARES_IDLE)) {
            Err(error) if is_full(&error) => self.seen = None,
            outcome => outcome?,
        }
        Ok(())
    }

    /// Writes a manifest for a log that has become idle, and deletes surplus spares. Without that manifest, damage that
    /// wipes out all the last frames would look like the end of the log.
    fn tidy_idle_log(&mut self) -> io::Result<()> {
        let (end, manifest_at) = self.log.write(|state| (state.tail.end(), state.manifest_at)).ok_or_else(stopped)?;
        if end != self.end.0 {
            self.end = (end, Instant::now());
        } else if end != manifest_at && self.end.1.elapsed() > IDLE_AFTER {
            self.log.write_manifest()?;
        }
        self.log.0.segments.trim_spares(SPARES_IDLE)
    }

    /// Returns false once the log is closing.
    fn sleep(&self, pause: Duration) -> bool {
        let mut state = self.log.0.state.lock();
        self.log.0.wake_reclaimer.wait_while_for(&mut state, |state| state.phase == Phase::Running, pause).timed_out()
    }

    /// Frees the segments that nothing needs, and returns the segments to evacuate next.
    pub(crate) fn release(&mut self) -> io::Result<Vec<u32>> {
        let shared = self.log.0.clone();
        let (changed, head) =
            self.log.write(|state| (state.take_changed_groups(), state.tail.segment())).ok_or_else(stopped)?;
        for (id, group) in changed {
            self.usage.update(id, group.as_deref());
        }
        let mut needed = Vec::new();
        let mut dead = Vec::new();
        for segment in shared.segments.sealed_before(head) {
            match self.usage.live_bytes(segment) {
                Some(bytes) => needed.push((segment, bytes)),
                None => dead.push(segment),
            }
        }
        if !dead.is_empty() {
            self.keep_named_segments(&mut dead)?;
        }
        let manifest_at = shared.state.lock().manifest_at;
        if !dead.is_empty() || head >= manifest_at.segment + REPLAY_SEGMENTS_MAX {
            // Only the end of the log gains records, so a segment that is dead now is dead in this later manifest too.
            self.log.write_manifest()?;
            for segment in dead {
                shared.segments.release(segment, SPARES_BUSY)?;
            }
        }
        self.tried.retain(|&segment, _| self.usage.live_bytes(segment).is_some());
        needed.retain(|(segment, _)| !self.tried.contains_key(segment));
        Ok(victims(needed, shared.segment_bytes.into(), shared.state.lock().low_disk_since))
    }

    /// Takes out of `dead` any segment that the index names. A mistake in the running totals must never lose data, and
    /// the manifest that follows visits every group anyway.
    fn keep_named_segments(&self, dead: &mut Vec<u32>) -> io::Result<()> {
        let index = self.log.write(|state| state.index.clone()).ok_or_else(stopped)?;
        let named: BTreeSet<_> = index.segments().collect();
        debug_assert!(dead.iter().all(|segment| !named.contains(segment)), "a change of a group was not counted");
        dead.retain(|segment| !named.contains(segment));
        Ok(())
    }

    /// Copies all that is needed from these segments to the end of the log.
    pub(crate) fn evacuate(&mut self, segments: &[u32]) -> io::Result<()> {
        if segments.is_empty() {
            return Ok(());
        }
        self.tried.extend(segments.iter().map(|&segment| (segment, Instant::now())));
        let is_in_victim = |location: &Location| location.len > 0 && segments.contains(&location.segment);
        let index = self.log.write(|state| state.index.clone()).ok_or_else(stopped)?;
        let mut copier = Copier { reclaimer: self, unpaced_bytes: 0 };
        for (&id, group) in &index.groups {
            for (entry, location) in group.entries.iter().filter(|(_, location)| is_in_victim(location)) {
                let index = entry.id.index;
                let unmoved = |now: &GroupIndex| now.entries_in(index..index + 1).any(|(_, at)| at == location);
                copier.copy(id, *location, Change::MoveEntry(index), unmoved)?;
            }
            if let Some((_, location)) = group.checkpoint.as_ref().filter(|(_, location)| is_in_victim(location)) {
                let unmoved = |now: &GroupIndex| now.checkpoint.as_ref().is_some_and(|(_, at)| at == location);
                copier.copy(id, *location, Change::MoveCheckpoint, unmoved)?;
            }
            for StoredBlock { ids, location } in group.staged.iter().filter(|block| is_in_victim(&block.location)) {
                let unmoved =
                    |now: &GroupIndex| now.staged_at(ids.start).is_some_and(|at| now.staged[at].location == *location);
                copier.copy(id, *location, Change::MoveStaged(ids.start), unmoved)?;
            }
            if group.spans.iter().any(|span| segments.contains(&span.segment)) {
                copier.copy_spans(id, segments)?;
            }
        }
        Ok(())
    }
}

struct Copier<'a> {
    reclaimer: &'a Reclaimer,
    unpaced_bytes: u32,
}

impl Copier<'_> {
    fn copy(
        &mut self,
        group: GroupId,
        location: Location,
        change: Change,
        unmoved: impl Fn(&GroupIndex) -> bool,
    ) -> io::Result<()> {
        match self.reclaimer.log.fetch_blocking(&[location])?.and_then(|mut data| data.pop()) {
            Some(data) if data.len() == location.len as usize => self.add_if(group, change, data, unmoved),
            _ => Ok(()),
        }
    }

    fn copy_spans(&mut self, id: GroupId, segments: &[u32]) -> io::Result<()> {
        let current = self.reclaimer.log.write(|state| {
            state.garbage_events += 1;
            state.group_mut(id)?.forget_dead_bodies();
            state.index.groups.get(&id).cloned()
        });
        let Some(group) = current.flatten() else { return Ok(()) };
        for span in group.spans.iter().filter(|span| segments.contains(&span.segment)) {
            for batch in batches(&group, span) {
                self.copy_bodies(id, &group, &batch)?;
            }
        }
        Ok(())
    }

    /// Packs the survivors of neighbouring blocks into one.
    fn copy_bodies(&mut self, id: GroupId, group: &GroupIndex, blocks: &[StoredBlock]) -> io::Result<()> {
        let needed: Vec<_> = blocks.iter().filter(|block| group.keeps_any(&block.ids)).collect();
        let ids = blocks[0].ids.start..blocks[blocks.len() - 1].ids.end;
        let mut bodies = Vec::new();
        for located @ StoredBlock { ids, location } in needed {
            let bytes = self.reclaimer.log.fetch_blocking(&[*location])?.and_then(|mut data| data.pop());
            // A damaged block stays where it is, until a read or the scrub repairs it.
            let Some(block) = bytes.and_then(|bytes| located.parse(bytes)) else { return Ok(()) };
            let survivors = block.bodies(|body| ids.contains(&body) && group.keeps_any(&(body..body + 1)));
            bodies.extend(survivors.map(Body::detach));
        }
        let unmoved = |now: &GroupIndex| now.spans.blocks_from(ids.start).take(blocks.len()).eq(blocks.iter().cloned());
        self.add_if(id, Change::Bodies(ids.clone()), Block::pack(ids.start, &[], &bodies).bytes(), unmoved)
    }

    /// Adds a copy, unless the original has been replaced or freed since it was read.
    fn add_if(
        &mut self,
        group: GroupId,
        change: Change,
        data: Bytes,
        unmoved: impl Fn(&GroupIndex) -> bool,
    ) -> io::Result<()> {
        let log = &self.reclaimer.log;
        self.unpaced_bytes += super::to_u32(data.len());
        log.write(|state| {
            if state.index.groups.get(&group).is_some_and(|now| unmoved(now)) {
                state.add(group, change, data);
            }
        });
        if self.unpaced_bytes >= COPY_BYTES_MAX {
            let began = Instant::now();
            log.write_all()?;
            let share = Duration::from_secs(std::mem::take(&mut self.unpaced_bytes).into()) / COPY_BYTES_PER_S;
            self.reclaimer.sleep(share.saturating_sub(began.elapsed()));
        }
        Ok(())
    }
}

/// Cuts a span into runs of blocks with about `COPY_BYTES_MAX` of survivors each.
fn batches(group: &GroupIndex, span: &Span) -> Vec<Vec<StoredBlock>> {
    let mut batches = Vec::new();
    let mut bytes = u64::MAX;
    for block in span.blocks_from(0) {
        if bytes >= COPY_BYTES_MAX.into() {
            batches.push(Vec::new());
            bytes = 0;
        }
        bytes += match group.retention() {
            Some(checkpoint) if block.ids.end <= checkpoint.next_body => checkpoint.live.bytes_in(&block.ids),
            _ => block.location.len.into(),
        };
        batches.last_mut().expect("one was pushed").push(block);
    }
    batches
}

/// Chooses the segments to evacuate: the emptiest, until the rest are within bounds or one round has enough to copy.
/// While the disk is low, each older segment that is a quarter dead is worth one copy too, and so is any segment
/// that is mostly dead. Acks fill such segments, and would otherwise use up the room that is kept for them.
fn victims(mut sealed: Vec<(u32, u64)>, segment_bytes: u64, low_disk_since: Option<u32>) -> Vec<u32> {
    sealed.sort_by_key(|&(_, live)| live);
    let allowed = 2 * sealed.iter().map(|&(_, live)| live.min(segment_bytes)).sum::<u64>() / segment_bytes;
    let excess = (sealed.len() as u64).saturating_sub(allowed + SLACK_SEGMENTS);
    let mut victims = Vec::new();
    let mut copied = 0;
    for (rank, (segment, live)) in (0..).zip(sealed) {
        let affordable = copied + live <= segment_bytes / 4 * 3;
        let is_excess = rank < excess && live <= segment_bytes / 2;
        let relieves_low_disk = low_disk_since.is_some_and(|since| segment < since || live <= segment_bytes / 4);
        if affordable && (is_excess || relieves_low_disk) {
            victims.push(segment);
            copied += live;
        }
    }
    victims
}

#[cfg(test)]
mod tests {
    use super::victims;

    #[test]
    fn a_low_disk_has_mostly_dead_segments_evacuated_however_new_they_are() {
        let sealed = vec![(1, 100), (2, 100), (3, 100), (4, 100), (5, 60), (6, 2), (7, 1)];
        assert!(victims(sealed.clone(), 100, None).is_empty());
        assert_eq!(victims(sealed, 100, Some(5)), [7, 6]);
    }
}
