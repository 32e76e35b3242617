//! Consumers whose deliveries have gone back to their queues for want of memory or of prefetch, until they get
//! deliveries again.
//!
//! A delivery that went back was never sent, so it keeps its place. It is flagged as redelivered only if later messages
//! have gone to other consumers.

use std::collections::BTreeMap;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use warren_machine::{ConsumerId, DeliveryId};
use warren_replication::Delivery;

use crate::broker::FREE_BYTES;

#[derive(Default)]
pub(super) struct Pauses {
    by_consumer: BTreeMap<ConsumerId, Pause>,
}

struct Pause {
    /// The size of the first delivery that went back, which is likely to be the next.
    next_bytes: usize,
    /// The deliveries up to this one have gone back, though they may still arrive.
    void_through: DeliveryId,
    stage: Stage,
}

enum Stage {
    /// The queue has yet to say which deliveries are void.
    Stopping(BoxFuture<'static, DeliveryId>),
    Stopped,
    /// Room is kept for the next delivery, until the future resolves.
    Resuming(BoxFuture<'static, ()>),
    /// The queue had no delivery, so no room is kept. The pause stays until one comes, to recognise void ones.
    Resumed,
}

impl Pauses {
    pub(super) fn begin(&mut self, id: ConsumerId, next_bytes: usize, stopping: BoxFuture<'static, DeliveryId>) {
        let pause = Pause { next_bytes, void_through: DeliveryId(u64::MAX), stage: Stage::Stopping(stopping) };
        self.by_consumer.insert(id, pause);
    }

    pub(super) fn forget(&mut self, id: ConsumerId) {
        self.by_consumer.remove(&id);
    }

    /// Whether the consumer's queue has been told to send nothing, and not yet to go on.
    pub(super) fn is_stopped(&self, id: ConsumerId) -> bool {
        self.by_consumer.get(&id).is_some_and(|pause| matches!(pause.stage, Stage::Stopping(_) | Stage::Stopped))
    }

    /// Drops the deliveries that are void. Any other ends the consumer's pause.
    pub(super) fn drop_void(&mut self, id: ConsumerId, deliveries: &mut Vec<Delivery>) {
        let Some(pause) = self.by_consumer.get(&id) else { return };
        deliveries.retain(|delivery| delivery.id > pause.void_through);
        if !deliveries.is_empty() {
            self.forget(id);
        }
    }

    /// Whether [`Self::advance`] has anything left to do.
    pub(super) fn are_pending(&self) -> bool {
        self.by_consumer.values().any(|pause| !matches!(pause.stage, Stage::Resumed))
    }

    /// The largest delivery that needs room in the node's budget, among the consumers that could send one.
    pub(super) fn wanted_bytes(&self, may_go: impl Fn(ConsumerId) -> bool) -> usize {
        let wanting =
            self.by_consumer.iter().filter(|&(&id, pause)| !matches!(pause.stage, Stage::Resumed) && may_go(id));
        wanting.map(|(_, pause)| pause.next_bytes).filter(|&bytes| bytes >= FREE_BYTES).max().unwrap_or(0)
    }

    /// Calls `resume` for each stopped consumer, with the size of its next delivery; it returns `None` to leave that
    /// consumer stopped. Room is kept for one large delivery at a time.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        mut resume: impl FnMut(ConsumerId, usize) -> Option<BoxFuture<'static, ()>>,
    ) {
        let mut is_room_kept = false;
        for pause in self.by_consumer.values_mut() {
            pause.poll(cx);
            is_room_kept |= pause.next_bytes >= FREE_BYTES && matches!(pause.stage, Stage::Resuming(_));
        }
        for (&id, pause) in self.by_consumer.iter_mut().filter(|(_, pause)| matches!(pause.stage, Stage::Stopped)) {
            let is_large = pause.next_bytes >= FREE_BYTES;
            if !(is_large && is_room_kept)
                && let Some(resuming) = resume(id, pause.next_bytes)
            {
                pause.stage = Stage::Resuming(resuming);
                pause.poll(cx);
                is_room_kept |= is_large;
            }
        }
    }
}

impl Pause {
    fn poll(&mut self, cx: &mut Context<'_>) {
        match &mut self.stage {
            Stage::Stopping(stopping) => {
                if let Poll::Ready(last) = stopping.poll_unpin(cx) {
                    self.void_through = last;
                    self.stage = Stage::Stopped;
                }
            }
            Stage::Resuming(resuming) => {
                if resuming.poll_unpin(cx).is_ready() {
                    self.stage = Stage::Resumed;
                }
            }
            Stage::Stopped | Stage::Resumed => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::task::Waker;

    use warren_machine::queue::RequeueCount;

    use super::*;

    const CONSUMER: ConsumerId = ConsumerId(1);

    fn kept(pauses: &mut Pauses, ids: &[u64]) -> Vec<u64> {
        let delivery = |&id| Delivery { id: DeliveryId(id), returns: RequeueCount::default(), bytes: "body".into() };
        let mut deliveries = ids.iter().map(delivery).collect();
        pauses.drop_void(CONSUMER, &mut deliveries);
        deliveries.iter().map(|delivery| delivery.id.0).collect()
    }

    #[test]
    fn deliveries_from_before_a_pause_are_void_even_if_they_come_after_it() {
        let mut pauses = Pauses::default();
        let mut cx = Context::from_waker(Waker::noop());
        pauses.begin(CONSUMER, FREE_BYTES, ready(DeliveryId(7)).boxed());
        assert!(kept(&mut pauses, &[4, 5]).is_empty());
        pauses.advance(&mut cx, |_, _| Some(pending().boxed()));
        assert!(kept(&mut pauses, &[6]).is_empty());
        assert_eq!(pauses.wanted_bytes(|_| true), FREE_BYTES);
        assert_eq!(kept(&mut pauses, &[7, 8]), [8]);
        assert!(!pauses.are_pending());
    }
}
