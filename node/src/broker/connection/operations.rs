//! The operations that a front end makes on a channel. [`Connection`] describes the order in which they take effect.

use futures_util::FutureExt;
use warren_machine::ConsumerId;
use warren_machine::queue::Settlement;

use super::channel::{Channel, Operation};
use super::publish::Publish;
use super::requests::Request;
use super::{Answer, ChannelId, Connection, ConsumerSpec, DeliveryRef, Prefetch, PublishOptions, TxStep};
use crate::broker::{Error, Message};

const NOT_OPEN: &str = "an operation is made on an open channel";

impl Connection {
    /// Opens a channel under an id that is not in use. This is a request, answered with [`Answer::Done`]. It fails if
    /// the user has too many channels.
    pub fn open_channel(&mut self, on: ChannelId) {
        self.channels.insert(on, Channel::open(on, &self.shared));
    }

    /// Queues a publish. [`Self::poll_event`] then routes it, or adds it to the channel's transaction.
    pub fn publish(&mut self, on: ChannelId, message: Message, options: PublishOptions) {
        self.channels.schedule(on).expect(NOT_OPEN).push(Operation::Publish(Publish { message, options }));
    }

    /// Settles a delivery, or adds that to the channel's transaction.
    pub fn settle(&mut self, on: ChannelId, delivery: DeliveryRef, how: Settlement) {
        self.channels.schedule(on).expect(NOT_OPEN).settle(&mut self.shared, delivery, how);
    }

    /// Gives deliveries back to their queues at once, even in a transaction.
    pub fn requeue(&mut self, on: ChannelId, deliveries: Vec<DeliveryRef>) {
        self.channels.schedule(on).expect(NOT_OPEN).requeue(&mut self.shared, deliveries);
    }

    /// Asks for [`Answer::Done`] once all earlier operations have been submitted to their queues, and their returns and
    /// failures have been yielded. A front end waits for that before it answers anything by itself.
    pub fn barrier(&mut self, on: ChannelId) {
        self.request(on, Request::Barrier);
    }

    /// Asks for [`Answer::Done`] once the queues have committed all earlier operations.
    pub fn flush(&mut self, on: ChannelId) {
        self.request(on, Request::Flush);
    }

    /// Runs a call of the [`Client`](crate::broker::Client), such as a declare, as a request of this channel. All of
    /// its waits for a quorum share one time-out.
    pub fn run(&mut self, on: ChannelId, call: impl Future<Output = Result<Answer, Error>> + Send + 'static) {
        self.request(on, Request::Run(call.boxed()));
    }

    /// Limits how many deliveries may be unsettled. This is a request, answered with [`Answer::Done`].
    pub fn set_prefetch(&mut self, on: ChannelId, prefetch: Prefetch) {
        self.request(on, Request::SetPrefetch(prefetch));
    }

    /// Asks for a consumer of the queue of this name. [`Answer::Subscribed`] comes before its first delivery.
    pub fn subscribe(&mut self, on: ChannelId, queue: String, spec: ConsumerSpec) {
        self.request(on, Request::Subscribe { queue, spec });
    }

    /// Asks for a consumer of the direct replies to this channel's publishes, and is answered with
    /// [`Answer::Subscribed`]. Those replies need no settling.
    pub fn subscribe_to_replies(&mut self, on: ChannelId) {
        self.request(on, Request::SubscribeToReplies);
    }

    /// Ends a consumer, unless it has ended already. Its deliveries stay unsettled. This is a request, answered with
    /// [`Answer::Done`].
    pub fn cancel(&mut self, on: ChannelId, consumer: ConsumerId) {
        self.request(on, Request::Cancel(consumer));
    }

    /// Asks for the next message of the queue of this name: [`Answer::Got`] or [`Answer::QueueEmpty`].
    pub fn get(&mut self, on: ChannelId, queue: String, auto_settle: bool) {
        self.request(on, Request::Get { queue, auto_settle });
    }

    /// Begins, commits or rolls back a transaction. This is a request.
    pub fn transaction(&mut self, on: ChannelId, step: TxStep) {
        self.request(on, Request::Transaction(step));
    }

    /// Shows operators that the client asks for a confirm of each publish on this channel.
    pub fn report_confirm_mode(&mut self, on: ChannelId) {
        self.channels.schedule(on).expect(NOT_OPEN).is_in_confirm_mode = true;
    }

    /// Ends the channel's consumers, rolls back its transaction, and gives its deliveries back. [`Answer::Closed`]
    /// comes once that and all else that the channel has done is committed.
    ///
    /// `unsettled` must be all of the [`DeliveryRef`]s that the caller holds, so no get may be unanswered.
    pub fn close_channel(&mut self, on: ChannelId, unsettled: Vec<DeliveryRef>) {
        self.request(on, Request::Close(unsettled));
    }

    /// Like [`Self::close_channel`], but at once and with no answer. The operations that still wait are dropped. This
    /// does nothing if the channel is not open.
    pub fn abort_channel(&mut self, on: ChannelId, unsettled: Vec<DeliveryRef>) {
        if let Some(channel) = self.channels.remove(on) {
            channel.abort(&mut self.shared, unsettled);
        }
    }

    fn request(&mut self, on: ChannelId, request: Request) {
        self.channels.schedule(on).expect(NOT_OPEN).push(Operation::Request(Box::new(request)));
    }
}
