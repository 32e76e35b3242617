//! Derives the status from what is known of the nodes and groups.

use std::collections::BTreeMap;

use warren_machine::catalog::NodeTable;
use warren_machine::placement::{Group, Health, Loads, MemberState, MemberStates, NodeMode};
use warren_machine::{NodeId, QueueId, Version};
use warren_raft::{Member, NodeCondition};

use super::text::{self, Describe};
use super::{ClusterStatus, MemberStatus, QueueCounts, State};
use crate::admin::leader_reports::LeaderReport;
use crate::ids::to_raft_id;

pub(super) struct StatusInput {
    pub(super) here: NodeId,
    pub(super) version: Version,
    pub(super) is_removed: bool,
    pub(super) members: BTreeMap<NodeId, Member>,
    pub(super) states: MemberStates,
    /// Of the nodes that are up.
    pub(super) conditions: BTreeMap<NodeId, NodeCondition>,
    pub(super) node_table: NodeTable,
    pub(super) catalog: Group,
    pub(super) groups: Vec<Group>,
    pub(super) leads: BTreeMap<QueueId, LeaderReport>,
}

/// The groups in each state. The first two can have the catalog among them.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) unavailable: Vec<QueueId>,
    pub(super) leaderless: Vec<QueueId>,
    pub(super) under_replicated: Vec<QueueId>,
    pub(super) moving: Vec<QueueId>,
    /// They ask for more replicas than the cluster has nodes.
    pub(super) oversized: usize,
    /// Whether all the catalog's voters that run have caught up.
    catalog_is_current: bool,
    /// They have something to move, or a replica that has to catch up.
    unfinished: usize,
    loads: Loads,
    duties: BTreeMap<NodeId, Duties>,
}

#[derive(Clone, Default)]
struct Duties {
    leaders: usize,
    leaders_to_pass: usize,
    needed_by: Vec<QueueId>,
}

impl StatusInput {
    pub(super) fn status(&self, describe: Describe) -> ClusterStatus {
        // A leadership that waits only for a node to prove itself has yet to move.
        let mut soon = self.states.clone();
        soon.0
            .values_mut()
            .filter(|state| state.health == Health::Fresh)
            .for_each(|state| state.health = Health::Steady);
        let mut findings = Findings::default();
        let running_voters = self.catalog.nodes.iter().filter(|&&node| self.states.is_up(node)).count();
        findings.catalog_is_current = self.examine(&self.catalog, &soon, &mut findings) >= Some(running_voters);
        if !self.states.has_quorum(&self.catalog.nodes) {
            // This node may not know of every queue, so it can vouch for nobody.
            for &learner in self.members.keys().filter(|node| !self.catalog.nodes.contains(node)) {
                findings.duties.entry(learner).or_default().needed_by.push(self.catalog.id);
            }
        }
        self.groups.iter().for_each(|group| self.examine_queue(group, &soon, &mut findings));

        let mut nodes: Vec<_> = self.members.iter().map(|(&id, it)| self.member(id, it, &findings, describe)).collect();
        nodes.sort_by(|a, b| (&a.name, a.state != State::Up).cmp(&(&b.name, b.state != State::Up)));
        let awaits_rebalance = self.states.0.iter().any(|(&node, state)| self.node_table.awaits_rebalance(node, state));
        let balancing = self.node_table.current_rebalance().is_some() || awaits_rebalance;
        let to_pass: usize = nodes.iter().map(|node| node.leaders_to_pass).sum();
        let moves_left = findings.unfinished + to_pass + if balancing { self.excess(&findings.loads) } else { 0 };
        let is_settled =
            |node: &MemberStatus| node.standing <= NodeMode::Drained && matches!(node.state, State::Up | State::Dead);
        let is_led = findings.unavailable.is_empty() && findings.leaderless.is_empty();
        let mut sentences = self.problems();
        let has_no_problem = sentences.is_empty() && findings.catalog_is_current;
        sentences.extend(self.alarms());
        sentences.extend(text::notes(&nodes, &findings, &self.states, balancing, describe));
        ClusterStatus {
            version: self.version.number(),
            settled: is_led && has_no_problem && moves_left == 0 && !balancing && nodes.iter().all(is_settled),
            balancing,
            notes: sentences,
            queues: QueueCounts {
                total: self.groups.len(),
                under_replicated: findings.under_replicated.len(),
                unavailable: findings.unavailable.iter().filter(|&&id| id != self.catalog.id).count(),
                leaderless: findings.leaderless.iter().filter(|&&id| id != self.catalog.id).count(),
                moving: findings.moving.len(),
            },
            moves_left,
            copied_bytes: self.leads.values().map(|lead| lead.copy_bytes.0).sum(),
            copying_bytes: self.leads.values().map(|lead| lead.copy_bytes.1).sum(),
            nodes,
        }
    }

