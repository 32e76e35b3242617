//! The status in sentences.

use warren_machine::QueueId;
use warren_machine::placement::{NodeMode, Sites};

use super::assess::Findings;
use super::{MemberStatus, State};

const EXAMPLES_MAX: usize = 3;

/// Tells how to refer to a group.
pub(in crate::admin) type Describe<'a> = &'a dyn Fn(QueueId) -> String;

/// The first few groups by name, and the number of the rest.
pub(in crate::admin) fn some_of(groups: &[QueueId], describe: Describe) -> String {
    let mut names: Vec<_> = groups.iter().take(EXAMPLES_MAX).map(|&id| describe(id)).collect();
    names.extend((groups.len() > EXAMPLES_MAX).then(|| format!("{} more", groups.len() - EXAMPLES_MAX)));
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}

pub(super) fn why_needed(groups: &[QueueId], describe: Describe) -> String {
    format!("without it, {} would have no majority that is up to date", some_of(groups, describe))
}

pub(super) fn notes(
    nodes: &[MemberStatus],
    findings: &Findings,
    sites: &Sites,
    balancing: bool,
    describe: Describe,
) -> Vec<String> {
    let list = |groups: &[QueueId], state: &str| {
        (!groups.is_empty()).then(|| format!("{state}: {}.", some_of(groups, describe)))
    };
    let groups = [
        list(&findings.unavailable, "Unavailable until more nodes return"),
        list(&findings.leaderless, "Waiting for a leader"),
        list(&findings.under_replicated, "Under-replicated"),
        list(&findings.moving, "Moving"),
    ];
    let balancing = balancing.then(|| {
        let when =
            if sites.are_calm() { "are being evened out" } else { "will be evened out once all nodes are steady" };
        format!("Replicas and leaders {when}.")
    });
    let confined = (findings.confined > 0).then(|| {
        let nodes = count(sites.attainable(usize::MAX), "node");
        format!(
            "With {nodes}, the cluster is too small to give {} all the replicas asked for.",
            count(findings.confined, "queue")
        )
    });
    let lacks_spares = findings.moving.is_empty()
        && findings.unavailable.is_empty()
        && sites.0.values().any(|site| site.stays() && !site.is_open());
    let to_pass = Some(nodes.iter().map(|node| node.leaders_to_pass).sum()).filter(|&leaders| leaders > 0);
    let passing =
        to_pass.map(|leaders| format!("{} will move once the right node is steady.", count(leaders, "leader")));
    let nodes = nodes.iter().filter_map(|node| about(node, lacks_spares));
    nodes.chain(groups.into_iter().flatten()).chain(passing).chain(balancing).chain(confined).collect()
}

fn about(node: &MemberStatus, lacks_spares: bool) -> Option<String> {
    let MemberStatus { name, id, .. } = node;
    let replicas = count(node.replicas, "replica");
    let stuck = if lacks_spares && node.replicas > 0 { " No spare node is free for them." } else { "" };
    Some(match (node.state, node.standing) {
        (_, NodeMode::Removed) => format!("{name} has been removed."),
        (State::Superseded, _) => {
            format!("{name} came back empty; its old self, {id}, has {replicas} left to rebuild.{stuck}")
        }
        (_, NodeMode::Leaving) => format!("{name} is leaving, and has {replicas} left to move.{stuck}"),
        (State::Dead, _) if node.replicas == 0 => {
            format!("{name} is taken for dead and holds nothing. Start it or remove it.")
        }
        (State::Dead, _) => format!("{name} is taken for dead, and has {replicas} left to rebuild.{stuck}"),
        (State::Down, _) => format!("{name} is down."),
        (State::Up, NodeMode::Drained) => format!("{name} is drained."),
        (State::Up, NodeMode::Active) => return None,
    })
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
