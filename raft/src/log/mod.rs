//! One log for all of a node's groups. It holds their entries, votes and checkpoints, and all message bodies.
//!
//! Raft needs each entry and vote on disk before it is acknowledged. A sync is slow, and a node can have thousands of
//! groups, so all groups append to this one log and share each sync. A broker also has to keep a body until it is
//! consumed, long after Raft has no more use for its entry. So the log is the message store too: a body is written
//! once, and read from where it was written.
//!
//! # Records, frames and segments
//!
//! Every change is a [`Record`] for one group, such as "append this entry" or "here is a checkpoint". A record may have
//! data: an entry's data is a [`Block`] of a command and its bodies. The records that arrive during one sync make up
//! the next *frame*, which takes one write and one sync. Frames fill *segments*, which are files of a fixed size.
//!
//! ```text
//! segment 7 | frame 41                  | frame 42      | frame 43                    |
//!           | queue A: append entry 5   | queue B: vote | queue A: commit 5           |
//!           |          with bodies 8, 9 |               | queue A: checkpoint after 5 |
//!           | queue B: append entry 2   |               |          that needs body 9  |
//!           |          with body 3      |               | queue A: purge up to 5      |
//! ```
//!
//! After frame 43, queue A has no entries, but its body 9 is still read from frame 41. Body 8 is garbage. A purge only
//! ends replication: a body stays for as long as its group's checkpoint names it, or no checkpoint covers it yet.
//!
//! The [`Index`] in memory says where each group's entries, checkpoint and bodies are. It is a pure function of the
//! records so far. The *manifest* is a copy of it on disk, so a restart reads the manifest and replays only the frames
//! after it. Once the index names nothing in a segment, the segment is reused. If little is left in a segment, those
//! survivors are first copied to the end of the log, so one old message never pins the rest.
//!
//! # Invariants
//!
//! - Records become durable in the order in which they were added, so a crash leaves a prefix.
//! - A record can be read from the moment that it is added.
//! - A frame is written only after the one before it is synced. So only the last frame can be torn, and a bad frame
//!   before it is reported as damage.
//! - A segment is reused only after a durable manifest has stopped naming it.
//! - After a failed write or sync nothing more is reported durable, and the node must stop.
//!
//! # Files
//!
//! - The format: `record`, `block`, `live` and `frame`. `validate` checks what is read beyond its checksums.
//! - Writing: [`Log::add`] updates the `index` and its `spans`, and puts the record in the `tail`. The `writer` thread
//!   takes frames from there to the `segments`. `space` tells how much more fits.
//! - Reading: `fetch` reads entries and checkpoints. `reader` reads bodies and reads ahead. `point_read` and
//!   `row_index` read single bodies out of large blocks.
//! - Freeing space: the `reclaim` thread, by the totals in `usage`.
//! - Starting: `open` reads the `manifest`, and has `recovery` replay the frames after it.

mod block;
mod fetch;
pub(crate) mod frame;
mod index;
mod live;
pub(crate) mod manifest;
mod metrics;
mod open;
mod point_read;
mod reader;
pub(crate) mod reclaim;
pub(crate) mod record;
mod recovery;
mod row_index;
pub(crate) mod segments;
mod space;
mod spans;
mod tail;
#[cfg(test)]
mod tests;
mod usage;
mod validate;
mod writer;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use prometheus::Histogram;
use tokio::sync::{Notify, oneshot};

pub use self::block::Block;
pub(crate) use self::block::Body;
pub(crate) use self::fetch::{BlockPart, Pinned, damage_error};
use self::frame::Position;
pub(crate) use self::index::GroupIndex;
use self::index::Index;
pub use self::live::LiveBodies;

pub use self::metrics::LATENCY_BUCKETS;
pub(crate) use self::reader::{BodyRead, Reader};
use self::reclaim::Reclaimer;
use self::record::{Change, Record};
use self::segments::Segments;
use self::space::Space;
pub(crate) use self::space::disk_cost;
pub(crate) use self::spans::StoredBlock;
use self::tail::Tail;
use self::writer::Writer;
use crate::fs::FileSystem;
use crate::fs::mirrored::Format;

use crate::{FatalSignal, GroupId};

