//! The handle through which a client on any node uses a queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::TryFutureExt;
use tokio::sync::oneshot;
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::{Counts, Op, Outcome, Refusal, Settlement, Subscription};
use warren_machine::{ConsumerId, DeliveryId, MessageId, QueueId, Timestamp};
use warren_raft::{GroupId, NodeId, Reservation, Source};

use super::{Consumer, QueueServices, QueueSession, await_counts, describe, outcome};
use crate::error::{QueueError, Unavailable};
use crate::ids::to_raft_id;
use crate::quorum_timeout::with_quorum_timeout;
use crate::rewriter::Message;
use crate::session::{ConfirmTarget, Delivery, DeliveryTarget, Destination, Mailbox, Payload, Session, StaleFlag};

/// One ack can cover millions of deliveries, and an operation is never split between entries.
const SETTLED_AT_ONCE_MAX: usize = 16_384;

/// The result of a successful get.
#[derive(Debug)]
pub struct Fetched {
    /// The message. It stays unacknowledged until it is settled.
    pub delivery: Delivery,
    /// How many messages are still ready.
    pub remaining: u64,
    getter: ConsumerId,
}

/// A queue, wherever it lives. Operations take effect in the order of the calls on this node, not of the awaits, and
/// exactly once through any failover. None blocks.
///
/// A call that reads or removes ready messages may have to wait for another node's lookahead to end. Later operations
/// can then overtake it, unless the caller waits for its answer first.
#[derive(Clone)]
pub struct QueueHandle(Arc<Shared>);

struct Shared {
    session: Arc<QueueSession>,
    services: Arc<QueueServices>,
    /// Whether the last get found no message, so that the next probably finds none either.
    was_empty: AtomicBool,
}

fn replica_nodes(record: &QueueRecord) -> Vec<NodeId> {
    record.nodes().iter().copied().map(to_raft_id).collect()
}

impl QueueHandle {
    /// Starts a session with a queue. A node must have only one for each queue, so use
    /// [`QueueTable`](super::QueueTable).
    pub(crate) fn new(services: &Arc<QueueServices>, record: &QueueRecord) -> Self {
        let mut destination = Destination::new(GroupId(record.id.0), describe(record), replica_nodes(record));
        destination.is_exclusive = record.home.owner().is_some();
        let session = Session::new(services.context.clone(), services.activity.clone(), destination);
        Self(Arc::new(Shared { session, services: services.clone(), was_empty: AtomicBool::new(false) }))
    }

    pub(crate) fn session(&self) -> &Arc<QueueSession> {
        &self.0.session
    }

    pub(super) fn services(&self) -> &QueueServices {
        &self.0.services
    }

    /// Tells the session where the queue's replicas are now, or ends it if the queue has been deleted.
    pub(crate) fn on_record(&self, record: &QueueRecord) {
        if record.draining {
            self.session().end();
        } else {
            self.session().set_replicas(&replica_nodes(record));
        }
    }

    /// Which queue this is.
    pub fn id(&self) -> QueueId {
        QueueId(self.session().to.group.0)
    }

    /// How error texts refer to it.
    pub fn description(&self) -> &str {
        &self.session().to.name
    }

    /// Whether publishers may go on. One atomic load.
    pub fn has_room(&self) -> bool {
        self.session().has_room()
    }

    /// Waits for [`Self::has_room`].
    pub async fn room(&self) {
        self.session().await_room().await;
    }

    /// Whether the queue can be slow to answer only because its bytes are still on their way between nodes.
    pub fn is_in_transit(&self) -> bool {
        self.session().is_in_transit()
    }

    /// Whether a majority of its replicas answers this node.
    pub fn has_quorum(&self) -> bool {
        self.session().has_quorum()
    }

