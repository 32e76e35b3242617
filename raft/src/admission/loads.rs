//! Bounds how many replicas a node loads, keeps loaded and holds elections for at once.
//!
//! Only the node that starts a piece of work waits for a permit, and it does so before it sends anything. A request
//! from another node never waits for anything that depends on a third node, so no two nodes can wait for each other.
//!
//! This file is the pure state machine. [`Loads`](super::Loads) puts a lock around it, and wakes the waiters.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;

/// The memory that a loaded replica of a short queue takes.
const REPLICA_BYTES: u64 = 64 << 10;
/// Loaded replicas may take the memory limit divided by this number.
const MEMORY_SHARE: u64 = 3;
/// Replicas that are in use cannot be unloaded. However many are in use, this many others may be loaded.
const SPARE_REPLICAS: usize = 256;
/// However little room there is, this many replicas may be loaded for the node's own purposes.
const BACKGROUND_MIN: usize = 32;

/// Work of which a node does a bounded amount at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadKind {
    /// Loading an idle group and electing its leader, wherever its replicas are, because a client here uses it.
    Wake,
    /// Publishing to a loaded queue after a pause. A busy queue needs no permit, since it writes entries anyway.
    Publish,
    /// Keeping a replica loaded that nobody uses: for a deadline, a policy, or a node that is behind.
    Background,
    /// Reading a replica's checkpoint, and starting it.
    Open,
    /// Campaigning in a group that somebody waits for.
    UrgentElection,
    /// Campaigning in any other group.
    IdleElection,
}

impl LoadKind {
    const ALL: [Self; 6] =
        [Self::Wake, Self::Publish, Self::Background, Self::Open, Self::UrgentElection, Self::IdleElection];

    /// How many may run at once. More would only make each one slower, until they time out.
    fn running_max(self) -> usize {
        match self {
            Self::Wake => 64,
            Self::Publish | Self::UrgentElection => 256,
            Self::Background => 1024,
            Self::Open => 8,
            Self::IdleElection => 32,
        }
    }
}

/// What a loaded replica is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The replica has just been loaded, and will probably be idle soon.
    New,
    /// The replica cannot be unloaded.
    InUse,
    /// The replica can be unloaded. Replicas that have been idle for longer have lower numbers.
    Idle(u64),
}

/// Decides which work may start, and which replicas must be unloaded. `Waiter` and `Replica` are the caller's means of
/// telling them.
pub(super) struct LoadControl<Client, Waiter, Replica> {
    queues: [WaitQueue<Client, Waiter>; LoadKind::ALL.len()],
    loaded_max: usize,
    loaded: usize,
    in_use: usize,
    /// The idle replicas that have not been told to unload. `leaving` counts those that have been told.
    idle: BTreeMap<u64, Replica>,
    leaving: usize,
    last_idle: u64,
}

impl<Client: Copy + Eq + Hash, Waiter, Replica> LoadControl<Client, Waiter, Replica> {
    pub(super) fn new(memory_bytes_max: Option<u64>) -> Self {
        let fitting = memory_bytes_max.unwrap_or(u64::MAX) / MEMORY_SHARE / REPLICA_BYTES;
        Self {
            queues: LoadKind::ALL.map(|_| WaitQueue::new()),
            loaded_max: usize::try_from(fitting).unwrap_or(usize::MAX).max(SPARE_REPLICAS),
            loaded: 0,
            in_use: 0,
            idle: BTreeMap::new(),
            leaving: 0,
            last_idle: 0,
        }
    }

    /// Starts work if nobody waits, and there is room for it.
    pub(super) fn try_start(&mut self, work: LoadKind) -> bool {
        let may_start = self.queues[work as usize].waiting.is_empty() && self.may_start(work);
        if may_start {
            self.queues[work as usize].running += 1;
        }
        may_start
    }

    pub(super) fn enqueue(&mut self, work: LoadKind, client: Client, waiter: Waiter) {
        self.queues[work as usize].push(client, waiter);
    }

    pub(super) fn is_waiting(&self, work: LoadKind, client: Client) -> bool {
        self.queues[work as usize].waiting.contains_key(&client)
    }

    /// Starts the work of one waiter, if there is room for it.
    pub(super) fn start_next(&mut self) -> Option<(LoadKind, Waiter)> {
        for work in LoadKind::ALL {
            if self.may_start(work)
                && let Some(waiter) = self.queues[work as usize].pop()
            {
                self.queues[work as usize].running += 1;
                return Some((work, waiter));
            }
        }
        None
    }

    pub(super) fn finish(&mut self, work: LoadKind) {
        self.queues[work as usize].running -= 1;
    }

