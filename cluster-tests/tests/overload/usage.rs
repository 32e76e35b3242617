//! The memory and the files that a node's process uses, read from `/proc`.

use std::fs;
use std::path::PathBuf;

use warren_cluster_tests::{Node, eventually};

use crate::MIB;

/// Files that come and go anyway: segments of the log, and the test's own clients.
const EXTRA_FILES_MAX: usize = 32;
/// What the allocator and the log may keep.
const EXTRA_BYTES_MAX: u64 = 64 * MIB;

/// Compares a node's usage with what it was when this was made.
pub(crate) struct UsageMonitor {
    process: PathBuf,
    resident_bytes: u64,
    files: usize,
}

impl UsageMonitor {
    pub(crate) async fn of(node: &Node) -> Self {
        let status = node.api().get(&format!("nodes/{}", node.name)).await;
        let process = PathBuf::from("/proc").join(status["os_pid"].as_str().unwrap());
        let unset = Self { process, resident_bytes: 0, files: 0 };
        Self { resident_bytes: unset.bytes("VmRSS:"), files: unset.files(), ..unset }
    }

    pub(crate) fn assert_never_grew_by(&self, bytes_max: u64) {
        let growth = self.bytes("VmHWM:").saturating_sub(self.resident_bytes);
        println!("the node grew by {} MiB at its peak", growth / MIB);
        assert!(growth < bytes_max, "the limit is {} MiB", bytes_max / MIB);
    }

    pub(crate) async fn await_release(&self) {
        eventually("the sockets to be closed", async || self.files() <= self.files + EXTRA_FILES_MAX).await;
        let bytes_max = self.resident_bytes + EXTRA_BYTES_MAX;
        eventually("the memory to be given back", async || self.bytes("VmRSS:") <= bytes_max).await;
    }

    fn files(&self) -> usize {
        fs::read_dir(self.process.join("fd")).unwrap().count()
    }

    fn bytes(&self, label: &str) -> u64 {
        let status = fs::read_to_string(self.process.join("status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
    }
}
