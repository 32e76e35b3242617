//! Bounds the connections of a listener, in such a way that those who never log in keep nobody out.
//!
//! A client that logs in takes one of the [`ConnectionLimit`]. There is standing room for an eighth as many again. When
//! all is
//! taken, a newcomer displaces whoever has stood for longest.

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

/// How long a newcomer is safe from the next. Meanwhile those wait to be accepted.
const EVICTION_GRACE: Duration = Duration::from_millis(500);

/// After this many arrivals, other tasks get their turn. A storm then waits in the kernel, where no time limit runs.
/// Otherwise its handshakes would all advance in step, all be late, and hold up the answers to other nodes' pings.
const ACCEPTS_BEFORE_YIELD: u64 = 4;

/// A bound on the clients that have logged in. Clones are the same seats.
#[derive(Clone)]
pub struct ConnectionLimit {
    free: Arc<Semaphore>,
    max: usize,
}

impl ConnectionLimit {
    /// This many, all free.
    pub fn new(max: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(max)), max }
    }

    /// Whether the next client will find none.
    pub fn is_reached(&self) -> bool {
        self.free.available_permits() == 0
    }
}

/// The tasks of a listener's connections. Dropping it ends them.
pub struct Acceptor {
    tasks: JoinSet<()>,
    state: Arc<AcceptorState>,
    accepted: u64,
}

struct AcceptorState {
    limit: ConnectionLimit,
    /// In the order of their arrival.
    pending_logins: Mutex<BTreeMap<u64, PendingLogin>>,
}

struct PendingLogin {
    protected_until: Instant,
    evicted: CancellationToken,
}

/// One connection's place in a [`Acceptor`].
pub struct ConnectionPermit {
    state: Arc<AcceptorState>,
    id: u64,
    logged_in: OnceLock<OwnedSemaphorePermit>,
}

impl Acceptor {
    /// Nobody, so far.
    pub fn new(limit: ConnectionLimit) -> Self {
        Self {
            tasks: JoinSet::new(),
            state: Arc::new(AcceptorState { limit, pending_logins: Mutex::default() }),
            accepted: 0,
        }
    }

    /// Gives each connection a task that runs `serve`, until this future is dropped. Those tasks go on.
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

    /// Waits for the connections to end, and drops those that take longer than `time_limit`.
    pub async fn shut_down(mut self, time_limit: Duration) {
        if timeout(time_limit, async { while self.tasks.join_next().await.is_some() {} }).await.is_err() {
            debug!(clients = self.tasks.len(), "dropping clients that did not close in time");
            self.tasks.shutdown().await;
        }
    }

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
    /// Displaces whoever has stood for longest, if they have had their time. Returns when to look again.
    fn evict_oldest(&self) -> Instant {
        let now = Instant::now();
        match self.pending_logins.lock().first_entry() {
            Some(first) if first.get().protected_until > now => return first.get().protected_until,
            Some(first) => {
                debug!("dropping a client that has not logged in, to make room");
                first.remove().evicted.cancel();
            }
            None => {}
        }
        now + EVICTION_GRACE
    }
}

impl ConnectionPermit {
    /// Keeps the connection from being displaced, once its client has logged in. The error is how many seats there are.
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