    fn may_start(&self, work: LoadKind) -> bool {
        let running = self.queues[work as usize].running;
        let has_room = match work {
            LoadKind::Wake => self.has_room(),
            LoadKind::Background => self.has_room() || running < BACKGROUND_MIN,
            LoadKind::Publish | LoadKind::Open | LoadKind::UrgentElection | LoadKind::IdleElection => true,
        };
        has_room && running < work.running_max()
    }

    /// Whether this node may cause more loads. It stops short of the limit, since some loads are on their way.
    pub(super) fn has_room(&self) -> bool {
        self.loaded < self.loaded_max / 8 * 7 || self.loaded - self.in_use < SPARE_REPLICAS
    }

    /// Whether other nodes' requests load replicas here faster than they can be unloaded.
    pub(super) fn is_over_limit(&self) -> bool {
        self.loaded > self.loaded_max && self.loaded - self.in_use > 2 * SPARE_REPLICAS
    }

    /// Counts a replica that is being loaded. A load is never refused at this point.
    pub(super) fn add_replica(&mut self) -> Stage {
        self.loaded += 1;
        Stage::New
    }

    pub(super) fn remove_replica(&mut self, stage: Stage) {
        self.leave_stage(stage);
        self.loaded -= 1;
    }

    pub(super) fn set_in_use(&mut self, stage: Stage) -> Stage {
        self.leave_stage(stage);
        self.in_use += 1;
        Stage::InUse
    }

    pub(super) fn set_idle(&mut self, stage: Stage, replica: Replica) -> Stage {
        self.leave_stage(stage);
        self.last_idle += 1;
        self.idle.insert(self.last_idle, replica);
        Stage::Idle(self.last_idle)
    }

    fn leave_stage(&mut self, stage: Stage) {
        match stage {
            Stage::New => {}
            Stage::InUse => self.in_use -= 1,
            Stage::Idle(number) => {
                if self.idle.remove(&number).is_none() {
                    self.leaving -= 1;
                }
            }
        }
    }

    /// The replica that has been idle for longest, if one should be unloaded. Unloading begins at three quarters of the
    /// limit.
    pub(super) fn next_to_unload(&mut self) -> Option<Replica> {
        if self.loaded - self.leaving <= self.loaded_max / 4 * 3 {
            return None;
        }
        let (_, replica) = self.idle.pop_first()?;
        self.leaving += 1;
        Some(replica)
    }
}

/// The waiters for one kind of work.
///
/// Clients take turns, so a client that wants little does not wait behind one that wants much. Every other turn goes to
/// the newest client that has had no turn yet, so a new client does not wait behind thousands of others either.
struct WaitQueue<Client, Waiter> {
    running: usize,
    waiting: HashMap<Client, VecDeque<Waiter>>,
    /// The clients that wait for their first turn, each with its ticket. Tickets rise in the order of arrival.
    unserved: VecDeque<(u64, Client)>,
    /// The clients that have had a turn, and wait for another. They are kept apart, so that they delay no new client.
    served: VecDeque<(u64, Client)>,
    last_ticket: u64,
    is_newest_turn: bool,
}

impl<Client: Copy + Eq + Hash, Waiter> WaitQueue<Client, Waiter> {
    fn new() -> Self {
        Self {
            running: 0,
            waiting: HashMap::new(),
            unserved: VecDeque::new(),
            served: VecDeque::new(),
            last_ticket: 0,
            is_newest_turn: false,
        }
    }

    fn push(&mut self, client: Client, waiter: Waiter) {
        let waiters = self.waiting.entry(client).or_default();
        if waiters.is_empty() {
            self.last_ticket += 1;
            self.unserved.push_back((self.last_ticket, client));
        }
        waiters.push_back(waiter);
    }

    fn pop(&mut self) -> Option<Waiter> {
        let newest = if self.is_newest_turn { self.unserved.pop_back() } else { None };
        let (_, client) = newest.or_else(|| self.pop_oldest())?;
        self.is_newest_turn = !self.is_newest_turn;
        let waiters = self.waiting.get_mut(&client).expect("a client with a ticket waits");
        let waiter = waiters.pop_front();
        if waiters.is_empty() {
            self.waiting.remove(&client);
        } else {
            self.last_ticket += 1;
            self.served.push_back((self.last_ticket, client));
        }
        waiter
    }

