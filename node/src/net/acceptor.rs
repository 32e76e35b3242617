//! Accepts a listener's connections and limits their number, so that clients which never log in cannot keep others out.
//!
//! Each client that logs in takes one slot of the [`ConnectionLimit`]. An eighth as many connections again may be open
//! without having logged in. Beyond that, a new connection evicts the one that has gone longest without logging in.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinError, JoinSet, yield_now};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error};

use super::{Incoming, Listener};

/// How long a new connection cannot be evicted. Meanwhile further connections wait to be accepted.
const EVICTION_GRACE: Duration = Duration::from_millis(500);

/// The acceptor yields after this many connections, so that a connection storm waits in the kernel, where no timeout
/// runs. Otherwise all handshakes would advance in step, all time out, and delay the answers to other nodes' pings.
const ACCEPTS_BEFORE_YIELD: u64 = 4;

/// A limit on the clients that have logged in. Clones share the same slots.
#[derive(Clone)]
pub struct ConnectionLimit {
    free: Arc<Semaphore>,
    max: usize,
}

impl ConnectionLimit {
    /// A limit of `max` clients, with every slot free.
    pub fn new(max: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(max)), max }
    }

    /// Whether the next client to log in will be refused.
    pub fn is_reached(&self) -> bool {
        self.free.available_permits() == 0
    }
}

/// Owns the tasks of a listener's connections. Dropping it aborts them.
pub struct Acceptor {
    tasks: JoinSet<()>,
    state: Arc<AcceptorState>,
    /// How many connections have been accepted, which is also the id of the latest.
    accepted: u64,
}

/// What the acceptor shares with the permits of its connections.
struct AcceptorState {
    limit: ConnectionLimit,
    /// The connections that have not logged in, by id, and so oldest first.
    pending_logins: Mutex<BTreeMap<u64, PendingLogin>>,
}

struct PendingLogin {
    protected_until: Instant,
    evicted: CancellationToken,
}

/// One connection's claim on its [`Acceptor`]. The connection can be evicted until [`Self::mark_logged_in`] succeeds.
pub struct ConnectionPermit {
    state: Arc<AcceptorState>,
    id: u64,
    logged_in: OnceLock<OwnedSemaphorePermit>,
}

impl Acceptor {
    /// An acceptor with no connections.
    pub fn new(limit: ConnectionLimit) -> Self {
        Self {
            tasks: JoinSet::new(),
            state: Arc::new(AcceptorState { limit, pending_logins: Mutex::default() }),
            accepted: 0,
        }
    }

    /// Accepts connections until this future is dropped, and runs `serve` for each in a task of its own. Those tasks
    /// outlive the future.
    pub async fn admit<F>(
        &mut self,
        mut listener: Listener,
        serve: impl Fn(Incoming, ConnectionPermit) -> F,
    ) -> Infallible
    where
        F: Future<Output = ()> + Send + 'static,
    {
        loop {
            let incoming = tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => {
                    log_task_failure(ended);
                    continue;
                }
                incoming = listener.accept() => incoming,
            };
            self.enforce_limit().await;
            self.accepted += 1;
            let evicted = CancellationToken::new();
            let pending = PendingLogin { protected_until: Instant::now() + EVICTION_GRACE, evicted: evicted.clone() };
            self.state.pending_logins.lock().insert(self.accepted, pending);
            let permit = ConnectionPermit { state: self.state.clone(), id: self.accepted, logged_in: OnceLock::new() };
            let serving = Box::pin(serve(incoming, permit));
            self.tasks.spawn(async move { _ = evicted.run_until_cancelled(serving).await });
            if self.accepted.is_multiple_of(ACCEPTS_BEFORE_YIELD) {
                yield_now().await;
            }
        }
    }

    /// Waits for the connections to end, and aborts those that take longer than `time_limit`.
    pub async fn shut_down(mut self, time_limit: Duration) {
        if timeout(time_limit, async { while self.tasks.join_next().await.is_some() {} }).await.is_err() {
            debug!(clients = self.tasks.len(), "dropping clients that did not close in time");
            self.tasks.shutdown().await;
        }
    }

    /// Waits until there is room for one more connection, evicting those that have not logged in.
    async fn enforce_limit(&mut self) {
        let limit = self.state.limit.max;
        while self.tasks.len() > limit + limit / 8 {
            let retry_at = self.state.evict_oldest();
            if let Ok(Some(ended)) = timeout_at(retry_at, self.tasks.join_next()).await {
                log_task_failure(ended);
            }
        }
    }
}

impl AcceptorState {
    /// Evicts the oldest connection that has not logged in, if its grace period is over. Returns when to try again.
    fn evict_oldest(&self) -> Instant {
        let now = Instant::now();
        match self.pending_logins.lock().first_entry() {
            Some(first) if first.get().protected_until > now => return first.get().protected_until,
            Some(first) => {
                debug!("dropping the oldest client that has not logged in, to accept a new one");
                first.remove().evicted.cancel();
            }
            None => {}
        }
        now + EVICTION_GRACE
    }
}

impl ConnectionPermit {
    /// Takes a slot of the limit for a client that has logged in, which protects it from eviction. If no slot is free,
    /// the error is the limit.
    pub fn mark_logged_in(&self) -> Result<(), usize> {
        if self.logged_in.get().is_none() {
            let ConnectionLimit { free, max } = &self.state.limit;
            let logged_in = free.clone().try_acquire_owned().or(Err(*max))?;
            self.logged_in.get_or_init(|| logged_in);
            self.state.pending_logins.lock().remove(&self.id);
        }
        Ok(())
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.state.pending_logins.lock().remove(&self.id);
    }
}

fn log_task_failure(ended: Result<(), JoinError>) {
    if let Err(error) = ended {
        error!(%error, "a client's task failed");
    }
}
