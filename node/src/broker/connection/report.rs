//! What a connection tells operators: its counters and its state after each pass, and its messages while it is traced.

use std::mem;

use futures_util::future;
use tokio::time::Instant;
use warren_replication::Delivery as QueueDelivery;

use super::channel::Channel;
use super::requests::{RunningRequest, done_after};
use super::shared::{Purpose, Shared};
use super::{ChannelId, ConfirmBatch, PublishOutcome};
use crate::broker::trace::Via;
use crate::broker::{BrokerEvent, LimitedResource, Queue};
use crate::observe::{ChannelStatus, Counters, Measure};

/// What the connection as a whole has to report.
#[derive(Default)]
pub(super) struct TrafficReport {
    /// The bytes that have come and gone since the last report.
    pub(super) bytes: Counters,
    reported_blocked: bool,
}

impl TrafficReport {
    /// Reports, if there is any news.
    pub(super) fn report(&mut self, shared: &Shared) {
        let is_blocked = shared.blocked.is_blocked();
        let has_news = is_blocked != self.reported_blocked || self.bytes != Counters::default();
        if has_news && let Some(registration) = shared.registration() {
            registration.report(&mem::take(&mut self.bytes), is_blocked);
            self.reported_blocked = is_blocked;
        }
    }
}

impl Channel {
    /// Lists a new channel. The request that this returns fails if the user has too many channels in the cluster.
    pub(super) fn register(id: ChannelId, shared: &Shared) -> RunningRequest {
        shared.announce_routine(|connection| BrokerEvent::of_channel("channel.created", connection, id.0));
        if let Some(registration) = shared.registration() {
            let list = || registration.open_channel(id.0);
            if let ((), Some(within_limits)) = shared.client.acquire_within_limits(LimitedResource::Channel, list) {
                return done_after(within_limits);
            }
        }
        done_after(future::ok(()))
    }

    /// Makes the channel's last report, and takes it off the list.
    pub(super) fn unregister(&mut self, shared: &Shared) {
        self.report(shared);
        if let Some(registration) = shared.registration() {
            registration.close_channel(self.id.0);
        }
        shared.announce_routine(|connection| BrokerEvent::of_channel("channel.closed", connection, self.id.0));
    }

    /// Reports, if there is any news.
    pub(super) fn report(&mut self, shared: &Shared) {
        let status = self.status();
        if status == self.reported_status && self.activity.is_empty() {
            return;
        }
        self.reported_status = status;
        match &shared.purpose {
            Purpose::Client(registration) => registration.report_channel(self.id.0, &mut self.activity, status),
            Purpose::Request => {
                shared.client.broker().observer().report(shared.client.vhost(), mem::take(&mut self.activity));
            }
            Purpose::Tap => {}
        }
    }

    /// Only a client that has asked for confirms has them counted, and not an HTTP request that uses them to wait.
    pub(super) fn count_confirms(&mut self, shared: &Shared, batch: &ConfirmBatch) {
        if shared.registration().is_some() {
            let accepted = batch.outcomes.iter().filter(|&&(_, outcome)| outcome != PublishOutcome::Refused);
            self.activity.tally[Measure::Confirmed] += accepted.count() as u64;
        }
    }

    fn status(&self) -> ChannelStatus {
        let prefetch = self.consumers.prefetch();
        ChannelStatus {
            confirms: self.is_in_confirm_mode,
            transactional: self.transaction.is_some(),
            held: self.hold.is_some(),
            prefetch_each: prefetch.per_consumer,
            prefetch_shared: prefetch.per_channel,
            unacked: self.unsettled_count,
            unconfirmed: self.confirms.unconfirmed_count(),
            uncommitted: self.transaction.as_ref().map_or(0, |transaction| transaction.publish_count()),
            acks_uncommitted: self.uncommitted_settlements.len(),
        }
    }
}

impl Shared {
    pub(super) fn record_confirm_latency(&self, submitted_at: Instant) {
        if self.registration().is_some() {
            self.client.broker().observer().confirm_latency().observe(submitted_at.elapsed().as_secs_f64());
        }
    }

    /// Looks up whether deliveries are to be traced. The caller must not hold the catalog's lock.
    pub(super) fn traces_deliveries(&self) -> bool {
        !matches!(self.purpose, Purpose::Tap) && self.client.is_traced(&self.client.cluster().last_known_catalog())
    }

    pub(super) fn trace_delivery(&self, channel: ChannelId, queue: &Queue, delivery: &QueueDelivery) {
        let catalog = self.client.cluster().last_known_catalog();
        self.client.trace_delivery(&catalog, self.via(channel), queue.handle.id(), delivery);
    }

    pub(super) fn via(&self, channel: ChannelId) -> Via<'_> {
        match self.registration() {
            Some(registration) => Via { connection: registration.name(), channel: channel.0 },
            None => Via { connection: "", channel: 0 },
        }
    }
}
