//! Tells a peer whose process has exited from one that is only out of reach.
//!
//! When a process ends, its operating system closes its connections and refuses new ones. A refusal alone proves
//! little: a firewall can reject calls to a node that runs, and another machine can answer at an address that a node
//! has left. In both cases the connection that the peer made to this node stays open, or some other member still
//! reaches the peer. So a peer counts as exited only if this node has a majority, and every member that is up finds
//! both signs. Anything else, such as a proxy that accepts calls for a dead node, is treated as silence.

use std::sync::{Arc, Weak};

use super::View;
use crate::NodeId;

/// What this node has seen of one peer's process, and what that peer says of others.
#[derive(Default)]
pub(super) struct ExitEvidence {
    /// Whether the latest call to the peer's address was refused.
    pub(super) refused: bool,
    /// Has a strong reference for as long as the stream on which the peer pings this node is open.
    ping_stream: Weak<()>,
    /// The members whose ports the peer finds closed, as of its latest pong.
    pub(super) reported: Vec<NodeId>,
}

impl ExitEvidence {
    /// Records that the peer has begun to ping this node. Keep the token for as long as that stream is open.
    pub(super) fn open_ping_stream(&mut self) -> Arc<()> {
        let token = Arc::new(());
        self.ping_stream = Arc::downgrade(&token);
        token
    }

    /// Whether the peer refuses calls, and has no connection to this node left.
    pub(super) fn is_port_closed(&self) -> bool {
        self.refused && self.ping_stream.strong_count() == 0
    }
}

/// Whether `node` is known to have exited. `finds_closed` tells whether a member, which may be this one, finds its port
/// closed.
pub(super) fn has_exited(view: &View, node: NodeId, finds_closed: impl Fn(NodeId) -> bool) -> bool {
    let mut witnesses = view.members().filter(|(_, member)| member.up);
    !view.is_up(node) && view.has_majority() && witnesses.all(|(witness, _)| finds_closed(witness))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Member;

    #[test]
    fn a_node_has_exited_only_if_a_majority_is_up_and_all_of_it_finds_the_port_closed() {
        // Each letter is another member: `c` finds the port closed, `o` does not, and `-` is down.
        let cases = [("cc", true), ("co", false), ("c-", false), ("ccc-", true), ("ccco", false), ("cc--", false)];
        for (others, expected) in cases {
            let letters: Vec<char> = "-".chars().chain(others.chars()).collect();
            let member = |&letter: &char| Member { voter: true, up: letter != '-', ..Member::default() };
            let view = View::of((0..).map(NodeId).zip(letters.iter().map(member)));
            let finds_closed = |witness: NodeId| letters[usize::try_from(witness.0).unwrap()] == 'c';
            assert_eq!(has_exited(&view, NodeId(0), finds_closed), expected, "{others}");
        }
    }

    #[test]
    fn a_refusal_does_not_count_while_the_peers_own_connection_is_open() {
        let mut signs = ExitEvidence::default();
        assert!(!signs.is_port_closed());
        let replaced = signs.open_ping_stream();
        let latest = signs.open_ping_stream();
        signs.refused = true;
        assert!(!signs.is_port_closed());
        drop(latest);
        assert!(signs.is_port_closed());
        drop(replaced);
    }
}
