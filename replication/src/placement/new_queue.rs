//! Picks the nodes for a queue that is being declared.

use std::sync::Arc;

use warren_machine::catalog::{Catalog, EffectivePolicy, Home};
use warren_machine::placement::{self, Locator, PlacementOptions};
use warren_machine::{NodeId, Table};

use super::Placement;

/// Policies that may take more steps than this for a name are not matched on a thread that serves clients.
const INLINE_MATCHING_STEPS_MAX: u64 = 10_000;

impl Placement {
    /// Where a replicated queue should live, with the `usual` locator unless the queue asks for another. A `leader`
    /// overrides both, if it is fit to lead. The catalog must not be held.
    pub(crate) async fn place(
        &self,
        vhost: &str,
        name: &str,
        arguments: &Table,
        usual: Locator,
        leader: Option<NodeId>,
    ) -> Home {
        let policy = self.effective_policy(vhost, name, arguments).await;
        let catalog = self.catalog.read();
        let is_new = catalog.queue_named(vhost, name).is_err();
        let mut options = PlacementOptions::new(|argument| policy.effective(argument, arguments), usual);
        if leader.is_some() {
            options.locator = Locator::ClientLocal;
        }
        self.choose_nodes(&catalog, leader.unwrap_or(self.context.origin.node), options, is_new)
    }

    /// Where the hidden queue of a delayed exchange should live.
    pub(crate) fn place_hidden(&self) -> Home {
        let options = PlacementOptions::new(|_| None, Locator::ClientLocal);
        self.choose_nodes(&self.catalog.read(), self.context.origin.node, options, true)
    }

    async fn effective_policy(&self, vhost: &str, name: &str, arguments: &Table) -> Arc<EffectivePolicy> {
        let vhost = {
            let catalog = self.catalog.read();
            if let Ok(queue) = catalog.queue_named(vhost, name) {
                return queue.effective_policy.clone();
            }
            let Ok(vhost) = catalog.vhost(vhost) else { return Arc::default() };
            vhost.clone()
        };
        if vhost.policy_cost().steps <= INLINE_MATCHING_STEPS_MAX {
            return vhost.effective_policy_for_queue(name, arguments).into();
        }
        let name = name.to_owned();
        let arguments = arguments.clone();
        let guard = self.matching.clone().lock_owned().await;
        let matching = tokio::task::spawn_blocking(move || {
            let _guard = guard;
            vhost.effective_policy_for_queue(&name, &arguments)
        });
        // The task fails only when the process is ending.
        matching.await.unwrap_or_default().into()
    }

    fn choose_nodes(&self, catalog: &Catalog, here: NodeId, options: PlacementOptions, is_new: bool) -> Home {
        let states = self.health.states(&self.context.view.borrow(), catalog.node_table());
        let index = self.catalog.index();
        let (loads_index, loads) = &mut *self.expected_loads.lock();
        if *loads_index != index {
            *loads_index = index;
            *loads = catalog.loads().clone();
        }
        let nodes = placement::place(&states, loads, here, options);
        if is_new {
            loads.add(&nodes);
        }
        Home::Replicated(nodes)
    }
}
