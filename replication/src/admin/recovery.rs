//! The forced recovery of one queue that has lost its majority, in a cluster whose catalog still has one.
//!
//! The node that an operator asks finds the best surviving replica, and has the catalog give the queue a new id on that
//! replica's node. That node then copies its old replica into the new group (see [`crate::recovery`]), and the planner
//! adds the other replicas.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use warren_machine::catalog::{Command, Done, QueueRecord, RecoveryOrder};
use warren_machine::{NodeId, Version};

use super::OperatorError;
use crate::cluster::Cluster;
use crate::ids::to_raft_id;
use crate::queue::describe;
use crate::recovery::{Examine, Examined, Survivor};
use crate::rpc::RpcError;

/// What a forced recovery keeps of a queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecoveryReport {
    /// The name of the node whose replica is kept. Without one, the queue starts empty.
    pub survivor: Option<String>,
    /// How many messages that replica holds.
    pub messages: u64,
    /// The names of the nodes whose replicas are out of reach or empty, and are given up.
    pub lost_replicas: Vec<String>,
    /// What may be lost or repeated, in words.
    pub consequences: Vec<String>,
    /// Whether the recovery has been carried out.
    pub recovered: bool,
}

/// What is left of a queue's group.
#[derive(Default)]
struct Replicas {
    survivors: Vec<(NodeId, Survivor)>,
    lost: Vec<NodeId>,
}

impl Replicas {
    /// The replica that an election would choose.
    fn best(&self) -> Option<&(NodeId, Survivor)> {
        self.survivors.iter().max_by_key(|(_, survivor)| survivor.stored.last_entry)
    }

    /// Whether the survivors can elect a leader. During a move, the group's voters are not those in the catalog.
    fn have_majority(&self) -> bool {
        let Some((_, best)) = self.best() else { return false };
        let voters = &best.stored.voters;
        let present = self.survivors.iter().filter_map(|(_, survivor)| survivor.stored.voter);
        present.filter(|replica| voters.contains(replica)).count() > voters.len() / 2
    }
}

impl Cluster {
    /// Says what a forced recovery of a queue would keep, and carries it out if `accept_data_loss` is set. It is
    /// refused while the queue has a majority.
    pub async fn recover_queue(
        &self,
        record: &QueueRecord,
        accept_data_loss: bool,
    ) -> Result<RecoveryReport, OperatorError> {
        let supported = self.require(Version::V2, "the recovery of a queue");
        supported.map_err(|pending| OperatorError::Refused(pending.to_string()))?;
        let queue = describe(record);
        if record.home.owner().is_some() {
            return Err(OperatorError::Refused(format!("{queue} is exclusive, and ends with its connection")));
        }
        let replicas = self.examine(record).await?;
        if replicas.have_majority() {
            return Err(OperatorError::Refused(format!(
                "{queue} has a majority of its replicas, and needs no recovery"
            )));
        }
        let best = replicas.best();
        if let Some((node, survivor)) = best
            && survivor.missing_room_bytes > 0
        {
            return Err(OperatorError::Refused(format!(
                "recovery copies the messages of {queue}, and {} needs {} MiB more free disk for that",
                self.name_of(*node),
                survivor.missing_room_bytes.div_ceil(1 << 20)
            )));
        }

        if accept_data_loss {
            let node = best.map_or(self.context.origin.node, |(node, _)| *node);
            let order = RecoveryOrder { queue: record.id, node, has_survived: best.is_some() };
            if !matches!(self.change(Command::RecoverQueue(order)).await?, Ok(Done::Queue { .. })) {
                return Err(OperatorError::Refused(format!("{queue} has been recovered, moved or deleted meanwhile")));
            }
        }
        let survivor = best.map(|(node, _)| self.name_of(*node));
        Ok(RecoveryReport {
            consequences: consequences(survivor.as_deref()),
            survivor,
            messages: best.map_or(0, |(_, survivor)| survivor.messages),
            lost_replicas: replicas.lost.iter().map(|&node| self.name_of(node)).collect(),
            recovered: accept_data_loss,
        })
    }

