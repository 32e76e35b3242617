//! The handshake between two nodes: parses a peer's hello, and checks that the two share a protocol version.

use std::net::SocketAddr;

use warren_proto::peer::Hello;

use crate::fs::mirrored::Format;
use crate::view::{Membership, NodeInfo};
use crate::{NodeId, PROTOCOL};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PeerHello {
    pub(super) node: NodeId,
    pub(super) info: NodeInfo,
    pub(super) address: SocketAddr,
    pub(super) cluster: Option<u64>,
    pub(super) initial_members: Vec<NodeId>,
    pub(super) membership: Membership,
    /// The format that the peer is bound to, which is the oldest version that it still speaks.
    pub(super) format: Format,
}

impl PeerHello {
    /// `oldest` is the oldest version that this node still speaks. The error says why the two cannot talk.
    pub(super) fn read(hello: &Hello, address: SocketAddr, oldest: u32) -> Result<Self, String> {
        let theirs = hello.info.clone().unwrap_or_default();
        if hello.protocol_min > *PROTOCOL.end() || theirs.protocol < oldest {
            return Err(format!(
                "node {:?} at {address} is refused: it speaks protocol versions {} to {}, and this node {} to {}",
                theirs.name,
                hello.protocol_min,
                theirs.protocol,
                oldest,
                PROTOCOL.end()
            ));
        }
        let node = NodeId(theirs.node);
        let info = NodeInfo { address: Some(address), ..NodeInfo::read(&theirs) };
        let mut membership = Membership::read(hello);
        membership.nodes.entry(node).and_modify(|own| own.address = Some(address));
        let initial_members = hello.initial_members.iter().copied().map(NodeId).collect();
        Ok(Self {
            node,
            info,
            address,
            cluster: hello.cluster,
            initial_members,
            membership,
            format: Format(hello.protocol_min),
        })
    }
}

/// Where a caller listens. A caller that listens on all its addresses is reached at the one that it called from.
pub(super) fn address_of(hello: &Hello, called_from: SocketAddr) -> Option<SocketAddr> {
    let listens_on = NodeInfo::read(hello.info.as_ref()?).address?;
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
            let info = NodeInfo { address: listens_on.parse().ok(), ..NodeInfo::default() }.write(NodeId(2));
            let hello = Hello { info: Some(info), ..Hello::default() };
            assert_eq!(address_of(&hello, "[::ffff:127.0.0.2]:5000".parse().unwrap()), expected.parse().ok());
        }
    }

    #[test]
    fn a_node_is_refused_by_name_only_if_it_shares_no_version_with_this_one() {
        let greet = |protocol_min, protocol, oldest| {
            let info = NodeInfo { name: "n2".to_owned(), protocol, ..NodeInfo::default() }.write(NodeId(2));
            let hello = Hello { protocol_min, info: Some(info), ..Hello::default() };
            PeerHello::read(&hello, ([127, 0, 0, 1], 9).into(), oldest)
        };
        assert_eq!(greet(1, 1, 1).unwrap().info.protocol, 1);
        assert_eq!(greet(2, 3, 1).unwrap().info.protocol, 3);
        assert_eq!(
            greet(3, 4, 1).unwrap_err(),
            r#"node "n2" at 127.0.0.1:9 is refused: it speaks protocol versions 3 to 4, and this node 1 to 2"#
        );
        assert_eq!(
            greet(1, 1, 2).unwrap_err(),
            r#"node "n2" at 127.0.0.1:9 is refused: it speaks protocol versions 1 to 1, and this node 2 to 2"#
        );
    }
}
