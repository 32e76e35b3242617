//! Drains and removes nodes, and rebalances. Each request only commits to the catalog, and `placement` does the rest.

use futures_util::future::try_join_all;
use warren_machine::NodeId;
use warren_machine::catalog::{Command, PlacementChange};
use warren_machine::placement::{MemberState, NodeMode};

use super::status::text::some_of;
use crate::cluster::Cluster;
use crate::error::Unavailable;
use crate::ids::to_machine_id;

/// Why an operator's request was not carried out.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OperatorError {
    /// No member has this name or id.
    #[error("the cluster has no node '{0}'")]
    NoNode(String),
    /// The request would do harm.
    #[error("{0}")]
    Refused(String),
    /// The catalog has no quorum.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Cluster {
    /// Whether this node is active, drained or leaving, as its own copy of the catalog has it.
    pub fn node_mode(&self) -> NodeMode {
        self.catalog.read().node_table().node_mode(self.context.origin.node)
    }

    /// Drains nodes, so that they lead nothing and take no new replicas, or undoes that. Either ends a removal that is
    /// under way.
    pub async fn drain(&self, nodes: &[String], drained: bool) -> Result<(), OperatorError> {
        let nodes = self.find_nodes(nodes).await?;
        let mode = if drained { NodeMode::Drained } else { NodeMode::Active };
        self.commit_placement_change(PlacementChange::SetMode(nodes.clone(), mode)).await?;
        let catalog = self.catalog.read();
        if nodes.iter().any(|&node| catalog.node_table().node_mode(node) == NodeMode::Removed) {
            return Err(OperatorError::Refused("it is too late: the removal has been carried out".to_owned()));
        }
        Ok(())
    }

    /// Moves everything off these nodes, and then removes them.
    pub async fn remove(&self, nodes: &[String]) -> Result<(), OperatorError> {
        let nodes = self.find_nodes(nodes).await?;
        let states = self.placement.states();
        if !states.0.iter().any(|(node, state)| state.remains_member() && state.is_up() && !nodes.contains(node)) {
            return Err(OperatorError::Refused("no running node would be left".to_owned()));
        }
        let mut groups = self.placement.groups();
        groups.retain(|it| it.nodes.iter().any(|node| nodes.contains(node)) && !states.has_quorum(&it.nodes));
        let stays = |node| !nodes.contains(&node) && states.0.get(&node).is_some_and(MemberState::remains_member);
        let deleted = self.placement.stuck_deleted_queues(&groups, |node| !states.is_up(node) && !stays(node));
        let stuck: Vec<_> =
            groups.iter().map(|group| group.id).filter(|id| deleted.binary_search(id).is_err()).collect();
        if !stuck.is_empty() {
            let queues = some_of(&stuck, &|id| self.placement.describe(id));
            return Err(OperatorError::Refused(format!(
                "that would lose {queues}: a queue moves only while most of its replicas run. Start the missing nodes, \
                 or use `warren cluster recover-queue`, or delete what cannot be saved"
            )));
        }
        try_join_all(deleted.into_iter().map(|id| self.change(Command::ForgetQueue(id)))).await?;
        self.commit_placement_change(PlacementChange::SetMode(nodes, NodeMode::Leaving)).await
    }

    /// Rebalances the replicas and leaders of all queues that exist now.
    pub async fn rebalance(&self) -> Result<(), OperatorError> {
        self.commit_placement_change(PlacementChange::StartRebalance).await
    }

    async fn commit_placement_change(&self, change: PlacementChange) -> Result<(), OperatorError> {
        self.change(Command::Place(change)).await.map(drop).map_err(OperatorError::from)
    }

    /// Finds each node by its id or name. Of several with one name, it takes the latest to join.
    async fn find_nodes(&self, nodes: &[String]) -> Result<Vec<NodeId>, OperatorError> {
        self.await_catalog().await?;
        let view = self.context.view.borrow();
        let find = |node: &String| {
            let found = view.members().filter(|(id, it)| it.name == *node || id.to_string() == *node);
            let latest = found.max_by_key(|(_, it)| it.joined).map(|(id, _)| to_machine_id(id));
            latest.ok_or_else(|| OperatorError::NoNode(node.clone()))
        };
        nodes.iter().map(find).collect()
    }
}
