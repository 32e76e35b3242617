//! Brings a replica up to a checkpoint, when the entries that it lacks have been purged.
//!
//! The leader sends an offer, then the live bodies that the replica lacks, a block at a time, and then the checkpoint.
//! The receiver stages the bodies in its log, where they outlast a broken transfer or a restart. One record then
//! installs the checkpoint and adopts the staged bodies.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use tokio::sync::mpsc;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use warren_proto::peer::snapshot_part::Kind as PartKind;
use warren_proto::peer::snapshot_reply::Kind as Reply;
use warren_proto::peer::{Offer, SnapshotPart, SnapshotReply, Want};

use super::divergence::Ancestry;
use super::state_machine::SnapshotHandle;
use super::types::{LogId, Snapshot, Vote};
use super::wire::Wire;
use super::{BodyReader, GroupContext, Replica, ReplicaSlot};
use crate::admission::links::Window;
use crate::log::record::{Change, Checkpoint};
use crate::log::{Pinned, Reader};
use crate::peer::Link;
use crate::{Block, GroupId, NodeId, ReplicaId};

const PART_BYTES: usize = 512 << 10;
/// How many parts may wait for the connection. The window bounds those that are on it.
const PARTS_QUEUED_MAX: usize = 2;
/// The rate of one transfer. It leaves most of the disk and the network to clients.
const BYTES_PER_S: u32 = 48 << 20;
/// A transfer may take any time, but fails if it makes no progress for this long.
const PROGRESS_LIMIT: Duration = Duration::from_secs(30);

