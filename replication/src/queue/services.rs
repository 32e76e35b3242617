//! What the queues of one node use of the rest of the node, and what they share.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::broadcast;
use warren_machine::catalog::QueueRecord;

use super::forwarder::budget::Budget;
use super::majority::MajorityHistory;
use crate::catalog::CatalogMachine;
use crate::context::NodeContext;
use crate::leader::SettingsRate;
use crate::replies::Replies;
use crate::rewriter::MessageRewriter;
use crate::rpc::RpcService;
use crate::session::SessionActivity;

/// A receiver that falls further behind than this misses some of the queues that have ended.
const ENDED_QUEUES_MAX: usize = 4096;

pub(crate) struct QueueServices {
    pub(crate) context: Arc<NodeContext>,
    pub(crate) rpc: Arc<RpcService>,
    pub(crate) catalog: CatalogMachine,
    pub(crate) activity: Arc<SessionActivity>,
    pub(crate) settings_rate: Arc<SettingsRate>,
    pub(crate) replies: Arc<Replies>,
    pub(crate) ended_queues: broadcast::Sender<Arc<QueueRecord>>,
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
            replies: Replies::new(context.clone(), rpc.clone()),
            context,
            rpc,
            catalog,
            activity,
            settings_rate: Arc::default(),
            ended_queues: broadcast::Sender::new(ENDED_QUEUES_MAX),
            rewriter,
            majorities: RwLock::default(),
        })
    }
}
