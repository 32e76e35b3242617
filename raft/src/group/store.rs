//! One group's share of the log, as openraft's log storage.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::types::{self, Entry, LogId, Types, Vote};
use super::{LeaderStatus, ReplicaSlot};
use crate::log::record::Change;
use crate::log::{BlockPart, GroupIndex, Log};

/// How many bytes of entries are read at a time, to send or to apply.
const READ_BYTES_MAX: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Store {
    pub(super) slot: Arc<ReplicaSlot>,
    _in_use: TaskTrackerToken,
}

impl Store {
    pub(super) fn new(slot: &Arc<ReplicaSlot>) -> Self {
        Self { slot: slot.clone(), _in_use: slot.adapters.token() }
    }

    pub(super) fn log(&self) -> &Log {
        &self.slot.context.log
    }

    pub(super) fn add(&self, change: Change, data: Bytes) {
        self.log().add(self.slot.group, change, data);
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&GroupIndex) -> T) -> io::Result<T> {
        self.log().inspect(self.slot.group, look).ok_or_else(|| io::Error::other("the group has been removed"))
    }

    pub(super) async fn read(&self, indexes: Range<u64>, part: BlockPart, bytes_max: usize) -> io::Result<Vec<Entry>> {
        let entries = self.log().entries(self.slot.group, indexes, part, bytes_max).await;
        Ok(entries.map_err(|error| self.slot.fail(error))?.into_iter().map(types::from_record).collect())
    }
}

/// None of these methods reads a body.
impl RaftLogReader<Types> for Store {
    /// Only replication calls this method. It gets blank entries with the right ids, and the
    /// [pipeline](super::pipeline) reads the real ones once the link has room for them. Waiting for room here would
    /// hold up the whole replica.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let list = |index: &GroupIndex| {
            let mut entries = Vec::new();
            let mut bytes = 0;
            for (entry, location) in index.entries_in(start..end) {
                bytes += location.len as usize;
                if bytes > READ_BYTES_MAX && !entries.is_empty() {
                    break;
                }
                entries.push(Entry { log_id: entry.id.into(), payload: EntryPayload::Blank });
            }
            entries
        };
        Ok(self.log().inspect(self.slot.group, list).unwrap_or_default())
    }

    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(&range), BlockPart::Head, usize::MAX).await
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let store = &*self;
        let batches = stream::try_unfold(half_open(&range), move |rest| async move {
            if rest.is_empty() {
                return io::Result::Ok(None);
            }
            let batch = store.read(rest.clone(), BlockPart::Head, READ_BYTES_MAX).await?;
            let rest = batch.last().map(|last| last.log_id.index + 1..rest.end);
            Ok(rest.map(|rest| (stream::iter(batch.into_iter().map(Ok)), rest)))
        });
        batches.try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.inspect(|index| index.vote.map(Into::into))
    }

    async fn get_key_log_ids(&mut self, range: RangeInclusive<LogId>) -> io::Result<Vec<LogId>> {
        let entries = |index: &GroupIndex| -> Vec<LogId> {
            index.entries_in(range.start().index..range.end().index + 1).map(|(entry, _)| entry.id.into()).collect()
        };
        let ids = self.inspect(entries)?;
        Ok(ids.chunk_by(|a, b| a.leader_id == b.leader_id).filter_map(<[_]>::last).copied().collect())
    }
}

/// Only votes and entries wait for a sync. The log keeps its order, so any other record is durable before a later one
/// is.
impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.inspect(|index| LogState {
            last_purged_log_id: index.purged.map(Into::into),
            last_log_id: index.last_entry().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.add(Change::Vote((*vote).into()), Bytes::new());
        self.slot.status.send_modify(|status| {
            *status = LeaderStatus { vote: Some(*vote), resigned: false, voted_at: Some(Instant::now()), ..*status };
        });
        // Even a vote that has won may name a leader that has gone down since.
        self.slot.schedule_election_check();
        self.log().flush().await?;
        self.slot.context.read_grants.await_end(self.slot.group).await;
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.add(Change::Commit(committed.map(Into::into)), Bytes::new());
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        self.inspect(|index| index.committed.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        self.log().wait_for_capacity().await;
        let records = entries.into_iter().map(types::to_record).map(|(entry, data)| (Change::Append(entry), data));
        self.log().add_all(self.slot.group, records, move || callback.io_completed(Ok(())));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.add(Change::Truncate(last.map_or(0, |last| last.index + 1)), Bytes::new());
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.add(Change::Purge(last.into()), Bytes::new());
        Ok(())
    }
}

fn half_open(range: &impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&index) => index,
        Bound::Excluded(&index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&index) => index.saturating_add(1),
        Bound::Excluded(&index) => index,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}
