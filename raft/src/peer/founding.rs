//! How empty nodes agree to be a cluster.
//!
//! A node proposes the list of ids that it hears at the listed addresses, and founds once all of them propose that same
//! list. It never founds while any is silent, or beside one that belongs to a cluster already. Ids are never reused, so
//! no node can be in two clusters.

use warren_proto::peer::{Founder, Hello};

use crate::NodeId;
use crate::identity::Founders;

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Some founder has not answered.
    Wait,
    /// Tell the others this list, and ask again.
    Propose(Founders),
    /// Store this list for good.
    Found(Founders),
    /// The named node belongs to a cluster that this one is no member of.
    Outsider(String),
}

/// Decides from this node's own hello, and the answer at each listed address.
pub(super) fn step(ours: &Hello, answers: &[Option<Hello>]) -> Step {
    if let Some(member) = answers.iter().flatten().find(|hello| hello.founded) {
        let founders = founders_of(member);
        let included = founders.contains_key(&NodeId(ours.node));
        return if included { Step::Found(founders) } else { Step::Outsider(member.name.clone()) };
    }
    if answers.contains(&None) {
        return Step::Wait;
    }
    let everyone = || answers.iter().flatten().chain([ours]);
    let founders: Founders = everyone().map(|hello| (NodeId(hello.node), hello.name.clone())).collect();
    if everyone().all(|hello| founders_of(hello) == founders) { Step::Found(founders) } else { Step::Propose(founders) }
}

pub(super) fn founders_of(hello: &Hello) -> Founders {
    hello.founders.iter().map(|founder| (NodeId(founder.node), founder.name.clone())).collect()
}

pub(super) fn listed(founders: &Founders) -> Vec<Founder> {
    founders.iter().map(|(node, name)| Founder { node: node.0, name: name.clone() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn founders(nodes: &[u64]) -> Founders {
        nodes.iter().map(|&node| (NodeId(node), format!("n{node}"))).collect()
    }

    fn hello(node: u64, proposal: &[u64], founded: bool) -> Hello {
        Hello { node, name: format!("n{node}"), founders: listed(&founders(proposal)), founded, ..Hello::default() }
    }

    #[test]
    fn a_cluster_is_founded_only_by_all_its_founders_together() {
        let all = [1, 2, 3];
        let cases = [
            ([Some(hello(2, &all, false)), None], Step::Wait),
            ([Some(hello(2, &all, false)), Some(hello(3, &[], false))], Step::Propose(founders(&all))),
            ([Some(hello(2, &all, false)), Some(hello(4, &[], false))], Step::Propose(founders(&[1, 2, 4]))),
            ([Some(hello(2, &all, false)), Some(hello(3, &all, false))], Step::Found(founders(&all))),
            ([Some(hello(2, &all, true)), None], Step::Found(founders(&all))),
            ([Some(hello(2, &[], false)), Some(hello(3, &[3, 8, 9], true))], Step::Outsider("n3".to_owned())),
        ];
        for (answers, expected) in cases {
            assert_eq!(step(&hello(1, &all, false), &answers), expected);
        }
    }
}
