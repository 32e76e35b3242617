//! A queue, as any node sees it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryFutureExt;
use tokio::sync::oneshot;
use warren_machine::queue::{Counts, EnqueueOptions, Op, Outcome, Settlement, Subscription};
use warren_machine::{ConsumerId, DeliveryId, MessageId, QueueId, Timestamp};
use warren_raft::{Reservation, Source};

use super::{Consumer, QueueSession, answer, outcome};
use crate::quorum_timeout::with_quorum_timeout;
use crate::session::{DeliveryTarget, Payload, Receipt};
use crate::{Delivery, Mailbox, QueueError, StaleFlag, Unavailable};

/// One ack can cover millions of deliveries, and an operation is never split between entries.
const SETTLED_AT_ONCE_MAX: usize = 16_384;

/// A message as a queue stores it: opaque bytes, and what the queue must know about them.
#[derive(Clone, Debug)]
pub struct Message {
    /// Comes back unchanged in each delivery.
    pub bytes: Bytes,
    /// What the publisher asked for.
    pub terms: EnqueueOptions,
}

/// The result of a successful get.
#[derive(Debug)]
pub struct Fetched {
    /// It stays held until it is settled.
    pub delivery: Delivery,
    /// How many messages are still ready.
    pub remaining: u64,
    getter: ConsumerId,
}

/// A queue, wherever it lives. Operations take effect in the order of the calls on this node, not of the awaits, and
/// exactly once through any failover. None blocks.
#[derive(Clone)]
pub struct QueueHandle(pub(crate) Arc<QueueSession>);

impl QueueHandle {
    /// Which queue this is.
    pub fn id(&self) -> QueueId {
        QueueId(self.0.to.group.0)
    }

    /// How error texts refer to it.
    pub fn description(&self) -> &str {
        &self.0.to.name
    }

    /// Whether publishers may go on. One atomic load.
    pub fn has_room(&self) -> bool {
        self.0.has_room()
    }

    /// Waits for [`Self::has_room`].
    pub async fn room(&self) {
        self.0.room().await;
    }

    /// Whether it can be slow to answer only because its bytes are still on their way between nodes.
    pub fn is_in_transit(&self) -> bool {
        self.0.is_in_transit()
    }

    /// Whether a majority of its replicas answers this node.
    pub fn has_quorum(&self) -> bool {
        self.0.has_quorum()
    }

