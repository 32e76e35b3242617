//! Plans the changes that take a group from its members to its [`TargetMembers`], one step at a time.
//!
//! Invariants:
//! - A step adds or removes at most one voter, so any majority before it overlaps any majority after it.
//! - A learner becomes a voter only once it has caught up.
//! - A voter that is up is removed only once every target node votes. A voter that is down may be removed a step
//!   earlier, once its replacement has caught up.
//! - No step is taken unless the voters after it can commit it.
//! - A target that is older than one that the group has acted on changes nothing.

use std::collections::BTreeSet;

use crate::log::record::Members;
use crate::{NodeId, ReplicaId};

/// The nodes that a group should be on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetMembers {
    /// 0 for the initial members. It rises with each new target, even one that undoes the last.
    pub epoch: u64,
    /// The nodes that should vote.
    pub nodes: Vec<NodeId>,
}

/// One member of a group, and how far it has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberProgress {
    /// The member's node.
    pub node: NodeId,
    /// False for a learner, which is still catching up.
    pub voter: bool,
    /// The last entry that the member is known to hold.
    pub last_index: Option<u64>,
    /// How many entries the member lacks, if that is known.
    pub lag: Option<u64>,
    /// While the member is sent a snapshot: how many bytes of bodies it has, and how many there are.
    pub transfer: Option<(u64, u64)>,
}

impl Members {
    pub(crate) fn voters(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters.iter().flatten().copied()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters().chain(self.learners.iter().copied())
    }

    pub(crate) fn votes(&self, replica: ReplicaId) -> bool {
        self.voters().any(|voter| voter == replica)
    }

    pub(crate) fn has(&self, replica: ReplicaId) -> bool {
        self.on(replica.node) == Some(replica)
    }

    /// The member on `node`. A node has at most one.
    pub(crate) fn on(&self, node: NodeId) -> Option<ReplicaId> {
        self.all().find(|member| member.node == node)
    }

    pub(crate) fn have_quorum(&self, counts: impl Fn(ReplicaId) -> bool) -> bool {
        self.voters().filter(|&voter| counts(voter)).count() > self.voters().count() / 2
    }

    pub(super) fn match_target(&self, target: &TargetMembers) -> bool {
        let voters: BTreeSet<_> = self.voters().map(|voter| voter.node).collect();
        self.epoch == target.epoch && self.learners.is_empty() && voters == target.nodes.iter().copied().collect()
    }

    pub(crate) fn without(&self, node: NodeId) -> Self {
        let stays = |member: &ReplicaId| member.node != node;
        let voters = vec![self.voters().filter(stays).collect()];
        Self { voters, learners: self.learners.iter().copied().filter(stays).collect(), epoch: self.epoch }
    }

    /// Adds a learner, in place of any other member on its node.
    pub(crate) fn with_learner(&self, learner: ReplicaId) -> Self {
        let mut members = self.without(learner.node);
        members.learners.insert(learner);
        members
    }

