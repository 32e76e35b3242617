//! Browsing a queue from a node whose link needs longer for the page than the RPC's time limit.

use crate::cluster::{Queue, api, client};
use crate::network;

const BODY_BYTES: usize = 1 << 20;
const MESSAGES: u64 = 3;
/// The page takes about 13 seconds at this rate.
const RATE: &str = "2mbit";

pub(crate) async fn carries_a_page_that_takes_longer_than_the_time_limit() {
    let publisher = client(0).await.with_body_bytes(BODY_BYTES);
    let queue = Queue::declare("browsed".to_owned(), 0, &publisher).await;
    publisher.send(&queue.name, 0..MESSAGES).await;

    network::limit_rate_to(1, RATE);
    let page = api(1).get(&format!("queues/%2F/{}/messages?truncate={BODY_BYTES}", queue.name)).await;
    let items = page["items"].as_array().expect("a page has items");
    let sizes: Vec<_> = items.iter().map(|item| item["payload_bytes"].clone()).collect();
    assert_eq!(sizes, [BODY_BYTES; 3]);
}
