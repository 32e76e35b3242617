//! Writes frames, one at a time. Batching needs no timer: whatever arrives during one sync becomes the next frame.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use prometheus::Histogram;

use super::frame::{self, Position};
use super::tail::PendingFrame;
use super::{Log, Phase, State, stopped, to_u32};
use crate::fs::{File, is_full};

/// How long records that nobody waits for may stay in memory, and how soon an empty frame follows a burst.
pub(super) const LINGER: Duration = Duration::from_millis(100);

/// A file system must sync its own records too when a block is written for the first time, which makes a small write
/// take almost twice as long. So in a new segment, a frame up to this size writes zeros over the blocks that follow it.
const SMALL_FRAME_BYTES_MAX: u32 = 16 << 10;
static ZEROS: [u8; 128 << 10] = [0; 128 << 10];

/// The state of the writer. Only the thread that holds its lock may write frames.
#[derive(Default)]
pub(super) struct Writer {
    segment: Option<(u32, Box<dyn File>)>,
    /// The segment and the offset up to which all blocks have been written before, if only with zeros.
    zeroed: (u32, u32),
    /// The sequence number of the last frame that was synced.
    synced: u64,
    /// A frame that is begun and not yet written, as when the disk has no room for it.
    pub(super) pending_frame: Option<PendingFrame>,
}

impl Log {
    /// The writer's thread.
    pub(super) fn run_writer(&self) -> io::Result<()> {
        while self.wait_for_work() {
            let written = self.write_next(&mut self.0.writer.lock());
            if let Err(error) = written
                && !self.stalls_on(&error)
            {
                return Err(error);
            }
        }
        self.close()
    }

    /// Writes the remaining records and a manifest, and ends the log.
    pub(crate) fn close(&self) -> io::Result<()> {
        let outcome = self.write_manifest();
        self.end();
        match outcome {
            Err(error) if is_full(&error) => Ok(()),
            outcome => outcome,
        }
    }

    fn wait_for_work(&self) -> bool {
        let mut state = self.0.state.lock();
        let running = |state: &State| state.phase < Phase::Draining;
        self.0.wake_writer.wait_while(&mut state, |state| state.is_idle() && running(state));
        let is_pressing = |state: &State| state.tail.is_urgent() && !state.is_out_of_room;
        self.0.wake_writer.wait_while_for(&mut state, |state| !is_pressing(state) && running(state), LINGER);
        running(&state) || !(state.is_idle() || state.is_out_of_room)
    }

    /// Writes on this thread until every frame before `end` is durable.
    pub(super) fn write_up_to(&self, end: Position) -> io::Result<()> {
        let mut writer = self.0.writer.lock();
        let mut outcome = Ok(());
        while outcome.is_ok() && writer.synced + 1 < end.sequence {
            outcome = self.write_next(&mut writer);
        }
        self.0.wake_writer.notify_one();
        outcome
    }

    /// Writes on this thread until every record so far is durable.
    pub(crate) fn write_all(&self) -> io::Result<()> {
        self.write_up_to(self.write(|state| state.tail.close()).ok_or_else(stopped)?)
    }

    /// How long frames have taken to write and sync.
    pub(crate) fn syncs(&self) -> &Histogram {
        &self.0.syncs
    }

    /// Writes and syncs one frame. A full disk only stalls the log: nothing has been written, so it is safe to try
    /// again.
    pub(super) fn write_next(&self, writer: &mut Writer) -> io::Result<()> {
        let pending_frame = match writer.pending_frame.take() {
            Some(pending_frame) => pending_frame,
            None => self.begin_frame()?,
        };
        let room = self.make_room(writer, &pending_frame);
        if room.as_ref().is_err_and(is_full) {
            writer.pending_frame = Some(pending_frame);
            self.0.state.lock().is_out_of_room = true;
            return room;
        }
        room.and_then(|()| self.write_frame(writer, pending_frame)).inspect_err(|_| self.end())
    }

    /// Whether the log only waits for room after this error.
    pub(super) fn stalls_on(&self, error: &io::Error) -> bool {
        is_full(error) && self.0.state.lock().phase < Phase::Ended
    }

    pub(super) fn begin_frame(&self) -> io::Result<PendingFrame> {
        let mut state = self.0.state.lock();
        if state.phase == Phase::Ended {
            return Err(stopped());
        }
        state.writing_since = Some(Instant::now());
        Ok(state.tail.take())
    }

