//! Reading and changing the catalog on behalf of a call.

use warren_machine::catalog::{Catalog, Command, Done, Vhost};

use super::auth::VisibleVhosts;
use super::{Call, Failure, Reply, health, reply};
use crate::observe::run_blocking;

impl Call {
    /// A clone of the catalog once it is current. On a node that is cut off from the majority that may be never, and
    /// those who only look are better served by the catalog as it was.
    async fn snapshot(&self) -> Result<Catalog, Failure> {
        if self.method().is_safe() && health::unreachable_majority(self.broker()).is_some() {
            return Ok(self.broker().cluster().last_known_catalog().clone());
        }
        Ok(self.broker().snapshot().await?)
    }

    /// Reads a little of the catalog.
    pub(super) async fn read<T>(&self, read: impl FnOnce(&Catalog) -> T) -> Result<T, Failure> {
        Ok(read(&self.snapshot().await?))
    }

    /// Reads any amount of it, off the threads that serve clients.
    pub(super) async fn scan<T: Send + 'static>(
        &self,
        scan: impl FnOnce(&Catalog) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let catalog = self.snapshot().await?;
        Ok(run_blocking(move || scan(&catalog)).await)
    }

    /// Looks for one thing. Nothing is a 404.
    pub(super) async fn find<T>(&self, find: impl FnOnce(&Catalog) -> Option<T>) -> Result<T, Failure> {
        self.read(find).await?.ok_or_else(Failure::not_found)
    }

    /// The same, in the path's virtual host.
    pub(super) async fn find_in_vhost<T>(&self, find: impl FnOnce(&Vhost) -> Option<T>) -> Result<T, Failure> {
        self.find(|catalog| find(catalog.vhost(self.vhost()).ok()?)).await
    }

    /// Collects from each virtual host that the call [covers](Self::includes_vhost), in order of name.
    pub(super) async fn collect_from_vhosts<T: Send + 'static>(
        &self,
        of: impl Fn(&Catalog, &Vhost) -> Vec<T> + Send + 'static,
    ) -> Result<Vec<T>, Failure> {
        let visible_vhosts = self.visible_vhosts().clone();
        self.scan(move |catalog| {
            let vhosts: Vec<_> = match &visible_vhosts {
                VisibleVhosts::All => catalog.vhosts().collect(),
                VisibleVhosts::Only(names) => names.iter().filter_map(|name| catalog.vhost(name).ok()).collect(),
            };
            vhosts.into_iter().flat_map(|vhost| of(catalog, vhost)).collect()
        })
        .await
    }

    /// Carries out an operator's command, and answers with what came of it.
    pub(super) async fn administer(&self, command: Command) -> Reply {
        match self.broker().administer(command).await? {
            Done::Absent => Err(Failure::not_found()),
            done => reply::put(done == Done::Created),
        }
    }
}
