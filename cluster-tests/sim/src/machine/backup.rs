//! Copies of a machine's data directory.

use tracing::info;
use warren_raft::SimulatedDisk;
use warren_replication::MemoryStore;

use super::Machine;

pub(crate) struct Backup {
    files: SimulatedDisk,
    store: MemoryStore,
}

impl Machine {
    /// Copies the disk as a snapshot of a running machine would: all that is synced, and a random part of the rest.
    pub(crate) fn back_up(&self) -> Backup {
        info!("n{} is backed up", self.number);
        Backup { files: self.disk.files.after_power_cut(&mut rand::rng()), store: self.store.copy() }
    }

    /// Replaces the disk with a backup, and leaves the machine switched off.
    pub(crate) fn restore(&mut self, backup: Backup) {
        info!("n{} is restored", self.number);
        self.cut_power();
        self.disk.files = backup.files;
        self.store = backup.store;
    }
}
