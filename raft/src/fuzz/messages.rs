//! Fuzzes the messages between replicas. A message that a node writes must be read back unchanged. Any other must be
//! refused, or else survive being sent on, stored and read back.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::raft::{AppendEntriesRequest, AppendResult, TransferLeaderRequest, VoteRequest, VoteResponse};
use prost::Message;
use warren_proto::peer::{self as wire, Reply, Request, reply, request};

use super::Choices;
use crate::group::snapshot::read_checkpoint;
use crate::group::types::{self, Entry, LogId, SnapshotMeta, Types, Vote};
use crate::group::wire::Wire;
use crate::log::record::{self, Change, Checkpoint, EntryId, InitialState, Members};
use crate::log::{Log, Sizes};
use crate::view::Membership;
use crate::{Block, GroupId, ReplicaId, SimulatedDisk};

/// Checks one message, whole and damaged.
pub fn check_message(choices: &mut impl Choices) {
    match choices.below(8) {
        0..3 => any_request(choices).map(|kind| {
            let request = Request { kind: Some(kind), ..Request::default() };
            check(choices, &request, |request| Some(Request { kind: Some(reread_request(request.kind?)?), ..request }));
        }),
        3 => any_reply(choices).map(|kind| {
            let reread = |reply: Reply| Some(Reply { kind: Some(reread_reply(reply.kind?)?), ..reply });
            check(choices, &Reply { id: 1, kind: Some(kind), watermark: None }, reread);
        }),
        4 => choices
            .value()
            .map(|membership| check(choices, &hello(&membership), |theirs| Some(hello(&merged(&theirs))))),
        5 => Block::parse(forged_block(choices)).map(|block| assert_can_be_repacked(&block)),
        _ => choices.value().map(|checkpoint| receive(choices, checkpoint)),
    };
}

fn check<M: Message + Default + Clone + PartialEq + Debug>(
    choices: &mut impl Choices,
    sent: &M,
    reread: fn(M) -> Option<M>,
) {
    let mut bytes = sent.encode_to_vec();
    assert_eq!(M::decode(&bytes[..]).ok().and_then(reread).as_ref(), Some(sent));
    choices.damage(&mut bytes);
    if let Some(understood) = M::decode(&bytes[..]).ok().and_then(reread) {
        assert_eq!(reread(understood.clone()), Some(understood));
    }
}

fn reread<T: Wire>(form: T::Form) -> Option<T::Form> {
    T::read(form).map(T::write)
}

fn reread_request(kind: request::Kind) -> Option<request::Kind> {
    use request::Kind::{Append, PreVote, Transfer, Vote};
    Some(match kind {
        Append(append) => {
            let append = AppendEntriesRequest::<Types>::read(append)?;
            let stored = append.entries.iter().map(|entry| types::to_record(entry.clone()));
            assert_can_be_stored(stored.map(|(entry, data)| (Change::Append(entry), data)));
            Append(append.write())
        }
        Vote(vote_request) => Vote(reread::<VoteRequest<Types>>(vote_request)?),
        PreVote(vote_request) => PreVote(reread::<VoteRequest<Types>>(vote_request)?),
        Transfer(transfer) => Transfer(reread::<TransferLeaderRequest<Types>>(transfer)?),
        plain => plain,
    })
}

fn reread_reply(kind: reply::Kind) -> Option<reply::Kind> {
    reread::<AppendResult<Types>>(kind.clone()).or_else(|| reread::<VoteResponse<Types>>(kind))
}

/// Checks that records which a node accepts do not keep it from starting again.
fn assert_can_be_stored(changes: impl IntoIterator<Item = (Change, Bytes)>) {
    let fs = Arc::new(SimulatedDisk::default());
    let sizes = Sizes { segment_bytes: 8 << 10, ..Sizes::default() };
    let log = Log::create(fs.clone(), sizes).expect("the simulated disk works");
    log.add(GroupId::ROOT, Change::Create(InitialState::Empty(ReplicaId::default())), Bytes::new());
    for (change, data) in changes {
        log.add(GroupId::ROOT, change, data);
    }
    log.write_all().and_then(|()| log.write_all()).expect("the simulated disk works");
    Log::open(fs, sizes).expect("the log opens again");
}

fn any_request(choices: &mut impl Choices) -> Option<request::Kind> {
    let vote = any_vote(choices)?;
    let last = any_id(choices);
    Some(match choices.below(4) {
        0 => request::Kind::Vote(wire::VoteRequest { vote: Some(vote), last, transfer_from: any_vote(choices) }),
        1 => request::Kind::Transfer(wire::Transfer { from: Some(vote), to: vote.leader, last }),
        _ => {
            let entries = (0..choices.below(4)).filter_map(|_| any_entry(choices)).collect();
            request::Kind::Append(wire::Append {
                vote: Some(vote),
                previous: last,
                committed: any_id(choices),
                entries,
            })
        }
    })
}

