//! Reads and changes the catalog on behalf of a request.

use warren_machine::catalog::{Catalog, Command, Done, Vhost};

use super::auth::VisibleVhosts;
use super::{Call, Failure, Reply, health, reply};
use crate::blocking::run_blocking;

impl Call {
    /// A clone of the catalog, once it is current. A node that is cut off from the majority may never have a current
    /// catalog, so it serves read-only requests from the last known one.
    async fn snapshot(&self) -> Result<Catalog, Failure> {
        if self.method().is_safe() && health::unreachable_majority(self.broker()).is_some() {
            return Ok(self.broker().cluster().last_known_catalog().clone());
        }
        Ok(self.broker().snapshot().await?)
    }

    /// Reads the catalog on the current thread. `read` must be brief.
    pub(super) async fn read<T>(&self, read: impl FnOnce(&Catalog) -> T) -> Result<T, Failure> {
        Ok(read(&self.snapshot().await?))
    }

    /// Reads the catalog on a blocking thread, so `scan` may take long.
    pub(super) async fn scan<T: Send + 'static>(
        &self,
        scan: impl FnOnce(&Catalog) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let catalog = self.snapshot().await?;
        Ok(run_blocking(move || scan(&catalog)).await)
    }

    /// Looks for one object in the catalog. If `find` gives `None`, the answer is a 404.
    pub(super) async fn find<T>(&self, find: impl FnOnce(&Catalog) -> Option<T>) -> Result<T, Failure> {
        self.read(find).await?.ok_or_else(Failure::not_found)
    }

    /// Like [`Self::find`], within the path's virtual host.
    pub(super) async fn find_in_vhost<T>(&self, find: impl FnOnce(&Vhost) -> Option<T>) -> Result<T, Failure> {
        self.find(|catalog| find(catalog.vhost(self.vhost()).ok()?)).await
    }

    /// Collects from each virtual host that the request [includes](Self::includes_vhost), in order of name.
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

    /// Applies the command that creates or changes an object, and the commands that go with it, all or none.
    pub(super) async fn administer_together(&self, first: Command, more: Vec<Command>) -> Result<(), Failure> {
        let command = if more.is_empty() { first } else { Command::Batch([vec![first], more].concat()) };
        self.broker().administer(self.user().name(), command).await?;
        Ok(())
    }

    /// Applies an operator's command, and answers 201, 204 or 404 according to its outcome.
    pub(super) async fn administer(&self, command: Command) -> Reply {
        match self.broker().administer(self.user().name(), command).await? {
            Done::Absent => Err(Failure::not_found()),
            done => reply::put(done == Done::Created),
        }
    }
}
