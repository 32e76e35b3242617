//! Raises the cluster's version once every member supports a later one.
//!
//! The catalog's leader does it, in four steps. Any of them may fail or be repeated, and a later leader starts over.
//!
//! 1. It asks every member which version it supports. A member that is down holds the raise up, since it may be on its
//!    way back to an older release. Up to here nothing has changed, and any node can be rolled back.
//! 2. It has every member bind itself to the version: that node's files then carry the new format, so no older release
//!    starts on them, and it neither admits nor greets a node of an older release.
//! 3. It commits an empty command, and checks that nobody has joined who is not bound. All earlier admissions are
//!    decided by then, and whoever joins later takes the format over from the node that admits it.
//! 4. It writes in the new format. The first such entry raises the version in the catalog.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_machine::Version;
use warren_machine::catalog::Command;
use warren_raft::{Group, View};

use crate::context::NodeContext;
use crate::group_machine::to_machine_id;
use crate::session::Reply;
use crate::{Cluster, Rpc};

/// How often a node looks for a chance to raise the version, while the cluster is not at the latest.
const LOOK_PAUSE: Duration = Duration::from_millis(100);

/// Asks whether the running release supports the version with this number.
#[derive(Serialize, Deserialize)]
struct Supports(u32);

impl Rpc for Supports {
    const TOPIC: &'static str = "supports version";
    type Answer = bool;
}

/// Asks a node to bind itself to the version with this number. The answer is whether that is on its disk.
#[derive(Serialize, Deserialize)]
struct Bind(u32);

impl Rpc for Bind {
    const TOPIC: &'static str = "bind to version";
    const LIMIT: Duration = Duration::from_secs(10);
    type Answer = bool;
}

/// Something was asked for that needs a later version than the cluster has.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{feature} needs cluster version {needed}, and the cluster stays at version {current} until {condition}")]
pub struct UpgradePending {
    feature: String,
    needed: Version,
    current: Version,
    condition: String,
}

impl Cluster {
    /// The cluster's version. It never falls.
    pub fn version(&self) -> Version {
        self.hub.codec.version()
    }

    /// Refuses a feature by name, unless the cluster has the version that it needs.
    pub fn require(&self, needed: Version, feature: &str) -> Result<(), UpgradePending> {
        let current = self.version();
        if current >= needed {
            return Ok(());
        }
        let condition = condition_for(needed, &self.hub.view.borrow());
        Err(UpgradePending { feature: feature.to_owned(), needed, current, condition })
    }

    /// A sentence for the status, while the cluster is not at the latest version that this node supports.
    pub(crate) fn upgrade_note(&self) -> Option<String> {
        let current = self.version();
        if current == Version::LATEST {
            return None;
        }
        let condition = condition_for(Version::LATEST, &self.hub.view.borrow());
        Some(format!("The cluster stays at version {current} until {condition}."))
    }
}

/// What has to happen before the cluster can have a version.
fn condition_for(version: Version, view: &View) -> String {
    let mut conditions = Vec::new();
    for (_, node) in view.members() {
        if node.protocol < version.number() {
            conditions.push(format!("{} is upgraded", node.name));
        } else if !node.up {
            conditions.push(format!("{} is up", node.name));
        }
    }
    conditions.sort_unstable();
    if conditions.is_empty() { "all nodes have agreed to raise it".to_owned() } else { conditions.join(" and ") }
}

/// Starts this node's part. Call it before anything is submitted to the catalog.
pub(crate) fn start(hub: &Arc<NodeContext>, catalog: Group) {
    // Founders that all support a version are bound to it from the start, so their first entry has it.
    if let Some(version) = hub.node.bootstrap_format().and_then(Version::from_number) {
        hub.codec.raise(version);
    }
    hub.answer(|Supports(number)| std::future::ready(Version::from_number(number).is_some()));
    let answering = hub.clone();
    hub.answer(move |Bind(number)| {
        let hub = answering.clone();
        async move {
            match Version::from_number(number) {
                Some(version) => bind(&hub, version).await,
                None => false,
            }
        }
    });
    hub.node.spawn(run(hub.clone(), catalog));
}

async fn run(hub: Arc<NodeContext>, catalog: Group) {
    loop {
        // A node whose directory is an older copy has missed the raise, and learns of it from the catalog.
        let committed = hub.catalog_replica().read().version();
        if bind(&hub, committed).await && committed == Version::LATEST {
            return;
        }
        if catalog.lead().is_some() {
            try_to_raise(&hub).await;
        }
        sleep(LOOK_PAUSE).await;
    }
}

async fn bind(hub: &NodeContext, version: Version) -> bool {
    let bound = hub.node.raise_format(version.number()).await;
    if let Err(error) = &bound {
        tracing::warn!("cannot store that the data directory has format {version}: {error}");
    }
    bound.is_ok()
}

/// Raises the version as far as all members support, if that can be done now.
pub(crate) async fn try_to_raise(hub: &Arc<NodeContext>) {
    let supported = hub.view.borrow().protocol();
    let version = Version::from_number(supported).unwrap_or(Version::LATEST);
    if version <= hub.catalog_replica().read().version() {
        return;
    }
    let is_known = version <= hub.codec.version();
    if is_known || bind_all(hub, version).await {
        hub.codec.raise(version);
        commit_empty_command(hub).await;
    }
}

/// Tells whether every member, and every node that will ever join, is now bound to the version.
async fn bind_all(hub: &Arc<NodeContext>, version: Version) -> bool {
    let supporting = who_agrees(hub, &Supports(version.number())).await;
    if !are_all_members(hub, &supporting) {
        return false;
    }
    let bound = who_agrees(hub, &Bind(version.number())).await;
    commit_empty_command(hub).await && are_all_members(hub, &bound)
}

async fn who_agrees(hub: &Arc<NodeContext>, question: &impl Rpc<Answer = bool>) -> BTreeSet<warren_machine::NodeId> {
    let answers = hub.ask_all(question).await.found;
    answers.into_iter().filter(|&(_, agrees)| agrees).map(|(node, _)| node).collect()
}

fn are_all_members(hub: &NodeContext, nodes: &BTreeSet<warren_machine::NodeId>) -> bool {
    hub.view.borrow().members().all(|(node, _)| nodes.contains(&to_machine_id(node)))
}

/// Tells whether this node has applied it, and so all that was committed before.
async fn commit_empty_command(hub: &NodeContext) -> bool {
    let Ok(Reply::Applied(Some(applied))) = hub.catalog().call(Command::Batch(Vec::new())).await else {
        return false;
    };
    hub.node.await_applied(applied.index).await;
    true
}