    /// Reserves memory and disk to publish this many bytes, if that takes no waiting.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let mut reservation = Reservation::empty(self.session().context.node.admission());
        self.try_extend(&mut reservation, bytes).then_some(reservation)
    }

    /// Extends a reservation for this queue by this many bytes, if that takes no waiting.
    pub fn try_extend(&self, reservation: &mut Reservation, bytes: usize) -> bool {
        reservation.try_add(Source::Publish, bytes, &**self.session())
    }

    /// Reserves memory and disk to publish this many bytes, however long that takes.
    pub fn reserve(&self, bytes: usize) -> impl Future<Output = Reservation> + Send + use<> {
        let session = self.session().clone();
        async move { session.context.node.admission().reserve(Source::Publish, bytes, &*session).await }
    }

    /// Like [`Self::reserve`], for a request that must be answered. Only a wait without a quorum uses up the request's
    /// [`QuorumTimeout`](crate::QuorumTimeout), so a fan-out may take long if it keeps moving.
    pub async fn reserve_with_timeout(&self, bytes: usize) -> Option<Reservation> {
        if bytes == 0 {
            Some(Reservation::empty(self.session().context.node.admission()))
        } else if self.has_quorum() {
            self.services().activity.wait_behind_publishes(self.reserve(bytes)).await
        } else {
            with_quorum_timeout(self.reserve(bytes)).await.ok()
        }
    }

    /// Whether a publish of this many bytes must wait until room is freed on the queue's disks.
    pub fn lacks_disk(&self, bytes: usize) -> bool {
        self.session().context.node.admission().lacks_disk(Source::Publish, bytes, &**self.session())
    }

    /// Waits until [`Self::lacks_disk`] is over.
    pub async fn await_disk(&self, bytes: usize) {
        self.session().context.node.admission().await_disk(Source::Publish, bytes, &**self.session()).await;
    }

    /// Publishes messages, which should come to no more than about 256 KiB unless there is just one. They wait for a
    /// quorum with no time limit. Then `mailbox` gets [`Event::Confirmed`](crate::Event::Confirmed).
    pub fn publish(&self, messages: Vec<Message>, reservation: Reservation, mailbox: &Mailbox, batch_id: u64) {
        let (options, bodies) = messages.into_iter().map(|message| (message.options, message.bytes)).unzip();
        self.session().publish(
            Op::Publish(options),
            Payload::new(bodies, reservation),
            ConfirmTarget { mailbox: mailbox.clone(), batch_id },
        );
    }

    /// Settles deliveries. Stale ones are harmless.
    pub fn settle(&self, deliveries: &[DeliveryId], settlement: Settlement) {
        for part in deliveries.chunks(SETTLED_AT_ONCE_MAX) {
            self.session().tell(Op::Settle(part.to_vec(), settlement));
        }
    }

    /// Like [`Self::settle`], and sets `flag` if a delivery that this accepts or rejects has been taken back before.
    pub fn settle_and_check(&self, deliveries: &[DeliveryId], settlement: Settlement, flag: &StaleFlag) {
        for part in deliveries.chunks(SETTLED_AT_ONCE_MAX) {
            self.session().settle(Op::Settle(part.to_vec(), settlement), flag.clone());
        }
    }

    /// Settles and then publishes, all in one step of the queue. It does nothing at all if it is too full for any of
    /// the messages (`Full`), or has taken back a delivery that this accepts or rejects (`Stale`). Like a publish, this
    /// should wait for [`Self::room`], and the caller bounds its size.
    pub fn commit(
        &self,
        settlements: Vec<(DeliveryId, Settlement)>,
        messages: Vec<Message>,
        reservation: Reservation,
    ) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        let (options, bodies) = messages.into_iter().map(|message| (message.options, message.bytes)).unzip();
        let reply =
            self.session().call_without_timeout(Op::Commit(settlements, options), Payload::new(bodies, reservation));
        let session = self.session().clone();
        let reply = async move {
            session.await_load_permit().await;
            let reply = session.with_quorum_timeout(reply).await?;
            session.fail_if_recovered(reply)
        };
        await_counts(reply).map_ok(drop)
    }

    /// Starts a consumer. The future tells whether the queue took it.
    pub fn subscribe(
        &self,
        subscription: Subscription,
        mailbox: &Mailbox,
    ) -> (Consumer, impl Future<Output = Result<(), QueueError>> + Send + use<>) {
        let (consumer, reply) =
            self.start_consumer(move |id| Op::Subscribe(id, subscription), DeliveryTarget::Consumer(mailbox.clone()));
        (consumer, reply.map_ok(drop))
    }

    /// Takes the next message. If the future is dropped or fails, the message goes back, which does not count as a
    /// return.
    pub async fn get(&self) -> Result<Option<Fetched>, QueueError> {
        let getter = self.session().context.new_consumer_id();
        if let Some((delivery, remaining)) = self.session().take_for_get(getter) {
            return Ok(Some(Fetched { delivery, remaining, getter }));
        }
        if self.0.was_empty.load(Ordering::Relaxed) && self.session().count().await.is_some_and(|it| it.ready == 0) {
            return Ok(None);
        }
        loop {
            match self.get_through_log().await {
                Err(QueueError::Refused(Refusal::TryAgain)) => {}
                fetched => {
                    self.0.was_empty.store(matches!(fetched, Ok(None)), Ordering::Relaxed);
                    return fetched;
                }
            }
        }
    }

    async fn get_through_log(&self) -> Result<Option<Fetched>, QueueError> {
        let (getter, delivery) = oneshot::channel();
        let session = self.session();
        let (consumer, reply) = self.start_consumer(Op::Get, DeliveryTarget::Get(getter));
        let mut fetched = None;
        if let Some(left) = reply.await? {
            let delivery = session.with_quorum_timeout(delivery).await?.map_err(|_| session.unavailable())?;
            fetched = Some(Fetched { delivery, remaining: left.ready, getter: consumer.id() });
        }
        consumer.finish();
        Ok(fetched)
    }

    /// Undoes a get whose message no client has seen. That does not count as a return.
    pub fn undo_get(&self, fetched: &Fetched) {
        self.session().tell(Op::Cancel { consumer: fetched.getter, passed_on: DeliveryId(0), requeue: false });
    }

    fn start_consumer<F: FnOnce(ConsumerId) -> Op>(
        &self,
        op: F,
        target: DeliveryTarget,
    ) -> (Consumer, impl Future<Output = Result<Option<Counts>, QueueError>> + Send + use<F>) {
        let id = self.session().context.new_consumer_id();
        let (submitted, call) = self.session().call_with_consumer(op(id), Some((id, target)));
        (Consumer::new(self.session().clone(), id, submitted), await_counts(call))
    }

    /// The queue's counts, after all earlier operations of this node. Asking counts as a use of the queue.
    pub async fn counts(&self) -> Result<Counts, QueueError> {
        match self.session().count().await {
            Some(counts) => Ok(counts),
            None => self.inspect().await,
        }
    }

    /// Like [`Self::counts`], but always commits an entry, and so shows that the queue can store one.
    pub fn inspect(&self) -> impl Future<Output = Result<Counts, QueueError>> + Send + use<> {
        self.call_for_counts(Op::Inspect)
    }

    /// Drops the ready and the delayed messages, and tells how many there were. Dead letters that cannot leave go too.
    pub fn purge(&self) -> impl Future<Output = Result<u64, QueueError>> + Send + use<> {
        self.call_for_counts(Op::Purge).map_ok(|found| found.ready + found.delayed)
    }

    /// The first half of a conditional delete: if the conditions hold, the queue refuses everything from then on as
    /// `Gone`, and tells how many messages were ready. Follow with `Command::DeleteQueue`; the queue's leader does
    /// too, in case this node dies.
    pub fn seal(
        &self,
        if_empty: bool,
        if_unused: bool,
    ) -> impl Future<Output = Result<u64, QueueError>> + Send + use<> {
        self.call_for_counts(Op::Seal { if_empty, if_unused }).map_ok(|found| found.ready)
    }

    /// Moves those of these messages that are ready to another queue, and tells how many are now on their way. The
    /// catalog must first expect hand-offs from this queue, or the messages would be deleted with it.
    pub fn send(
        &self,
        messages: Vec<MessageId>,
        target: QueueId,
        replay: bool,
    ) -> impl Future<Output = Result<usize, QueueError>> + Send + use<> {
        self.call_for_found(Op::Move { messages, target, replay })
    }

    /// Drops those of these delayed messages that still wait for that time, and tells how many there were.
    pub fn revoke(
        &self,
        waits: Vec<(Timestamp, MessageId)>,
    ) -> impl Future<Output = Result<usize, QueueError>> + Send + use<> {
        self.call_for_found(Op::Revoke(waits))
    }

    /// Drops those of these messages that are ready, and tells how many there were. It needs version 2.
    pub fn delete(&self, messages: Vec<MessageId>) -> impl Future<Output = Result<usize, QueueError>> + Send + use<> {
        self.call_for_found(Op::Delete(messages))
    }

    fn call_for_found(&self, op: Op) -> impl Future<Output = Result<usize, QueueError>> + Send + use<> {
        self.call(op).map_ok(|outcome| if let Some(Outcome::Found(ids)) = outcome { ids.len() } else { 0 })
    }

    fn call_for_counts(&self, op: Op) -> impl Future<Output = Result<Counts, QueueError>> + Send + use<> {
        self.call(op)
            .map_ok(|outcome| if let Some(Outcome::Counts(counts)) = outcome { counts } else { Counts::default() })
    }

    /// Submits an operation now, and again for as long as a lookahead is in its way.
    fn call(&self, op: Op) -> impl Future<Output = Result<Option<Outcome>, QueueError>> + Send + use<> {
        let session = self.session().clone();
        let mut reply = session.call(op.clone());
        async move {
            loop {
                match outcome(reply.await?) {
                    Err(Refusal::TryAgain) => reply = session.call(op.clone()),
                    outcome => return Ok(outcome?),
                }
            }
        }
    }

    /// Resolves once all earlier operations of this node are committed, or the queue is gone. It writes nothing.
    pub fn flush(&self) -> impl Future<Output = Result<(), Unavailable>> + Send + use<> {
        self.session().flush().map_ok(drop)
    }
}
