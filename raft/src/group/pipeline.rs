//! The appends from one leader to one follower: several in flight, with their replies in order.
//!
//! openraft says which entries to send. They are read only once the link has room for them, so a follower that lags
//! in thousands of groups costs no more memory than one that lags in a few.
//!
//! No time limit applies here. An append is answered or its link breaks, so none is sent again while it is on its way.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::raft::AppendResult;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::task::task_tracker::TaskTrackerToken;
use warren_proto::peer::{SpaceCheck, request};

use super::held_append::{Append, HeldAppend};
use super::network::{Outcome, ReplicaClient, is_out_of_disk, read};
use super::store::Store;
use super::types::{LogId, Types, Vote};
use super::wire::Wire;
use crate::GroupId;
use crate::log::record::Content;
use crate::log::{BlockPart, GroupIndex};
use crate::peer::{Answer, Link};

/// Appends in flight to one follower.
const WINDOW: usize = 8;
/// How often a waiting pipeline checks whether it should end.
const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// About what an entry's id takes in an append.
const ENTRY_ID_BYTES: usize = 48;

pub(super) struct Pipeline<'a, S> {
    client: &'a ReplicaClient,
    input: Option<S>,
    /// An append that waits for room on the link, or for its entries to be read.
    preparing: Option<BoxFuture<'a, Sent>>,
    in_flight: VecDeque<Sent>,
    held: HeldAppend,
    /// Keeps the replica loaded while an append is held.
    keep_loaded: Option<TaskTrackerToken>,
    /// The vote and the first index of the latest append with entries.
    latest: Option<(Vote, u64)>,
    /// No append has been sent yet. The first may be a heartbeat or a probe, and is never held.
    first: bool,
    review_at: Instant,
    /// Fires no later than the next review, and than the held append is due. It is never put back, since most of those
    /// times are called off again, and moving a timer can take a system call.
    timer: Pin<Box<Sleep>>,
}

/// An append that is in flight. The default stands for one that could not be sent.
#[derive(Default)]
struct Sent {
    answer: Option<Answer>,
    has_bodies: bool,
}

impl<'a, S: Stream<Item = Append> + Unpin> Pipeline<'a, S> {
    pub(super) fn new(client: &'a ReplicaClient, input: S) -> Self {
        let review_at = Instant::now() + REVIEW_PERIOD;
        Self {
            client,
            input: Some(input),
            preparing: None,
            in_flight: VecDeque::new(),
            held: HeldAppend::default(),
            keep_loaded: None,
            latest: None,
            first: true,
            review_at,
            timer: Box::pin(sleep(REVIEW_PERIOD)),
        }
    }

    pub(super) async fn next(&mut self) -> Option<Outcome<AppendResult<Types>>> {
        loop {
            // This follower may have become the quickest just now, and then the other holds its entries back.
            if self.preparing.is_none() && self.held.has_entries() && !self.may_lag() {
                self.send_held(Instant::now());
            }
            let waiting = !self.in_flight.is_empty();
            let preparing = self.preparing.is_some();
            let open = self.input.is_some() && !preparing && self.has_room();
            // Appends keep their order, so the held one waits for the one that is being prepared.
            let due_at = self.held.due_at().filter(|_| !preparing);
            let wake_at = due_at.into_iter().chain((waiting || preparing).then_some(self.review_at)).min();
            if let Some(wake_at) = wake_at.filter(|&at| self.timer.is_elapsed() || at < self.timer.deadline()) {
                self.timer.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                reply = async { self.in_flight.front_mut()?.answer.as_mut()?.await }, if waiting => {
                    if self.in_flight.pop_front()?.has_bodies {
                        self.client.was_refused.store(reply.is_none(), Ordering::Relaxed);
                    }
                    return Some(self.note_outcome(read(reply)));
                }
                sent = async { Some(self.preparing.as_mut()?.await) }, if preparing => {
                    self.preparing = None;
                    self.in_flight.extend(sent);
                }
                append = async { self.input.as_mut()?.next().await }, if open => match append {
                    Some(append) => self.offer(append),
                    None => self.end_input(),
                },
                () = &mut self.timer, if wake_at.is_some() => self.on_timer(due_at),
                else => return None,
            }
        }
    }

    fn note_outcome(&self, outcome: Outcome<AppendResult<Types>>) -> Outcome<AppendResult<Types>> {
        let ReplicaClient { slot, target, .. } = self.client;
        match outcome {
            Ok(Ok(last)) => slot.quickest_follower.on_acknowledged(*target, last),
            _ => slot.quickest_follower.on_failed(*target),
        }
        outcome
    }

    fn on_timer(&mut self, due_at: Option<Instant>) {
        let now = Instant::now();
        if due_at.is_some_and(|due_at| due_at <= now) {
            self.held.learn_from_wait(self.client.slot.quickest_follower.acknowledged(), now);
            self.send_held(now);
        }
        if self.review_at <= now && (self.preparing.is_some() || !self.in_flight.is_empty()) {
            self.review();
        }
    }

    fn end_input(&mut self) {
        self.input = None;
        if self.held.has_entries() {
            self.send_held(Instant::now());
        }
    }

    /// A follower that is out of disk gets one append at a time.
    fn has_room(&self) -> bool {
        let ReplicaClient { slot, target, .. } = self.client;
        self.in_flight.is_empty() || (self.in_flight.len() < WINDOW && !is_out_of_disk(&slot.context, target.node))
    }

