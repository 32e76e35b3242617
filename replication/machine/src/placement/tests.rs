use expect_test::{Expect, expect};
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Value;

const ALL: QueueId = QueueId(u64::MAX);

/// A cluster in which every order takes effect at once. Nodes count from 1.
#[derive(Clone, Debug, Default)]
struct Cluster {
    states: MemberStates,
    groups: Vec<Group>,
    loads: Loads,
}

impl Cluster {
    /// One node for each letter, which is its zone.
    fn new(zones: &str) -> Self {
        let mut cluster = Self::default();
        cluster.join(zones);
        cluster
    }

    fn join(&mut self, zones: &str) {
        for zone in zones.chars() {
            let node = NodeId(self.states.0.len() as u64 + 1);
            self.states.0.insert(node, MemberState { zone: zone.to_string(), ..MemberState::default() });
        }
    }

    fn state(&mut self, node: u64) -> &mut MemberState {
        self.states.0.get_mut(&NodeId(node)).unwrap()
    }

    fn declare(&mut self, here: u64, size: usize, locator: Locator) -> String {
        let nodes = place(&self.states, &self.loads, NodeId(here), PlacementOptions { size, locator });
        self.loads.add(&nodes);
        let id = QueueId(self.groups.len() as u64);
        let shown = show(&nodes);
        self.groups.push(Group { id, size, nodes, epoch: 0, under_way: None });
        shown
    }

    fn declare_on_first(&mut self, queues: usize) {
        (0..queues).for_each(|_| drop(self.declare(1, 3, Locator::ClientLocal)));
    }

    fn plan(&self, last: Option<QueueId>, room: usize) -> Vec<Order> {
        let repairs = repair(&self.states, &self.groups, room);
        last.filter(|_| repairs.is_empty()).map_or(repairs, |last| rebalance(&self.states, &self.groups, last, room))
    }

    /// Returns the nodes that the group had.
    fn execute(&mut self, order: Order) -> Vec<NodeId> {
        let group = &mut self.groups[usize::try_from(order.queue.0).unwrap()];
        let goal = order.goal;
        self.loads.subtract(&group.nodes);
        self.loads.add(&goal);
        std::mem::replace(&mut group.nodes, goal)
    }

    /// Executes orders until the planner has none, and returns how many replicas were copied.
    fn settle(&mut self, last: Option<QueueId>, room: usize) -> usize {
        let mut copies = 0;
        for _ in 0..1000 {
            let orders = self.plan(last, room);
            if orders.is_empty() {
                return copies;
            }
            for order in orders {
                let goal = order.goal.clone();
                let before = self.execute(order);
                copies += goal.iter().filter(|node| !before.contains(node)).count();
            }
        }
        panic!("the moves never end");
    }

    fn check(&self, expected: &Expect) {
        expected.assert_eq(&self.groups.iter().map(|group| show(&group.nodes)).join(" "));
    }

    fn assert_within_a_tenth_of_even(&self) {
        let loads = self.states.0.keys().map(|&node| self.loads.of(node));
        let (replicas, leaders): (Vec<_>, Vec<_>) = loads.map(|load| (load.replicas, load.leaders)).unzip();
        for counts in [replicas, leaders] {
            let total: usize = counts.iter().sum();
            assert!(counts.iter().all(|count| (count * counts.len()).abs_diff(total) * 10 <= total), "{counts:?}");
        }
    }
}

fn show(nodes: &[NodeId]) -> String {
    nodes.iter().map(|node| node.0).join("")
}

#[test]
fn arguments_set_the_size_and_the_locator() {
    let cases = [
        ("x-unrelated", Value::Int(5), 3, Locator::ClientLocal),
        ("x-quorum-initial-group-size", 5.into(), 5, Locator::ClientLocal),
        ("x-queue-leader-locator", "client-local".into(), 3, Locator::ClientLocal),
        ("x-queue-leader-locator", "balanced".into(), 3, Locator::Balanced),
        ("x-queue-master-locator", "min-masters".into(), 3, Locator::Balanced),
    ];
    for (argument, value, size, locator) in cases {
        assert_eq!(
            PlacementOptions::new(|name| (name == argument).then_some(&value), Locator::ClientLocal),
            PlacementOptions { size, locator },
            "{argument}"
        );
    }
}

