//! Does the work of the log's two threads a step at a time, so that a simulation decides when each step is taken.

use std::io;
use std::time::Instant;

use super::Log;
use super::reclaim::Reclaimer;
use super::writer::LINGER;

/// Stands in for [`Threads`](super::Threads). A step never waits.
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

    /// Writes and syncs the frame that is in flight, and begins the next if one is due. Tells whether it has.
    pub(crate) fn write(&mut self) -> io::Result<bool> {
        let mut writer = self.log.0.writer.lock();
        if writer.draft.is_some()
            && let Err(error) = self.log.write_next(&mut writer)
        {
            return if self.log.stalls_on(&error) { Ok(false) } else { Err(error) };
        }
        let state = self.log.0.state.lock();
        self.lingers_since = (!state.is_idle()).then(|| self.lingers_since.unwrap_or_else(Instant::now));
        let is_due = state.tail.is_urgent() || self.lingers_since.is_some_and(|since| since.elapsed() >= LINGER);
        drop(state);
        if is_due {
            (writer.draft, self.lingers_since) = (Some(self.log.begin_frame()?), None);
        }
        Ok(is_due)
    }

    /// Takes a round of reclaiming, if one is due.
    pub(crate) fn reclaim(&mut self) -> io::Result<()> {
        if self.reclaimed_at.elapsed() < self.reclaimer.pause {
            return Ok(());
        }
        self.reclaimed_at = Instant::now();
        self.reclaimer.round()
    }

    /// Writes what is left.
    pub(crate) fn close(self) -> io::Result<()> {
        self.log.close()
    }
}
