//! The memory alarm, which is raised while the process uses more than a set share of the memory available to it.
//!
//! Only anonymous memory counts, because the kernel reclaims the page cache by itself.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use warren_replication::Cluster;

const PERIOD: Duration = Duration::from_millis(250);
/// The default limit, as a share of available memory. The rest is for messages in flight, checkpoints and the page
/// cache.
const DEFAULT_PERCENT: u64 = 60;
/// A raised alarm clears below this share of the limit, so that it does not flap.
const CLEAR_PERCENT: u64 = 90;
/// `/proc/self/status` has about 1.5 KiB, and more if the process's user is in many groups.
const STATUS_BYTES_MAX: usize = 16 << 10;

/// The limit that applies unless the operator sets one. `None` if the system does not report its memory.
pub(crate) fn default_limit() -> Option<u64> {
    Some(total()? / 100 * DEFAULT_PERCENT)
}

/// The memory that is available to this process.
pub(crate) fn total() -> Option<u64> {
    available(Path::new("/"))
}

/// The process's anonymous memory, in bytes.
///
/// The file stays open, because a flood of clients can use up memory and file descriptors at the same time.
pub(crate) fn used() -> Option<u64> {
    static STATUS: OnceLock<File> = OnceLock::new();
    if STATUS.get().is_none() {
        let _ = STATUS.set(File::open("/proc/self/status").ok()?); // Another thread may have been first.
    }
    let mut status = vec![0; STATUS_BYTES_MAX];
    let length = STATUS.get()?.read_at(&mut status, 0).ok()?;
    parse_kilobytes(&String::from_utf8_lossy(&status[..length]), "RssAnon:")
}

/// Measures memory use four times a second, and raises or clears the cluster's alarm. It never returns.
pub(crate) async fn run_alarm(cluster: Cluster, bytes_max: impl Fn() -> Option<u64>) {
    if bytes_max().is_none() {
        tracing::warn!("there is no memory alarm, as this system does not say how much memory there is");
    }
    let mut low = false;
    let mut has_warned = false;
    loop {
        let Some(used) = used() else {
            if !has_warned {
                tracing::warn!("cannot read how much memory is in use; the memory alarm stays as it is meanwhile");
                has_warned = true;
            }
            tokio::time::sleep(PERIOD).await;
            continue;
        };
        has_warned = false;
        let bytes_max = bytes_max().unwrap_or(u64::MAX);
        let limit = if low { bytes_max / 100 * CLEAR_PERCENT } else { bytes_max };
        let was_low = low;
        low = used > limit;
        if low && !was_low {
            tracing::warn!("the memory alarm is raised: {} MiB are in use", used >> 20);
        } else if was_low && !low {
            tracing::info!("the memory alarm has cleared");
        }
        cluster.set_low_on_memory(low);
        // The allocator returns freed memory only while it is being called, and a node that blocks its publishers may
        // be idle.
        mimalloc::collect(low);
        tokio::time::sleep(PERIOD).await;
    }
}

/// The smallest of the machine's memory and the limits of this process's cgroup and its ancestors (cgroup v1 or v2).
fn available(root: &Path) -> Option<u64> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let groups = memberships.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some(("sys/fs/cgroup", group, "memory.max")),
        [_, "memory", group] => Some(("sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = groups.flat_map(|(mount, group, file)| {
        Path::new(group.trim_start_matches('/')).ancestors().map(move |group| root.join(mount).join(group).join(file))
    });
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    let machine = fs::read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    limits.chain(parse_kilobytes(&machine, "MemTotal:")).min()
}

/// Reads a line such as `MemTotal:  1024 kB`, as bytes.
fn parse_kilobytes(text: &str, label: &str) -> Option<u64> {
    let number = text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    number.parse::<u64>().ok()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:    8000 kB\nMemFree: 1 kB\n")].iter().chain(files) {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        available(root.path())
    }

    #[test]
    fn the_tightest_limit_counts() {
        assert_eq!(available_with(&[]), Some(8000 * 1024));
        let unit = [
            ("proc/self/cgroup", "0::/system.slice/warren.service\n"),
            ("sys/fs/cgroup/system.slice/warren.service/memory.max", "max\n"),
            ("sys/fs/cgroup/system.slice/memory.max", "5000\n"),
        ];
        assert_eq!(available_with(&unit), Some(5000));
        let container = [
            ("proc/self/cgroup", "3:cpu:/x\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n"),
        ];
        assert_eq!(available_with(&container), Some(700));
    }
}