/// Why a snapshot was not installed. openraft tries again after a pause.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SnapshotError {
    #[error("the link is down")]
    LinkDown,
    #[error("the call failed: {0}")]
    Call(#[from] tonic::Status),
    #[error("the other node ended the transfer, and logs the reason")]
    EndedByPeer,
    #[error("the transfer made no progress within its time limit")]
    Stalled(#[from] Elapsed),
    #[error("the other node sent {0}")]
    Malformed(&'static str),
    #[error("the group has no checkpoint")]
    NoCheckpoint,
    #[error("the checkpoint names bodies that the group has freed since, so a new checkpoint is taken")]
    CheckpointOutdated,
    #[error("the checkpoint is incomplete or invalid")]
    IncompleteCheckpoint,
    #[error("the receiver's disk has no room for the bodies")]
    NoRoom,
    #[error("the replica is not running, or is a different incarnation")]
    ReplicaStopped,
    #[error("the replica is receiving another snapshot")]
    Busy,
    #[error("the replica's log conflicts with the leader's, so the replica will be rebuilt")]
    Diverged,
    #[error(transparent)]
    Storage(#[from] io::Error),
}

impl SnapshotError {
    /// Most failures are part of a failover or a full disk, which are reported once for the whole node.
    pub(crate) fn log(&self, attempt: fmt::Arguments<'_>) {
        if matches!(self, Self::Stalled(_) | Self::Malformed(_)) {
            tracing::warn!("cannot {attempt}: {self}");
        } else {
            tracing::debug!("cannot {attempt}: {self}");
        }
    }
}

type Outcome<T> = Result<T, SnapshotError>;

/// Sends the group's current checkpoint to `target`, and returns that replica's vote.
pub(crate) async fn send(slot: &Arc<ReplicaSlot>, target: ReplicaId, vote: Vote) -> Outcome<Vote> {
    let context = &slot.context;
    context.peers.view().wait_for(|view| view.is_up(target.node)).await.or(Err(SnapshotError::LinkDown))?;
    let _permit = context.snapshot_permits.acquire().await.expect("the semaphore is never closed");
    let link = context.peers.link(target.node).ok_or(SnapshotError::LinkDown)?;
    let pinned = context.log.pin(slot.group).ok_or(SnapshotError::NoCheckpoint)?;
    tokio::select! {
        theirs = send_pinned(slot, target, vote, &link, &pinned) => theirs,
        () = link.closed() => Err(SnapshotError::LinkDown),
    }
}

async fn send_pinned(
    slot: &Arc<ReplicaSlot>,
    target: ReplicaId,
    vote: Vote,
    link: &Link,
    pinned: &Pinned,
) -> Outcome<Vote> {
    let log = &slot.context.log;
    let group = slot.group;
    let checkpoint = &*pinned.checkpoint;
    let leaderships = log.inspect(group, |stored| stored.leaderships_before(u64::MAX));
    let leaderships = leaderships.ok_or(SnapshotError::ReplicaStopped)?;
    let offer = Offer {
        group: group.0,
        incarnation: target.incarnation,
        vote: Some(vote.write()),
        index: checkpoint.last.index,
        leaderships: leaderships.into_iter().map(|first| LogId::from(first).write()).collect(),
    };
    let (parts, outgoing) = mpsc::channel(PARTS_QUEUED_MAX);
    parts.try_send(SnapshotPart { kind: Some(PartKind::Offer(offer)) }).expect("a new channel has room");
    let replies = timeout(PROGRESS_LIMIT, link.snapshot(ReceiverStream::new(outgoing))).await??;
    let mut sender = Sender::new(parts, replies, link.supports_version_2());
    let Want { bodies_from, room } = match sender.next_reply().await? {
        Reply::Want(want) => want,
        Reply::Done(higher) => return read_vote(Some(higher)),
        Reply::Received(_) => return Err(SnapshotError::Malformed("a receipt before any part")),
    };
    if checkpoint.live.bytes_in(&(bodies_from..u64::MAX)) > room {
        return Err(SnapshotError::NoRoom);
    }

    let _in_transit = link.replicating(group);
    let progress = ProgressReport { slot, target: target.node, total_bytes: checkpoint.live.bytes_in(&(0..u64::MAX)) };
    let mut reader = BodyReader::new(Reader::new(log.clone(), group), Some(slot));
    for ids in checkpoint.live.batches(bodies_from, PART_BYTES as u64) {
        progress.set(checkpoint.live.bytes_in(&(0..ids[0])));
        let Some(block) = reader.repack(&ids).await.map_err(|error| slot.fail(error))? else {
            // A repair leaves out the bodies that the group has freed since this checkpoint.
            let replica = slot.replica().ok_or(SnapshotError::ReplicaStopped)?;
            replica.raft.trigger().snapshot().await.or(Err(SnapshotError::ReplicaStopped))?;
            return Err(SnapshotError::CheckpointOutdated);
        };
        sender.send_block(block.bytes()).await?;
    }
    let state = pinned.state().await.map_err(|error| slot.fail(error))?;
    let description = postcard::to_stdvec(checkpoint).map_err(io::Error::other)?;
    sender.send_checkpoint(description.into()).await?;
    sender.send_checkpoint(state).await?;
    sender.finish().await
}

fn read_vote(vote: Option<warren_proto::peer::Vote>) -> Outcome<Vote> {
    vote.and_then(Vote::read).ok_or(SnapshotError::Malformed("an invalid vote"))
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
    /// `None` once all parts have been sent.
    parts: Option<mpsc::Sender<SnapshotPart>>,
    replies: Streaming<SnapshotReply>,
    /// Whether the receiver takes a block in fragments.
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

    async fn send_block(&mut self, mut block: Bytes) -> Outcome<()> {
        loop {
            let room = self.room().await?;
            if block.len() <= room || !self.can_split {
                return self.send(PartKind::Block(block)).await;
            }
            self.send(PartKind::BlockFragment(block.split_to(room))).await?;
        }
    }

    async fn send_checkpoint(&mut self, mut rest: Bytes) -> Outcome<()> {
        while !rest.is_empty() {
            let room = self.room().await?;
            self.send(PartKind::Checkpoint(rest.split_to(room.min(rest.len())))).await?;
        }
        Ok(())
    }

    /// Waits until another part may go, and tells how large it should be at most.
    async fn room(&mut self) -> Outcome<usize> {
        loop {
            if let Some(bytes) = self.window.room(Instant::now()) {
                return Ok(bytes.min(PART_BYTES));
            }
            self.next_reply().await?;
            self.window.received(Instant::now());
        }
    }

    async fn send(&mut self, part: PartKind) -> Outcome<()> {
        if self.next_at > Instant::now() {
            sleep_until(self.next_at).await;
        }
        let bytes = part.encoded_len();
        let now = Instant::now();
        self.next_at = now + Duration::from_secs(bytes as u64) / BYTES_PER_S;
        self.part_bytes_max = self.part_bytes_max.max(bytes);
        self.window.sent_with_receipt(bytes, now);
        let limit = self.progress_limit();
        let parts = self.parts.as_ref().expect("only `finish` closes the stream");
        timeout(limit, parts.send(SnapshotPart { kind: Some(part) })).await?.or(Err(SnapshotError::EndedByPeer))
    }

    async fn finish(mut self) -> Outcome<Vote> {
        self.parts = None;
        loop {
            if let Reply::Done(vote) = self.next_reply().await? {
                return read_vote(Some(vote));
            }
        }
    }

    async fn next_reply(&mut self) -> Outcome<Reply> {
        let reply = timeout(self.progress_limit(), self.replies.message()).await??.ok_or(SnapshotError::EndedByPeer)?;
        reply.kind.ok_or(SnapshotError::Malformed("a reply of an unknown kind"))
    }

    /// A block that could not be split shows no progress until all of it has arrived.
    fn progress_limit(&self) -> Duration {
        PROGRESS_LIMIT.saturating_mul(u32::try_from(self.part_bytes_max / PART_BYTES).unwrap_or(u32::MAX).max(1))
    }
}

/// Receives one snapshot and installs it. A failure ends the stream of replies, which tells the sender.
pub(crate) async fn receive(
    context: Arc<GroupContext>,
    parts: Streaming<SnapshotPart>,
    replies: mpsc::Sender<SnapshotReply>,
) {
    let mut receiver = Receiver { parts, replies };
    let offer = match receiver.offer().await {
        Ok(offer) => offer,
        Err(error) => return error.log(format_args!("receive a snapshot")),
    };
    let group = offer.group;
    if let Err(error) = receiver.install(&context, offer).await {
        error.log(format_args!("receive a snapshot of group {group}"));
    }
}

struct Receiver {
    parts: Streaming<SnapshotPart>,
    replies: mpsc::Sender<SnapshotReply>,
}

impl Receiver {
    /// Returns `None` at the end of the stream.
    async fn next_part(&mut self) -> Outcome<Option<PartKind>> {
        let part = timeout(PROGRESS_LIMIT, self.parts.message()).await??;
        Ok(part.and_then(|part| part.kind))
    }

    async fn reply(&mut self, kind: Reply) -> Outcome<()> {
        self.replies.send(SnapshotReply { kind: Some(kind) }).await.or(Err(SnapshotError::EndedByPeer))
    }

    async fn offer(&mut self) -> Outcome<Offer> {
        match self.next_part().await? {
            Some(PartKind::Offer(offer)) => Ok(offer),
            Some(_) => Err(SnapshotError::Malformed("a part before its offer")),
            None => Err(SnapshotError::EndedByPeer),
        }
    }

    async fn install(&mut self, context: &GroupContext, offer: Offer) -> Outcome<()> {
        let group = GroupId(offer.group);
        let index = offer.index;
        let vote = read_vote(offer.vote)?;
        context.load(group).await;
        let replica = context.replica(group).filter(|replica| replica.id.incarnation == offer.incarnation);
        let replica = replica.ok_or(SnapshotError::ReplicaStopped)?;
        let own_vote = context.log.inspect(group, |stored| stored.vote).ok_or(SnapshotError::ReplicaStopped)?;
        if let Some(higher) = own_vote.map(Vote::from).filter(|own| *own > vote) {
            return self.reply(Reply::Done(higher.write())).await;
        }
        let _receiving = replica.snapshot_lock.try_lock().or(Err(SnapshotError::Busy))?;
        if !replica.is_open() || context.restores.is_halted() {
            return Err(SnapshotError::ReplicaStopped);
        }
        let shares_bodies =
            match replica.compare_with_leader(vote, offer.leaderships.into_iter().filter_map(LogId::read)) {
                Ancestry::Shared => true,
                // After a restore, a body here may have the same id as a different body on the leader.
                Ancestry::Unknown => !context.restores.has_seen_a_restore(),
                Ancestry::Diverged => return Err(SnapshotError::Diverged),
            };
        let staged =
            context.log.inspect(group, |stored| stored.staged_up_to(index)).ok_or(SnapshotError::ReplicaStopped)?;
        // Staged blocks will displace whole blocks of this replica's own. So once some are staged, the rest must follow
        // without a gap, whatever the replica has applied.
        let bodies_from = if staged > 0 || !shares_bodies { staged } else { replica.slot.applier.next_body() };
        self.reply(Reply::Want(Want { bodies_from, room: replica.room_for_bodies() })).await?;

        let encoded = self.stage_bodies(&replica, index).await?;
        // A sender that gives up ends its stream too. The checkpoint comes last, so it is then incomplete.
        let (checkpoint, state) = read_checkpoint(&encoded).ok_or(SnapshotError::IncompleteCheckpoint)?;
        if replica.outranks(checkpoint.last.into()) {
            replica.slot.mark_for_rebuild(false);
            return Err(SnapshotError::Diverged);
        }
        let meta = (&checkpoint).into();
        let snapshot = Snapshot { meta, snapshot: SnapshotHandle::Received(Arc::new(checkpoint), state) };
        let installed = replica.raft.install_full_snapshot(vote, snapshot).await;
        let response = replica.stop_if_fatal(installed).ok_or(SnapshotError::ReplicaStopped)?;
        self.reply(Reply::Done(response.vote.write())).await
    }

    /// Adds each block of bodies to the log until the stream ends, and returns the encoded checkpoint that followed
    /// them.
    async fn stage_bodies(&mut self, replica: &Replica, index: u64) -> Outcome<Bytes> {
        let log = &replica.slot.context.log;
        let mut fragments = BytesMut::new();
        let mut encoded = BytesMut::new();
        while let Some(part) = self.next_part().await? {
            if !replica.is_open() {
                return Err(SnapshotError::ReplicaStopped);
            }
            match part {
                PartKind::BlockFragment(fragment) => fragments.extend_from_slice(&fragment),
                PartKind::Block(mut bytes) => {
                    if !fragments.is_empty() {
                        fragments.extend_from_slice(&bytes);
                        bytes = std::mem::take(&mut fragments).freeze();
                    }
                    let ids = Block::parse(bytes.clone()).ok_or(SnapshotError::Malformed("an invalid block"))?.ids();
                    log.wait_for_capacity().await;
                    // Other transfers may have taken the room since this one began.
                    if !replica.takes_bodies(bytes.len() as u64, true) {
                        return Err(SnapshotError::NoRoom);
                    }
                    log.add(replica.slot.group, Change::Stage { index, ids }, bytes);
                }
                PartKind::Checkpoint(fragment) => encoded.extend_from_slice(&fragment),
                PartKind::Offer(_) => return Err(SnapshotError::Malformed("a second offer")),
            }
            self.reply(Reply::Received(true)).await?;
        }
        Ok(encoded.freeze())
    }
}

/// Decodes a checkpoint's description and its state. Returns `None` if they are incomplete or invalid.
pub(crate) fn read_checkpoint(encoded: &Bytes) -> Option<(Checkpoint, Bytes)> {
    let (checkpoint, state) = postcard::take_from_bytes::<Checkpoint>(encoded).ok()?;
    let is_whole = crc32fast::hash(state) == checkpoint.state_crc && checkpoint.is_valid();
    is_whole.then(|| (checkpoint, encoded.slice_ref(state)))
}
