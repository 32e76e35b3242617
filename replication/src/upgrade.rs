//! Raises the cluster's version once every member supports a later one.
//!
//! The catalog's leader does it, in four steps. Any of them may fail or be repeated, and a later leader starts over.
//!
//! 1. It asks every member which version it supports. A member that is down holds the raise up, since it may be on its
//!    way back to an older release. Up to here nothing has changed, and any node can be rolled back.
//! 2. It has every member bind itself to the version: that node's files then carry the new format, so no older release
//!    starts on them, and it neither admits nor connects to a node of an older release.
//! 3. It commits an empty command, and checks that nobody has joined who is not bound. All earlier admissions are
//!    decided by then, and whoever joins later takes the format over from the node that admits it.
//! 4. It writes in the new format. The first such entry raises the version in the catalog.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_machine::catalog::Command;
use warren_machine::{NodeId, Version};
use warren_raft::{Group, View};

use crate::catalog::CatalogMachine;
use crate::context::NodeContext;
use crate::ids::to_machine_id;
use crate::rpc::{Rpc, RpcService};
use crate::session::Reply;

/// How often a node looks for a chance to raise the version, while the cluster is not at the latest.
const CHECK_PAUSE: Duration = Duration::from_millis(100);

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

impl UpgradePending {
    /// Refuses a feature by name, unless the cluster has the version that it needs.
    pub(crate) fn check(context: &NodeContext, needed: Version, feature: &str) -> Result<(), Self> {
        let current = context.codec.version();
        if current >= needed {
            return Ok(());
        }
        let condition = condition_for(needed, &context.view.borrow());
        Err(Self { feature: feature.to_owned(), needed, current, condition })
    }
}

/// A sentence for the status, while the cluster is not at the latest version that this node supports.
pub(crate) fn status_note(context: &NodeContext) -> Option<String> {
    let current = context.codec.version();
    if current == Version::LATEST {
        return None;
    }
    let condition = condition_for(Version::LATEST, &context.view.borrow());
    Some(format!("The cluster stays at version {current} until {condition}."))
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

/// This node's part in raising the version.
#[derive(Clone)]
pub(crate) struct Upgrader {
    context: Arc<NodeContext>,
    rpc: Arc<RpcService>,
    catalog: CatalogMachine,
}

impl Upgrader {
    pub(crate) fn new(context: Arc<NodeContext>, rpc: Arc<RpcService>, catalog: CatalogMachine) -> Self {
        Self { context, rpc, catalog }
    }

    /// Call this before anything is submitted to the catalog.
    pub(crate) fn start(&self, catalog_group: Group) {
        // Initial members that all support a version are bound to it from the start, so their first entry has it.
        if let Some(version) = self.context.node.bootstrap_format().and_then(Version::from_number) {
            self.context.codec.raise(version);
        }
        self.rpc.answer(|Supports(number)| std::future::ready(Version::from_number(number).is_some()));
        self.rpc.answer_with(self.clone(), |upgrader, Bind(number)| async move {
            match Version::from_number(number) {
                Some(version) => upgrader.bind(version).await,
                None => false,
            }
        });
        self.context.node.spawn(self.clone().run(catalog_group));
    }

    async fn run(self, catalog_group: Group) {
        loop {
            // A node that was restored from an older copy has missed the raise, and learns of it from the catalog.
            let committed = self.catalog.read().version();
            if self.bind(committed).await && committed == Version::LATEST {
                return;
            }
            if catalog_group.lead().is_some() {
                self.try_to_raise().await;
            }
            sleep(CHECK_PAUSE).await;
        }
    }

    /// Stores the version in this node's data directory. Returns whether that has worked.
    async fn bind(&self, version: Version) -> bool {
        let bound = self.context.node.raise_format(version.number()).await;
        if let Err(error) = &bound {
            tracing::warn!("cannot store that the data directory has format {version}: {error}");
        }
        bound.is_ok()
    }

    /// Raises the version as far as all members support, if that can be done now.
    pub(crate) async fn try_to_raise(&self) {
        let supported = self.context.view.borrow().protocol();
        let version = Version::from_number(supported).unwrap_or(Version::LATEST);
        if version <= self.catalog.read().version() {
            return;
        }
        let are_all_bound = version <= self.context.codec.version();
        if are_all_bound || self.bind_all(version).await {
            self.context.codec.raise(version);
            self.commit_empty_command().await;
        }
    }

    /// Returns whether every member, and every node that will ever join, is now bound to the version.
    async fn bind_all(&self, version: Version) -> bool {
        let supporting = self.who_agrees(&Supports(version.number())).await;
        if !self.covers_all_members(&supporting) {
            return false;
        }
        let bound = self.who_agrees(&Bind(version.number())).await;
        self.commit_empty_command().await && self.covers_all_members(&bound)
    }

    async fn who_agrees(&self, request: &impl Rpc<Answer = bool>) -> BTreeSet<NodeId> {
        let answers = self.rpc.ask_all(request).await.found;
        answers.into_iter().filter(|&(_, agrees)| agrees).map(|(node, _)| node).collect()
    }

    fn covers_all_members(&self, nodes: &BTreeSet<NodeId>) -> bool {
        self.context.view.borrow().members().all(|(node, _)| nodes.contains(&to_machine_id(node)))
    }

    /// Returns whether this node has applied the command, and so all that was committed before it.
    async fn commit_empty_command(&self) -> bool {
        let reply = self.catalog.session().call(Command::Batch(Vec::new())).await;
        let Ok(Reply::Applied(Some(applied))) = reply else { return false };
        self.context.node.await_applied(applied.index).await;
        true
    }
}