/// The log's bounds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    /// Applies to a new log. An existing log keeps its own size.
    pub(crate) segment_bytes: u32,
    pub(crate) cache_bytes_max: usize,
    pub(crate) unsynced_bytes_max: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { segment_bytes: 32 << 20, cache_bytes_max: 16 << 20, unsynced_bytes_max: 32 << 20 }
    }
}

/// A handle on the log. Nothing reaches the disk without its [`Threads`].
#[derive(Clone)]
pub(crate) struct Log(Arc<Shared>);

struct Shared {
    fs: Arc<dyn FileSystem>,
    salt: u64,
    segment_bytes: u32,
    segments: Segments,
    row_indexes: Mutex<row_index::RowIndexCache>,
    /// Locked before `state`.
    writer: Mutex<Writer>,
    state: Mutex<State>,
    wake_writer: Condvar,
    wake_reclaimer: Condvar,
    capacity_freed: Notify,
    syncs: Histogram,
    /// The sequence number of the last frame that is known to be on the disk.
    last_synced_frame: AtomicU64,
}

struct State {
    index: Index,
    /// The groups whose index has changed since the reclaimer last measured them.
    changed_groups: BTreeSet<GroupId>,
    tail: Tail,
    /// The first frame that the manifest does not cover.
    manifest_at: Position,
    /// What the next manifest carries.
    format: Format,
    /// Counts the events that can make garbage, so that the reclaimer can tell when it has nothing to do.
    garbage_events: u64,
    /// Damage to the last frame would pass for a torn write. So while that frame has records, an empty one must follow.
    last_frame_has_records: bool,
    /// When the frame that is in flight was begun.
    writing_since: Option<Instant>,
    /// The frame that is in flight has found no room on the disk.
    is_out_of_room: bool,
    /// Measured in the background, since a call to a failing disk can hang.
    space: Space,
    /// While the disk is low: the segment that was being written when it became so.
    low_disk_since: Option<u32>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Running,
    /// The reclaimer ends in this phase, before the writer, so that the writer writes last.
    Closing,
    Draining,
    Ended,
}

impl State {
    /// Whether there is nothing to write.
    fn is_idle(&self) -> bool {
        self.tail.is_empty() && !self.last_frame_has_records && !self.is_out_of_room
    }

    fn add(&mut self, group: GroupId, change: Change, data: Bytes) {
        debug_assert!(change.is_valid(), "{change:?}");
        let only_adds = matches!(change, Change::Append(_) | Change::Commit(_) | Change::Vote(_) | Change::Summary(_));
        self.garbage_events += u64::from(!only_adds);
        let record = Record { group, change, data_len: to_u32(data.len()) };
        let location = self.tail.push(&record, data);
        self.index.apply(group, record.change, location);
        self.changed_groups.insert(group);
    }

    /// For a change to a group's index that is not a record, such as a pin.
    fn group_mut(&mut self, id: GroupId) -> Option<&mut GroupIndex> {
        let group = self.index.group_mut(id)?;
        self.changed_groups.insert(id);
        Some(group)
    }

    /// Each group that has changed since the last call, with its index unless it has been dropped.
    fn take_changed_groups(&mut self) -> Vec<(GroupId, Option<Arc<GroupIndex>>)> {
        let changed = std::mem::take(&mut self.changed_groups);
        changed.into_iter().map(|id| (id, self.index.groups.get(&id).cloned())).collect()
    }
}

impl Log {
    /// Writes a small file, giving up a spare segment for it if the disk is full.
    pub(crate) fn with_reserve(&self, write: impl Fn() -> io::Result<()>) -> io::Result<()> {
        self.0.segments.with_reserve(write)
    }

    /// Starts the writer and the reclaimer. A failure of either is a fatal error.
    pub(crate) fn start(&self, fatal: &FatalSignal) -> io::Result<Threads> {
        let spawn = |name: &str, job: fn(Self) -> io::Result<()>| {
            let log = self.clone();
            let fatal = fatal.clone();
            let run = move || job(log).unwrap_or_else(|error| fatal.stop_node(format_args!("the log failed: {error}")));
            thread::Builder::new().name(name.to_owned()).spawn(run)
        };
        let writer = spawn("log-writer", |log| log.run_writer())?;
        let reclaimer = spawn("log-reclaimer", |log| Reclaimer::new(log).run())?;
        Ok(Threads { log: self.clone(), handles: vec![(Phase::Closing, reclaimer), (Phase::Draining, writer)] })
    }