#[test]
fn a_new_queue_is_led_where_its_locator_says_and_spread_over_zones() {
    let mut cluster = Cluster::new("aabbc");
    for (size, locator) in [(3, Locator::ClientLocal), (3, Locator::ClientLocal), (3, Locator::Balanced)] {
        cluster.declare(2, size, locator);
    }
    for size in [1, 7] {
        cluster.declare(2, size, Locator::ClientLocal);
    }
    cluster.check(&expect!["235 245 135 2 24513"]);
}

#[test]
fn a_new_queue_avoids_nodes_in_trouble_but_not_at_the_cost_of_its_safety() {
    let mut cluster = Cluster::new("aaaa");
    let mut declare_after = |change: fn(&mut Cluster)| {
        change(&mut cluster);
        cluster.declare(1, 3, Locator::ClientLocal)
    };
    assert_eq!(declare_after(|cluster| cluster.state(2).health = Health::Silent), "134");
    assert_eq!(declare_after(|cluster| cluster.state(1).mode = NodeMode::Drained), "342");
    assert_eq!(declare_after(|cluster| cluster.state(2).health = Health::Dead), "431");
    assert_eq!(declare_after(|cluster| cluster.state(3).mode = NodeMode::Drained), "413");
    assert_eq!(declare_after(|cluster| cluster.state(1).health = Health::Absent), "431");
}

#[test]
fn a_lone_nodes_queues_grow_and_a_policy_resizes_them() {
    let mut cluster = Cluster::new("a");
    cluster.declare_on_first(2);
    cluster.join("aaaa");
    cluster.settle(None, 10);
    cluster.check(&expect!["124 135"]);
    (cluster.groups[0].size, cluster.groups[1].size) = (7, 1);
    cluster.settle(None, 10);
    cluster.check(&expect!["12435 1"]);
}

#[test]
fn a_group_that_is_too_small_grows_onto_a_drained_node_only_if_no_other_will_do() {
    let mut cluster = Cluster::new("aa");
    cluster.declare_on_first(1);
    cluster.join("aa");
    (cluster.state(3).mode, cluster.state(4).health) = (NodeMode::Drained, Health::Absent);
    assert_eq!(cluster.plan(None, 10), []);
    cluster.state(4).health = Health::Dead;
    let goal = cluster.plan(None, 10).remove(0).goal;
    assert_eq!(show(&goal), "123");
    cluster.groups[0].under_way = Some(Move { goal, new_node: Some(NodeId(3)) });
    assert_eq!(cluster.plan(None, 10), [], "the move is not withdrawn");
}

#[test]
fn a_lost_replica_is_rebuilt_on_a_drained_node_if_there_is_no_other() {
    for health in [Health::Dead, Health::Superseded] {
        let mut cluster = Cluster::new("aaa");
        cluster.declare_on_first(1);
        cluster.join("a");
        (cluster.state(3).health, cluster.state(4).mode) = (health, NodeMode::Drained);
        assert_eq!(cluster.settle(None, 10), 1);
        cluster.check(&expect!["124"]);
    }
}

#[test]
fn a_dead_node_is_replaced_only_after_its_grace_and_only_by_a_spare() {
    let mut cluster = Cluster::new("aaa");
    cluster.declare_on_first(1);
    cluster.state(1).health = Health::Dead;
    assert_eq!(cluster.plan(None, 10), []);
    cluster.join("a");
    cluster.state(1).health = Health::Absent;
    assert_eq!(cluster.plan(None, 10), []);
    cluster.state(1).health = Health::Dead;
    cluster.settle(None, 10);
    cluster.check(&expect!["234"]);
}

