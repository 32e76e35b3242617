//! Reading and changing the catalog on behalf of a call.

use warren_machine::catalog::{Catalog, Command, Done, Vhost};

use super::{Call, Failure, Reply, health, reply};

impl Call {
    /// Reads the catalog once it is current. On a node that is cut off from the majority that may be never, and those
    /// who only look are better served by the catalog as it was.
    pub(super) async fn read<T>(&self, read: impl FnOnce(&Catalog) -> T) -> Result<T, Failure> {
        if self.method().is_safe() && health::cut_off_from(self.broker()).is_some() {
            return Ok(read(&self.broker().cluster().last_known_catalog()));
        }
        Ok(self.broker().read(read).await?)
    }

    /// Looks for one thing. Nothing is a 404.
    pub(super) async fn find<T>(&self, find: impl FnOnce(&Catalog) -> Option<T>) -> Result<T, Failure> {
        self.read(find).await?.ok_or_else(Failure::not_found)
    }

    /// The same, in the path's virtual host.
    pub(super) async fn find_in_vhost<T>(&self, find: impl FnOnce(&Vhost) -> Option<T>) -> Result<T, Failure> {
        self.find(|catalog| find(catalog.vhost(self.vhost()).ok()?)).await
    }

    /// Collects from each virtual host that the call [covers](Self::covers), in order of name.
    pub(super) async fn gather<T>(&self, of: impl Fn(&Catalog, &Vhost) -> Vec<T>) -> Result<Vec<T>, Failure> {
        let gather = |catalog: &Catalog| {
            catalog.vhosts().filter(|vhost| self.covers(vhost.name())).flat_map(|vhost| of(catalog, vhost)).collect()
        };
        self.read(gather).await
    }

    /// Carries out an operator's command, and answers with what came of it.
    pub(super) async fn administer(&self, command: Command) -> Reply {
        match self.broker().administer(command).await? {
            Done::Absent => Err(Failure::not_found()),
            done => reply::put(done == Done::Created),
        }
    }
}
