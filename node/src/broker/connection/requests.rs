//! The operations that have a channel to themselves.
//!
//! A request either is answered as it begins, or leaves a future that waits for the cluster. That future owns nothing
//! of the channel, so it ends with a [`Progress`] that says what is left to do, which may be another future.

use std::mem;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, try_join, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use warren_machine::ConsumerId;
use warren_machine::queue::Settlement;
use warren_replication::{Fetched, QuorumTimeout};

use super::channel::{Channel, Stage};
use super::deliveries::fetch;
use super::shared::Shared;
use super::subscription::{Subscribed, Subscription};
use super::transaction::Transaction;
use super::{Answer, ChannelEvent, ConsumerSpec, DeliveryRef, Prefetch};
use crate::broker::{BrokerEvent, Error, Message, Queue};
use crate::observe::ConsumerProfile;

/// What to do with a channel's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxStep {
    /// From here on, publishes and settlements wait for a commit. It is answered with [`Answer::Done`].
    Begin,
    /// Commits, and begins the next transaction. It is answered with [`Answer::Done`].
    Commit,
    /// Rolls back, and begins the next transaction. It is answered with [`Answer::RolledBack`].
    RollBack,
}

/// Each variant is described by the method of [`Connection`](super::Connection) that makes it.
pub(super) enum Request {
    Barrier,
    Flush,
    Run(BoxFuture<'static, Result<Answer, Error>>),
    SetPrefetch(Prefetch),
    Subscribe { queue: String, spec: ConsumerSpec },
    SubscribeToReplies,
    Cancel(ConsumerId),
    Get { queue: String, auto_settle: bool },
    Transaction(TxStep),
    Close(Vec<DeliveryRef>),
}

/// The part of a request that waits for the cluster.
pub(super) type RunningRequest = BoxFuture<'static, Result<Progress, Error>>;

/// How far a request has come when its future resolves.
pub(super) enum Progress {
    Answered(Answer),
    /// The queue to subscribe to exists, and the client may read it.
    QueueFound(Queue, ConsumerSpec),
    Subscribed(ConsumerId),
    /// The consumers that kept out a new one have ended since.
    ConflictOver {
        refused: ConsumerId,
        queue: Queue,
        spec: ConsumerSpec,
    },
    Fetched {
        queue: Queue,
        message: Option<Fetched>,
        auto_settle: bool,
    },
    /// `returns` has the mandatory messages that are in no queue.
    Committed {
        returns: Vec<Message>,
    },
    Closed,
}

impl Channel {
    pub(super) fn begin_request(&mut self, shared: &mut Shared, request: Request) -> Result<(), Error> {
        self.batcher.submit(&mut shared.window);
        self.emit_confirms(shared);
        self.quorum_timeout = QuorumTimeout::default();
        let client = shared.client.clone();
        match request {
            Request::Barrier => self.answer(shared, Answer::Done),
            Request::Flush => self.running = Some(done_after(self.batcher.flush(&mut shared.window))),
            Request::Run(call) => self.running = Some(call.map_ok(Progress::Answered).boxed()),
            Request::SetPrefetch(prefetch) => {
                self.consumers.set_prefetch(prefetch);
                self.answer(shared, Answer::Done);
            }
            Request::Subscribe { queue, spec } => {
                let found = async move { Ok(Progress::QueueFound(client.queue(&queue).await?, spec)) };
                self.running = Some(found.boxed());
            }
            Request::SubscribeToReplies => {
                let subscription = Subscription::to_replies(&client, shared.window.mailbox());
                let consumer = self.consumers.add(shared, self.id, subscription, 0, true);
                self.start_consumer(shared, consumer);
            }
            Request::Cancel(consumer) => match self.consumers.remove(shared, consumer) {
                Some(subscription) => self.running = Some(done_after(subscription.cancel())),
                None => self.answer(shared, Answer::Done),
            },
            Request::Get { queue, auto_settle } => {
                self.running = Some(async move { fetch(client.queue(&queue).await?, auto_settle).await }.boxed());
            }
            Request::Transaction(step) => self.step_transaction(shared, step)?,
            Request::Close(unsettled) => {
                self.running = Some(self.release_all(shared, unsettled).map_ok(|()| Progress::Closed).boxed());
            }
        }
        Ok(())
    }

    /// Polls the running request. Returns whether the channel can go on.
    pub(super) fn poll_request(&mut self, shared: &mut Shared, cx: &mut Context<'_>) -> Result<bool, Error> {
        let Some(running) = &mut self.running else { return Ok(true) };
        let Poll::Ready(progress) = self.quorum_timeout.charge(|| running.poll_unpin(cx)) else { return Ok(false) };
        self.running = None;
        self.emit_confirms(shared);
        self.continue_request(shared, progress?)?;
        if self.postponed_get.is_some() {
            // The connection must first ask the node for room, which it does as the pass ends.
            cx.waker().wake_by_ref();
            return Ok(false);
        }
        Ok(true)
    }

