//! Logs the peer messages that this node cannot read: once for each kind and each boot of the sender.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use warren_raft::{NodeId, View};

use crate::codec::Unreadable;
use crate::context::NodeContext;

/// The boot of each member at which each kind of message from it was last reported.
#[derive(Default)]
pub(crate) struct Reported(Mutex<BTreeMap<(NodeId, &'static str), u64>>);

impl Reported {
    /// Notes a message, and gives the sender's name if this is the first of its kind.
    fn note(&self, view: &View, from: NodeId, kind: &'static str) -> Option<String> {
        let sender = view.member(from)?;
        let mut reported = self.0.lock();
        reported.retain(|&(node, _), _| view.member(node).is_some());
        let is_first = reported.insert((from, kind), sender.boot) != Some(sender.boot);
        is_first.then(|| sender.name.clone())
    }
}

impl NodeContext {
    /// `kind` is what the message is, or the topic of an inquiry. The view must not be borrowed.
    pub(crate) fn report_unreadable(&self, from: NodeId, kind: &'static str, error: &Unreadable) {
        let sender = self.unreadable.note(&self.view.borrow(), from, kind);
        if let Some(name) = sender {
            tracing::error!("a message of the kind {kind:?} from node {name:?} cannot be read: {error}");
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::Duration;

    use bytes::Bytes;
    use serde::{Deserialize, Serialize};
    use tempfile::TempDir;
    use warren_machine::QueueId;
    use warren_machine::catalog::{Command, Vhost, VhostUpdate};
    use warren_machine::routing::Routes;
    use warren_raft::{GroupId, Note};

    use crate::protocol::{TO_LEADER, TO_SESSION};
    use crate::{Cluster, HandoffSource, Message, MessageRewriter, Rpc, RpcError, Settings, Timeouts};

    /// No message leaves a queue in these tests.
    pub(crate) struct Unused;

    impl MessageRewriter for Unused {
        fn readdress(&self, _: &[u8], _: &HandoffSource<'_>) -> Option<Message> {
            None
        }

        fn route(&self, _: &Message, _: &HandoffSource<'_>, _: &Vhost, _: &mut Routes) -> Option<Vec<QueueId>> {
            None
        }
    }

    async fn start(data: &TempDir) -> Cluster {
        let settings = Settings {
            name: "n1".to_owned(),
            zone: None,
            data_dir: data.path().to_owned(),
            peering: None,
            disk_free_bytes_min: 0,
            memory_bytes_max: None,
            waits: Timeouts { heal_after: Duration::from_mins(10), unload_after: Duration::from_mins(1) },
        };
        let cluster = Cluster::start(settings, Unused).await.unwrap();
        cluster.await_catalog().await.unwrap();
        cluster
    }

    fn put_vhost(name: &str) -> Command {
        Command::PutVhost(VhostUpdate { name: name.to_owned(), ..VhostUpdate::default() })
    }

    #[tokio::test]
    async fn a_session_that_is_not_understood_fails_its_callers_and_sends_no_more() {
        for (direction, kind) in [(TO_LEADER, "note to a leader"), (TO_SESSION, "note from a leader")] {
            let data = TempDir::new().unwrap();
            let cluster = start(&data).await;
            let hub = &cluster.hub;
            cluster.change(put_vhost("before")).await.unwrap().unwrap();

            let unknown_variant = Note { head: Bytes::from(vec![direction, 99]), bodies: Vec::new() };
            hub.send(hub.node.id(), GroupId::ROOT, unknown_variant);
            let cause = "this node and its leader, on node n1, cannot read each other's messages";
            let refusal = format!("the catalog is unavailable: {cause}");
            // This change is sent before the note is read, and is itself readable, so its answer can come first.
            if let Err(error) = cluster.change(put_vhost("during")).await {
                assert_eq!(error.to_string(), refusal);
            }
            assert_eq!(cluster.change(put_vhost("after")).await.unwrap_err().to_string(), refusal);
            assert!(!hub.catalog().has_room());
            assert!(cluster.last_known_catalog().vhost("after").is_err());

            let is_first = |kind| hub.unreadable.note(&hub.view.borrow(), hub.node.id(), kind).is_some();
            assert!(!is_first(kind) && is_first("another kind"));
            cluster.stop().await;
        }
    }

    /// The same topic as two releases might have it.
    #[derive(Serialize, Deserialize)]
    struct Probe<T>(T);

    impl Rpc for Probe<bool> {
        const TOPIC: &'static str = "probe";
        type Answer = u8;
    }

    impl Rpc for Probe<u8> {
        const TOPIC: &'static str = "probe";
        type Answer = bool;
    }

    #[tokio::test]
    async fn a_question_or_an_answer_that_cannot_be_read_is_an_error_for_the_asker() {
        let data = TempDir::new().unwrap();
        let cluster = start(&data).await;
        cluster.answer(|Probe(flag): Probe<bool>| std::future::ready(if flag { 7 } else { 0 }));
        let here = cluster.origin().node;
        assert_eq!(cluster.ask(here, &Probe(0)).await, Ok(false));
        assert_eq!(cluster.ask(here, &Probe(1)).await, Err(RpcError::NotUnderstood));
        assert_eq!(cluster.ask(here, &Probe(2)).await, Err(RpcError::NotUnderstood));
        let hub = &cluster.hub;
        assert_eq!(hub.unreadable.note(&hub.view.borrow(), hub.node.id(), "probe"), None);
        cluster.stop().await;
    }
}
