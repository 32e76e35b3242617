//! Whether an empty node joins a cluster, founds one with others, or waits.
//!
//! It joins whenever it knows of a member. Otherwise it proposes the list of ids that it hears at the listed addresses,
//! and founds once all of them propose that same list. It never founds while any is silent. Ids are never reused, so no
//! node can be in two clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use super::greeting::Greeting;
use crate::NodeId;
use crate::roster::Roster;

/// One item of `--peers`, and what each address that it stands for has answered.
pub(super) struct Listing {
    pub(super) peer: String,
    pub(super) answers: Vec<(SocketAddr, Option<Greeting>)>,
}

impl Listing {
    pub(super) fn greetings(&self) -> impl Iterator<Item = &Greeting> {
        self.answers.iter().filter_map(|(_, greeting)| greeting.as_ref())
    }

    /// A name may have addresses of both families, while its nodes listen on those of one.
    fn has_answered(&self) -> bool {
        [true, false].into_iter().any(|v4| {
            let mut family = self.answers.iter().filter(|(address, _)| address.is_ipv4() == v4).peekable();
            family.peek().is_some() && family.all(|(_, greeting)| greeting.is_some())
        })
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    /// For this reason.
    Wait(String),
    /// Ask to be let into the cluster of these nodes, unless they say that this one is in.
    Join(Vec<&'a Greeting>),
    /// Tell the others this list, and ask again.
    Propose(Vec<NodeId>),
    /// Store these members for good.
    Found(Roster),
}

/// Decides from this node's own greeting, the listed peers, and the addresses at which members have been met before.
pub(super) fn step<'a>(ours: &Greeting, listed: &'a [Listing], met: &'a [Listing], expect: Option<usize>) -> Step<'a> {
    for listings in [listed, met] {
        let members: Vec<_> = listings.iter().flat_map(Listing::greetings).filter(|it| it.cluster.is_some()).collect();
        let Some(first) = members.first() else { continue };
        let Some(other) = members.iter().find(|other| other.cluster != first.cluster) else {
            return Step::Join(members);
        };
        let (one, other) = (&first.card.name, &other.card.name);
        return Step::Wait(format!("{one:?} and {other:?} are in different clusters, so this node joins neither"));
    }
    let silent: BTreeSet<_> = listed.iter().chain(met).filter(|it| !it.has_answered()).map(|it| &*it.peer).collect();
    if !silent.is_empty() {
        let silent = Vec::from_iter(silent).join(", ");
        return Step::Wait(format!("waiting for {silent}, to join a cluster or found one"));
    }
    let everyone: BTreeMap<_, _> =
        listed.iter().flat_map(Listing::greetings).chain([ours]).map(|it| (it.node, it)).collect();
    if let Some(reason) = reason_to_expect_more(listed, everyone.len(), expect) {
        return Step::Wait(reason);
    }
    let founders: Vec<_> = everyone.keys().copied().collect();
    if everyone.values().all(|it| it.founders == founders) {
        Step::Found(Roster::founded_by(everyone.values().map(|it| (it.node, it.card.clone()))))
    } else {
        Step::Propose(founders)
    }
}

/// A name that stands for several nodes, or for this one alone so far, does not say how many are still to come.
fn reason_to_expect_more(listed: &[Listing], present: usize, expect: Option<usize>) -> Option<String> {
    if let Some(expected) = expect {
        return (present < expected)
            .then(|| format!("waiting for {expected} nodes to found the cluster; {present} answer"));
    }
    let is_open_ended = |listing: &&Listing| {
        let nodes: BTreeSet<_> = listing.greetings().map(|it| it.node).collect();
        nodes.len() > 1 || (present == 1 && listing.peer.parse::<SocketAddr>().is_err())
    };
    let advice = "to found a new cluster, say with --expect how many nodes it starts with";
    match listed.iter().find(is_open_ended) {
        Some(listing) => Some(format!("waiting for a member at {}; {advice}", listing.peer)),
        None => listed.is_empty().then(|| format!("waiting for a member to call, as there are no --peers; {advice}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::roster::Card;

    /// `2` is an empty node, `2:123` proposes these founders, and `2@7` is a member of cluster 7.
    fn greeting(text: &str) -> Greeting {
        let ids = |digits: &str| digits.bytes().map(|digit| NodeId((digit - b'0').into())).collect::<Vec<_>>();
        Greeting {
            node: ids(&text[..1])[0],
            card: Card { name: format!("n{}", &text[..1]), ..Card::default() },
            address: ([127, 0, 0, 1], 1).into(),
            cluster: text.split_once('@').map(|(_, cluster)| cluster.parse().unwrap()),
            founders: text.split_once(':').map_or(Vec::new(), |(_, founders)| ids(founders)),
            roster: Roster::default(),
            format: crate::fs::twin::Format::default(),
        }
    }

    /// Each word is a name, with commas between the answers at its addresses. `-` is silence.
    fn listings(text: &str) -> Vec<Listing> {
        let answer = |text| (([127, 0, 0, 1], 1).into(), (text != "-").then(|| greeting(text)));
        let listing = |word| Listing { peer: "p:1".to_owned(), answers: str::split(word, ',').map(answer).collect() };
        text.split_whitespace().map(listing).collect()
    }

    #[test]
    fn a_cluster_is_founded_only_by_all_its_founders_together_and_never_beside_a_member() {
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
            let outcome = match step(&greeting(ours), &listings(listed), &listings(met), expect) {
                Step::Wait(reason) => reason,
                Step::Join(members) => format!("join {}", members[0].cluster.unwrap()),
                Step::Propose(founders) => format!("propose {}", founders.len()),
                Step::Found(roster) => format!("found {}", roster.cards.len()),
            };
            assert!(outcome.starts_with(expected), "{ours} with {listed:?} and {met:?}: {outcome}");
        }
    }
}
