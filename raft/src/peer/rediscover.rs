//! Looks for members that are down, in case they have moved to another address.
//!
//! A node that has moved calls the others, and so tells them where it is. That fails if the others have moved too. So
//! this task also greets the listed peers and one linked member, whose hellos carry the addresses of the rest.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rand::seq::IteratorRandom;

use super::{PeerContext, Transport};

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(2);

pub(super) async fn run(transport: Arc<Transport>, context: Arc<PeerContext>) {
    let mut view = context.peers.view();
    let mut pause = PAUSE_MIN;
    loop {
        let others = |view: &crate::View| {
            view.members()
                .filter(|&(node, member)| node != context.id && member.up)
                .filter_map(|(_, member)| member.address)
                .collect()
        };
        let linked: BTreeSet<_> = context.peers.with_view(others);
        let linked_peer = linked.iter().copied().choose(&mut rand::rng());
        let greet = async |address| drop(transport.greet(address).await);
        let search = async |peer: &String| {
            join_all(transport.resolve(peer).await.into_iter().filter(|address| !linked.contains(address)).map(greet))
                .await
        };
        tokio::join!(join_all(transport.peers.iter().map(search)), join_all(linked_peer.map(greet)));

        if view.borrow_and_update().members().all(|(_, member)| member.up) {
            let _ = view.wait_for(|view| view.members().any(|(_, member)| !member.up)).await.map(drop);
            pause = PAUSE_MIN;
        }
        tokio::time::sleep(pause).await;
        pause = PAUSE_MAX.min(pause * 2);
    }
}
