//! The end of the log, in memory: frames that wait for the writer, and a cache of those just written.
//!
//! A record gets its location on disk as it is added, so the index never has to be corrected. Its data can be read from
//! here until well after it is synced.

use std::collections::VecDeque;

use bytes::Bytes;

use super::frame::{Position, frame_len};
use super::record::{Location, Record};
use super::{Sizes, to_u32};

/// A frame is closed at this size, so that a burst does not hold up the records that came first.
const FRAME_BYTES_MAX: u32 = 8 << 20;
/// Records that nobody waits for are written once there are this many bytes of them.
const LAZY_BYTES_MAX: usize = 1 << 20;

pub(crate) type OnDurable = Box<dyn FnOnce() + Send>;

/// A frame that is not yet written.
pub(super) struct PendingFrame {
    pub(super) position: Position,
    pub(super) data: Vec<Bytes>,
    pub(super) directory: Vec<u8>,
    pub(super) waiters: Vec<OnDurable>,
    data_len: u32,
}

impl PendingFrame {
    fn new(position: Position) -> Self {
        Self { position, data: Vec::new(), directory: Vec::new(), waiters: Vec::new(), data_len: 0 }
    }

    fn contents_len(&self) -> u32 {
        self.data_len + to_u32(self.directory.len())
    }

    pub(super) fn frame_len(&self) -> u32 {
        frame_len(self.contents_len())
    }

    fn is_empty(&self) -> bool {
        self.directory.is_empty() && self.waiters.is_empty()
    }
}

pub(super) struct Tail {
    sizes: Sizes,
    closed: VecDeque<PendingFrame>,
    open: PendingFrame,
    /// The data of records that are not yet synced, in log order.
    unsynced: VecDeque<(Location, Bytes)>,
    unsynced_bytes: usize,
    /// By how much the files of segments have yet to grow, for closed frames that are larger than a segment.
    oversize_bytes: u64,
    /// Whole frames, in log order. A slice would keep its whole frame in memory too, and `cache_bytes` would be too
    /// low.
    cache: VecDeque<(Position, Bytes)>,
    cache_bytes: usize,
}

impl Tail {
    pub(super) fn new(sizes: Sizes, end: Position) -> Self {
        let open = PendingFrame::new(Self::with_room(sizes, end));
        Self {
            sizes,
            closed: VecDeque::new(),
            open,
            unsynced: VecDeque::new(),
            unsynced_bytes: 0,
            oversize_bytes: 0,
            cache: VecDeque::new(),
            cache_bytes: 0,
        }
    }

    fn with_room(sizes: Sizes, position: Position) -> Position {
        if position.offset < sizes.segment_bytes { position } else { position.in_next_segment() }
    }

    pub(super) fn push(&mut self, record: &Record, data: Bytes) -> Location {
        let listing = postcard::to_stdvec(record).expect("records always encode");
        let needed = record.data_len + to_u32(listing.len());
        if !self.open.is_empty() && (self.open.contents_len() + needed > FRAME_BYTES_MAX || !self.fits(needed)) {
            self.close();
        }
        // A record too large for any segment gets one to itself, which grows to hold it.
        if !self.fits(needed) && self.open.position.offset > 0 {
            self.open.position = self.open.position.in_next_segment();
        }
        let location = self.open.position.location(self.open.data_len, record.data_len);
        self.open.directory.extend(listing);
        if !data.is_empty() {
            self.open.data_len += record.data_len;
            self.unsynced_bytes += data.len();
            self.unsynced.push_back((location, data.clone()));
            self.open.data.push(data);
        }
        location
    }

    fn fits(&self, more: u32) -> bool {
        self.open.position.offset + frame_len(self.open.contents_len() + more) <= self.sizes.segment_bytes
    }

    /// Calls back once every record so far is durable.
    pub(super) fn on_durable(&mut self, waiter: OnDurable) {
        self.open.waiters.push(waiter);
    }

    /// Ends the open frame, even an empty one, and tells where the next will start.
    pub(super) fn close(&mut self) -> Position {
        let next = Self::with_room(self.sizes, self.open.position.after(self.open.frame_len()));
        self.oversize_bytes += self.oversize(&self.open);
        self.closed.push_back(std::mem::replace(&mut self.open, PendingFrame::new(next)));
        next
    }

    fn oversize(&self, frame: &PendingFrame) -> u64 {
        frame.frame_len().saturating_sub(self.sizes.segment_bytes).into()
    }

    /// Notes that the disk has given a closed frame all the space that it needs.
    pub(super) fn on_allocated(&mut self, frame: &PendingFrame) {
        self.oversize_bytes -= self.oversize(frame);
    }

    /// The disk space that pending records will take, and that [`Self::end`] does not show.
    pub(super) fn bytes_beyond_end(&self) -> u64 {
        let open_bytes = if self.open.is_empty() { 0 } else { self.open.frame_len() };
        self.oversize_bytes + u64::from(open_bytes)
    }

    pub(super) fn is_urgent(&self) -> bool {
        !self.closed.is_empty() || !self.open.waiters.is_empty() || self.unsynced_bytes >= LAZY_BYTES_MAX
    }

    pub(super) fn is_empty(&self) -> bool {
        self.closed.is_empty() && self.open.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.unsynced_bytes < self.sizes.unsynced_bytes_max
    }

    /// Where the next frame will start.
    pub(super) fn end(&self) -> Position {
        self.open.position
    }

    /// The segment that new records go to.
    pub(super) fn segment(&self) -> u32 {
        self.open.position.segment
    }

    /// The next frame to write, which may be empty.
    pub(super) fn take(&mut self) -> PendingFrame {
        if self.closed.is_empty() {
            self.close();
        }
        self.closed.pop_front().expect("a frame was just closed")
    }

    pub(super) fn drop_waiters(&mut self) {
        for pending in &mut self.closed {
            pending.waiters.clear();
        }
        self.open.waiters.clear();
    }

    pub(super) fn synced(&mut self, pending: &PendingFrame, frame: Bytes) {
        self.unsynced.drain(..pending.data.len());
        self.unsynced_bytes -= pending.data_len as usize;
        if !pending.data.is_empty() {
            self.cache_bytes += frame.len();
            self.cache.push_back((pending.position, frame));
        }
        while self.cache_bytes > self.sizes.cache_bytes_max
            && let Some((_, oldest)) = self.cache.pop_front()
        {
            self.cache_bytes -= oldest.len();
        }
    }

    /// The bytes at `location`, which is a record's data or the start of it, if they are in memory.
    pub(super) fn read(&self, location: Location) -> Option<Bytes> {
        let start = (location.segment, location.offset);
        if let Ok(at) = self.unsynced.binary_search_by_key(&start, |(location, _)| (location.segment, location.offset))
        {
            return Some(self.unsynced[at].1.slice(..location.len as usize));
        }
        let after = self.cache.partition_point(|(frame, _)| (frame.segment, frame.offset) <= start);
        let (position, frame) =
            self.cache.get(after.checked_sub(1)?).filter(|(at, _)| at.segment == location.segment)?;
        let from = (location.offset - position.offset) as usize;
        frame.get(from..from + location.len as usize).map(|bytes| frame.slice_ref(bytes))
    }
}
