//! The RPC that finds the connection that owns an exclusive queue.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use warren_machine::catalog::Owner;
use warren_replication::Rpc;

use super::Observer;

#[derive(Serialize, Deserialize)]
struct FindOwner(Owner);

impl Rpc for FindOwner {
    const TOPIC: &'static str = "connection of owner";
    type Answer = Option<(String, SocketAddr)>;
}

impl Observer {
    /// The name and the client's address of the owner's connection, if its node answers and it is still open.
    pub async fn connection_of(&self, owner: Owner) -> Option<(String, SocketAddr)> {
        self.0.cluster.ask(owner.origin.node, &FindOwner(owner)).await.ok()?
    }

    pub(super) fn serve_owner_rpc(&self) {
        self.answer(|observer, FindOwner(owner)| {
            if owner.origin != observer.0.cluster.origin() {
                return None;
            }
            let registry = observer.registry();
            let entry = &registry.connections.get(&owner.connection)?.entry;
            Some((entry.name.clone(), entry.profile.peer))
        });
    }
}