    /// Adds a record. It is written with the next record that somebody waits for, or after a short while.
    pub(crate) fn add(&self, group: GroupId, change: Change, data: Bytes) {
        self.write(|state| state.add(group, change, data));
    }

    /// Adds records, and calls back on the writer's thread once they and all before them are durable.
    /// If they never will be, the callback is dropped.
    pub(crate) fn add_all(
        &self,
        group: GroupId,
        records: impl IntoIterator<Item = (Change, Bytes)>,
        on_durable: impl FnOnce() + Send + 'static,
    ) {
        self.write(|state| {
            for (change, data) in records {
                state.add(group, change, data);
            }
            state.tail.on_durable(Box::new(on_durable));
        });
    }

    /// Waits until all records so far are durable.
    pub(crate) async fn flush(&self) -> io::Result<()> {
        let (durable, wait) = oneshot::channel();
        self.write(|state| state.tail.on_durable(Box::new(move || durable.send(()).unwrap_or_default())));
        wait.await.map_err(|_| stopped())
    }

    fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.0.state.lock();
        if state.phase == Phase::Ended {
            return None;
        }
        let was_empty = state.tail.is_empty();
        let outcome = change(&mut state);
        let wake = was_empty || state.tail.is_urgent();
        drop(state);
        if wake {
            self.0.wake_writer.notify_one();
        }
        Some(outcome)
    }

    /// Whether the writer is so far behind that no more bulk data should be added.
    pub(crate) fn is_backlogged(&self) -> bool {
        !self.0.state.lock().tail.has_room()
    }

    /// Waits until the writer keeps up. Call it before adding bulk data.
    pub(crate) async fn wait_for_capacity(&self) {
        loop {
            let progress = self.0.capacity_freed.notified();
            if !self.is_backlogged() {
                return;
            }
            progress.await;
        }
    }

    /// The sequence number of the last frame on the disk. It is raised before anybody hears that the frame is durable.
    pub(crate) fn last_synced_frame(&self) -> u64 {
        self.0.last_synced_frame.load(Ordering::Acquire)
    }

    /// How long the frame that is in flight has taken so far.
    pub(crate) fn stalled_for(&self) -> Duration {
        self.0.state.lock().writing_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Says whether the disk is low, which makes compaction worth more effort.
    pub(crate) fn set_low_on_disk(&self, is_low: bool) {
        let mut state = self.0.state.lock();
        if is_low != state.low_disk_since.is_some() {
            state.low_disk_since = is_low.then_some(state.tail.segment());
            state.garbage_events += 1;
        }
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub(crate) fn segments(&self) -> &Segments {
        &self.0.segments
    }

    pub(crate) fn groups(&self) -> Vec<GroupId> {
        self.0.state.lock().index.groups.keys().copied().collect()
    }

    /// Calls `look` with the group's index, if the log has that group. The whole log is locked meanwhile, so be quick.
    pub(crate) fn inspect<T>(&self, group: GroupId, look: impl FnOnce(&GroupIndex) -> T) -> Option<T> {
        self.0.state.lock().index.groups.get(&group).map(|group| look(group))
    }
}

/// The owner of the log's threads. Dropping it writes what is left, and waits for them.
pub(crate) struct Threads {
    log: Log,
    handles: Vec<(Phase, JoinHandle<()>)>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        for (phase, thread) in self.handles.drain(..) {
            self.log.write(|state| state.phase = phase);
            self.log.0.wake_reclaimer.notify_one();
            self.log.0.wake_writer.notify_one();
            let _ = thread.join(); // A panic has been reported already.
        }
    }
}

fn stopped() -> io::Error {
    io::Error::other("the log has stopped")
}

/// Lengths and offsets are stored in 32 bits. Limits on messages and frames keep them far below that.
pub(crate) fn to_u32(number: impl TryInto<u32>) -> u32 {
    number.try_into().ok().expect("a length fits in 32 bits")
}
