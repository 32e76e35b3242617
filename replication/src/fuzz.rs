//! What a fuzzer needs of this crate: the types that it decodes from its disk and from other nodes.

use warren_machine::catalog::Command;
use warren_machine::queue::{LeaderOp, Op, Outcome, Queue};
use warren_machine::session::Entry;
pub use warren_raft::fuzz::{Format, FormatCheck};

use crate::admin::{leader_reports, queue_status};
pub use crate::codec::{Unreadable, Unwritable, decode, encode};
use crate::protocol::{ToLeader, ToSession};
use crate::queue::browse;
use crate::replicas::Summary;
use crate::rpc::{self, Rpc};
use crate::{catalog, replies};

/// Each kind of peer message, entry and checkpoint.
pub fn formats<T: FormatCheck>() -> Vec<Format<T>> {
    vec![
        ("message to a queue", T::format::<ToLeader<Op>>),
        ("message from a queue", T::format::<ToSession<Outcome>>),
        ("queue entry", T::format::<Entry<Op, LeaderOp>>),
        ("queue checkpoint", T::format::<Queue>),
        ("queue summary", T::format::<Summary>),
        ("message to the catalog", T::format::<ToLeader<Command>>),
        ("message from the catalog", T::format::<ToSession<catalog::Applied>>),
        ("catalog entry", T::format::<Entry<Command, catalog::LeaderOp>>),
        ("catalog item", T::format::<catalog::Item>),
        ("catalog checkpoint", T::format::<Vec<catalog::Item>>),
        ("direct reply", T::format::<replies::ReplyMessage>),
        ("rpc", T::format::<rpc::RpcMessage>),
        rpc_format::<T, replies::IsOpen>(),
        rpc_format::<T, browse::Browse>(),
        rpc_format::<T, queue_status::GetReplicaReport>(),
        rpc_format::<T, leader_reports::GetLeaderReports>(),
    ]
}

/// An RPC's request and then its answer, under the RPC's topic.
pub fn rpc_format<T: FormatCheck, Q: Rpc>() -> Format<T> {
    (Q::TOPIC, |check| {
        check.format::<Q>();
        check.format::<Q::Answer>();
    })
}
