//! The status in sentences.

use warren_machine::QueueId;
use warren_machine::placement::{MemberStates, NodeMode};

use super::assess::Findings;
use super::{MemberStatus, State};

const EXAMPLES_MAX: usize = 3;

/// Returns the name by which a note refers to a group.
pub(in crate::admin) type Describe<'a> = &'a dyn Fn(QueueId) -> String;

/// The first few groups by name, and the number of the rest.
pub(in crate::admin) fn some_of(groups: &[QueueId], describe: Describe) -> String {
    let mut names: Vec<_> = groups.iter().take(EXAMPLES_MAX).map(|&id| describe(id)).collect();
    if groups.len() > EXAMPLES_MAX {
        names.push(format!("{} more", groups.len() - EXAMPLES_MAX));
    }
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}

pub(super) fn why_needed(groups: &[QueueId], describe: Describe) -> String {
    format!("without it, {} would have no majority that is up to date", some_of(groups, describe))
}

pub(super) fn notes(
    nodes: &[MemberStatus],
    findings: &Findings,
    states: &MemberStates,
    balancing: bool,
    describe: Describe,
) -> Vec<String> {
    let lacks_spares = findings.moving.is_empty()
        && findings.unavailable.is_empty()
        && states.0.values().any(|state| state.remains_member() && !state.is_open());
    let mut sentences: Vec<_> = nodes.iter().filter_map(|node| about(node, lacks_spares)).collect();

    let groups_by_state = [
        ("Unavailable until more nodes return", &findings.unavailable),
        ("Waiting for a leader", &findings.leaderless),
        ("Under-replicated", &findings.under_replicated),
        ("Moving", &findings.moving),
    ];
    for (state, groups) in groups_by_state {
        if !groups.is_empty() {
            sentences.push(format!("{state}: {}.", some_of(groups, describe)));
        }
    }

    let leaders_to_pass: usize = nodes.iter().map(|node| node.leaders_to_pass).sum();
    if leaders_to_pass > 0 {
        sentences.push(format!("{} will move once the right node is steady.", count(leaders_to_pass, "leader")));
    }
    if balancing && states.are_stable() {
        sentences.push("Replicas and leaders are being rebalanced.".to_owned());
    } else if balancing {
        sentences.push("Replicas and leaders will be rebalanced once all nodes are steady.".to_owned());
    }
    if findings.oversized > 0 {
        let nodes = count(states.possible_size(usize::MAX), "node");
        let queues = count(findings.oversized, "queue");
        sentences.push(format!("With {nodes}, the cluster is too small to give {queues} all the replicas asked for."));
    }
    sentences
}

fn about(node: &MemberStatus, lacks_spares: bool) -> Option<String> {
    let MemberStatus { name, id, .. } = node;
    let replicas = count(node.replicas, "replica");
    let stuck = if lacks_spares && node.replicas > 0 { " No spare node is free for them." } else { "" };
    Some(match (node.state, node.standing) {
        (_, NodeMode::Removed) => format!("{name} has been removed."),
        (State::Superseded, _) => {
            format!("{name} came back empty. The member that it replaces, {id}, has {replicas} left to rebuild.{stuck}")
        }
        (_, NodeMode::Leaving) => format!("{name} is leaving, and has {replicas} left to move.{stuck}"),
        (State::Dead, _) if node.replicas == 0 => {
            format!("{name} counts as dead, and has no replicas. Start it or remove it.")
        }
        (State::Dead, _) => format!("{name} counts as dead, and has {replicas} left to rebuild.{stuck}"),
        (State::Down, _) => format!("{name} is down."),
        (State::Up, NodeMode::Drained) => format!("{name} is drained."),
        (State::Up, NodeMode::Active) => return None,
    })
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
