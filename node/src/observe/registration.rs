//! A connection's line to its node's observer: reports go one way, and orders the other.
//!
//! A report is left in the connection's own tray, whose lock nobody else wants until the observer is asked something or
//! its slot ends. So clients never wait for each other to be counted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use warren_machine::ConsumerId;

use super::{Activity, ChannelStatus, ConsumerProfile, Counters, Observer, Profile};

/// What a connection is told to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectionCommand {
    /// Look at whether it may go on as it does.
    Review,
    /// Close, and give the client this reason.
    Close(String),
}

/// What a connection and the observer share.
pub(super) struct ConnectionEntry {
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) profile: Arc<Profile>,
    pending_report: Mutex<Option<Report>>,
    command: Mutex<Option<ConnectionCommand>>,
    waker: AtomicWaker,
}

/// What has happened on a connection since its tray was emptied.
#[derive(Default)]
pub(super) struct Report {
    pub(super) bytes: Counters,
    pub(super) blocked: Option<bool>,
    pub(super) channels: BTreeMap<u16, Box<(Activity, ChannelStatus)>>,
}

impl ConnectionEntry {
    pub(super) fn new(id: u64, name: String, profile: Profile) -> Self {
        let (pending_report, command, waker) = Default::default();
        Self { id, name, profile: profile.into(), pending_report, command, waker }
    }

    pub(super) fn take_report(&self) -> Option<Report> {
        self.pending_report.lock().take()
    }

    /// Only one order waits at a time, and nothing replaces one to close.
    pub(super) fn send_command(&self, command: ConnectionCommand) {
        let mut waiting = self.command.lock();
        if !matches!(*waiting, Some(ConnectionCommand::Close(_))) {
            *waiting = Some(command);
        }
        drop(waiting);
        self.waker.wake();
    }
}

/// Keeps a connection on its node's books, until it is ended or dropped.
pub struct Registration {
    pub(super) observer: Observer,
    pub(super) entry: Arc<ConnectionEntry>,
}

impl Registration {
    /// What operators know the connection by.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// The next order. If there is none, `cx` is woken when there is.
    pub fn poll_command(&self, cx: &mut Context<'_>) -> Poll<ConnectionCommand> {
        self.entry.waker.register(cx.waker());
        self.entry.command.lock().take().map_or(Poll::Pending, Poll::Ready)
    }

    /// Reports bytes that have come and gone, and whether an alarm blocks the client.
    pub fn report(&self, bytes: &Counters, blocked: bool) {
        self.update_report(|report| {
            report.bytes += bytes;
            report.blocked = Some(blocked);
        });
    }

    /// Reports on a channel, and leaves `activity` empty. Call it once for each batch.
    pub fn report_channel(&self, number: u16, activity: &mut Activity, status: ChannelStatus) {
        self.update_report(|report| {
            let (earlier, shown) = &mut **report.channels.entry(number).or_default();
            earlier.take_from(activity);
            *shown = status;
        });
    }

    /// Lists a channel.
    pub fn open_channel(&self, number: u16) {
        self.observer.registry().open_channel(&self.entry, number);
    }

    /// Takes a channel off the list, if it is there.
    pub fn close_channel(&self, number: u16) {
        self.observer.registry().close_channel(&self.entry, number);
    }

    /// Lists a consumer.
    pub fn add_consumer(&self, id: ConsumerId, consumer: ConsumerProfile) {
        self.observer.registry().add_consumer(&self.entry, id, consumer);
    }

    /// Takes a consumer off the list, if it is there.
    pub fn remove_consumer(&self, id: ConsumerId) {
        self.observer.registry().remove_consumer(&self.entry, id);
    }

    /// Takes the connection off the list. Bytes that it reports afterwards still count for its virtual host.
    pub fn end(&self) {
        self.observer.registry().close_connection(&self.entry);
    }

    fn update_report(&self, add: impl FnOnce(&mut Report)) {
        let mut pending_report = self.entry.pending_report.lock();
        let was_empty = pending_report.is_none();
        add(pending_report.get_or_insert_default());
        if was_empty {
            self.observer.0.with_reports.lock().insert(self.entry.id, self.entry.clone());
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.observer.0.with_reports.lock().remove(&self.entry.id);
        self.end();
    }
}
