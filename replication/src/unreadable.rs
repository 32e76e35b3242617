//! Limits the logging of peer messages that this node cannot decode: once for each kind and each boot of the sender.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use warren_raft::{NodeId, View};

/// For each member and kind of message, the member's boot at the last report.
#[derive(Default)]
pub(crate) struct Reported(Mutex<BTreeMap<(NodeId, &'static str), u64>>);

impl Reported {
    /// Records an unreadable message. Returns the sender's name if the message is the first of its kind.
    pub(crate) fn record(&self, view: &View, from: NodeId, kind: &'static str) -> Option<String> {
        let sender = view.member(from)?;
        let mut reported = self.0.lock();
        reported.retain(|&(node, _), _| view.member(node).is_some());
        let is_first = reported.insert((from, kind), sender.boot) != Some(sender.boot);
        if is_first { Some(sender.name.clone()) } else { None }
    }
}
