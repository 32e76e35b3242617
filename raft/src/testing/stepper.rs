//! Does the work of the log's two threads a step at a time, so that a simulation decides when each step is taken.

use std::io;
use std::time::Instant;

use crate::log::Log;
use crate::log::reclaim::Reclaimer;

/// Stands in for [`Threads`](crate::log::Threads). A step never waits.
pub(crate) struct LogStepper {
    log: Log,
    reclaimer: Reclaimer,
    reclaimed_at: Instant,
    /// Since when there has been something to write that nobody waits for.
    lingers_since: Option<Instant>,
}

impl LogStepper {
    pub(crate) fn new(log: Log) -> Self {
        Self { reclaimer: Reclaimer::new(log.clone()), log, reclaimed_at: Instant::now(), lingers_since: None }
    }

    /// Writes and syncs the frame that is in flight, and begins the next if one is due. Returns whether it has begun
    /// one.
    pub(crate) fn write(&mut self) -> io::Result<bool> {
        if !self.log.finish_frame()? {
            return Ok(false);
        }
        self.log.begin_frame_if_due(&mut self.lingers_since)
    }

    /// Runs a round of the reclaimer, if one is due.
    pub(crate) fn reclaim(&mut self) -> io::Result<()> {
        if self.reclaimed_at.elapsed() < self.reclaimer.pause {
            return Ok(());
        }
        self.reclaimed_at = Instant::now();
        self.reclaimer.round()
    }

    /// Writes the remaining records, and ends the log.
    pub(crate) fn close(self) -> io::Result<()> {
        self.log.close()
    }
}
