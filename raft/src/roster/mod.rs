//! Who is in the cluster.
//!
//! The members of the root group are the members of the cluster. A node learns of them from its own copy of that group,
//! or sooner from any node that greets it. Both tell only of committed entries, so the later index is always right.

mod door;
mod electors;
mod keeper;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use warren_proto::peer as wire;

pub(crate) use self::door::{admit, remove_node, strike};
pub(crate) use self::electors::{VOTERS_MAX, electors};
pub use self::keeper::REMOVED_FILE;
pub(crate) use self::keeper::keep;
use crate::NodeId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// The entry of the root group that lists these members.
    pub(crate) index: u64,
    pub(crate) cards: BTreeMap<NodeId, Card>,
}

/// What is remembered of a node. [`Member`](crate::Member) describes the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(crate) name: String,
    pub(crate) zone: Option<String>,
    pub(crate) boot: u64,
    pub(crate) protocol: u32,
    pub(crate) joined: u64,
    pub(crate) voter: bool,
    pub(crate) address: Option<SocketAddr>,
}

impl Roster {
    /// The first members. As many as may vote do, in the order of their ids.
    pub(crate) fn founded_by(founders: impl IntoIterator<Item = (NodeId, Card)>) -> Self {
        let mut cards: BTreeMap<_, _> = founders.into_iter().collect();
        for (place, card) in cards.values_mut().enumerate() {
            (card.joined, card.voter) = (0, place < VOTERS_MAX);
        }
        Self { index: 0, cards }
    }

    /// Takes these as the members, each with whether it votes, unless they are old news.
    pub(crate) fn follow(&mut self, index: u64, members: impl Iterator<Item = (NodeId, bool)>) {
        if index > self.index {
            let mut known = std::mem::take(&mut self.cards);
            let stranger = |node: NodeId| Card { name: node.to_string(), joined: index, ..Card::default() };
            let card = |(node, voter)| (node, Card { voter, ..known.remove(&node).unwrap_or_else(|| stranger(node)) });
            (self.index, self.cards) = (index, members.map(card).collect());
        }
    }

    /// Takes in what another node knows.
    pub(crate) fn merge(&mut self, theirs: &Self) {
        self.follow(theirs.index, theirs.cards.iter().map(|(&node, card)| (node, card.voter)));
        for (node, card) in &theirs.cards {
            self.introduce(*node, card);
            self.cards.entry(*node).and_modify(|ours| ours.joined = ours.joined.min(card.joined));
        }
    }

    /// Takes in what a member has said of itself, unless it has started again since.
    pub(crate) fn introduce(&mut self, node: NodeId, card: &Card) {
        if let Some(ours) = self.cards.get_mut(&node).filter(|ours| ours.boot < card.boot) {
            let address = ours.address.or(card.address);
            *ours = Card { joined: ours.joined, voter: ours.voter, address, ..card.clone() };
        }
    }

    pub(crate) fn read(hello: &wire::Hello) -> Self {
        let cards = hello.roster.iter().map(|card| (NodeId(card.node), Card::read(card))).collect();
        Self { index: hello.roster_index, cards }
    }

    pub(crate) fn write(&self, hello: &mut wire::Hello) {
        hello.roster = self.cards.iter().map(|(&node, card)| card.write(node)).collect();
        hello.roster_index = self.index;
    }
}

impl Card {
    pub(crate) fn read(card: &wire::Card) -> Self {
        let wire::Card { name, zone, boot, protocol, joined, voter, address, .. } = card.clone();
        Self { name, zone, boot, protocol, joined, voter, address: address.and_then(|address| address.parse().ok()) }
    }

    pub(crate) fn write(&self, node: NodeId) -> wire::Card {
        let Self { name, zone, boot, protocol, joined, voter, address } = self.clone();
        let address = address.map(|address| address.to_string());
        wire::Card { node: node.0, name, zone, boot, protocol, joined, voter, address }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(name: &str, boot: u64) -> Card {
        Card { name: name.to_owned(), boot, ..Card::default() }
    }

    #[test]
    fn two_nodes_end_up_alike_whichever_knew_what() {
        let mut stale = Roster::founded_by([(NodeId(1), card("a", 1)), (NodeId(2), card("b", 1))]);
        let mut fresh = stale.clone();
        stale.introduce(NodeId(1), &card("renamed", 2));
        fresh.follow(5, [(NodeId(1), true), (NodeId(2), true), (NodeId(3), false)].into_iter());
        fresh.introduce(NodeId(3), &card("b", 1));
        fresh.follow(9, [(NodeId(1), true), (NodeId(3), true)].into_iter());

        fresh.merge(&stale);
        stale.merge(&fresh);

        assert_eq!(stale, fresh);
        let cards: Vec<_> = stale.cards.values().map(|card| (card.name.as_str(), card.joined, card.voter)).collect();
        assert_eq!(cards, [("renamed", 0, true), ("b", 5, true)]);
    }
}
