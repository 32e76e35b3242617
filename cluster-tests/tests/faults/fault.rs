//! The faults of a round, and which clients must be served in spite of them. All of it follows from the seed.

use std::time::Duration;
use std::{fmt, iter};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::network::Rule;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// One node is cut off from all others. Every node leads some queues, so it is a leader.
    Isolation,
    /// A majority and the largest minority.
    Split,
    /// Two halves that cannot reach each other, and one node that reaches both.
    Bridge,
    /// Packets between some nodes pass in one direction only.
    OneWay,
    /// Connections between some nodes can be opened in one direction only.
    Firewall,
    Kill,
    Pause,
}

const KINDS: [Kind; 7] =
    [Kind::Isolation, Kind::Split, Kind::Bridge, Kind::OneWay, Kind::Firewall, Kind::Kill, Kind::Pause];

/// The faults of the first rounds, which are all that a short run has. Together, the two sizes cover every kind.
pub(crate) fn first_rounds(nodes: usize) -> &'static [Kind] {
    match nodes {
        3 => &[Kind::Isolation, Kind::OneWay, Kind::Firewall, Kind::Pause],
        _ => &[Kind::Split, Kind::Bridge, Kind::Kill],
    }
}

/// One round: a main fault, during which the cluster is checked, and then quick faults with no time to recover.
pub(crate) struct Plan {
    pub(crate) number: usize,
    pub(crate) fault: Fault,
    /// The fault lasts until the cluster has timed out whoever is missing.
    pub(crate) is_long: bool,
    pub(crate) quick_faults: Vec<(Fault, Duration)>,
}

impl Plan {
    /// After the first rounds, every kind comes once before any comes again, and about half are long.
    pub(crate) fn draw(seed: u64, nodes: usize, number: usize) -> Self {
        let stream = |index: usize| StdRng::seed_from_u64(seed.rotate_left(32) ^ (index * 8 + nodes) as u64);
        let mut kinds = KINDS;
        let mut shuffler = stream(2 * (number / KINDS.len()));
        let rng = &mut stream(2 * number + 1);
        kinds.shuffle(&mut shuffler);
        let (kind, is_long, quick_count) = match first_rounds(nodes).get(number) {
            Some(&kind) => (kind, kind == Kind::Isolation, 1),
            None => (kinds[number % KINDS.len()], rng.random(), rng.random_range(0..=6)),
        };
        let fault = Fault::draw(kind, nodes, rng);
        let draw_quick_fault = |_| {
            let kind = *KINDS.choose(rng).expect("there are kinds");
            (Fault::draw(kind, nodes, rng), Duration::from_millis(rng.random_range(50..1500)))
        };
        Self { number, fault, is_long, quick_faults: (0..quick_count).map(draw_quick_fault).collect() }
    }

    pub(crate) fn kills(&self, node: usize) -> bool {
        self.faults().any(|fault| fault.kills(node))
    }

    /// Whether the clients of `node` must be served by a group on `replicas` all through the round.
    pub(crate) fn spares(&self, node: usize, replicas: &[usize]) -> bool {
        self.faults().all(|fault| fault.must_serve(node, replicas))
    }

    fn faults(&self) -> impl Iterator<Item = &Fault> {
        iter::once(&self.fault).chain(self.quick_faults.iter().map(|(fault, _)| fault))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.fault, if self.is_long { ", for long" } else { "" })?;
        for (fault, duration) in &self.quick_faults {
            write!(f, "; {fault} for {duration:?}")?;
        }
        Ok(())
    }
}

pub(crate) struct Fault {
    pub(crate) kind: Kind,
    nodes: usize,
    /// The nodes that are killed, paused or cut off.
    near: Vec<usize>,
    /// The nodes that those are cut off from.
    far: Vec<usize>,
}

