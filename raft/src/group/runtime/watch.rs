//! A watch channel for few receivers.
//!
//! tokio's channel spreads its receivers over eight lists, and every send locks them all. openraft sends on many
//! channels in each round, and most of them have at most one receiver that waits.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use openraft::rt::watch::{RecvError, SendError, Watch, WatchReceiver, WatchSender};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Notify;
use tokio::task::coop::cooperative;

pub(crate) struct Channel;

pub(crate) struct Sender<T>(Arc<SendingEnd<T>>);

pub(crate) struct Receiver<T> {
    shared: Arc<Shared<T>>,
    seen: u64,
}

/// What the senders share. The channel closes when the last sender is dropped.
struct SendingEnd<T>(Arc<Shared<T>>);

struct Shared<T> {
    value: RwLock<T>,
    /// Changes only while `value` is locked for writing.
    version: AtomicU64,
    is_closed: AtomicBool,
    changed: Notify,
}

impl Watch for Channel {
    type Sender<T: Send + Sync> = Sender<T>;
    type Receiver<T: Send + Sync> = Receiver<T>;
    type Ref<'a, T: Send + 'a> = RwLockReadGuard<'a, T>;

    fn channel<T: Send + Sync>(value: T) -> (Sender<T>, Receiver<T>) {
        let shared = Arc::new(Shared {
            value: RwLock::new(value),
            version: AtomicU64::new(0),
            is_closed: AtomicBool::new(false),
            changed: Notify::new(),
        });
        (Sender(Arc::new(SendingEnd(shared.clone()))), Receiver { shared, seen: 0 })
    }
}

impl<T> Sender<T> {
    fn shared(&self) -> &Arc<Shared<T>> {
        &self.0.0
    }
}

impl<T: Send + Sync> WatchSender<Channel, T> for Sender<T> {
    fn send(&self, mut value: T) -> Result<(), SendError<T>> {
        let has_receivers = Arc::strong_count(self.shared()) > 1;
        if !has_receivers {
            return Err(SendError(value));
        }
        // The old value is dropped after the lock is.
        self.send_if_modified(|current| {
            std::mem::swap(current, &mut value);
            true
        });
        Ok(())
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        let shared = self.shared();
        let mut value = shared.value.write();
        let is_modified = modify(&mut value);
        if is_modified {
            shared.version.fetch_add(1, SeqCst);
            drop(value);
            shared.changed.notify_waiters();
        }
        is_modified
    }

    fn borrow_watched(&self) -> RwLockReadGuard<'_, T> {
        self.shared().value.read()
    }

    fn subscribe(&self) -> Receiver<T> {
        Receiver { shared: self.shared().clone(), seen: self.shared().version.load(SeqCst) }
    }
}

impl<T: Send + Sync> WatchReceiver<Channel, T> for Receiver<T> {
    async fn changed(&mut self) -> Result<(), RecvError> {
        let Self { shared, seen } = self;
        cooperative(async {
            loop {
                // In this order, neither a wake-up nor the last value can be missed.
                let changed = shared.changed.notified();
                let is_closed = shared.is_closed.load(SeqCst);
                let version = shared.version.load(SeqCst);
                if std::mem::replace(seen, version) != version {
                    return Ok(());
                } else if is_closed {
                    return Err(RecvError(()));
                }
                changed.await;
            }
        })
        .await
    }

    fn borrow_watched(&self) -> RwLockReadGuard<'_, T> {
        self.shared.value.read()
    }

    fn borrow_and_update(&mut self) -> RwLockReadGuard<'_, T> {
        let value = self.shared.value.read();
        self.seen = self.shared.version.load(SeqCst);
        value
    }
}

impl<T> Drop for SendingEnd<T> {
    fn drop(&mut self) {
        self.0.is_closed.store(true, SeqCst);
        self.0.changed.notify_waiters();
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), seen: self.seen }
    }
}
