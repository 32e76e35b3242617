//! Checks of what no client can see: the replicas' states, their number, and their disks.

use std::collections::BTreeMap;

use warren_raft::{FileSystem, GroupId, TestNode};
use warren_replication::Cluster;

use crate::machine::Machine;

/// The pool that an idle log keeps, what is never worth compacting, and the catalog.
const IDLE_BYTES_MAX: usize = 12 * TestNode::SEGMENT_BYTES as usize;

/// The digest that each group was first seen to have at each index, and on which machine.
#[derive(Default)]
pub(crate) struct Replicas {
    digests: BTreeMap<(GroupId, u64), (u32, usize)>,
    /// How often a second machine has had the same digest.
    pub(crate) agreements: usize,
    may_diverge: bool,
}

impl Replicas {
    /// Stops comparing digests by index, because after a restore of all disks an index may recur with another state.
    /// [`all_are_replicated`] still requires the replicas to agree at the end.
    pub(crate) fn allow_divergence(&mut self) {
        self.may_diverge = true;
    }

    pub(crate) fn compare(&mut self, machines: &[Machine]) {
        if self.may_diverge {
            return;
        }
        for machine in machines {
            for (group, index, digest) in digests(machine) {
                let (first, on) = *self.digests.entry((group, index)).or_insert((digest, machine.number));
                assert!(digest == first, "group {group} differs at index {index}, on n{on} and n{}", machine.number);
                self.agreements += usize::from(on != machine.number);
            }
        }
    }
}

fn digests(machine: &Machine) -> Vec<(GroupId, u64, u32)> {
    let mut digests = machine.with_test_node(TestNode::digests).unwrap_or_default();
    // The catalog is loaded from its own store, so it may be ahead of what its Raft group has applied.
    digests.retain(|&(group, ..)| group != GroupId::ROOT);
    let catalog = machine.cluster().map(Cluster::catalog_state);
    digests.extend(catalog.map(|(index, state)| (GroupId::ROOT, index, crc32fast::hash(&state))));
    digests
}

/// Checks that every member runs, and that every group has three or more replicas, all in the same state.
pub(crate) fn all_are_replicated(machines: &[Machine]) -> Result<(), String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for machine in machines.iter().filter(|machine| !machine.is_removed()) {
        if machine.cluster().is_none() {
            return Err(format!("n{} has not started", machine.number));
        }
        for (group, index, digest) in digests(machine) {
            groups.entry(group).or_default().push((machine.number, index, digest));
        }
    }
    for (group, replicas) in groups {
        let all_agree = replicas.iter().all(|&(_, _, digest)| digest == replicas[0].2);
        if replicas.len() < 3 || !all_agree {
            return Err(format!("promise 2: group {group} has only these (machine, index, digest): {replicas:?}"));
        }
    }
    Ok(())
}

/// Checks that every replicated queue is unloaded on every node, with the same state on all its replicas.
pub(crate) fn all_are_unloaded(machines: &[Machine]) -> Result<(), String> {
    for machine in machines.iter().filter(|machine| !machine.is_removed()) {
        let replicas = machine.cluster().map(Cluster::replicas).unwrap_or_default();
        if let Some(replica) = replicas.iter().find(|replica| replica.is_loaded()) {
            return Err(format!("promise 10: n{} keeps {:?} loaded", machine.number, replica.record().name));
        }
    }
    all_are_replicated(machines)
}

/// Checks that the disk space has been freed, once all queues are deleted.
pub(crate) fn disks_are_free(machines: &[Machine]) -> Result<(), String> {
    for machine in machines.iter().filter(|machine| !machine.is_removed()) {
        // A log that has diverged is left for the operator to delete.
        machine.disk.files.discard("diverged-").expect("the disk has no fault");
        let groups = machine.with_test_node(TestNode::stored_groups);
        let bytes = machine.disk.files.bytes_used();
        if groups.as_deref() != Some(&[GroupId::ROOT]) || bytes > IDLE_BYTES_MAX {
            return Err(format!("promise 10: n{} still holds {bytes} bytes, of {groups:?}", machine.number));
        }
    }
    Ok(())
}
