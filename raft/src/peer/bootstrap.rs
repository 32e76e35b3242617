//! Decides whether an empty node joins a cluster, bootstraps one with others, or waits.
//!
//! The node joins whenever it knows of a member. Otherwise it proposes the list of the node ids that answer at the
//! listed addresses, and bootstraps once all of those nodes propose the same list. It never bootstraps while any
//! address is silent. Ids are never reused, so no node can be in two clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use super::hello::PeerHello;
use crate::NodeId;
use crate::view::Membership;

/// One item of `--peers`, and what each address that it stands for has answered.
pub(super) struct PeerAnswers {
    pub(super) peer: String,
    pub(super) answers: Vec<(SocketAddr, Option<PeerHello>)>,
}

impl PeerAnswers {
    pub(super) fn hellos(&self) -> impl Iterator<Item = &PeerHello> {
        self.answers.iter().filter_map(|(_, hello)| hello.as_ref())
    }

    /// Whether all addresses of one IP family have answered. A name may have both families while its nodes listen on
    /// one.
    fn has_answered(&self) -> bool {
        [true, false].into_iter().any(|v4| {
            let mut family = self.answers.iter().filter(|(address, _)| address.is_ipv4() == v4).peekable();
            family.peek().is_some() && family.all(|(_, hello)| hello.is_some())
        })
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum BootstrapStep<'a> {
    /// Wait, for the given reason.
    Wait(String),
    /// Ask these members to admit this node, unless they list it already.
    Join(Vec<&'a PeerHello>),
    /// Propose these initial members to the others, and ask again.
    Propose(Vec<NodeId>),
    /// Store these members for good.
    Bootstrap(Membership),
}

/// Decides from this node's own hello, the listed peers, and the addresses at which members have been met before.
pub(super) fn next_step<'a>(
    ours: &PeerHello,
    listed: &'a [PeerAnswers],
    met: &'a [PeerAnswers],
    expect: Option<usize>,
) -> BootstrapStep<'a> {
    for all_answers in [listed, met] {
        let members: Vec<_> =
            all_answers.iter().flat_map(PeerAnswers::hellos).filter(|peer| peer.cluster.is_some()).collect();
        let Some(first) = members.first() else { continue };
        let Some(other) = members.iter().find(|other| other.cluster != first.cluster) else {
            return BootstrapStep::Join(members);
        };
        let one = &first.info.name;
        let other = &other.info.name;
        return BootstrapStep::Wait(format!(
            "{one:?} and {other:?} are in different clusters, so this node joins neither"
        ));
    }
    let silent: BTreeSet<_> =
        listed.iter().chain(met).filter(|peer| !peer.has_answered()).map(|answers| &*answers.peer).collect();
    if !silent.is_empty() {
        let silent = Vec::from_iter(silent).join(", ");
        return BootstrapStep::Wait(format!("waiting for {silent}, to join a cluster or found one"));
    }
    let everyone: BTreeMap<_, _> =
        listed.iter().flat_map(PeerAnswers::hellos).chain([ours]).map(|peer| (peer.node, peer)).collect();
    if let Some(reason) = reason_to_expect_more(listed, everyone.len(), expect) {
        return BootstrapStep::Wait(reason);
    }
    let initial_members: Vec<_> = everyone.keys().copied().collect();
    if everyone.values().all(|peer| peer.initial_members == initial_members) {
        BootstrapStep::Bootstrap(Membership::bootstrapped_by(
            everyone.values().map(|peer| (peer.node, peer.info.clone())),
        ))
    } else {
        BootstrapStep::Propose(initial_members)
    }
}

