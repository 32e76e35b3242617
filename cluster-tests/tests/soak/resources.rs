//! Samples the memory, files, threads and disk that each node uses.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use warren_cluster_tests::{Node, eventually};

/// How many samples are taken, however long the run is.
const SAMPLES: u32 = 360;
const CATALOG: &str = "catalog";

pub(crate) struct Resource {
    pub(crate) name: &'static str,
    /// How much the usage may rise from the second quarter of a run to the last.
    pub(crate) tolerance: u64,
    read: fn(&Probe) -> u64,
}

static RESOURCES: [Resource; 5] = [
    Resource { name: "memory, KiB", tolerance: 4 << 10, read: |probe| probe.status("RssAnon:") },
    Resource { name: "descriptors", tolerance: 3, read: |probe| entries(&probe.process.join("fd")).count() as u64 },
    Resource { name: "threads", tolerance: 3, read: |probe| probe.status("Threads:") },
    // The log grows and shrinks by whole segments, so it is allowed one, and the catalog is measured apart.
    Resource { name: "log, MiB", tolerance: 33, read: |probe| allocated_bytes(&probe.data_dir) >> 20 },
    // sled fills 2.5 MiB before it reuses any, which at one write a second outlasts the warm-up.
    Resource {
        name: "catalog, KiB",
        tolerance: 2 << 10,
        read: |probe| allocated_bytes(&probe.data_dir.join(CATALOG)) >> 10,
    },
];

/// The samples of one resource on one node.
pub(crate) struct Series {
    pub(crate) node: String,
    pub(crate) resource: &'static Resource,
    pub(crate) samples: Vec<u64>,
}

pub(crate) struct Probe {
    node: String,
    process: PathBuf,
    data_dir: PathBuf,
}

impl Probe {
    pub(crate) async fn on(node: &mut Node) -> Self {
        eventually("the catalog to be stored", async || node.data_dir.join(CATALOG).exists()).await;
        let process = format!("/proc/{}", node.process().id()).into();
        Self { node: node.name.clone(), process, data_dir: node.data_dir.clone() }
    }

    fn status(&self, label: &str) -> u64 {
        let status = fs::read_to_string(self.process.join("status")).expect("every process has a status in /proc");
        let number = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
        number.unwrap_or_else(|| panic!("{} has ended", self.node))
    }
}

/// Samples every resource on every node, at even steps through `length`.
pub(crate) async fn record(probes: &[Probe], length: Duration) -> Vec<Series> {
    let pairs = || RESOURCES.iter().flat_map(|resource| probes.iter().map(move |probe| (resource, probe)));
    let empty = |(resource, probe): (_, &Probe)| Series { node: probe.node.clone(), resource, samples: Vec::new() };
    let mut all = pairs().map(empty).collect::<Vec<_>>();
    let began = Instant::now();
    for step in 1..=SAMPLES {
        sleep_until(began + length * step / SAMPLES).await;
        for (series, (resource, probe)) in all.iter_mut().zip(pairs()) {
            series.samples.push((resource.read)(probe));
        }
    }
    all
}

/// The disk space of the files that are directly in a directory. A file that is deleted meanwhile is skipped.
fn allocated_bytes(directory: &Path) -> u64 {
    entries(directory).filter_map(|entry| entry.metadata().ok()).map(|file| file.blocks() * 512).sum()
}

fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(directory).unwrap_or_else(|error| panic!("{}: {error}", directory.display())).flatten()
}
