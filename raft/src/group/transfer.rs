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
use warren_proto::peer::snapshot_part::Kind as Part;
use warren_proto::peer::snapshot_reply::Kind as Reply;
use warren_proto::peer::{Offer, SnapshotPart, SnapshotReply, Want};

use super::divergence::Ancestry;
use super::state_machine::Handle;
use super::types::{LogId, Snapshot, Vote};
use super::wire::Wire;
use super::{BodyReader, Seat};
use crate::log::Reader;
use crate::log::record::{Change, Checkpoint};
use crate::shared::Core;
use crate::{Block, GroupId, NodeId, ReplicaId};

const PART_BYTES: usize = 512 << 10;
const PARTS_IN_FLIGHT_MAX: usize = 8;
/// For each transfer. It leaves most of the disk and the network to clients.
const BYTES_PER_S: u32 = 48 << 20;
/// A transfer of any length is fine, but not one that stands still for this long.
const PROGRESS_LIMIT: Duration = Duration::from_secs(30);

/// Returns the receiver's vote, or `None` if the transfer broke.
pub(super) async fn send(seat: &Arc<Seat>, target: ReplicaId, vote: Vote) -> Option<Vote> {
    let (core, group) = (&seat.core, seat.group);
    core.peers.view().wait_for(|view| view.is_up(target.node)).await.ok()?;
    let _turn = core.transfers.acquire().await.ok()?;
    let (link, pinned) = (core.peers.link(target.node)?, core.log.pin(group)?);
    let checkpoint = &*pinned.checkpoint;

    let transfer = async {
        let (parts, outgoing) = mpsc::channel(PARTS_IN_FLIGHT_MAX + 1);
        let (incarnation, index) = (target.incarnation, checkpoint.last.index);
        let leaderships = core.log.inspect(group, |stored| stored.leaderships_before(u64::MAX))?;
        let leaderships = leaderships.into_iter().map(|first| LogId::from(first).write()).collect();
        let offer = Offer { group: group.0, incarnation, vote: Some(vote.write()), index, leaderships };
        parts.try_send(SnapshotPart { kind: Some(Part::Offer(offer)) }).ok()?;
        let replies = timeout(PROGRESS_LIMIT, link.snapshot(ReceiverStream::new(outgoing))).await.ok()?.ok()?;
        let mut sender = Sender { parts, replies, in_flight: 0, next_at: Instant::now() };
        let from = match hear(&mut sender.replies).await? {
            Reply::Want(Want { bodies_from, room }) if checkpoint.live.bytes_in(&(bodies_from..u64::MAX)) <= room => {
                bodies_from
            }
            Reply::Done(higher) => return Vote::read(higher),
            Reply::Want(_) | Reply::Received(_) => return None,
        };
        let gauge = Gauge { seat, target: target.node, total_bytes: checkpoint.live.bytes_in(&(0..u64::MAX)) };
        let mut reader = BodyReader::new(Reader::new(core.log.clone(), group), Some(seat));
        for ids in checkpoint.live.batches(from, PART_BYTES as u64) {
            gauge.set(checkpoint.live.bytes_in(&(0..ids[0])));
            let Some(block) = reader.repack(&ids).await.map_err(|error| seat.fail(error)).ok()? else {
                // Mending leaves out what the group has let go of since this checkpoint.
                return seat.replica()?.raft.trigger().snapshot().await.ok().and(None);
            };
            sender.send(Part::Block(block.bytes())).await?;
        }
        let state = pinned.state().await.map_err(|error| seat.fail(error)).ok()?;
        let description = Bytes::from(postcard::to_stdvec(checkpoint).ok()?);
        for whole in [description, state] {
            for piece in whole.chunks(PART_BYTES) {
                sender.send(Part::Checkpoint(whole.slice_ref(piece))).await?;
            }
        }
        sender.finish().await
    };
    tokio::select! {
        theirs = transfer => theirs,
        () = link.closed() => None,
    }
}

/// Shows how far a transfer has come, for as long as it lasts.
struct Gauge<'a> {
    seat: &'a Seat,
    target: NodeId,
    total_bytes: u64,
}

impl Gauge<'_> {
    fn set(&self, sent_bytes: u64) {
        self.seat.transfers.lock().insert(self.target, (sent_bytes, self.total_bytes));
    }
}

impl Drop for Gauge<'_> {
    fn drop(&mut self) {
        self.seat.transfers.lock().remove(&self.target);
    }
}

struct Sender {
    parts: mpsc::Sender<SnapshotPart>,
    replies: Streaming<SnapshotReply>,
    in_flight: usize,
    next_at: Instant,
}

