//! What another node has said of itself, and where.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use warren_proto::peer::Hello;

use crate::NodeId;
use crate::roster::{Card, Roster};

/// The versions of the protocol between nodes that this release speaks.
pub const PROTOCOL: RangeInclusive<u32> = 1..=1;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Greeting {
    pub(super) node: NodeId,
    pub(super) card: Card,
    pub(super) address: SocketAddr,
    pub(super) cluster: Option<u64>,
    pub(super) founders: Vec<NodeId>,
    pub(super) roster: Roster,
}

impl Greeting {
    /// The error says why the two cannot talk.
    pub(super) fn read(hello: &Hello, address: SocketAddr) -> Result<Self, String> {
        let theirs = hello.card.clone().unwrap_or_default();
        if hello.protocol_min > *PROTOCOL.end() || theirs.protocol < *PROTOCOL.start() {
            return Err(format!(
                "node {:?} at {address} is refused: it speaks protocol versions {} to {}, and this node {} to {}",
                theirs.name,
                hello.protocol_min,
                theirs.protocol,
                PROTOCOL.start(),
                PROTOCOL.end()
            ));
        }
        let (node, card) = (NodeId(theirs.node), Card { address: Some(address), ..Card::read(&theirs) });
        let mut roster = Roster::read(hello);
        roster.cards.entry(node).and_modify(|own| own.address = Some(address));
        let founders = hello.founders.iter().copied().map(NodeId).collect();
        Ok(Self { node, card, address, cluster: hello.cluster, founders, roster })
    }
}

/// Where a caller listens. One that listens on all its addresses is reached at the one that it called from.
pub(super) fn address_of(hello: &Hello, called_from: SocketAddr) -> Option<SocketAddr> {
    let listens_on = Card::read(hello.card.as_ref()?).address?;
    let ip = if listens_on.ip().is_unspecified() { called_from.ip().to_canonical() } else { listens_on.ip() };
    Some(SocketAddr::new(ip, listens_on.port()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_that_listens_everywhere_is_reached_where_it_called_from() {
        for (listens_on, expected) in
            [("0.0.0.0:9", "127.0.0.2:9"), ("[::]:9", "127.0.0.2:9"), ("127.0.0.3:9", "127.0.0.3:9")]
        {
            let card = Card { address: listens_on.parse().ok(), ..Card::default() }.write(NodeId(2));
            let hello = Hello { card: Some(card), ..Hello::default() };
            assert_eq!(address_of(&hello, "[::ffff:127.0.0.2]:5000".parse().unwrap()), expected.parse().ok());
        }
    }

    #[test]
    fn a_node_is_refused_by_name_only_if_it_shares_no_version_with_this_one() {
        let greet = |protocol_min, protocol| {
            let card = Card { name: "n2".to_owned(), protocol, ..Card::default() }.write(NodeId(2));
            Greeting::read(&Hello { protocol_min, card: Some(card), ..Hello::default() }, ([127, 0, 0, 1], 9).into())
        };
        assert_eq!(greet(1, 2).unwrap().card.protocol, 2);
        assert_eq!(
            greet(2, 3).unwrap_err(),
            r#"node "n2" at 127.0.0.1:9 is refused: it speaks protocol versions 2 to 3, and this node 1 to 1"#
        );
    }
}