    /// The client with the lowest ticket.
    fn pop_oldest(&mut self) -> Option<(u64, Client)> {
        let first_ticket = |clients: &VecDeque<(u64, Client)>| clients.front().map_or(u64::MAX, |&(ticket, _)| ticket);
        if first_ticket(&self.served) < first_ticket(&self.unserved) {
            self.served.pop_front()
        } else {
            self.unserved.pop_front()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Control = LoadControl<usize, usize, usize>;

    const LOADED_MAX: usize = 1024;

    fn control() -> Control {
        Control::new(Some(LOADED_MAX as u64 * REPLICA_BYTES * MEMORY_SHARE))
    }

    /// Runs the waiting wakes one after the other, and tells how many go before `wanted`.
    fn turns_before(control: &mut Control, wanted: usize) -> usize {
        let turns = std::iter::from_fn(|| {
            let (work, waiter) = control.start_next()?;
            control.finish(work);
            Some(waiter)
        });
        turns.take_while(|&waiter| waiter != wanted).count()
    }

    #[test]
    fn each_kind_of_work_is_bounded_and_holds_up_no_other() {
        let mut control = control();
        for work in LoadKind::ALL {
            assert_eq!((0..2000).filter(|_| control.try_start(work)).count(), work.running_max());
            control.enqueue(work, 0, 7);
            assert_eq!(control.start_next(), None);
            control.finish(work);
            assert!(!control.try_start(work), "it would pass one that waits");
            assert_eq!([control.start_next(), control.start_next()], [Some((work, 7)), None]);
        }
    }

    #[test]
    fn a_client_that_wants_one_wake_waits_neither_behind_a_wide_fan_out_nor_behind_many_clients() {
        // With 5,000 clients, each wants a second turn, and so returns to the queue after the new client has joined it.
        for clients in [1, 3, 5000, 10_000] {
            let mut control = control();
            (0..10_000).for_each(|waiter| control.enqueue(LoadKind::Wake, waiter % clients, waiter));
            control.enqueue(LoadKind::Wake, usize::MAX, usize::MAX);
            assert!(turns_before(&mut control, usize::MAX) <= 6, "{clients} clients");
        }
    }

    #[test]
    fn new_clients_do_not_starve_the_first_in_line() {
        let mut control = control();
        (0..10).for_each(|client| control.enqueue(LoadKind::Wake, client, client));
        let mut served = Vec::new();
        for new_client in 100..120 {
            control.enqueue(LoadKind::Wake, new_client, new_client);
            served.extend(control.start_next().map(|(_, waiter)| waiter));
        }
        assert!((0..10).all(|client| served.contains(&client)), "{served:?}");
    }

    #[test]
    fn a_fan_out_that_is_wider_than_the_memory_passes_through_it_oldest_out_first() {
        let mut control = control();
        (0..10 * LOADED_MAX).for_each(|queue| control.enqueue(LoadKind::Wake, 0, queue));
        let mut stages = Vec::new();
        let mut unloaded = Vec::new();
        while stages.len() < 10 * LOADED_MAX {
            let before = stages.len();
            while let Some((work, _)) = control.start_next() {
                stages.push(control.add_replica());
                control.finish(work);
            }
            assert!(stages.len() > before && control.loaded <= LOADED_MAX);
            for (queue, stage) in stages.iter_mut().enumerate().skip(before) {
                *stage = control.set_idle(*stage, queue);
            }
            while let Some(queue) = control.next_to_unload() {
                control.remove_replica(stages[queue]);
                unloaded.push(queue);
            }
        }
        assert!(unloaded.is_sorted());
        assert_eq!(control.loaded, LOADED_MAX / 4 * 3);
    }

    #[test]
    fn replicas_in_use_leave_room_for_a_few_others() {
        let mut control = control();
        for _ in 0..2 * LOADED_MAX {
            let stage = control.add_replica();
            control.set_in_use(stage);
        }
        let mut added = 0;
        while control.has_room() {
            control.add_replica();
            added += 1;
        }
        assert_eq!((added, control.is_over_limit()), (SPARE_REPLICAS, false));
        assert_eq!((0..2000).filter(|_| control.try_start(LoadKind::Background)).count(), BACKGROUND_MIN);
    }

    #[test]
    fn another_replica_goes_if_the_chosen_one_has_been_used_meanwhile() {
        let mut control = control();
        let mut stages = Vec::new();
        for queue in 0..=LOADED_MAX / 4 * 3 {
            let stage = control.add_replica();
            stages.push(control.set_idle(stage, queue));
        }
        assert_eq!([control.next_to_unload(), control.next_to_unload()], [Some(0), None]);
        control.set_in_use(stages[0]);
        assert_eq!([control.next_to_unload(), control.next_to_unload()], [Some(1), None]);
    }
}
