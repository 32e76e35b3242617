//! Bounds the connections of a listener, in such a way that those who never log in keep nobody out.
//!
//! A client that logs in takes one of the [`ConnectionLimit`]. There is standing room for an eighth as many again. When all is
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
const GRACE: Duration = Duration::from_millis(500);

/// After this many arrivals, other tasks get their turn. A storm then waits in the kernel, where no time limit runs.
/// Otherwise its handshakes would all advance in step, all be late, and hold up the answers to other nodes' pings.
const ARRIVALS_AT_ONCE_MAX: u64 = 4;

/// A bound on the clients that have logged in. Clones are the same seats.
#[derive(Clone)]
pub struct ConnectionLimit {
    free: Arc<Semaphore>,
    count: usize,
}

impl ConnectionLimit {
    /// This many, all free.
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), count }
    }

    /// Whether the next client will find none.
    pub fn is_reached(&self) -> bool {
        self.free.available_permits() == 0
    }
}

/// The tasks of a listener's connections. Dropping it ends them.
pub struct Acceptor {
    tasks: JoinSet<()>,
    room: Arc<Room>,
    arrivals: u64,
}

struct Room {
    seats: ConnectionLimit,
    /// In the order of their arrival.
    standing: Mutex<BTreeMap<u64, Stranger>>,
}

struct Stranger {
    safe_until: Instant,
    displaced: CancellationToken,
}

/// One connection's place in a [`Acceptor`].
pub struct ConnectionPermit {
    room: Arc<Room>,
    arrival: u64,
    seat: OnceLock<OwnedSemaphorePermit>,
}

impl Acceptor {
    /// Nobody, so far.
    pub fn new(seats: ConnectionLimit) -> Self {
        Self { tasks: JoinSet::new(), room: Arc::new(Room { seats, standing: Mutex::default() }), arrivals: 0 }
    }

    /// Gives each connection a task that runs `attend`, until this future is dropped. Those tasks go on.
    pub async fn admit<F>(
        &mut self,
        mut listener: Listener,
        attend: impl Fn(Incoming, ConnectionPermit) -> F,
    ) -> Infallible
    where
        F: Future<Output = ()> + Send + 'static,
    {
        loop {
            let incoming = tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => {
                    report(ended);
                    continue;
                }
                incoming = listener.accept() => incoming,
            };
            self.make_room().await;
            self.arrivals += 1;
            let displaced = CancellationToken::new();
            let stranger = Stranger { safe_until: Instant::now() + GRACE, displaced: displaced.clone() };
            self.room.standing.lock().insert(self.arrivals, stranger);
            let place = ConnectionPermit { room: self.room.clone(), arrival: self.arrivals, seat: OnceLock::new() };
            let attending = Box::pin(attend(incoming, place));
            self.tasks.spawn(async move { _ = displaced.run_until_cancelled(attending).await });
            if self.arrivals.is_multiple_of(ARRIVALS_AT_ONCE_MAX) {
                yield_now().await;
            }
        }
    }

    /// Waits for the connections to end, and drops those that take longer than `patience`.
    pub async fn shut_down(mut self, patience: Duration) {
        if timeout(patience, async { while self.tasks.join_next().await.is_some() {} }).await.is_err() {
            debug!(clients = self.tasks.len(), "dropping clients that did not close in time");
            self.tasks.shutdown().await;
        }
    }

    async fn make_room(&mut self) {
        let seats = self.room.seats.count;
        while self.tasks.len() > seats + seats / 8 {
            let next_look = self.room.displace_or_tell_when();
            if let Ok(Some(ended)) = timeout_at(next_look, self.tasks.join_next()).await {
                report(ended);
            }
        }
    }
}

impl Room {
    /// Displaces whoever has stood for longest, if they have had their time. Returns when to look again.
    fn displace_or_tell_when(&self) -> Instant {
        let now = Instant::now();
        match self.standing.lock().first_entry() {
            Some(first) if first.get().safe_until > now => return first.get().safe_until,
            Some(first) => {
                debug!("dropping a client that has not logged in, to make room");
                first.remove().displaced.cancel();
            }
            None => {}
        }
        now + GRACE
    }
}

impl ConnectionPermit {
    /// Keeps the connection from being displaced, once its client has logged in. The error is how many seats there are.
    pub fn mark_logged_in(&self) -> Result<(), usize> {
        if self.seat.get().is_none() {
            let ConnectionLimit { free, count } = &self.room.seats;
            let seat = free.clone().try_acquire_owned().or(Err(*count))?;
            self.seat.get_or_init(|| seat);
            self.room.standing.lock().remove(&self.arrival);
        }
        Ok(())
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.room.standing.lock().remove(&self.arrival);
    }
}

fn report(ended: Result<(), JoinError>) {
    if let Err(error) = ended {
        error!(%error, "a client's task failed");
    }
}
