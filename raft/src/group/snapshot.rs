//! Bringing a replica up to a checkpoint, when the entries that it lacks have been purged.
//!
//! Only the live bodies that it lacks are sent, a block at a time. The receiver stages them in its log, where they
//! outlast a broken transfer or a restart, and takes them over with the checkpoint in one record.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use warren_proto::peer::snapshot_part::Kind as PartKind;
use warren_proto::peer::snapshot_reply::Kind as Reply;
use warren_proto::peer::{Offer, SnapshotPart, SnapshotReply, Want};

use super::GroupContext;
use super::divergence::Ancestry;
use super::state_machine::SnapshotHandle;
use super::types::{LogId, Snapshot, Vote};
use super::wire::Wire;
use super::{BodyReader, ReplicaSlot};
use crate::admission::links::Window;
use crate::log::Reader;
use crate::log::record::{Change, Checkpoint};
use crate::{Block, GroupId, NodeId, ReplicaId};

const PART_BYTES: usize = 512 << 10;
/// Parts that wait for the connection. The window bounds those that are on it.
const PARTS_QUEUED_MAX: usize = 2;
/// For each transfer. It leaves most of the disk and the network to clients.
const BYTES_PER_S: u32 = 48 << 20;
/// A transfer of any length is fine, but not one that stands still for this long.
const PROGRESS_LIMIT: Duration = Duration::from_secs(30);

/// Returns the receiver's vote, or `None` if the transfer broke.
pub(super) async fn send(slot: &Arc<ReplicaSlot>, target: ReplicaId, vote: Vote) -> Option<Vote> {
    let (context, group) = (&slot.context, slot.group);
    context.peers.view().wait_for(|view| view.is_up(target.node)).await.ok()?;
    let _turn = context.snapshot_permits.acquire().await.ok()?;
    let (link, pinned) = (context.peers.link(target.node)?, context.log.pin(group)?);
    let checkpoint = &*pinned.checkpoint;

    let transfer = async {
        let (parts, outgoing) = mpsc::channel(PARTS_QUEUED_MAX);
        let (incarnation, index) = (target.incarnation, checkpoint.last.index);
        let leaderships = context.log.inspect(group, |stored| stored.leaderships_before(u64::MAX))?;
        let leaderships = leaderships.into_iter().map(|first| LogId::from(first).write()).collect();
        let offer = Offer { group: group.0, incarnation, vote: Some(vote.write()), index, leaderships };
        parts.try_send(SnapshotPart { kind: Some(PartKind::Offer(offer)) }).ok()?;
        let replies = timeout(PROGRESS_LIMIT, link.snapshot(ReceiverStream::new(outgoing))).await.ok()?.ok()?;
        let mut sender = Sender::new(parts, replies, link.speaks_version_2());
        let from = match sender.next_reply().await? {
            Reply::Want(Want { bodies_from, room }) if checkpoint.live.bytes_in(&(bodies_from..u64::MAX)) <= room => {
                bodies_from
            }
            Reply::Done(higher) => return Vote::read(higher),
            Reply::Want(_) | Reply::Received(_) => return None,
        };
        let _in_transit = link.replicating(group);
        let progress =
            ProgressReport { slot, target: target.node, total_bytes: checkpoint.live.bytes_in(&(0..u64::MAX)) };
        let mut reader = BodyReader::new(Reader::new(context.log.clone(), group), Some(slot));
        for ids in checkpoint.live.batches(from, PART_BYTES as u64) {
            progress.set(checkpoint.live.bytes_in(&(0..ids[0])));
            let Some(block) = reader.repack(&ids).await.map_err(|error| slot.fail(error)).ok()? else {
                // Mending leaves out what the group has let go of since this checkpoint.
                return slot.replica()?.raft.trigger().snapshot().await.ok().and(None);
            };
            sender.send_block(block.bytes()).await?;
        }
        let state = pinned.state().await.map_err(|error| slot.fail(error)).ok()?;
        let description = Bytes::from(postcard::to_stdvec(checkpoint).ok()?);
        for whole in [description, state] {
            sender.send_checkpoint(whole).await?;
        }
        sender.finish().await
    };
    tokio::select! {
        theirs = transfer => theirs,
        () = link.closed() => None,
    }
}

/// Shows how far a transfer has come, for as long as it lasts.
struct ProgressReport<'a> {
    slot: &'a ReplicaSlot,
    target: NodeId,
    total_bytes: u64,
}

impl ProgressReport<'_> {
    fn set(&self, sent_bytes: u64) {
        self.slot.transfers.lock().insert(self.target, (sent_bytes, self.total_bytes));
    }
}

impl Drop for ProgressReport<'_> {
    fn drop(&mut self) {
        self.slot.transfers.lock().remove(&self.target);
    }
}

struct Sender {
    /// `None` once all have been sent.
    parts: Option<mpsc::Sender<SnapshotPart>>,
    replies: Streaming<SnapshotReply>,
    /// Whether the receiver takes a block in pieces.
    can_split: bool,
    window: Window,
    /// The size of the largest part so far.
    part_bytes_max: usize,
    next_at: Instant,
}

impl Sender {
    fn new(parts: mpsc::Sender<SnapshotPart>, replies: Streaming<SnapshotReply>, can_split: bool) -> Self {
        let now = Instant::now();
        Self { parts: Some(parts), replies, can_split, window: Window::new(now), part_bytes_max: 0, next_at: now }
    }

    async fn send_block(&mut self, mut block: Bytes) -> Option<()> {
        loop {
            let room = self.room().await?;
            if block.len() <= room || !self.can_split {
                return self.send(PartKind::Block(block)).await;
            }
            self.send(PartKind::BlockFragment(block.split_to(room))).await?;
        }
    }

