//! Chooses which members should vote in the root group.

use crate::{Member, NodeId, View};

/// More voters would make every change to the root group wait for more disks.
pub(crate) const VOTERS_MAX: usize = 5;

/// Chooses voters that are spread over the zones. Apart from that, a voter is replaced only when it has been down for a
/// while.
pub(crate) fn choose_voters(view: &View, leader: Option<NodeId>) -> Vec<NodeId> {
    let mut candidates: Vec<_> = view.members().filter(|&(node, _)| view.successor_of(node).is_none()).collect();
    // Four voters can lose no more nodes than three can.
    let voter_count = if candidates.len() == 4 { 3 } else { VOTERS_MAX };
    candidates.retain(|(_, member)| member.up || member.voter);
    let mut chosen: Vec<(NodeId, &Member)> = Vec::new();
    while chosen.len() < voter_count {
        let rank = |&(_, &(node, member)): &(usize, &(NodeId, &Member))| {
            let neighbours = chosen.iter().filter(|(_, other)| other.zone == member.zone).count();
            (member.absent, neighbours, !member.voter, !member.up, Some(node) != leader, member.joined)
        };
        let Some((best, _)) = candidates.iter().enumerate().min_by_key(rank) else { break };
        chosen.push(candidates.remove(best));
    }
    chosen.into_iter().map(|(node, _)| node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a member: its name, in capitals if it votes, then its zone, then `?` if down or `!` if absent.
    fn elect(members: &str) -> String {
        let member = |(joined, word): (u64, &str)| {
            let member = Member {
                name: word[..1].to_lowercase(),
                zone: Some(word[1..2].to_owned()),
                voter: word.starts_with(char::is_uppercase),
                up: word.len() == 2,
                absent: word.ends_with('!'),
                joined,
                ..Member::default()
            };
            (NodeId(joined), member)
        };
        let mut nodes = choose_voters(&View::of((0..).zip(members.split(' ')).map(member)), None);
        nodes.sort_unstable();
        nodes.iter().map(|node| node.0.to_string()).collect()
    }

    #[test]
    fn voters_are_few_spread_out_and_replaced_only_for_a_reason() {
        let cases = [
            ("A1 b1", "01"),
            ("A1 b1 c1?", "01"),
            ("A1 B1 C1 d1", "012"),
            ("A1 B1 C1 d1 e1 f1", "01234"),
            ("a1 B1 C1 D1 E1 F1", "12345"),
            ("A1 B1? C1 d1", "012"),
            ("A1 B1! C1 d1", "023"),
            ("A1 B1! C1", "012"),
            ("A1 B1? C1 D1", "023"),
            ("A1 B1? C1 b1", "023"),
            ("A1 B1 C2 d3", "023"),
            ("A1 B2 C2 d1", "012"),
        ];
        for (members, expected) in cases {
            assert_eq!(elect(members), expected, "{members}");
        }
    }
}
