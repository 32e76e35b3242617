//! The appends from one leader to one follower: several in flight, with their replies in order.
//!
//! openraft says which entries to send. They are read only once the link has room for them, so a follower that lags
//! in thousands of groups costs no more memory than one that lags in a few.
//!
//! No time limit applies here. An append is answered or its link breaks, so none is sent again while it is on its way.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::raft::{AppendEntriesRequest, AppendResult};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::task_tracker::TaskTrackerToken;
use warren_proto::peer::{SpaceCheck, request};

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
/// An append that only moves the commit index waits this long for an append with entries to carry that index. That
/// halves the messages of a busy group, and only the leader needs to apply at once.
const COMMIT_HOLD: Duration = Duration::from_millis(500);
/// How often a waiting pipeline checks whether it should end.
const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// About what an entry's id takes in an append.
const ENTRY_ID_BYTES: usize = 48;

type Append = AppendEntriesRequest<Types>;

pub(super) struct Pipeline<'a, S> {
    client: &'a ReplicaClient,
    input: Option<S>,
    /// An append that waits for room on the link, or for its entries to be read.
    preparing: Option<BoxFuture<'a, Sent>>,
    in_flight: VecDeque<Sent>,
    /// An append that only moves the commit index, and when it is sent at the latest. The token keeps the replica
    /// loaded.
    held: Option<(Append, Instant, TaskTrackerToken)>,
    /// The vote and the first index of the latest append with entries.
    latest: Option<(Vote, u64)>,
    /// No append has been sent yet. The first may be a heartbeat or a probe, and is never held.
    first: bool,
    review_at: Instant,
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
            held: None,
            latest: None,
            first: true,
            review_at,
        }
    }

    pub(super) async fn next(&mut self) -> Option<Outcome<AppendResult<Types>>> {
        loop {
            let waiting = !self.in_flight.is_empty();
            let preparing = self.preparing.is_some();
            let open = self.input.is_some() && !preparing && self.has_room();
            let release_at = self.held.as_ref().map(|&(_, until, _)| until);
            let review_at = self.review_at;
            tokio::select! {
                biased;
                reply = async { self.in_flight.front_mut()?.answer.as_mut()?.await }, if waiting => {
                    if self.in_flight.pop_front()?.has_bodies {
                        self.client.was_refused.store(reply.is_none(), Ordering::Relaxed);
                    }
                    return Some(read(reply));
                }
                sent = async { Some(self.preparing.as_mut()?.await) }, if preparing => {
                    self.preparing = None;
                    self.in_flight.extend(sent);
                }
                append = async { self.input.as_mut()?.next().await }, if open => match append {
                    Some(append) => self.offer(append),
                    None => self.input = None,
                },
                () = async { sleep_until(release_at.unwrap_or_else(Instant::now)).await }, if release_at.is_some() => {
                    if let Some((append, ..)) = self.held.take() {
                        self.send(append);
                    }
                }
                () = async { sleep_until(review_at).await }, if waiting || preparing => self.review(),
                else => return None,
            }
        }
    }

    /// A follower that is out of disk gets one append at a time.
    fn has_room(&self) -> bool {
        let ReplicaClient { slot, target, .. } = self.client;
        self.in_flight.is_empty() || (self.in_flight.len() < WINDOW && !is_out_of_disk(&slot.context, target.node))
    }

    fn offer(&mut self, append: Append) {
        // Every node routes by its own copy of the root group, so they must all hear of its commits at once.
        let can_wait = append.entries.is_empty() && !self.first && self.client.slot.group != GroupId::ROOT;
        let held_until = self.held.take().map(|(_, until, _)| until);
        if can_wait {
            let until = held_until.unwrap_or_else(|| Instant::now() + COMMIT_HOLD);
            self.held = Some((append, until, self.client.slot.keep_loaded.token()));
        } else {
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
        self.held = None;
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
