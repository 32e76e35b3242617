//! Limits on connections and channels, which hold across the cluster.
//!
//! A new connection or channel is added to its node's registry before the other nodes are asked for their counts. So if
//! two race for the last free slot, at least one sees the other.

use futures_util::FutureExt;
use warren_machine::catalog::Limit;

use super::Denial;
use crate::broker::{Client, Pending};
use crate::observe::{ClientCounts, CountScope};

/// What a client is about to open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitedResource {
    /// Counts toward the limits of its virtual host and its user.
    Connection,
    /// Counts toward the limit of its user.
    Channel,
}

/// A limit that is set, and the error for exceeding it.
struct ActiveLimit {
    scope: CountScope,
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
    /// Calls `register`, which must add the new connection or channel to the observer's registry.
    ///
    /// If a limit applies, also returns the check against it. The caller must close the resource if that check fails.
    pub fn acquire_within_limits<T>(
        &self,
        resource: LimitedResource,
        register: impl FnOnce() -> T,
    ) -> (T, Option<Pending>) {
        let active_limits = self.active_limits(resource);
        let observer = self.broker().observer();
        if active_limits.is_empty() {
            return (register(), None);
        }
        // Registering and counting under one lock makes each client count only those that came before it. Otherwise
        // clients that arrive together would all be refused.
        let guard = self.broker().logins.limit_check.lock();
        let registered = register();
        let local: Vec<_> =
            active_limits.iter().map(|limit| resource.count(observer.local_client_counts(&limit.scope))).collect();
        drop(guard);

        let observer = observer.clone();
        let check = async move {
            for (ActiveLimit { scope, max, denial }, local) in active_limits.into_iter().zip(local) {
                if local > max || local + resource.count(observer.remote_client_counts(scope).await) > max {
                    return Err(denial.into());
                }
            }
            Ok(())
        };
        (registered, Some(check.boxed()))
    }

    /// The limits that apply to this client. None applies to the operator, who must be able to inspect a full virtual
    /// host.
    fn active_limits(&self, resource: LimitedResource) -> Vec<ActiveLimit> {
        let catalog = self.cluster().last_known_catalog();
        let (Some(record), Ok(found)) = (self.user().record(&catalog), catalog.vhost(self.vhost())) else {
            return Vec::new();
        };
        let user = || record.name.clone();
        let vhost = || self.vhost().to_owned();
        let of_user = |max, denial| ActiveLimit { scope: CountScope::User(user()), max, denial };
        let mut active_limits = Vec::new();
        if let (LimitedResource::Connection, Some(max)) = (resource, found.record().limits.get(Limit::Connections)) {
            let denial = Denial::VhostConnections { vhost: vhost(), user: user(), max };
            active_limits.push(ActiveLimit { scope: CountScope::Vhost(vhost()), max, denial });
        }
        if let (LimitedResource::Connection, Some(max)) = (resource, record.limits.get(Limit::Connections)) {
            active_limits.push(of_user(max, Denial::UserConnections { user: user(), max }));
        }
        if let (LimitedResource::Channel, Some(max)) = (resource, record.limits.get(Limit::Channels)) {
            active_limits.push(of_user(max, Denial::UserChannels { user: user(), max }));
        }
        active_limits
    }
}