    /// The leave to publish this many bytes, if that takes no waiting.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let mut reservation = Reservation::empty(self.0.hub.node.admission());
        self.try_extend(&mut reservation, bytes).then_some(reservation)
    }

    /// Has a reservation for this queue cover this many bytes more, if that takes no waiting.
    pub fn try_extend(&self, reservation: &mut Reservation, bytes: usize) -> bool {
        reservation.try_add(Source::Publish, bytes, &*self.0)
    }

    /// Waits for the leave to publish this many bytes, however long that takes.
    pub fn reserve(&self, bytes: usize) -> impl Future<Output = Reservation> + Send + use<> {
        let session = self.0.clone();
        async move { session.hub.node.admission().reserve(Source::Publish, bytes, &*session).await }
    }

    /// Like [`Self::reserve`], for a request that must be answered. Only a wait for want of a quorum uses up its
    /// [`QuorumTimeout`](crate::QuorumTimeout), so a fan-out may take long if it keeps moving.
    pub async fn reserve_with_timeout(&self, bytes: usize) -> Option<Reservation> {
        if bytes == 0 {
            Some(Reservation::empty(self.0.hub.node.admission()))
        } else if self.has_quorum() {
            self.0.hub.await_turn(self.reserve(bytes)).await
        } else {
            with_quorum_timeout(self.reserve(bytes)).await.ok()
        }
    }

    /// Whether a publish of this many bytes must wait until room is freed on the queue's disks.
    pub fn lacks_disk(&self, bytes: usize) -> bool {
        self.0.hub.node.admission().lacks_disk(Source::Publish, bytes, &*self.0)
    }

    /// Waits until [`Self::lacks_disk`] is over.
    pub async fn await_disk(&self, bytes: usize) {
        self.0.hub.node.admission().await_disk(Source::Publish, bytes, &*self.0).await;
    }

    /// Adds messages, which should come to no more than about 256 KiB unless there is just one. They wait for a
    /// quorum for ever; then `mailbox` gets [`Event::Confirmed`](crate::Event::Confirmed).
    pub fn publish(&self, messages: Vec<Message>, reservation: Reservation, mailbox: &Mailbox, ticket: u64) {
        let (terms, bodies) = messages.into_iter().map(|message| (message.terms, message.bytes)).unzip();
        self.0.publish(
            Op::Publish(terms),
            Payload::new(bodies, reservation),
            Receipt { mailbox: mailbox.clone(), ticket },
        );
    }

    /// Settles deliveries. Stale ones are harmless.
    pub fn settle(&self, deliveries: &[DeliveryId], settlement: Settlement) {
        for part in deliveries.chunks(SETTLED_AT_ONCE_MAX) {
            self.0.tell(Op::Settle(part.to_vec(), settlement));
        }
    }

    /// Like [`Self::settle`], and sets `flag` if a delivery that this accepts or rejects has been taken back before.
    pub fn settle_and_check(&self, deliveries: &[DeliveryId], settlement: Settlement, flag: &StaleFlag) {
        for part in deliveries.chunks(SETTLED_AT_ONCE_MAX) {
            self.0.settle(Op::Settle(part.to_vec(), settlement), flag.clone());
        }
    }

    /// Settles and then publishes, all in one step of the queue. It does nothing at all if it is too full for any of the
    /// messages (`Full`), or has taken back a delivery that this accepts or rejects (`Stale`).
    /// Like a publish, this should wait for [`Self::room`], and the caller bounds its size.
    pub fn commit(
        &self,
        settlements: Vec<(DeliveryId, Settlement)>,
        messages: Vec<Message>,
        reservation: Reservation,
    ) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        let (terms, bodies) = messages.into_iter().map(|message| (message.terms, message.bytes)).unzip();
        let reply = self.0.send(Op::Commit(settlements, terms), Payload::new(bodies, reservation));
        let session = self.0.clone();
        let reply = async move {
            session.await_turn().await;
            let reply = session.with_quorum_timeout(reply).await?;
            session.fail_if_recovered(reply)
        };
        answer(reply).map_ok(drop)
    }

    /// Starts a consumer. The future tells whether the queue took it.
    pub fn subscribe(
        &self,
        subscription: Subscription,
        mailbox: &Mailbox,
    ) -> (Consumer, impl Future<Output = Result<(), QueueError>> + Send + use<>) {
        let (consumer, reply) =
            self.take(move |id| Op::Subscribe(id, subscription), DeliveryTarget::Consumer(mailbox.clone()));
        (consumer, reply.map_ok(drop))
    }

    /// Takes the next message. If the future is dropped or fails, the message goes back, which does not count as a return.
    pub fn get(&self) -> impl Future<Output = Result<Option<Fetched>, QueueError>> + Send + use<> {
        let (getter, delivery) = oneshot::channel();
        let (session, (consumer, reply)) = (self.0.clone(), self.take(Op::Get, DeliveryTarget::Get(getter)));
        async move {
            let mut fetched = None;
            if let Some(left) = reply.await? {
                let delivery = session.with_quorum_timeout(delivery).await?.map_err(|_| session.unavailable())?;
                fetched = Some(Fetched { delivery, remaining: left.ready, getter: consumer.id() });
            }
            consumer.finish();
            Ok(fetched)
        }
    }

    /// Undoes a get whose message no client has seen. That does not count as a return.
    pub fn undo_get(&self, fetched: &Fetched) {
        self.0.tell(Op::Cancel { consumer: fetched.getter, passed_on: DeliveryId(0), requeue: false });
    }

    fn take<F: FnOnce(ConsumerId) -> Op>(
        &self,
        op: F,
        taker: DeliveryTarget,
    ) -> (Consumer, impl Future<Output = Result<Option<Counts>, QueueError>> + Send + use<F>) {
        let id = self.0.hub.new_consumer();
        let (submitted, call) = self.0.begin(op(id), Some((id, taker)));
        (Consumer::new(self.0.clone(), id, submitted), answer(call))
    }

    /// Counts, after all earlier operations of this node. It counts as a use of the queue.
    pub fn inspect(&self) -> impl Future<Output = Result<Counts, QueueError>> + Send + use<> {
        self.count(Op::Inspect)
    }

    /// Drops the ready and the delayed messages, and tells how many there were. Dead letters that cannot leave go too.
    pub fn purge(&self) -> impl Future<Output = Result<u64, QueueError>> + Send + use<> {
        self.count(Op::Purge).map_ok(|found| found.ready + found.delayed)
    }

    /// The first half of a conditional delete: if the conditions hold, the queue refuses everything from then on as
    /// `Gone`, and tells how many messages were ready. Follow with `Command::DeleteQueue`; the queue's leader does
    /// too, in case this node dies.
    pub fn seal(
        &self,
        if_empty: bool,
        if_unused: bool,
    ) -> impl Future<Output = Result<u64, QueueError>> + Send + use<> {
        self.count(Op::Seal { if_empty, if_unused }).map_ok(|found| found.ready)
    }

    /// Sends those of these messages that are ready to another queue, and tells how many are now on their way. First
    /// see to it that the catalog expects hand-offs from this queue, or they would be deleted with it.
    pub fn send(
        &self,
        messages: Vec<MessageId>,
        target: QueueId,
        replay: bool,
    ) -> impl Future<Output = Result<usize, QueueError>> + Send + use<> {
        self.find(Op::Move { messages, target, replay })
    }

    /// Drops those of these delayed messages that still wait for that time, and tells how many there were.
    pub fn revoke(
        &self,
        waits: Vec<(Timestamp, MessageId)>,
    ) -> impl Future<Output = Result<usize, QueueError>> + Send + use<> {
        self.find(Op::Revoke(waits))
    }

    fn find(&self, op: Op) -> impl Future<Output = Result<usize, QueueError>> + Send + use<> {
        let reply = self.0.call(op);
        async { Ok(if let Some(Outcome::Found(ids)) = outcome(reply.await?)? { ids.len() } else { 0 }) }
    }

    fn count(&self, op: Op) -> impl Future<Output = Result<Counts, QueueError>> + Send + use<> {
        answer(self.0.call(op)).map_ok(Option::unwrap_or_default)
    }

    /// Resolves once all earlier operations of this node are committed, or the queue is gone. It writes nothing.
    pub fn flush(&self) -> impl Future<Output = Result<(), Unavailable>> + Send + use<> {
        self.0.flush().map_ok(drop)
    }
}