fn any_reply(choices: &mut impl Choices) -> Option<reply::Kind> {
    Some(match (choices.below(4), any_id(choices)) {
        (0, last) => reply::Kind::Appended(wire::Appended { last }),
        (1, last) => {
            reply::Kind::VoteReply(wire::VoteReply { vote: any_vote(choices), granted: choices.value()?, last })
        }
        (2, missing @ Some(_)) => {
            reply::Kind::Conflict(wire::Conflict { missing, hint: Vec::from_iter(any_id(choices)) })
        }
        _ => reply::Kind::HigherVote(any_vote(choices)?),
    })
}

fn any_vote(choices: &mut impl Choices) -> Option<wire::Vote> {
    choices.value::<record::Vote>().map(|vote| Vote::from(vote).write())
}

fn any_id(choices: &mut impl Choices) -> Option<wire::EntryId> {
    let (term, leader, index) = choices.value::<(_, _, u32)>().filter(|_| choices.below(4) > 0)?;
    Some(LogId::from(EntryId { term, leader, index: index.into() }).write())
}

fn any_entry(choices: &mut impl Choices) -> Option<wire::Entry> {
    let payload = match choices.below(4) {
        0 => EntryPayload::Blank,
        1 => EntryPayload::Membership(choices.value::<Members>()?.into()),
        2 => EntryPayload::Normal(any_block(choices)),
        _ => EntryPayload::Normal(Block::parse(forged_block(choices))?),
    };
    Some(Entry { log_id: Wire::read(any_id(choices)?)?, payload }.write())
}

fn any_block(choices: &mut impl Choices) -> Block {
    let (first, command, bodies): (u32, Vec<u8>, Vec<Vec<u8>>) = choices.value().unwrap_or_default();
    Block::entry(first.into(), &command, bodies.into_iter().map(Into::into).collect())
}

/// A block whose head is damaged, and passes its checksum all the same.
fn forged_block(choices: &mut impl Choices) -> Bytes {
    let block = any_block(choices);
    let bytes = block.bytes();
    let head_len = block.head_len();
    let mut head = bytes[..head_len - size_of::<u32>()].to_vec();
    choices.damage(&mut head);
    [&head[..], &crc32fast::hash(&head).to_le_bytes(), &bytes[head_len..]].concat().into()
}

/// Checks that a compaction could pack the block again.
fn assert_can_be_repacked(block: &Block) {
    let ids = block.ids();
    let bodies = block.bodies(|_| true).collect::<Vec<_>>();
    assert!(bodies.is_sorted_by(|a, b| a.id < b.id) && bodies.iter().all(|body| ids.contains(&body.id)));
    assert_eq!(Block::pack(ids.start, block.command(), &bodies).bytes(), block.bytes());
    assert_can_be_stored([(Change::Stage { index: 0, ids }, block.bytes())]);
}

fn receive(choices: &mut impl Choices, checkpoint: Checkpoint) {
    let state = Bytes::from_static(b"state");
    let sent = Checkpoint { state_crc: crc32fast::hash(&state), ..checkpoint };
    let mut description = postcard::to_stdvec(&sent).expect("it encodes");
    if choices.below(2) > 0 {
        choices.damage(&mut description);
    }
    let Some((checkpoint, state)) = read_checkpoint(&[&description, &state[..]].concat().into()) else { return };
    assert_eq!(SnapshotMeta::from(&checkpoint).last_log_id, Some(checkpoint.last.into()));
    let batches = || checkpoint.live.batches(0, 1).take(16).flatten();
    assert!(batches().is_sorted_by(|a, b| a < b) && batches().all(|id| checkpoint.live.any_in(&(id..id + 1))));
    assert!(checkpoint.live.bytes_in(&(0..u64::MAX)) >= batches().count() as u64);
    assert_can_be_stored([(Change::Install(Arc::new(checkpoint)), state)]);
}

fn hello(membership: &Membership) -> wire::Hello {
    let mut hello = wire::Hello::default();
    membership.write(&mut hello);
    hello
}

/// Merges a membership with itself, which must change nothing.
fn merged(hello: &wire::Hello) -> Membership {
    let mut ours = Membership::read(hello);
    ours.merge(&Membership::read(hello));
    ours
}
