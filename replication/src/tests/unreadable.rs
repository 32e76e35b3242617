//! Peer messages, requests and answers that a node cannot decode.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use warren_machine::catalog::{Command, VhostUpdate};
use warren_raft::{GroupId, PeerMessage};

use super::{settings, start};
use crate::protocol::{TO_LEADER, TO_SESSION};
use crate::{Rpc, RpcError};

fn put_vhost(name: &str) -> Command {
    Command::PutVhost(VhostUpdate { name: name.to_owned(), ..VhostUpdate::default() })
}

#[tokio::test]
async fn a_session_that_is_not_understood_fails_its_callers_and_sends_no_more() {
    for (direction, kind) in [(TO_LEADER, "message to a leader"), (TO_SESSION, "message from a leader")] {
        let data = TempDir::new().unwrap();
        let cluster = start(settings(&data)).await;
        let context = &cluster.context;
        cluster.change(put_vhost("before")).await.unwrap().unwrap();

        let unknown_variant = PeerMessage { head: Bytes::from(vec![direction, 99]), bodies: Vec::new() };
        context.send(context.node.id(), GroupId::ROOT, unknown_variant);
        let cause = "this node and its leader, on node n1, cannot read each other's messages";
        let refusal = format!("the catalog is unavailable: {cause}");
        // This change is sent before the unknown variant is read, and is itself readable, so its answer can come first.
        if let Err(error) = cluster.change(put_vhost("during")).await {
            assert_eq!(error.to_string(), refusal);
        }
        assert_eq!(cluster.change(put_vhost("after")).await.unwrap_err().to_string(), refusal);
        assert!(!cluster.catalog.session().has_room());
        assert!(cluster.last_known_catalog().vhost("after").is_err());

        let is_first = |kind| context.unreadable.record(&context.view.borrow(), context.node.id(), kind).is_some();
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
async fn a_request_or_an_answer_that_cannot_be_read_is_an_error_for_the_caller() {
    let data = TempDir::new().unwrap();
    let cluster = start(settings(&data)).await;
    cluster.answer(|Probe(flag): Probe<bool>| std::future::ready(if flag { 7 } else { 0 }));
    let here = cluster.origin().node;
    assert_eq!(cluster.ask(here, &Probe(0)).await, Ok(false));
    assert_eq!(cluster.ask(here, &Probe(1)).await, Err(RpcError::NotUnderstood));
    assert_eq!(cluster.ask(here, &Probe(2)).await, Err(RpcError::NotUnderstood));
    let context = &cluster.context;
    assert_eq!(context.unreadable.record(&context.view.borrow(), context.node.id(), "probe"), None);
    cluster.stop().await;
}