impl Sender {
    async fn send(&mut self, part: Part) -> Option<()> {
        if self.in_flight == PARTS_IN_FLIGHT_MAX {
            hear(&mut self.replies).await?;
            self.in_flight -= 1;
        }
        if self.next_at > Instant::now() {
            sleep_until(self.next_at).await;
        }
        self.next_at = Instant::now() + Duration::from_secs(part.encoded_len() as u64) / BYTES_PER_S;
        self.in_flight += 1;
        self.parts.send(SnapshotPart { kind: Some(part) }).await.ok()
    }

    async fn finish(self) -> Option<Vote> {
        let Self { mut replies, parts, .. } = self;
        drop(parts);
        loop {
            if let Reply::Done(vote) = hear(&mut replies).await? {
                return Vote::read(vote);
            }
        }
    }
}

async fn hear(replies: &mut Streaming<SnapshotReply>) -> Option<Reply> {
    timeout(PROGRESS_LIMIT, replies.message()).await.ok()?.ok()??.kind
}

pub(crate) async fn receive(
    core: Arc<Core>,
    mut parts: Streaming<SnapshotPart>,
    replies: mpsc::Sender<SnapshotReply>,
) -> Option<()> {
    let reply = async |kind| replies.send(SnapshotReply { kind: Some(kind) }).await.ok();
    let mut next = async || Some(timeout(PROGRESS_LIMIT, parts.message()).await.ok()?.ok()?.and_then(|part| part.kind));
    let Part::Offer(offer) = next().await?? else { return None };
    let (group, index, vote) = (GroupId(offer.group), offer.index, Vote::read(offer.vote?)?);
    core.load(group).await;
    let replica = core.replica(group).filter(|replica| replica.id.incarnation == offer.incarnation)?;
    if let Some(ours) = core.log.inspect(group, |stored| stored.vote)?.map(Vote::from).filter(|ours| *ours > vote) {
        return reply(Reply::Done(ours.write())).await;
    }
    let _alone = replica.receiving.try_lock().ok().filter(|_| replica.is_open() && !core.restores.is_halted())?;
    let shares_bodies = match replica.compare_with_leader(vote, offer.leaderships.into_iter().filter_map(LogId::read)) {
        Ancestry::Shared => true,
        // After a restore, a body here may have the number of another that the leader has.
        Ancestry::Unknown => !core.restores.has_seen_a_restore(),
        Ancestry::Diverged => return None,
    };
    let staged = core.log.inspect(group, |stored| stored.staged_up_to(index))?;
    // Staged blocks will displace whole blocks of our own, so they must run on without a gap, whatever we have applied.
    let bodies_from = if staged > 0 || !shares_bodies { staged } else { replica.seat.applier.next_body() };
    reply(Reply::Want(Want { bodies_from, room: replica.room_for_bodies() })).await?;

    let mut encoded = BytesMut::new();
    while let Some(part) = next().await? {
        replica.is_open().then_some(())?;
        match part {
            Part::Block(bytes) => {
                let ids = Block::parse(bytes.clone())?.ids();
                core.log.room().await;
                // Other transfers may have taken the room since this one began.
                replica.takes_bodies(bytes.len() as u64, true).then_some(())?;
                core.log.add(group, Change::Stage { index, ids }, bytes);
            }
            Part::Checkpoint(piece) => encoded.extend_from_slice(&piece),
            Part::Offer(_) => return None,
        }
        reply(Reply::Received(true)).await?;
    }
    // A sender that gives up ends its stream too. Then this fails, as the checkpoint comes last.
    let (checkpoint, state) = read_checkpoint(&encoded.freeze())?;
    if replica.outranks(checkpoint.last.into()) {
        replica.seat.condemn(false);
        return None;
    }
    let meta = (&checkpoint).into();
    let snapshot = Snapshot { meta, snapshot: Handle::Received(Arc::new(checkpoint), state) };
    let response = replica.survive(replica.raft.install_full_snapshot(vote, snapshot).await)?;
    reply(Reply::Done(response.vote.write())).await
}

/// A checkpoint's description and its state, if they are whole.
pub(super) fn read_checkpoint(encoded: &Bytes) -> Option<(Checkpoint, Bytes)> {
    let (checkpoint, state) = postcard::take_from_bytes::<Checkpoint>(encoded).ok()?;
    let is_whole = crc32fast::hash(state) == checkpoint.state_crc && checkpoint.is_sound();
    is_whole.then(|| (checkpoint, encoded.slice_ref(state)))
}