    /// Fails if a node that is up gives no answer, since its replica may be the best, or complete a majority.
    async fn examine(&self, record: &QueueRecord) -> Result<Replicas, OperatorError> {
        let request = Examine(record.id);
        let nodes: Vec<_> = record.nodes().iter().copied().chain(record.new_node()).collect();
        let answers = join_all(nodes.iter().map(|&node| self.ask(node, &request))).await;
        let mut replicas = Replicas::default();
        for (node, answer) in nodes.into_iter().zip(answers) {
            let refusal = |why: &str| {
                let name = self.name_of(node);
                OperatorError::Refused(format!("cannot tell what {name} holds of {}: {why}", describe(record)))
            };
            match answer {
                Ok(Examined::Survivor(survivor)) => replicas.survivors.push((node, survivor)),
                Ok(Examined::Empty) | Err(RpcError::Down) => replicas.lost.push(node),
                Ok(Examined::Unknown(why)) => return Err(refusal(&why)),
                Err(unanswered) => return Err(refusal(&unanswered.to_string())),
            }
        }
        Ok(replicas)
    }

    fn name_of(&self, node: NodeId) -> String {
        let view = self.context.view.borrow();
        let found = view.member(to_raft_id(node));
        found.map_or_else(|| to_raft_id(node).to_string(), |it| it.name.clone())
    }
}

fn consequences(survivor: Option<&str>) -> Vec<String> {
    let mut consequences = match survivor {
        Some(node) => vec![
            format!("Confirmed messages are lost if they had not reached {node}, or are damaged there."),
            "Messages that were consumed, moved or dead-lettered may come again, not flagged as redelivered."
                .to_owned(),
        ],
        None => vec!["No replica is in reach, so all of its messages are lost.".to_owned()],
    };
    consequences.push("The other replicas are deleted, even if their nodes return.".to_owned());
    consequences.push("Its consumers are cancelled, and publishes that wait for it are nacked.".to_owned());
    consequences
}

#[cfg(test)]
mod tests {
    use warren_raft::{ReplicaId, StoredReplica};

    use super::*;

    fn replica(node: u64) -> ReplicaId {
        to_raft_id(NodeId(node)).into()
    }

    fn survivor(node: u64, voters: &[u64], term: u64, index: u64) -> (NodeId, Survivor) {
        let voters = voters.iter().copied().map(replica).collect();
        let stored = StoredReplica { voter: Some(replica(node)), voters, last_entry: (term, replica(1), index) };
        (NodeId(node), Survivor { stored, messages: 0, missing_room_bytes: 0 })
    }

    fn replicas(survivors: Vec<(NodeId, Survivor)>) -> Replicas {
        Replicas { survivors, lost: Vec::new() }
    }

    #[test]
    fn the_best_survivor_has_the_latest_term_and_then_the_longest_log() {
        let all = [1, 2, 3, 4, 5, 6, 7];
        let found = replicas(vec![survivor(1, &all, 1, 90), survivor(2, &all, 2, 11), survivor(3, &all, 2, 10)]);
        assert_eq!(found.best().unwrap().0, NodeId(2));
        assert!(!found.have_majority());
    }

    #[test]
    fn only_replicas_that_can_vote_make_a_majority() {
        let voters = [1, 2, 3];
        assert!(replicas(vec![survivor(1, &voters, 1, 5), survivor(2, &voters, 1, 4)]).have_majority());

        let learner = survivor(4, &voters, 1, 4);
        let mut marked_for_rebuild = survivor(2, &voters, 1, 4);
        marked_for_rebuild.1.stored.voter = None;
        assert!(!replicas(vec![survivor(1, &voters, 1, 5), learner, marked_for_rebuild]).have_majority());
    }
}
