//! What an operator can ask for. Each is recorded in the catalog and returns; the director and the stewards do the rest.

use futures_util::future::try_join_all;
use warren_machine::NodeId;
use warren_machine::catalog::{Command, Placing};
use warren_machine::placement::{NodeMode, Site};

use super::status::text::some_of;
use super::{describe, forlorn, groups, node_health};
use crate::group_machine::to_machine_id;
use crate::{Cluster, Unavailable};

/// Why an operator's request was not carried out.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OperatorError {
    /// No member has this name or id.
    #[error("the cluster has no node '{0}'")]
    NoNode(String),
    /// It would do harm.
    #[error("{0}")]
    Refused(String),
    /// The catalog has no quorum.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Cluster {
    /// What the operator wants of this node, as far as it has heard.
    pub fn node_mode(&self) -> NodeMode {
        self.hub.catalog_replica().read().node_table().node_mode(self.hub.origin.node)
    }

    /// Has nodes lead nothing and take no new replicas, or takes that back. Either ends a removal that is under way.
    pub async fn drain(&self, nodes: &[String], drained: bool) -> Result<(), OperatorError> {
        let (nodes, standing) = (self.find(nodes).await?, if drained { NodeMode::Drained } else { NodeMode::Active });
        self.record(Placing::Stand(nodes.clone(), standing)).await?;
        let catalog = self.hub.catalog_replica().read();
        if nodes.iter().any(|&node| catalog.node_table().node_mode(node) == NodeMode::Removed) {
            return Err(OperatorError::Refused("it is too late: the removal has been carried out".to_owned()));
        }
        Ok(())
    }

    /// Has everything moved off these nodes, and then removes them.
    pub async fn remove(&self, nodes: &[String]) -> Result<(), OperatorError> {
        let nodes = self.find(nodes).await?;
        let sites = node_health::sites(&self.hub);
        if !sites.0.iter().any(|(node, site)| site.stays() && site.is_up() && !nodes.contains(node)) {
            return Err(OperatorError::Refused("no running node would be left".to_owned()));
        }
        let mut groups = groups(&self.hub);
        groups.retain(|it| it.nodes.iter().any(|node| nodes.contains(node)) && !sites.has_quorum(&it.nodes));
        let stays = |node| !nodes.contains(&node) && sites.0.get(&node).is_some_and(Site::stays);
        let forlorn = forlorn(&self.hub, &groups, |node| !sites.is_up(node) && !stays(node));
        let stuck: Vec<_> =
            groups.iter().map(|group| group.id).filter(|id| forlorn.binary_search(id).is_err()).collect();
        if !stuck.is_empty() {
            let queues = some_of(&stuck, &|id| describe(&self.hub, id));
            return Err(OperatorError::Refused(format!(
                "that would lose {queues}: a queue moves only while most of its replicas run. Start the missing nodes, \
                 or use `warren cluster recover-queue`, or delete what cannot be saved"
            )));
        }
        try_join_all(forlorn.into_iter().map(|id| self.change(Command::ForgetQueue(id)))).await?;
        self.record(Placing::Stand(nodes, NodeMode::Leaving)).await
    }

    /// Has the replicas and leaders of all queues that exist now evened out.
    pub async fn rebalance(&self) -> Result<(), OperatorError> {
        self.record(Placing::Even).await
    }

    async fn record(&self, placing: Placing) -> Result<(), OperatorError> {
        Ok(self.change(Command::Place(placing)).await.map(drop)?)
    }

    /// Each by its id, or else the latest to join under that name.
    async fn find(&self, nodes: &[String]) -> Result<Vec<NodeId>, OperatorError> {
        self.await_catalog().await?;
        let view = self.hub.view.borrow();
        let find = |node: &String| {
            let found = view.members().filter(|(id, it)| it.name == *node || id.to_string() == *node);
            let latest = found.max_by_key(|(_, it)| it.joined).map(|(id, _)| to_machine_id(id));
            latest.ok_or_else(|| OperatorError::NoNode(node.clone()))
        };
        nodes.iter().map(find).collect()
    }
}
