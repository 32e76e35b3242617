//! Limits on connections and channels, which hold across the cluster.
//!
//! A newcomer is entered in its node's books before the other nodes are asked for theirs. So of two that race for the
//! last place, at least one sees the other.

use futures_util::FutureExt;
use warren_machine::catalog::Limit;

use super::Denial;
use crate::broker::{Client, Pending};
use crate::observe::{ClientCounts, CountScope};

/// What a client is about to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitedResource {
    /// It counts for its virtual host and its user.
    Connection,
    /// It counts for its user.
    Channel,
}

/// A limit that is set, and what to say if it is exceeded.
struct Bound {
    holder: CountScope,
    max: u64,
    denial: Denial,
}

impl LimitedResource {
    fn count(self, client_counts: ClientCounts) -> u64 {
        match self {
            Self::Connection => client_counts.connections as u64,
            Self::Channel => client_counts.channels as u64,
        }
    }
}

impl Client {
    /// Takes a seat by `enter`, which lists it with the observer. If a limit applies, the seat must be given up unless
    /// the future succeeds.
    pub fn acquire_within_limits<T>(&self, seat: LimitedResource, enter: impl FnOnce() -> T) -> (T, Option<Pending>) {
        let (bounds, observer) = (self.bounds(seat), self.broker().observer());
        if bounds.is_empty() {
            return (enter(), None);
        }
        // Each counts only those of this node that came before it, or a crowd would all turn each other away.
        let turn = self.broker().logins.turnstile.lock();
        let entered = enter();
        let here: Vec<_> = bounds.iter().map(|bound| seat.count(observer.local_client_counts(&bound.holder))).collect();
        drop(turn);

        let observer = observer.clone();
        let verdict = async move {
            for (Bound { holder, max, denial }, here) in bounds.into_iter().zip(here) {
                if here > max || here + seat.count(observer.remote_client_counts(holder).await) > max {
                    return Err(denial.into());
                }
            }
            Ok(())
        };
        (entered, Some(verdict.boxed()))
    }

    /// None applies to the operator, who must be able to look at a virtual host that is full.
    fn bounds(&self, seat: LimitedResource) -> Vec<Bound> {
        let catalog = self.cluster().last_known_catalog();
        let (Some(record), Ok(found)) = (self.user().record(&catalog), catalog.vhost(self.vhost())) else {
            return Vec::new();
        };
        let (user, vhost) = (|| record.name.clone(), || self.vhost().to_owned());
        let of_user = |max, denial| Bound { holder: CountScope::User(user()), max, denial };
        let mut bounds = Vec::new();
        if let (LimitedResource::Connection, Some(max)) = (seat, found.record().limits.get(Limit::Connections)) {
            let denial = Denial::VhostConnections { vhost: vhost(), user: user(), max };
            bounds.push(Bound { holder: CountScope::Vhost(vhost()), max, denial });
        }
        if let (LimitedResource::Connection, Some(max)) = (seat, record.limits.get(Limit::Connections)) {
            bounds.push(of_user(max, Denial::UserConnections { user: user(), max }));
        }
        if let (LimitedResource::Channel, Some(max)) = (seat, record.limits.get(Limit::Channels)) {
            bounds.push(of_user(max, Denial::UserChannels { user: user(), max }));
        }
        bounds
    }
}
