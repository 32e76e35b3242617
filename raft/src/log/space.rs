//! How much more the log can take.

use std::io;

use super::Log;

/// The free space of the disk, as last measured.
#[derive(Clone, Copy)]
pub(super) struct Space {
    /// Includes the spare segments.
    pub(super) free_bytes: u64,
    /// The segment that was being written.
    pub(super) segment: u32,
}

impl Log {
    pub(super) fn measure_space(&self) -> io::Result<()> {
        let space = self.0.segments.space()?;
        self.0.state.lock().space = space;
        Ok(())
    }

    /// How much more the log can grow.
    pub(crate) fn free_bytes(&self) -> u64 {
        self.0.state.lock().space.free_bytes
    }

    /// How many bytes can follow the last record before the writer has to wait for room. Half a segment is held back
    /// for records without bodies.
    pub(crate) fn usable_bytes(&self) -> u64 {
        let state = self.0.state.lock();
        let segment_bytes = u64::from(self.0.segment_bytes);
        // The writer enters a segment only if there is another after it, so it never enters `last_segment`.
        let last_segment = u64::from(state.space.segment) + state.space.free_bytes / segment_bytes;
        let end = state.tail.end();
        let used_bytes = u64::from(end.segment) * segment_bytes + u64::from(end.offset) + state.tail.bytes_beyond_end();
        last_segment.saturating_mul(segment_bytes).saturating_sub(used_bytes + segment_bytes / 2)
    }

    pub(crate) fn segment_bytes(&self) -> u32 {
        self.0.segment_bytes
    }
}

/// The most disk that a record of this size can take. One that does not fit into the rest of a segment leaves that rest
/// unused.
pub(crate) fn disk_cost(bytes: u64, segment_bytes: u32) -> u64 {
    bytes + bytes.min(segment_bytes.into())
}
