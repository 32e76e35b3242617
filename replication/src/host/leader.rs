//! One leadership: packs what the sessions submit into entries, and reports back as they are applied.
//!
//! It keeps nothing that matters. If anything goes wrong it ends, and the sessions attach again and resend.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use warren_machine::session::{Batch, Entry};
use warren_machine::{DeliveryId, Origin, Timestamp};
use warren_raft::{Commit, NodeId, Note, Proposer};

use super::Host;
use super::courier::Courier;
use crate::note::{self, Round, ToHost, ToSession};
use crate::service::{Chore, Service, member};

/// What arrives while these are in flight becomes the next entry, so batches grow with the load.
const ENTRIES_IN_FLIGHT_MAX: usize = 2;
/// An entry is closed once it has this much.
const ENTRY_BYTES_MAX: usize = 512 << 10;
const NOTES_AT_ONCE_MAX: usize = 256;
/// A leader that is handing over refuses entries for a moment. This keeps the sessions from spinning meanwhile.
const REFUSED_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Leader<'a, S: Service> {
    host: &'a mut Host<S>,
    proposer: Proposer,
    callers: BTreeMap<NodeId, Caller>,
    backlog: VecDeque<Submitted<S::Op>>,
    in_flight: FuturesOrdered<Commit>,
    chores_begun: Vec<Chore>,
}

/// An attached session.
struct Caller {
    round: Round,
    /// The `next` and `evicted_below` that it was last told.
    told: Option<(u64, u64)>,
    courier: Courier,
}

struct Submitted<Op> {
    batch: Batch<Op>,
    bodies: Vec<Bytes>,
    bytes: usize,
}

impl<'a, S: Service> Leader<'a, S> {
    pub(super) fn new(host: &'a mut Host<S>, proposer: Proposer) -> Self {
        let (callers, backlog, in_flight, chores_begun) = Default::default();
        Self { host, proposer, callers, backlog, in_flight, chores_begun }
    }

    /// Returns when the leadership ends or falters, or with `None` when the inbox is dropped.
    pub(super) async fn run(mut self) -> Option<()> {
        let mut notes = Vec::new();
        self.see_to_chores();
        loop {
            tokio::select! {
                biased;
                Some(applied) = self.in_flight.next() => {
                    if !applied {
                        tokio::time::sleep(REFUSED_PAUSE).await;
                        break;
                    }
                    self.report();
                    self.see_to_chores();
                }
                () = self.host.watch.changed() => {
                    if !self.proposer.is_current() {
                        break;
                    }
                    self.see_to_chores();
                }
                count = self.host.notes.recv_many(&mut notes, NOTES_AT_ONCE_MAX) => {
                    (count > 0).then_some(())?;
                    notes.drain(..).for_each(|(from, note)| self.take(from, note));
                }
            }
            while self.in_flight.len() < ENTRIES_IN_FLIGHT_MAX && !self.backlog.is_empty() {
                self.propose().await;
            }
        }
        self.host.waiting.extend(self.callers.keys());
        Some(())
    }

    fn take(&mut self, from: NodeId, note: Note) {
        let current = self.callers.get(&from).map(|caller| caller.round);
        match note::read(&note) {
            Some(ToHost::Attach { round, received }) if current <= Some(round) => self.attach(from, round, received),
            Some(ToHost::Submit { round, batch }) if current == Some(round) => {
                let bytes = note.head.len() + note.bodies.iter().map(Bytes::len).sum::<usize>();
                self.backlog.push_back(Submitted { batch, bodies: note.bodies, bytes });
            }
            Some(ToHost::Submit { .. }) if current.is_none() => self.host.redirect(from, self.host.hub.node.id()),
            _ => {}
        }
    }

    fn attach(&mut self, node: NodeId, round: Round, received: DeliveryId) {
        // It will resend whatever is not applied by then.
        self.backlog.retain(|submitted| submitted.batch.origin.node != member(node));
        self.callers.insert(node, Caller { round, told: None, courier: Courier::new(received) });
        self.report();
    }

    async fn propose(&mut self) {
        let (mut batches, mut bodies, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < ENTRY_BYTES_MAX
            && let Some(submitted) = self.backlog.pop_front()
        {
            batches.push(submitted.batch);
            bodies.extend(submitted.bodies);
            bytes += submitted.bytes;
        }
        let command = postcard::to_stdvec(&Entry { stamp: now(), batches }).expect("entries always encode");
        self.in_flight.push_back(self.proposer.propose(&command, bodies).await);
    }

    fn report(&mut self) {
        for (&node, caller) in &mut self.callers {
            let origin = Origin { node: member(node), boot: caller.round.boot };
            let report = self.host.service.report(origin);
            let news = Some((report.progress.next, report.evicted_below));
            if std::mem::replace(&mut caller.told, news) != news {
                let note = ToSession::Report { round: caller.round, report }.with(Vec::new());
                self.host.hub.send(node, self.host.id, note);
            }
            caller.courier.wake(self.host, origin);
        }
    }

    fn see_to_chores(&mut self) {
        let view = self.host.hub.view.borrow().clone();
        let chores = self.host.service.chores(&view);
        for &chore in chores.iter().filter(|chore| !self.chores_begun.contains(chore)) {
            self.host.service.begin(chore, &self.host.hub);
        }
        self.chores_begun = chores;
    }
}

fn now() -> Timestamp {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Timestamp(u64::try_from(since_epoch.as_millis()).unwrap_or(u64::MAX))
}