    fn continue_request(&mut self, shared: &mut Shared, progress: Progress) -> Result<(), Error> {
        match progress {
            Progress::Answered(answer) => self.answer(shared, answer),
            Progress::QueueFound(queue, spec) => self.subscribe(shared, queue, spec)?,
            Progress::Subscribed(consumer) => self.start_consumer(shared, consumer),
            Progress::ConflictOver { refused, queue, spec } => {
                self.consumers.remove(shared, refused);
                self.subscribe(shared, queue, spec)?;
            }
            Progress::Fetched { queue, message, auto_settle } => {
                self.answer_get(shared, queue, message, auto_settle)?;
            }
            Progress::Committed { returns } => {
                for message in returns {
                    self.emit_return(shared, message.bytes);
                }
                for delivery in mem::take(&mut self.uncommitted_settlements) {
                    self.consumers.note_settled(&delivery);
                }
                self.answer(shared, Answer::Done);
            }
            Progress::Closed => {
                self.unregister(shared);
                self.stage = Stage::Closed;
                self.answer(shared, Answer::Closed);
            }
        }
        Ok(())
    }

    pub(super) fn answer(&self, shared: &mut Shared, answer: Answer) {
        shared.emit(self.id, ChannelEvent::Answered(answer));
    }

    /// The consumer is added before its queue has taken it, because deliveries may come sooner than that answer.
    fn subscribe(&mut self, shared: &mut Shared, queue: Queue, spec: ConsumerSpec) -> Result<(), Error> {
        let prefetch = self.consumers.prefetch_for(&spec);
        let queue_prefetch = self.consumers.queue_prefetch_for(prefetch, spec.auto_settle);
        let (subscription, subscribed) =
            Subscription::to_queue(&shared.client, queue.clone(), &spec, queue_prefetch, shared.window.mailbox())?;
        if let Some(registration) = shared.registration() {
            let profile = ConsumerProfile {
                channel: self.id.0,
                tag: spec.name.clone(),
                queue: queue.handle.id(),
                prefetch: if spec.auto_settle { None } else { Some(prefetch) },
                exclusive: spec.exclusive,
                arguments: spec.arguments.clone(),
            };
            shared.announce_routine(|connection| {
                BrokerEvent::of_consumer("consumer.created", connection, &profile, queue.name())
            });
            registration.add_consumer(subscription.id(), profile);
        }
        let consumer = self.consumers.add(shared, self.id, subscription, prefetch, spec.auto_settle);
        let progress = subscribed.map_ok(move |subscribed| match subscribed {
            Subscribed::Yes => Progress::Subscribed(consumer),
            Subscribed::TryAgain => Progress::ConflictOver { refused: consumer, queue, spec },
        });
        self.running = Some(progress.boxed());
        Ok(())
    }

    fn start_consumer(&mut self, shared: &mut Shared, consumer: ConsumerId) {
        self.consumers.start(consumer);
        self.answer(shared, Answer::Subscribed(consumer));
    }

    fn step_transaction(&mut self, shared: &mut Shared, step: TxStep) -> Result<(), Error> {
        match (step, self.transaction.as_deref_mut()) {
            (TxStep::Begin, None) => {
                self.transaction = Some(Box::new(Transaction::new(&shared.client)));
                self.answer(shared, Answer::Done);
            }
            (TxStep::Begin, Some(_)) => self.answer(shared, Answer::Done),
            (TxStep::Commit, Some(open)) => {
                let committing = mem::replace(open, Transaction::new(&shared.client));
                self.running = Some(committing.commit().map_ok(|returns| Progress::Committed { returns }).boxed());
            }
            (TxStep::RollBack, Some(open)) => {
                *open = Transaction::new(&shared.client);
                let unsettled = mem::take(&mut self.uncommitted_settlements);
                self.unsettled_count += unsettled.len();
                self.answer(shared, Answer::RolledBack(unsettled));
            }
            (TxStep::Commit | TxStep::RollBack, None) => return Err(Error::NoTransaction),
        }
        Ok(())
    }

    /// Rolls back, ends the consumers and gives back all deliveries, at once. The future resolves when that, and all
    /// else that the channel has done, is committed.
    pub(super) fn release_all(
        &mut self,
        shared: &mut Shared,
        mut unsettled: Vec<DeliveryRef>,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.batcher.submit(&mut shared.window);
        if let Some(open) = self.transaction.as_deref_mut() {
            *open = Transaction::new(&shared.client);
        }
        unsettled.append(&mut self.uncommitted_settlements);
        self.unsettled_count = 0;
        // A consumer that closes gives back its own deliveries. It goes first, so as not to be sent the others.
        unsettled.retain(|delivery| !self.consumers.holds(delivery));
        unsettled.sort_by_key(|delivery| delivery.id);
        let consumers_closed = try_join_all(mem::take(&mut self.consumers).close_all(shared));
        for delivery in unsettled {
            self.batcher.settle(&mut shared.window, &delivery.queue, delivery.id, Settlement::Fail);
        }
        try_join(consumers_closed, self.batcher.flush(&mut shared.window)).map_ok(drop)
    }
}

/// A request that is answered with [`Answer::Done`] when `work` has succeeded.
pub(super) fn done_after(work: impl Future<Output = Result<(), Error>> + Send + 'static) -> RunningRequest {
    work.map_ok(|()| Progress::Answered(Answer::Done)).boxed()
}