impl Fault {
    fn draw(kind: Kind, nodes: usize, rng: &mut StdRng) -> Self {
        let mut order: Vec<_> = (0..nodes).collect();
        order.shuffle(rng);
        let (near, far) = match kind {
            Kind::Isolation => (1, nodes - 1),
            Kind::Split => (nodes / 2, nodes - nodes / 2),
            Kind::Bridge => (nodes / 2, nodes / 2),
            Kind::OneWay | Kind::Firewall => {
                *[(1, 1), (1, nodes - 1), (nodes - 1, 1)].choose(rng).expect("there are shapes")
            }
            Kind::Kill | Kind::Pause => (rng.random_range(1..=nodes / 2 + 1), 0),
        };
        Self { kind, nodes, near: order[..near].to_vec(), far: order[near..near + far].to_vec() }
    }

    pub(crate) fn rules(&self) -> Vec<Rule> {
        let pairs = self.near.iter().flat_map(|&from| self.far.iter().map(move |&to| (from, to)));
        let rules = |(from, to)| match self.kind {
            Kind::OneWay => vec![Rule::Packets { from, to }],
            Kind::Firewall => vec![Rule::Connections { from, to }],
            _ => vec![Rule::Packets { from, to }, Rule::Packets { from: to, to: from }],
        };
        pairs.flat_map(rules).collect()
    }

    /// The nodes that are killed or paused.
    pub(crate) fn stopped(&self) -> &[usize] {
        if self.far.is_empty() { &self.near } else { &[] }
    }

    pub(crate) fn runs(&self, node: usize) -> bool {
        !self.stopped().contains(&node)
    }

    pub(crate) fn kills(&self, node: usize) -> bool {
        self.kind == Kind::Kill && !self.runs(node)
    }

    /// Whether the clients of `node` must be served by a group on `replicas`. That takes a majority of the cluster and
    /// of the group, and a link with whichever of its best connected replicas leads.
    pub(crate) fn must_serve(&self, node: usize, replicas: &[usize]) -> bool {
        let all: Vec<_> = (0..self.nodes).collect();
        [&all, replicas].into_iter().all(|group| {
            let able = || group.iter().copied().filter(|&replica| self.has_quorum(replica, group));
            let best = able().map(|replica| self.reach(replica, &all)).max();
            let mut leaders = able().filter(|&replica| Some(self.reach(replica, &all)) == best);
            self.has_quorum(node, group) && leaders.all(|leader| self.links(node, leader))
        })
    }

    /// Whether there is no path from `node` to a majority of `replicas`, so that any confirm would be false.
    pub(crate) fn must_hold(&self, node: usize, replicas: &[usize]) -> bool {
        let is_reachable_leader = |&leader: &usize| self.links(node, leader) && self.has_quorum(leader, replicas);
        self.kind != Kind::Firewall && self.runs(node) && !replicas.iter().any(is_reachable_leader)
    }

    fn has_quorum(&self, node: usize, group: &[usize]) -> bool {
        self.reach(node, group) > group.len() / 2
    }

    fn reach(&self, node: usize, group: &[usize]) -> usize {
        group.iter().filter(|&&other| self.links(node, other)).count()
    }

    fn links(&self, one: usize, other: usize) -> bool {
        let is_cut = |from, to| self.near.contains(&from) && self.far.contains(&to);
        self.runs(one) && self.runs(other) && !is_cut(one, other) && !is_cut(other, one)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |nodes: &[usize]| {
            let named = (0..self.nodes).filter(|node| nodes.contains(node)).map(|node| format!("n{}", node + 1));
            let is_the_rest = nodes.len() == self.nodes - 1 && !self.far.is_empty();
            if is_the_rest { "all".to_owned() } else { named.collect::<Vec<_>>().join(",") }
        };
        let near = names(&self.near);
        let far = names(&self.far);
        match self.kind {
            Kind::Isolation => write!(f, "isolate {near}"),
            Kind::Split => write!(f, "split {near} from {far}"),
            Kind::Bridge => write!(f, "bridge {near} and {far}"),
            Kind::OneWay => write!(f, "drop packets from {near} to {far}"),
            Kind::Firewall => write!(f, "drop connections from {near} to {far}"),
            Kind::Kill => write!(f, "kill {near}"),
            Kind::Pause => write!(f, "pause {near}"),
        }
    }
}
