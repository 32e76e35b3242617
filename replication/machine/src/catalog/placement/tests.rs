use super::*;
use crate::catalog::fixture::queue;
use crate::catalog::{Command, QueueDeclaration};
use crate::placement::{Health, MemberState, MemberStates};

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

fn order(epoch: u64, goal: [u64; 3]) -> PlacementChange {
    PlacementChange::Order(Order { queue: QUEUE, epoch, goal: ids(goal), withdraws: false })
}

fn withdraw(epoch: u64, goal: [u64; 3]) -> PlacementChange {
    PlacementChange::Order(Order { queue: QUEUE, epoch, goal: ids(goal), withdraws: true })
}

fn moved(epoch: u64) -> PlacementChange {
    PlacementChange::Moved { queue: QUEUE, epoch }
}

impl Catalog {
    /// Also checks that the indexes are those that a restart would build.
    fn place<const N: usize>(&mut self, changes: [PlacementChange; N]) -> &QueueRecord {
        self.given(changes.map(Command::Place));
        let rebuilt = Self::from_records(self.records());
        assert_eq!((self.loads(), &self.placement.moving), (rebuilt.loads(), &rebuilt.placement.moving));
        assert_eq!(self.node_table(), rebuilt.node_table());
        &self.queues[&QUEUE]
    }
}

fn nodes_with_replica(queue: &QueueRecord) -> Vec<NodeId> {
    (1..9).map(NodeId).filter(|&node| queue.is_held_by(node)).collect()
}

#[test]
fn both_ends_of_a_move_hold_the_queue_until_the_latest_epoch_is_reported() {
    let mut catalog = sample();
    assert_eq!(nodes_with_replica(catalog.place([order(0, [2, 3, 5])])), ids([2, 3, 4, 5]));
    let too_late = [order(0, [2, 3, 6]), withdraw(1, [2, 3, 4]), moved(1)];
    assert_eq!(nodes_with_replica(catalog.place(too_late)), ids([2, 3, 4, 5]));
    assert_eq!(nodes_with_replica(catalog.place([moved(2)])), ids([2, 3, 4]));
    assert_eq!(nodes_with_replica(catalog.place([order(2, [2, 3, 6]), moved(3), moved(3)])), ids([2, 3, 6]));
}

#[test]
fn only_an_initial_node_that_never_left_bootstraps_and_it_uses_the_initial_members() {
    let mut catalog = sample();
    assert_eq!(catalog.place([order(0, [3, 2, 4])]).nodes(), ids([3, 2, 4]));
    catalog.place([order(0, [3, 2, 5]), moved(1)]);
    let queue = catalog.place([order(1, [3, 4, 5]), moved(2)]);
    let founded = [3, 4, 5].map(|node| queue.initial_members_for(NodeId(node)).to_vec());
    assert_eq!(founded, [ids([2, 3, 4]), ids([]), ids([])]);
}

#[test]
fn a_node_is_removed_only_when_it_is_leaving_and_vacant_and_then_for_good() {
    let mut catalog = sample();
    let set_mode = |mode| PlacementChange::SetMode(ids([5]), mode);
    let mut mode_after = |change| {
        catalog.place([change]);
        catalog.node_table().node_mode(NodeId(5))
    };
    assert_eq!(mode_after(set_mode(NodeMode::Removed)), NodeMode::Active);
    mode_after(order(0, [2, 3, 5]));
    mode_after(set_mode(NodeMode::Leaving));
    assert_eq!(mode_after(set_mode(NodeMode::Removed)), NodeMode::Leaving);
    mode_after(withdraw(1, [2, 3, 4]));
    mode_after(moved(2));
    mode_after(order(2, [2, 3, 5]));
    assert_eq!(mode_after(set_mode(NodeMode::Removed)), NodeMode::Removed);
    assert_eq!(mode_after(set_mode(NodeMode::Active)), NodeMode::Removed);
    assert_eq!(catalog.without_removed_nodes(Home::Replicated(ids([5, 2]))), Home::Replicated(ids([2])));
}

#[test]
fn a_rebalance_starts_for_new_and_returning_nodes_but_not_for_the_first_ones() {
    let mut catalog = sample();
    let mut rebalance_after = |change| {
        catalog.place([change]);
        catalog.node_table().current_rebalance()
    };
    assert_eq!(rebalance_after(PlacementChange::MarkAvailable(ids([1, 2, 3]))), None);
    assert_eq!(rebalance_after(PlacementChange::MarkAvailable(ids([4]))), Some((1, QUEUE)));
    rebalance_after(PlacementChange::DeclareDead(NodeId(2)));
    rebalance_after(PlacementChange::MarkAvailable(ids([2])));
    assert_eq!(rebalance_after(PlacementChange::EndRebalance(1)), Some((2, QUEUE)));
    assert_eq!(rebalance_after(PlacementChange::EndRebalance(2)), None);
    assert_eq!(rebalance_after(PlacementChange::MarkAvailable(ids([2]))), None);
}

#[test]
fn a_wiped_node_is_replaced_and_then_removed_and_its_successor_gets_a_share() {
    let mut catalog = sample();
    let mut states = MemberStates((1..5).map(|node| (NodeId(node), MemberState::default())).collect());
    let run = |catalog: &mut Catalog, states: &mut MemberStates| loop {
        states.0.iter_mut().for_each(|(&node, state)| state.mode = catalog.node_table().node_mode(node));
        let groups: Vec<_> = catalog.queues().filter_map(QueueRecord::group).collect();
        let mut changes = catalog.node_table().next_changes(states, &groups);
        let moving = groups.iter().filter(|group| group.under_way.is_some());
        changes.extend(moving.map(|group| PlacementChange::Moved { queue: group.id, epoch: group.epoch }));
        if changes.is_empty() {
            break;
        }
        catalog.given(changes.into_iter().map(Command::Place));
    };
    run(&mut catalog, &mut states);
    states.0.get_mut(&NodeId(2)).unwrap().health = Health::Superseded;
    states.0.insert(NodeId(5), MemberState::default());
    run(&mut catalog, &mut states);

    assert_eq!(
        (catalog.node_table().node_mode(NodeId(2)), catalog.node_table().current_rebalance()),
        (NodeMode::Removed, None)
    );
    assert_eq!([1, 2, 3, 4, 5].map(|node| catalog.loads().of(NodeId(node)).replicas), [3, 0, 3, 3, 3]);
}