#[test]
fn a_group_without_a_quorum_is_left_alone() {
    let mut cluster = Cluster::new("aaaaa");
    cluster.declare_on_first(1);
    (cluster.state(1).health, cluster.state(2).health) = (Health::Superseded, Health::Dead);
    assert_eq!(cluster.plan(Some(ALL), 10), []);
}

#[test]
fn a_leaving_node_waits_for_a_spare_that_is_down_but_not_for_one_that_does_not_exist() {
    let mut cluster = Cluster::new("aaaa");
    cluster.declare_on_first(1);
    (cluster.state(3).mode, cluster.state(4).health) = (NodeMode::Leaving, Health::Absent);
    assert_eq!(cluster.plan(None, 10), []);
    cluster.state(4).mode = NodeMode::Leaving;
    cluster.settle(None, 10);
    cluster.check(&expect!["12"]);
}

#[test]
fn a_move_is_withdrawn_once_its_new_node_is_more_than_silent() {
    let mut cluster = Cluster::new("aaaa");
    cluster.declare_on_first(1);
    let mut withdrawal = |goal: &[u64], third, fourth| {
        let goal = goal.iter().copied().map(NodeId).collect();
        cluster.groups[0].under_way = Some(Move { goal, new_node: Some(NodeId(4)) });
        (cluster.state(3).health, cluster.state(4).health) = (third, fourth);
        cluster.plan(Some(ALL), 10).iter().map(|order| (show(&order.goal), order.withdraws)).next()
    };
    assert_eq!(withdrawal(&[1, 2, 4], Health::Steady, Health::Silent), None);
    assert_eq!(withdrawal(&[1, 2, 4], Health::Steady, Health::Absent), Some(("123".to_owned(), true)));
    assert_eq!(withdrawal(&[1, 2, 3], Health::Absent, Health::Absent), None);
    // The group may have removed the third node by now, so it must not wait to add that lost node again.
    assert_eq!(withdrawal(&[1, 2, 4], Health::Superseded, Health::Short), Some(("12".to_owned(), true)));
    assert_eq!(withdrawal(&[1, 2, 3], Health::Dead, Health::Absent), Some(("12".to_owned(), true)));
    assert_eq!(withdrawal(&[1, 2], Health::Dead, Health::Absent), None);
}

#[test]
fn leadership_returns_to_the_preferred_node_once_that_is_steady_and_leaves_a_drained_node_at_once() {
    let mut cluster = Cluster::new("aaa");
    cluster.declare_on_first(1);
    let next_leader =
        |cluster: &Cluster, leader| cluster.groups[0].next_leader(&cluster.states, NodeId(leader)).map(|node| node.0);
    assert_eq!((next_leader(&cluster, 1), next_leader(&cluster, 2)), (None, Some(1)));
    cluster.state(1).health = Health::Fresh;
    assert_eq!((next_leader(&cluster, 1), next_leader(&cluster, 2)), (None, None));
    *cluster.state(1) = MemberState { mode: NodeMode::Drained, ..MemberState::default() };
    assert_eq!((next_leader(&cluster, 1), next_leader(&cluster, 2)), (Some(2), None));
}

#[test]
fn nothing_is_rebalanced_unasked_nor_among_later_queues() {
    let mut cluster = Cluster::new("aaa");
    cluster.declare_on_first(4);
    assert_eq!(cluster.plan(None, 10), []);
    cluster.settle(Some(QueueId(0)), 10);
    cluster.check(&expect!["213 123 123 123"]);
}

#[test]
fn going_from_three_nodes_to_five_copies_no_more_than_it_must() {
    let mut cluster = Cluster::new("aaa");
    cluster.declare_on_first(1000);
    cluster.join("aa");
    assert_eq!(cluster.settle(Some(ALL), 32), 1200);
    cluster.assert_within_a_tenth_of_even();
}

#[test]
fn fifty_nodes_share_a_hundred_thousand_queues_evenly() {
    let mut cluster = Cluster::new("abcde");
    cluster.declare_on_first(100_000);
    cluster.join(&"abcde".repeat(9));
    cluster.settle(Some(ALL), usize::MAX);
    cluster.assert_within_a_tenth_of_even();
    let zones = |group: &Group| group.nodes.iter().map(|node| node.0 % 5).all_unique();
    assert!(cluster.groups.iter().all(zones));
}

