//! A bounded channel that takes little memory while it is empty.
//!
//! tokio's channel allocates room for 32 messages at once. Each replica has several channels of large messages, and
//! they seldom hold more than one or two.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use openraft::rt::{Mpsc, MpscReceiver, MpscSender, MpscWeakSender, SendError, TryRecvError};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::coop::cooperative;

pub(crate) struct Channel;

pub(crate) struct Sender<T>(Arc<SendingEnd<T>>);

pub(crate) struct WeakSender<T>(Weak<SendingEnd<T>>);

pub(crate) struct Receiver<T>(Arc<Shared<T>>);

/// What the senders share. The channel closes when the last sender is dropped.
struct SendingEnd<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    /// One permit for each message that there is room for.
    room: Semaphore,
}

struct State<T> {
    messages: VecDeque<T>,
    receiver: Option<Waker>,
    /// Either end has been dropped.
    is_closed: bool,
}

impl Mpsc for Channel {
    type Sender<T: Send> = Sender<T>;
    type Receiver<T: Send> = Receiver<T>;
    type WeakSender<T: Send> = WeakSender<T>;

    fn channel<T: Send>(buffer: usize) -> (Sender<T>, Receiver<T>) {
        let state = Mutex::new(State { messages: VecDeque::new(), receiver: None, is_closed: false });
        let shared = Arc::new(Shared { state, room: Semaphore::new(buffer) });
        (Sender(Arc::new(SendingEnd(shared.clone()))), Receiver(shared))
    }

    fn buffer_size_range() -> RangeInclusive<usize> {
        1..=Semaphore::MAX_PERMITS
    }
}

impl<T> Shared<T> {
    fn wake_receiver(mut state: parking_lot::MutexGuard<'_, State<T>>) {
        let receiver = state.receiver.take();
        drop(state);
        if let Some(receiver) = receiver {
            receiver.wake();
        }
    }

    /// Takes the next message. If there is none yet, `waker` is woken when that changes.
    fn take(&self, waker: Option<&Waker>) -> Result<T, TryRecvError> {
        let mut state = self.state.lock();
        if let Some(message) = state.messages.pop_front() {
            drop(state);
            self.room.add_permits(1);
            return Ok(message);
        }
        if state.is_closed {
            return Err(TryRecvError::Disconnected);
        }
        if let Some(waker) = waker {
            state.receiver = Some(waker.clone());
        }
        Err(TryRecvError::Empty)
    }
}

impl<T: Send> MpscSender<Channel, T> for Sender<T> {
    async fn send(&self, message: T) -> Result<(), SendError<T>> {
        let shared = &self.0.0;
        let Ok(permit) = shared.room.acquire().await else { return Err(SendError(message)) };
        permit.forget();
        let mut state = shared.state.lock();
        if state.is_closed {
            return Err(SendError(message));
        }
        state.messages.push_back(message);
        Shared::wake_receiver(state);
        Ok(())
    }

    fn downgrade(&self) -> WeakSender<T> {
        WeakSender(Arc::downgrade(&self.0))
    }
}

impl<T: Send> MpscWeakSender<Channel, T> for WeakSender<T> {
    fn upgrade(&self) -> Option<Sender<T>> {
        self.0.upgrade().map(Sender)
    }
}

impl<T: Send> MpscReceiver<T> for Receiver<T> {
    fn recv(&mut self) -> impl Future<Output = Option<T>> + Send {
        cooperative(poll_fn(|context| match self.0.take(Some(context.waker())) {
            Ok(message) => Poll::Ready(Some(message)),
            Err(TryRecvError::Disconnected) => Poll::Ready(None),
            Err(TryRecvError::Empty) => Poll::Pending,
        }))
    }

    fn try_recv(&mut self) -> Result<T, TryRecvError> {
        self.0.take(None)
    }
}

impl<T> Drop for SendingEnd<T> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_closed = true;
        Shared::wake_receiver(state);
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.0.room.close();
        let mut state = self.0.state.lock();
        state.is_closed = true;
        // A message may hold a sender of this very channel, so it is dropped after the lock is.
        let unread = (std::mem::take(&mut state.messages), state.receiver.take());
        drop(state);
        drop(unread);
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for WeakSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