    pub(crate) fn with_voter(&self, voter: ReplicaId) -> Self {
        let mut members = self.without(voter.node);
        members.voters[0].insert(voter);
        members
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum MemberStep {
    Change(Members),
    /// The leader is the last voter to be removed, or is no voter any more.
    TransferLeadership,
}

/// What a leader knows when it plans the next step.
pub(super) struct MemberPlanner<'a> {
    pub(super) leader: ReplicaId,
    pub(super) target: &'a TargetMembers,
    /// The members that answer and have caught up, the leader included.
    pub(super) current: &'a BTreeSet<ReplicaId>,
    /// The members whose nodes are down. One that merely lags is not among them.
    pub(super) down: &'a BTreeSet<ReplicaId>,
    /// Whether members outside the target stay as learners, as in the root group.
    pub(super) keeps_all: bool,
}

impl MemberPlanner<'_> {
    /// Returns `None` if there is nothing to do for now. A target node becomes a learner by asking to rejoin, so that
    /// is no step.
    pub(super) fn next_step(&self, members: &Members) -> Option<MemberStep> {
        let Self { leader, target, current, down, keeps_all } = *self;
        let is_targeted = |member: &ReplicaId| target.nodes.contains(&member.node);
        let change =
            |next: Members| next.have_quorum(|voter| current.contains(&voter)).then_some(MemberStep::Change(next));
        let remove = |voter: ReplicaId| {
            change(if keeps_all { members.with_learner(voter) } else { members.without(voter.node) })
        };
        if target.epoch < members.epoch || target.nodes.is_empty() {
            return None;
        }
        if !members.votes(leader) {
            return Some(MemberStep::TransferLeadership);
        }
        if target.epoch > members.epoch {
            return change(Members { epoch: target.epoch, ..members.clone() });
        }
        if let Some(stray) = members.learners.iter().find(|learner| !keeps_all && !is_targeted(learner)) {
            return change(members.without(stray.node));
        }
        if let Some(&ready) = members.learners.iter().find(|learner| is_targeted(learner) && current.contains(learner))
        {
            // Promoting into an odd number of voters raises the quorum. With one of three down, the group would need
            // the new voter as well as the other two. Removing the one that is down first needs only those two.
            let raises_quorum = members.voters().count() % 2 == 1;
            return match members.voters().find(|voter| !is_targeted(voter) && down.contains(voter)) {
                Some(lost) if raises_quorum => remove(lost),
                _ => change(members.with_voter(ready)),
            };
        }
        if !target.nodes.iter().all(|&node| members.on(node).is_some_and(|member| members.votes(member))) {
            return None;
        }
        match members
            .voters()
            .filter(|voter| !is_targeted(voter))
            .min_by_key(|voter| (*voter == leader, current.contains(voter)))?
        {
            surplus if surplus == leader => Some(MemberStep::TransferLeadership),
            surplus => remove(surplus),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replicas(names: &str) -> BTreeSet<ReplicaId> {
        names.bytes().map(|name| NodeId(name.into()).into()).collect()
    }

    /// `abc+d` has three voters and a learner.
    fn members(text: &str, epoch: u64) -> Members {
        let (voters, learners) = text.split_once('+').unwrap_or((text, ""));
        Members { voters: vec![replicas(voters)], learners: replicas(learners), epoch }
    }

    fn step(from: &Members, target: &str, current: &str, keeps_all: bool) -> Option<MemberStep> {
        let target = TargetMembers { epoch: 1, nodes: replicas(target).iter().map(|replica| replica.node).collect() };
        let leader = NodeId(b'a'.into()).into();
        MemberPlanner { leader, target: &target, current: &replicas(current), down: &BTreeSet::new(), keeps_all }
            .next_step(from)
    }

    #[test]
    fn a_group_adds_before_it_removes_and_never_steps_out_of_its_quorum() {
        let to = |text| Some(MemberStep::Change(members(text, 1)));
        let cases = [
            ("abc", "abd", "abc", None),
            ("abc+d", "abd", "abc", None),
            ("abc+d", "abd", "abd", to("abcd")),
            ("abc+d", "abd", "ad", None),
            ("abcd", "abd", "abd", to("abd")),
            ("abcd", "abd", "ac", None),
            ("abc+d", "abc", "ab", to("abc")),
            ("abcd", "abc", "abc", to("abc")),
            ("abcde", "bcd", "abcde", to("abcd")),
            ("abcde", "abc", "abd", to("abcd")),
            ("abcd", "bcd", "abcd", Some(MemberStep::TransferLeadership)),
            ("bcd+a", "bcd", "abcd", Some(MemberStep::TransferLeadership)),
            ("abc", "abc", "abc", None),
        ];
        for (from, target, current, expected) in cases {
            assert_eq!(
                step(&members(from, 1), target, current, false),
                expected,
                "{from} for {target}, with {current}"
            );
        }
        assert_eq!(step(&members("abcd+e", 1), "abd", "abde", true), to("abd+ce"));
    }

    /// The members after each step, while the nodes in `down` are down and all others have caught up.
    fn steps_to_target(from: &str, target: &str, down: &str, keeps_all: bool) -> Vec<Members> {
        let target = TargetMembers { epoch: 1, nodes: replicas(target).iter().map(|replica| replica.node).collect() };
        let down = replicas(down);
        let current = &replicas("abcdefg") - &down;
        let planner = MemberPlanner {
            leader: NodeId(b'a'.into()).into(),
            target: &target,
            current: &current,
            down: &down,
            keeps_all,
        };
        let next = |members: &Members| match planner.next_step(members)? {
            MemberStep::Change(next) => Some(next),
            MemberStep::TransferLeadership => None,
        };
        std::iter::successors(Some(members(from, 1)), next).skip(1).collect()
    }

    #[test]
    fn replacing_a_voter_that_is_down_never_raises_the_quorum() {
        let cases: [(_, _, _, _, &[&str]); 5] = [
            ("abc+d", "abd", "c", false, &["ab+d", "abd"]),
            ("abc+d", "abd", "c", true, &["ab+cd", "abd+c"]),
            ("abcde+fg", "abcfg", "de", false, &["abce+fg", "abcef+g", "abcf+g", "abcfg"]),
            // The old voter may yet return, so it stays until its replacement is ready.
            ("abc", "abd", "c", false, &[]),
            ("abc+d", "abd", "cd", false, &[]),
        ];
        for (from, target, down, keeps_all, steps) in cases {
            let expected: Vec<_> = steps.iter().map(|text| members(text, 1)).collect();
            assert_eq!(steps_to_target(from, target, down, keeps_all), expected, "{from} for {target}, without {down}");
        }
    }

    #[test]
    fn a_new_target_is_recorded_first_and_an_old_one_undoes_nothing() {
        assert_eq!(step(&members("abc", 0), "a", "abc", false), Some(MemberStep::Change(members("abc", 1))));
        assert_eq!(step(&members("abc", 2), "a", "abc", false), None);
    }
}