/// Why more nodes may be coming. A name that stands for several nodes, or so far for this node alone, does not say how
/// many there will be.
fn reason_to_expect_more(listed: &[PeerAnswers], present: usize, expect: Option<usize>) -> Option<String> {
    if let Some(expected) = expect {
        return (present < expected)
            .then(|| format!("waiting for {expected} nodes to bootstrap the cluster; {present} answer"));
    }
    let is_open_ended = |answers: &&PeerAnswers| {
        let nodes: BTreeSet<_> = answers.hellos().map(|peer| peer.node).collect();
        nodes.len() > 1 || (present == 1 && answers.peer.parse::<SocketAddr>().is_err())
    };
    let advice = "to bootstrap a new cluster, say with --expect how many nodes it starts with";
    match listed.iter().find(is_open_ended) {
        Some(answers) => Some(format!("waiting for a member at {}; {advice}", answers.peer)),
        None => listed.is_empty().then(|| format!("waiting for a member to call, as there are no --peers; {advice}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::NodeInfo;

    /// `2` is an empty node, `2:123` proposes these initial members, and `2@7` is a member of cluster 7.
    fn hello(text: &str) -> PeerHello {
        let ids = |digits: &str| digits.bytes().map(|digit| NodeId((digit - b'0').into())).collect::<Vec<_>>();
        PeerHello {
            node: ids(&text[..1])[0],
            info: NodeInfo { name: format!("n{}", &text[..1]), ..NodeInfo::default() },
            address: ([127, 0, 0, 1], 1).into(),
            cluster: text.split_once('@').map(|(_, cluster)| cluster.parse().unwrap()),
            initial_members: text.split_once(':').map_or(Vec::new(), |(_, initial_members)| ids(initial_members)),
            membership: Membership::default(),
            format: crate::fs::mirrored::Format::default(),
        }
    }

    /// Each word is a name, with commas between the answers at its addresses. `-` is silence.
    fn all_answers(text: &str) -> Vec<PeerAnswers> {
        let answer = |text| (([127, 0, 0, 1], 1).into(), (text != "-").then(|| hello(text)));
        let answers =
            |word| PeerAnswers { peer: "p:1".to_owned(), answers: str::split(word, ',').map(answer).collect() };
        text.split_whitespace().map(answers).collect()
    }

    #[test]
    fn a_cluster_is_bootstrapped_only_by_all_its_initial_members_together_and_never_beside_a_member() {
        let cases = [
            ("1:123", "2:123 -", "", None, "waiting for p:1"),
            ("1:123", "2:123 3", "", None, "propose 3"),
            ("1:123", "2:123 4:124", "", None, "propose 3"),
            ("1:123", "2:123 3:123", "", None, "found 3"),
            ("4:1234", "1:123 2:123 3:123", "", None, "propose 4"),
            ("1:123", "2@7 -", "", None, "join 7"),
            ("1:123", "2@7 3@8", "", None, r#""n2" and "n3" are in different clusters"#),
            ("1:12", "2:12", "5@7", None, "join 7"),
            ("1:12", "2:12", "-", None, "waiting for p:1"),
            ("1", "2@8", "5@7", None, "join 8"),
            ("1:1", "", "", None, "waiting for a member to call"),
            ("1:1", "", "", Some(1), "found 1"),
            ("1:1", "1:1", "", None, "waiting for a member at p:1"),
            ("1:123", "1:123,2:123,3:123", "", None, "waiting for a member at p:1"),
            ("1:123", "1:123,2:123,3:123", "", Some(3), "found 3"),
            ("1:12", "1:12,2:12", "", Some(3), "waiting for 3 nodes"),
            ("1:123", "1:123,2:123,3:123,-", "", Some(3), "waiting for p:1"),
            ("1:123", "1:123,2:123,3:123,4", "", Some(3), "propose 4"),
            ("1", "1,2,3,4@7", "", Some(3), "join 7"),
        ];
        for (ours, listed, met, expect, expected) in cases {
            let outcome = match next_step(&hello(ours), &all_answers(listed), &all_answers(met), expect) {
                BootstrapStep::Wait(reason) => reason,
                BootstrapStep::Join(members) => format!("join {}", members[0].cluster.unwrap()),
                BootstrapStep::Propose(initial_members) => format!("propose {}", initial_members.len()),
                BootstrapStep::Bootstrap(membership) => format!("found {}", membership.nodes.len()),
            };
            assert!(outcome.starts_with(expected), "{ours} with {listed:?} and {met:?}: {outcome}");
        }
    }
}
