use super::*;
use crate::catalog::fixture::queue;
use crate::catalog::{Command, QueueDeclaration};

/// The first id that [`Catalog::sample`] has not given out.
const QUEUE: QueueId = QueueId(4);

fn ids<const N: usize>(nodes: [u64; N]) -> Vec<NodeId> {
    nodes.map(NodeId).into()
}

/// With one queue on the nodes 2, 3 and 4.
fn sample() -> Catalog {
    let mut catalog = Catalog::sample();
    catalog.given([Command::DeclareQueue(QueueDeclaration { home: Home::Replicated(ids([2, 3, 4])), ..queue("q4") })]);
    catalog
}

fn order<const N: usize>(epoch: u64, goal: [u64; N], course: Course) -> Placing {
    Placing::Order(Order { queue: QUEUE, epoch, next: Move { goal: ids(goal), course } })
}

fn moved(epoch: u64) -> Placing {
    Placing::Moved { queue: QUEUE, epoch }
}

impl Catalog {
    /// Also checks that the indexes are those that a restart would build.
    fn place<const N: usize>(&mut self, placings: [Placing; N]) -> &QueueRecord {
        self.given(placings.map(Command::Place));
        let rebuilt = Self::from_records(self.records());
        assert_eq!((self.loads(), &self.members.moving), (rebuilt.loads(), &rebuilt.members.moving));
        assert_eq!(self.roster(), rebuilt.roster());
        &self.queues[&QUEUE]
    }
}

fn holders(queue: &QueueRecord) -> Vec<NodeId> {
    (1..9).map(NodeId).filter(|&node| queue.is_held_by(node)).collect()
}

#[test]
fn both_ends_of_a_move_hold_the_queue_until_the_latest_epoch_is_reported() {
    let mut catalog = sample();
    assert_eq!(holders(catalog.place([order(0, [2, 3, 5], Course::Onward)])), ids([2, 3, 4, 5]));
    let too_late = [order(0, [2, 3, 6], Course::Onward), order(1, [2, 3, 5], Course::Withdrawn), moved(1)];
    assert_eq!(holders(catalog.place(too_late)), ids([2, 3, 4, 5]));
    assert_eq!(holders(catalog.place([moved(2)])), ids([2, 3, 4]));
    assert_eq!(holders(catalog.place([order(2, [2, 3, 6], Course::Onward), moved(3), moved(3)])), ids([2, 3, 6]));
}

#[test]
fn only_a_founder_that_never_left_founds_and_it_founds_the_first_group() {
    let mut catalog = sample();
    assert_eq!(catalog.place([order(0, [3, 2, 4], Course::Onward)]).nodes(), ids([3, 2, 4]));
    catalog.place([order(0, [3, 2, 5], Course::Onward), moved(1)]);
    let queue = catalog.place([order(1, [3, 4, 5], Course::Onward), moved(2)]);
    let founded = [3, 4, 5].map(|node| queue.founders_for(NodeId(node)).to_vec());
    assert_eq!(founded, [ids([2, 3, 4]), ids([]), ids([])]);
}

#[test]
fn a_node_is_removed_only_when_it_is_leaving_and_vacant_and_then_for_good() {
    let (mut catalog, stand) = (sample(), |standing| Placing::Stand(ids([5]), standing));
    let mut standing_after = |placing| {
        catalog.place([placing]);
        catalog.roster().standing(NodeId(5))
    };
    assert_eq!(standing_after(stand(Standing::Removed)), Standing::Active);
    standing_after(order(0, [2, 3, 5], Course::Onward));
    standing_after(stand(Standing::Leaving));
    assert_eq!(standing_after(stand(Standing::Removed)), Standing::Leaving);
    standing_after(order(1, [2, 3, 5], Course::Withdrawn));
    standing_after(moved(2));
    standing_after(order(2, [2, 3, 5], Course::Onward));
    assert_eq!(standing_after(stand(Standing::Removed)), Standing::Removed);
    assert_eq!(standing_after(stand(Standing::Active)), Standing::Removed);
}

#[test]
fn a_group_is_seized_only_once_its_majority_has_been_struck() {
    let (mut catalog, seize) = (sample(), || order(0, [4], Course::Seized));
    assert_eq!(catalog.place([Placing::Strike(ids([2])), seize()]).under_way(), None);
    assert_eq!(catalog.place([Placing::Strike(ids([3])), seize(), moved(1)]).nodes(), ids([4]));
}

#[test]
fn loads_are_evened_for_newcomers_and_the_risen_but_not_for_founders() {
    let mut catalog = sample();
    let mut evening_after = |placing| {
        catalog.place([placing]);
        catalog.roster().evening()
    };
    assert_eq!(evening_after(Placing::Welcome(ids([1, 2, 3]))), None);
    assert_eq!(evening_after(Placing::Welcome(ids([4]))), Some((1, QUEUE)));
    evening_after(Placing::WriteOff(NodeId(2)));
    evening_after(Placing::Welcome(ids([2])));
    assert_eq!(evening_after(Placing::Evened(1)), Some((2, QUEUE)));
    assert_eq!(evening_after(Placing::Evened(2)), None);
    assert_eq!(evening_after(Placing::Welcome(ids([2]))), None);
}
