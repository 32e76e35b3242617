//! A connection's handle on its node's observer: the connection sends reports, and receives commands.
//!
//! A report is left in the connection's own [`ConnectionEntry`], under a lock that nobody else takes until the observer
//! is queried or a slot ends. So clients never wait for each other to be counted.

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
    /// Check that the user still exists, and still has the permissions that its consumers need.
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

/// What has happened on a connection since its last report was applied to the registry.
#[derive(Default)]
pub(super) struct Report {
    pub(super) bytes: Counters,
    pub(super) blocked: Option<bool>,
    pub(super) channels: BTreeMap<u16, Box<(Activity, ChannelStatus)>>,
}

impl ConnectionEntry {
    pub(super) fn new(id: u64, name: String, profile: Profile) -> Self {
        Self {
            id,
            name,
            profile: profile.into(),
            pending_report: Mutex::default(),
            command: Mutex::default(),
            waker: AtomicWaker::new(),
        }
    }

    pub(super) fn take_report(&self) -> Option<Report> {
        self.pending_report.lock().take()
    }

    /// Only one command waits at a time. A new one replaces it, unless it is a command to close.
    pub(super) fn send_command(&self, command: ConnectionCommand) {
        let mut waiting = self.command.lock();
        if !matches!(*waiting, Some(ConnectionCommand::Close(_))) {
            *waiting = Some(command);
        }
        drop(waiting);
        self.waker.wake();
    }
}

/// Keeps a connection in its node's registry, until it is ended or dropped.
pub struct Registration {
    pub(super) observer: Observer,
    pub(super) entry: Arc<ConnectionEntry>,
}

impl Registration {
    /// The connection's name in the API and in logs.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// The facts about the connection that never change.
    pub fn profile(&self) -> &Profile {
        &self.entry.profile
    }

    /// The name of one of its channels in the API and in logs.
    pub fn channel_name(&self, number: u16) -> String {
        channel_name(self.name(), number)
    }

    /// The next command. If there is none, `cx` is woken when one arrives.
    pub fn poll_command(&self, cx: &mut Context<'_>) -> Poll<ConnectionCommand> {
        self.entry.waker.register(cx.waker());
        self.entry.command.lock().take().map_or(Poll::Pending, Poll::Ready)
    }

    /// Reports the bytes read and written since the last report, and whether an alarm blocks the client.
    pub fn report(&self, bytes: &Counters, blocked: bool) {
        self.update_report(|report| {
            report.bytes += bytes;
            report.blocked = Some(blocked);
        });
    }

    /// Reports a channel's activity and status, and leaves `activity` empty. Call this once for each batch.
    pub fn report_channel(&self, number: u16, activity: &mut Activity, status: ChannelStatus) {
        self.update_report(|report| {
            let (earlier, shown) = &mut **report.channels.entry(number).or_default();
            earlier.take_from(activity);
            *shown = status;
        });
    }

    /// Adds a channel to the registry.
    pub fn open_channel(&self, number: u16) {
        self.observer.registry().open_channel(&self.entry, number);
    }

    /// Removes a channel from the registry, if it is there.
    pub fn close_channel(&self, number: u16) {
        self.observer.registry().close_channel(&self.entry, number);
    }

    /// Adds a consumer to the registry.
    pub fn add_consumer(&self, id: ConsumerId, consumer: ConsumerProfile) {
        self.observer.registry().add_consumer(&self.entry, id, consumer);
    }

    /// Removes a consumer from the registry, if it is there, and returns it.
    pub fn remove_consumer(&self, id: ConsumerId) -> Option<ConsumerProfile> {
        self.observer.registry().remove_consumer(&self.entry, id)
    }

    /// Removes the connection from the registry. Bytes that it reports afterwards still count for its virtual host.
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

/// A channel's name: its connection's name, and its number.
pub fn channel_name(connection: &str, number: u16) -> String {
    format!("{connection} ({number})")
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.observer.0.with_reports.lock().remove(&self.entry.id);
        self.end();
    }
}