fn any_cluster() -> impl Strategy<Value = Cluster> {
    let queue = (any::<prop::sample::Index>(), prop::sample::select(vec![1, 2, 3, 3, 3, 5, 7]), any::<bool>());
    ("[abc]{1,6}", prop::collection::vec(queue, 0..40), "[abcd]{0,4}").prop_map(|(first_nodes, queues, later)| {
        let mut cluster = Cluster::new(&first_nodes);
        for (here, size, local) in queues {
            let locator = if local { Locator::ClientLocal } else { Locator::Balanced };
            cluster.declare(here.index(first_nodes.len()) as u64 + 1, size, locator);
        }
        cluster.join(&later);
        cluster
    })
}

fn any_trouble() -> impl Strategy<Value = Vec<(NodeMode, Health)>> {
    use {Health::*, NodeMode::*};
    let mode = prop_oneof![6 => Just(Active), 1 => Just(Drained), 1 => Just(Leaving)];
    let health = prop_oneof![Just(Steady), Just(Steady), prop::sample::select(vec![Short, Absent, Dead, Superseded])];
    prop::collection::vec((mode, health), 10)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_move_is_safe_and_the_moves_end(mut cluster in any_cluster(), unfitness in any_trouble(), room in 1..20_usize) {
        for (state, (mode, health)) in cluster.states.0.values_mut().zip(unfitness) {
            (state.mode, state.health) = (mode, health);
        }
        for round in 0.. {
            let orders = cluster.plan(Some(ALL), room);
            prop_assert!(round < 1000 && orders.len() <= room && orders.iter().map(|it| it.queue).all_unique());
            if orders.is_empty() {
                break;
            }
            for order in orders {
                let size = cluster.groups[usize::try_from(order.queue.0)?].size;
                let goal = order.goal.clone();
                let before = cluster.execute(order);
                let new: Vec<_> = goal.iter().filter(|node| !before.contains(node)).collect();
                let is_willing = |state: &MemberState| state.is_open() || (state.is_last_resort() && goal.len() > before.len());
                prop_assert!(new.len() <= 1 && before.iter().filter(|node| !goal.contains(node)).count() <= 1);
                prop_assert!(goal.iter().all_unique() && new.iter().all(|node| is_willing(&cluster.states.0[node])));
                prop_assert!(cluster.states.has_quorum(&before) && cluster.states.has_quorum(&goal));
                prop_assert!(goal.len() >= before.len().min(cluster.states.possible_size(size)));
            }
        }
    }

    #[test]
    fn in_a_healthy_cluster_every_group_ends_whole_and_as_widely_spread_as_can_be(mut cluster in any_cluster(), leaver: bool) {
        if leaver && cluster.states.0.len() > 1 {
            cluster.state(1).mode = NodeMode::Leaving;
        }
        cluster.settle(Some(ALL), 8);
        let zones = cluster.states.0.values().filter(|state| state.remains_member()).map(|state| &state.zone).unique().count();
        for Group { nodes, size, .. } in &cluster.groups {
            let states = || nodes.iter().map(|node| &cluster.states.0[node]);
            prop_assert!(nodes.len() == cluster.states.possible_size(*size) && states().all(MemberState::remains_member));
            prop_assert_eq!(states().map(|state| &state.zone).unique().count(), zones.min(nodes.len()));
        }
    }

    #[test]
    fn without_zones_replicas_end_at_most_one_apart(mut cluster in any_cluster()) {
        cluster.states.0.values_mut().for_each(|state| state.zone.clear());
        cluster.settle(Some(ALL), 8);
        let replicas = || cluster.states.0.keys().map(|&node| cluster.loads.of(node).replicas);
        prop_assert!(replicas().max().unwrap() - replicas().min().unwrap() <= 1);
    }
}
