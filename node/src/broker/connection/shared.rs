//! What the channels of a connection use together.

use std::collections::{HashMap, VecDeque};

use warren_machine::ConsumerId;
use warren_replication::Mailbox;

use super::blocked::BlockedState;
use super::output_limit::OutputLimit;
use super::subscription::Subscription;
use super::window::Window;
use super::{ChannelEvent, ChannelId, Event};
use crate::broker::{BrokerEvent, Client, Share};
use crate::observe::Registration;

/// Whom a connection serves, which decides what operators see of it.
pub(super) enum Purpose {
    /// A client with a socket of its own. The connection, its channels and its consumers are listed.
    Client(Registration),
    /// One HTTP request. Its messages count for its virtual host.
    Request,
    /// A live trace. Its deliveries are neither counted nor traced.
    Tap,
}

pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) purpose: Purpose,
    pub(super) window: Window,
    pub(super) blocked: BlockedState,
    pub(super) output_limit: OutputLimit,
    /// The events of one step of one channel. All are yielded before the next step.
    pub(super) events: VecDeque<Event>,
    /// How much output waits to be sent, as the front end last said.
    pub(super) unsent_bytes: usize,
    pub(super) is_closing: bool,
    /// Whether events no longer reach the client, because it is gone or has been told to go.
    pub(super) is_muted: bool,
    consumer_channels: HashMap<ConsumerId, ChannelId>,
}

impl Shared {
    pub(super) fn new(client: Client, purpose: Purpose, mailbox: Mailbox, output_share: Share) -> Self {
        Self {
            output_limit: OutputLimit::new(output_share, client.broker().limits()),
            client,
            purpose,
            window: Window::new(mailbox),
            blocked: BlockedState::Clear,
            events: VecDeque::new(),
            unsent_bytes: 0,
            is_closing: false,
            is_muted: false,
            consumer_channels: HashMap::new(),
        }
    }

    pub(super) fn emit(&mut self, channel: ChannelId, event: ChannelEvent) {
        self.events.push_back(Event::Channel(channel, event));
    }

    pub(super) fn registration(&self) -> Option<&Registration> {
        match &self.purpose {
            Purpose::Client(registration) => Some(registration),
            Purpose::Request | Purpose::Tap => None,
        }
    }

    /// Whether a request waits behind held publishes for as long as an alarm lasts. To give up would drop those
    /// publishes, so it does, as in RabbitMQ, unless the client is gone or only waits for an HTTP response.
    pub(super) fn waits_out_alarms(&self) -> bool {
        matches!(self.purpose, Purpose::Client(_)) && !self.is_muted
    }

    pub(super) fn channel_of(&self, consumer: ConsumerId) -> Option<ChannelId> {
        self.consumer_channels.get(&consumer).copied()
    }

    pub(super) fn add_consumer(&mut self, consumer: ConsumerId, channel: ChannelId) {
        self.consumer_channels.insert(consumer, channel);
    }

    pub(super) fn remove_consumer(&mut self, subscription: &Subscription) {
        self.consumer_channels.remove(&subscription.id());
        let profile = self.registration().and_then(|registration| registration.remove_consumer(subscription.id()));
        if let Some((profile, queue)) = profile.zip(subscription.queue()) {
            self.announce_routine(|connection| {
                BrokerEvent::of_consumer("consumer.deleted", connection, &profile, queue.name())
            });
        }
    }

    /// Like [`Self::announce`], for an event that is so common that it is built only if somebody may see it.
    pub(super) fn announce_routine(&self, event: impl FnOnce(&Registration) -> BrokerEvent) {
        if self.client.broker().wants_routine_events() {
            self.announce(event);
        }
    }

    /// Announces an event, if operators can see the connection. The caller must not hold the catalog.
    pub(super) fn announce(&self, event: impl FnOnce(&Registration) -> BrokerEvent) {
        if let Some(registration) = self.registration() {
            self.client.announce(event(registration));
        }
    }

    /// Whether a delivery of this size may go to the client now.
    pub(super) fn has_room_for_delivery(&self, bytes: usize) -> bool {
        !self.is_closing && !self.is_muted && self.output_limit.has_room_for_delivery(self.unsent_bytes, bytes)
    }

    /// Whether a request may begin, given how much output waits to be sent.
    pub(super) fn has_room_for_answer(&self, unsent_bytes: usize) -> bool {
        self.is_muted || self.output_limit.has_room_for_answer(unsent_bytes)
    }
}