    async fn send_checkpoint(&mut self, mut rest: Bytes) -> Option<()> {
        while !rest.is_empty() {
            let room = self.room().await?;
            self.send(PartKind::Checkpoint(rest.split_to(room.min(rest.len())))).await?;
        }
        Some(())
    }

    /// Waits until another part may go, and tells how large it should be at most.
    async fn room(&mut self) -> Option<usize> {
        loop {
            if let Some(bytes) = self.window.room(Instant::now()) {
                return Some(bytes.min(PART_BYTES));
            }
            self.next_reply().await?;
            self.window.received(Instant::now());
        }
    }

    async fn send(&mut self, part: PartKind) -> Option<()> {
        if self.next_at > Instant::now() {
            sleep_until(self.next_at).await;
        }
        let (bytes, now) = (part.encoded_len(), Instant::now());
        self.next_at = now + Duration::from_secs(bytes as u64) / BYTES_PER_S;
        self.part_bytes_max = self.part_bytes_max.max(bytes);
        self.window.sent_with_receipt(bytes, now);
        let limit = self.progress_limit();
        timeout(limit, self.parts.as_ref()?.send(SnapshotPart { kind: Some(part) })).await.ok()?.ok()
    }

    async fn finish(mut self) -> Option<Vote> {
        self.parts = None;
        loop {
            if let Reply::Done(vote) = self.next_reply().await? {
                return Vote::read(vote);
            }
        }
    }

    async fn next_reply(&mut self) -> Option<Reply> {
        timeout(self.progress_limit(), self.replies.message()).await.ok()?.ok()??.kind
    }

    /// A block that could not be split shows no progress until all of it has arrived.
    fn progress_limit(&self) -> Duration {
        PROGRESS_LIMIT.saturating_mul(u32::try_from(self.part_bytes_max / PART_BYTES).unwrap_or(u32::MAX).max(1))
    }
}

pub(crate) async fn receive(
    context: Arc<GroupContext>,
    mut parts: Streaming<SnapshotPart>,
    replies: mpsc::Sender<SnapshotReply>,
) -> Option<()> {
    let reply = async |kind| replies.send(SnapshotReply { kind: Some(kind) }).await.ok();
    let mut next = async || Some(timeout(PROGRESS_LIMIT, parts.message()).await.ok()?.ok()?.and_then(|part| part.kind));
    let PartKind::Offer(offer) = next().await?? else { return None };
    let (group, index, vote) = (GroupId(offer.group), offer.index, Vote::read(offer.vote?)?);
    context.load(group).await;
    let replica = context.replica(group).filter(|replica| replica.id.incarnation == offer.incarnation)?;
    if let Some(ours) = context.log.inspect(group, |stored| stored.vote)?.map(Vote::from).filter(|ours| *ours > vote) {
        return reply(Reply::Done(ours.write())).await;
    }
    let _alone =
        replica.snapshot_lock.try_lock().ok().filter(|_| replica.is_open() && !context.restores.is_halted())?;
    let shares_bodies = match replica.compare_with_leader(vote, offer.leaderships.into_iter().filter_map(LogId::read)) {
        Ancestry::Shared => true,
        // After a restore, a body here may have the number of another that the leader has.
        Ancestry::Unknown => !context.restores.has_seen_a_restore(),
        Ancestry::Diverged => return None,
    };
    let staged = context.log.inspect(group, |stored| stored.staged_up_to(index))?;
    // Staged blocks will displace whole blocks of our own, so they must run on without a gap, whatever we have applied.
    let bodies_from = if staged > 0 || !shares_bodies { staged } else { replica.slot.applier.next_body() };
    reply(Reply::Want(Want { bodies_from, room: replica.room_for_bodies() })).await?;

    let (mut fragments, mut encoded) = (BytesMut::new(), BytesMut::new());
    while let Some(part) = next().await? {
        replica.is_open().then_some(())?;
        match part {
            PartKind::BlockFragment(fragment) => fragments.extend_from_slice(&fragment),
            PartKind::Block(mut bytes) => {
                if !fragments.is_empty() {
                    fragments.extend_from_slice(&bytes);
                    bytes = std::mem::take(&mut fragments).freeze();
                }
                let ids = Block::parse(bytes.clone())?.ids();
                context.log.wait_for_capacity().await;
                // Other transfers may have taken the room since this one began.
                replica.takes_bodies(bytes.len() as u64, true).then_some(())?;
                context.log.add(group, Change::Stage { index, ids }, bytes);
            }
            PartKind::Checkpoint(fragment) => encoded.extend_from_slice(&fragment),
            PartKind::Offer(_) => return None,
        }
        reply(Reply::Received(true)).await?;
    }
    // A sender that gives up ends its stream too. Then this fails, as the checkpoint comes last.
    let (checkpoint, state) = read_checkpoint(&encoded.freeze())?;
    if replica.outranks(checkpoint.last.into()) {
        replica.slot.mark_for_rebuild(false);
        return None;
    }
    let meta = (&checkpoint).into();
    let snapshot = Snapshot { meta, snapshot: SnapshotHandle::Received(Arc::new(checkpoint), state) };
    let response = replica.stop_if_fatal(replica.raft.install_full_snapshot(vote, snapshot).await)?;
    reply(Reply::Done(response.vote.write())).await
}

/// A checkpoint's description and its state, if they are whole.
pub(crate) fn read_checkpoint(encoded: &Bytes) -> Option<(Checkpoint, Bytes)> {
    let (checkpoint, state) = postcard::take_from_bytes::<Checkpoint>(encoded).ok()?;
    let is_whole = crc32fast::hash(state) == checkpoint.state_crc && checkpoint.is_valid();
    is_whole.then(|| (checkpoint, encoded.slice_ref(state)))
}