    fn offer(&mut self, append: Append) {
        let slot = &self.client.slot;
        let now = Instant::now();
        let has_entries = !append.entries.is_empty() || self.held.has_entries();
        // Every node routes by its own copy of the root group, so they must all hear of its commits at once.
        let can_wait = !self.first && slot.group != GroupId::ROOT && (!has_entries || self.may_lag());
        let bytes = if can_wait { self.size_of(&append) } else { 0 };
        self.held.push(append, bytes, now);
        if can_wait && self.held.due_at() > Some(now) {
            self.keep_loaded.get_or_insert_with(|| slot.keep_loaded.token());
        } else {
            self.send_held(now);
        }
    }

    /// Whether the leader and the other follower can commit without this one.
    fn may_lag(&self) -> bool {
        let ReplicaClient { slot, target, .. } = self.client;
        slot.quickest_follower.is_other_than(*target) && slot.has_three_members()
    }

    fn size_of(&self, append: &Append) -> usize {
        let (Some(first), Some(last)) = (append.entries.first(), append.entries.last()) else { return 0 };
        let indexes = first.log_id.index..last.log_id.index + 1;
        let slot = &self.client.slot;
        slot.context.log.inspect(slot.group, |stored| measure(stored, indexes).0).unwrap_or_default()
    }

    fn send_held(&mut self, now: Instant) {
        self.keep_loaded = None;
        if let Some(append) = self.held.take(self.client.slot.group != GroupId::ROOT, now) {
            self.send(append);
        }
    }

    fn send(&mut self, mut append: Append) {
        self.first = false;
        // openraft's entries are blank here, and only tell which entries to read from the log.
        let listed = std::mem::take(&mut append.entries);
        let (Some(first), Some(last)) = (listed.first(), listed.last()) else {
            let answer = self.client.call(request::Kind::Append(append.write()));
            return self.in_flight.push_back(Sent { answer, has_bodies: false });
        };
        self.latest = Some((append.vote, first.log_id.index));
        let sending = send_entries(self.client, append, first.log_id.index, last.log_id);
        self.preparing = Some(sending.map(Option::unwrap_or_default).boxed());
    }

    /// Ends the pipeline if the replica has stopped or lost its vote, or if the entries are to be purged.
    ///
    /// openraft waits for a pipeline to end before it purges entries that the pipeline may send, and holds the
    /// replica's storage until then. A slow link must hold up neither.
    fn review(&mut self) {
        self.review_at = Instant::now() + REVIEW_PERIOD;
        let slot = &self.client.slot;
        let replica = slot.replica();
        let has_lost_vote = self.latest.is_some_and(|(vote, _)| slot.status.borrow().vote > Some(vote));
        let Some(replica) = replica.filter(|_| !has_lost_vote) else {
            self.in_flight.clear();
            return self.fail();
        };
        let keeps_from = replica.keeps_from.load(Ordering::Relaxed);
        if self.latest.take_if(|(_, first_index)| *first_index < keeps_from).is_some() {
            self.fail();
        }
    }

    /// Sends nothing more, and reports a failure after the replies to what is in flight.
    fn fail(&mut self) {
        self.input = None;
        self.preparing = None;
        self.held = HeldAppend::default();
        self.keep_loaded = None;
        self.in_flight.push_back(Sent::default());
    }
}

/// Reads the entries and sends them. Returns `None` if the link is down, the follower has no room, or the log no longer
/// has those entries.
async fn send_entries(client: &ReplicaClient, mut append: Append, first_index: u64, last: LogId) -> Option<Sent> {
    let slot = &client.slot;
    let indexes = first_index..last.index + 1;
    let link = slot.context.peers.link(client.target.node)?;
    let (bytes, bytes_with_bodies) = slot.context.log.inspect(slot.group, |stored| measure(stored, indexes.clone()))?;
    let has_bodies = bytes_with_bodies > 0;
    let room = SpaceCheck { bytes: bytes_with_bodies, are_committed: Some(last) <= append.leader_commit };
    if has_bodies && !has_room_for_bodies(client, &link, room).await {
        return None;
    }
    let permit = link.acquire(slot.group, bytes).await?;
    // The future of a read is large, and thousands of sends may be waiting, so it is boxed.
    append.entries = Box::pin(Store::new(slot).read(indexes, BlockPart::Whole, usize::MAX)).await.ok()?;
    // The log may have been purged or truncated meanwhile. If it has the last entry, those before it are the same too.
    if append.entries.first()?.log_id.index != first_index || append.entries.last()?.log_id != last {
        return None;
    }
    let answer = link.call_with_permit(client.request(request::Kind::Append(append.write())), permit);
    Some(Sent { answer: Some(answer), has_bodies })
}

/// The size of all the entries in `indexes`, and the size of those that have bodies.
fn measure(stored: &GroupIndex, indexes: Range<u64>) -> (usize, u64) {
    let mut bytes = 0;
    let mut bytes_with_bodies = 0;
    for (entry, location) in stored.entries_in(indexes) {
        bytes += ENTRY_ID_BYTES + location.len as usize;
        if matches!(&entry.content, Content::Block { ids, .. } if !ids.is_empty()) {
            bytes_with_bodies += u64::from(location.len);
        }
    }
    (bytes, bytes_with_bodies)
}

/// Asks the follower whether it has room, if there is cause to doubt that. A node of protocol version 1 cannot be
/// asked.
async fn has_room_for_bodies(client: &ReplicaClient, link: &Link, room: SpaceCheck) -> bool {
    let is_in_doubt =
        client.was_refused.load(Ordering::Relaxed) || is_out_of_disk(&client.slot.context, client.target.node);
    if !is_in_doubt || !link.supports_version_2() {
        return true;
    }
    link.call(client.request(request::Kind::SpaceCheck(room))).await.is_some()
}