    /// What the nodes that are up say is wrong with them, in sentences.
    fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (node, condition) in &self.conditions {
            let Some(Member { name, .. }) = self.members.get(node) else { continue };
            if condition.recovering {
                problems.push(format!("{name} is making up for data that it has lost, and is not counted on."));
            }
            if condition.stalled {
                problems.push(format!("The disk of {name} takes no writes."));
            }
            let running = self.members.iter().filter(|(other, _)| self.conditions.contains_key(other));
            for (_, other) in running.filter(|&(&other, _)| condition.unreached.contains(&to_raft_id(other))) {
                problems.push(format!("{name} cannot reach {}.", other.name));
            }
        }
        problems
    }

    /// A sentence for each running node that has an alarm. An alarm moves nothing, so the cluster can still be settled.
    fn alarms(&self) -> impl Iterator<Item = String> {
        let running = self.members.iter().filter(|&(&node, _)| self.states.is_up(node));
        running.filter_map(|(_, member)| Some(format!("{} is {}.", member.name, member.alarm?)))
    }

    /// A node that counts as down may only be cut off from this one, or still answer its leaders without being able to
    /// call them. Only one whose name an empty node has taken is surely gone.
    fn may_run(&self, node: NodeId) -> bool {
        self.states.0.get(&node).is_some_and(|state| state.health != Health::Superseded)
    }

    fn are_linked(&self, one: NodeId, other: NodeId) -> bool {
        let reaches = |from, to| self.conditions.get(&from).is_some_and(|it| !it.unreached.contains(&to_raft_id(to)));
        reaches(one, other) && reaches(other, one)
    }

    /// Whether one of the `current` replicas could lead a majority of the `voters`, if `stopped` were gone.
    fn has_majority_without(&self, stopped: NodeId, voters: &[NodeId], current: &[NodeId]) -> bool {
        let left = || voters.iter().copied().filter(|node| *node != stopped && current.contains(node));
        left().any(|leader| 2 * left().filter(|&follower| self.are_linked(leader, follower)).count() > voters.len())
    }

    fn examine_queue(&self, group: &Group, soon: &MemberStates, findings: &mut Findings) {
        let current = self.examine(group, soon, findings);
        let wanted = self.states.possible_size(group.size);
        let is_short = current.is_some_and(|current| current < wanted);
        let stays = |node| self.states.0.get(node).is_some_and(MemberState::remains_member);
        let is_misplaced = group.nodes.len() != wanted || !group.nodes.iter().all(stays);
        findings.loads.add(&group.nodes);
        if is_short {
            findings.under_replicated.push(group.id);
        }
        if group.under_way.is_some() {
            findings.moving.push(group.id);
        }
        findings.oversized += usize::from(wanted < group.size);
        findings.unfinished += usize::from(is_short || is_misplaced || group.under_way.is_some());
    }

    /// Tells how many replicas are running and current, if the group has a leader to say so.
    fn examine(&self, group: &Group, soon: &MemberStates, findings: &mut Findings) -> Option<usize> {
        let has_quorum = self.states.has_quorum(&group.nodes);
        let running = group.nodes.iter().filter(|&&node| self.may_run(node));
        let Some(lead) = self.leads.get(&group.id).filter(|_| has_quorum) else {
            if has_quorum { &mut findings.leaderless } else { &mut findings.unavailable }.push(group.id);
            running.for_each(|&node| findings.duties.entry(node).or_default().needed_by.push(group.id));
            return None;
        };
        let is_queue = group.id != self.catalog.id;
        let next_leader =
            if is_queue { group.next_leader(soon, lead.leader) } else { group.replacement_leader(soon, lead.leader) };
        let duties = findings.duties.entry(lead.leader).or_default();
        duties.leaders += usize::from(is_queue);
        duties.leaders_to_pass += usize::from(next_leader.is_some());

        let is_reliable = |node: &NodeId| self.conditions.get(node).is_some_and(NodeCondition::is_reliable);
        let current: Vec<_> =
            lead.current.iter().copied().filter(|&it| self.states.is_up(it) && is_reliable(&it)).collect();
        // Once its new node has caught up, a moving group may be either of the two.
        let is_near = |nodes: &&[NodeId]| nodes.iter().all(|node| group.nodes.contains(node) || current.contains(node));
        let shapes = [&group.nodes[..], group.destination()].into_iter().filter(is_near);
        // A replica that is behind is needed too, if there is no majority without it.
        for &node in running.chain(current.iter().filter(|node| !group.nodes.contains(node))) {
            if shapes.clone().any(|it| it.contains(&node) && !self.has_majority_without(node, it, &current)) {
                findings.duties.entry(node).or_default().needed_by.push(group.id);
            }
        }
        Some(current.len())
    }

    fn member(&self, id: NodeId, member: &Member, findings: &Findings, describe: Describe) -> MemberStatus {
        let state = self.states.0.get(&id).cloned().unwrap_or_default();
        let Duties { leaders, leaders_to_pass, needed_by } = findings.duties.get(&id).cloned().unwrap_or_default();
        let is_out = id == self.here && self.is_removed;
        MemberStatus {
            name: member.name.clone(),
            id: to_raft_id(id).to_string(),
            zone: member.zone.clone(),
            version: member.protocol,
            answering: id == self.here,
            state: match state.health {
                Health::Steady | Health::Fresh | Health::Short => State::Up,
                Health::Silent | Health::Absent => State::Down,
                Health::Dead => State::Dead,
                Health::Superseded => State::Superseded,
            },
            standing: if is_out { NodeMode::Removed } else { state.mode.min(NodeMode::Leaving) },
            catalog_voter: member.voter,
            replicas: findings.loads.of(id).replicas,
            leaders,
            leaders_to_pass,
            safe_to_stop: needed_by.is_empty(),
            reason: (!needed_by.is_empty()).then(|| text::why_needed(&needed_by, describe)),
            needed_by,
        }
    }

    /// How many replicas and leaderships the nodes have above an even share.
    fn excess(&self, loads: &Loads) -> usize {
        let open = self.states.0.iter().filter(|(_, state)| state.is_open());
        let (replicas, leaders): (Vec<_>, Vec<_>) =
            open.map(|(&id, _)| (loads.of(id).replicas, loads.of(id).leaders)).unzip();
        let excess = |counts: Vec<usize>| -> usize {
            let share = counts.iter().sum::<usize>().div_ceil(counts.len().max(1));
            counts.iter().map(|count| count.saturating_sub(share)).sum()
        };
        excess(replicas) + excess(leaders)
    }
}