    /// Opens the frame's segment, and makes sure that it has room for the frame.
    fn make_room(&self, writer: &mut Writer, pending_frame: &PendingFrame) -> io::Result<()> {
        let segments = &self.0.segments;
        let segment = pending_frame.position.segment;
        let file = match &mut writer.segment {
            Some((current, file)) if *current == segment => file,
            other => &other.insert((segment, self.grow(|| self.enter_whole(segment))?)).1,
        };
        if pending_frame.frame_len() > self.0.segment_bytes {
            self.grow(|| segments.with_reserve(|| file.allocate(pending_frame.frame_len().into())))?;
            self.0.state.lock().tail.on_allocated(pending_frame);
        }
        Ok(())
    }

    /// Enters a segment. One that damage has cut short gets its size back first, since a write that finds no room would
    /// stop the node.
    fn enter_whole(&self, segment: u32) -> io::Result<Box<dyn File>> {
        let file = self.0.segments.enter(segment)?;
        let segment_bytes = u64::from(self.0.segment_bytes);
        if file.size()? < segment_bytes {
            self.0.segments.with_reserve(|| file.allocate(segment_bytes))?;
        }
        Ok(file)
    }

    fn grow<T>(&self, allocate: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let outcome = allocate();
        self.measure_space().and(outcome)
    }

    fn write_frame(&self, writer: &mut Writer, pending_frame: PendingFrame) -> io::Result<()> {
        let position = pending_frame.position;
        let zeros = self.blocks_to_zero(writer, &pending_frame);
        let (_, file) = writer.segment.as_ref().expect("room has been made");
        let frame = frame::encode(self.0.salt, position, &pending_frame.data, &pending_frame.directory);
        self.0.syncs.observe_closure_duration(|| {
            file.write(position.offset.into(), &frame)?;
            if !zeros.is_empty() {
                file.write(zeros.start.into(), &ZEROS[..zeros.len()])?;
            }
            file.sync()
        })?;
        writer.synced = position.sequence;
        self.0.last_synced_frame.store(position.sequence, Ordering::Release);
        let mut state = self.0.state.lock();
        state.tail.synced(&pending_frame, frame);
        state.last_frame_has_records = !pending_frame.directory.is_empty();
        state.writing_since = None;
        state.is_out_of_room = false;
        drop(state);
        self.0.capacity_freed.notify_waiters();
        for on_durable in pending_frame.waiters {
            on_durable();
        }
        Ok(())
    }

    /// The offsets after the frame that get zeros with it. The range is nearly always empty.
    fn blocks_to_zero(&self, writer: &mut Writer, pending_frame: &PendingFrame) -> Range<u32> {
        let Position { segment, offset, .. } = pending_frame.position;
        let frame_end = offset + pending_frame.frame_len();
        if offset == 0 && self.0.segments.is_reused(segment) {
            writer.zeroed = (segment, u32::MAX);
        }
        if pending_frame.frame_len() > SMALL_FRAME_BYTES_MAX || (segment, frame_end) <= writer.zeroed {
            return frame_end..frame_end;
        }
        let end = self.0.segment_bytes.min(frame_end + to_u32(ZEROS.len()));
        writer.zeroed = (segment, end);
        frame_end..end
    }

    /// Ends the log: nothing is written from now on. The callbacks are dropped, which tells their owners.
    fn end(&self) {
        let mut state = self.0.state.lock();
        state.phase = Phase::Ended;
        state.tail.drop_waiters();
    }
}

/// The writer's thread in two steps that never wait, for `testing/stepper.rs`.
#[cfg(any(test, feature = "sim"))]
impl Log {
    /// Writes and syncs the frame that has been begun, if there is one. Returns false if the disk has no room for it.
    pub(crate) fn finish_frame(&self) -> io::Result<bool> {
        let mut writer = self.0.writer.lock();
        if writer.pending_frame.is_none() {
            return Ok(true);
        }
        match self.write_next(&mut writer) {
            Ok(()) => Ok(true),
            Err(error) if self.stalls_on(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Begins the next frame if one is due, and tells whether it has. The caller keeps `lingers_since`: the time since
    /// which there have been records that nobody waits for.
    pub(crate) fn begin_frame_if_due(&self, lingers_since: &mut Option<Instant>) -> io::Result<bool> {
        let mut writer = self.0.writer.lock();
        let state = self.0.state.lock();
        if state.is_idle() {
            *lingers_since = None;
        } else if lingers_since.is_none() {
            *lingers_since = Some(Instant::now());
        }
        let is_due = state.tail.is_urgent() || lingers_since.is_some_and(|since| since.elapsed() >= LINGER);
        drop(state);
        if is_due {
            writer.pending_frame = Some(self.begin_frame()?);
            *lingers_since = None;
        }
        Ok(is_due)
    }
}
