//! What the queues of one node use of the rest of the node, and what they share.

use std::sync::Arc;

use parking_lot::RwLock;

use super::forwarder::budget::Budget;
use super::majority::MajorityHistory;
use crate::catalog::CatalogMachine;
use crate::context::NodeContext;
use crate::leader::SettingsRate;
use crate::rewriter::MessageRewriter;
use crate::rpc::RpcService;
use crate::session::SessionActivity;

pub(crate) struct QueueServices {
    pub(crate) context: Arc<NodeContext>,
    pub(crate) rpc: Arc<RpcService>,
    pub(crate) catalog: CatalogMachine,
    pub(crate) activity: Arc<SessionActivity>,
    pub(crate) settings_rate: Arc<SettingsRate>,
    pub(super) rewriter: Box<dyn MessageRewriter>,
    /// Bounds the bodies that hand-offs and browsing hold in memory.
    pub(super) read_budget: Budget,
    pub(super) majorities: RwLock<MajorityHistory>,
}

impl QueueServices {
    pub(crate) fn new(
        context: Arc<NodeContext>,
        rpc: Arc<RpcService>,
        catalog: CatalogMachine,
        activity: Arc<SessionActivity>,
        rewriter: Box<dyn MessageRewriter>,
    ) -> Arc<Self> {
        Arc::new(Self {
            read_budget: Budget::new(context.node.admission().budget_bytes() / 4),
            context,
            rpc,
            catalog,
            activity,
            settings_rate: Arc::default(),
            rewriter,
            majorities: RwLock::default(),
        })
    }
}
