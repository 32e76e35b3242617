//! An exclusive queue behind one cut link. It cannot move, and its node is up for everybody but the publisher's.

use lapin::Confirmation;
use lapin::options::QueueDeclareOptions;
use warren_cluster_tests::in_time;

use crate::cluster::{Cluster, client};
use crate::network::{self, Rule};

const QUEUE: &str = "inbox";

pub(crate) async fn holds_publishers_only_until_it_times_out(cluster: &mut Cluster) {
    let owner = client(2).await;
    let publisher = client(0).await;
    owner.try_declare(QUEUE, QueueDeclareOptions::exclusive()).await.expect("the queue is declared");
    publisher.send(QUEUE, 0..1).await;
    let failure = owner.failure();
    network::set_rules(&[Rule::Packets { from: 0, to: 2 }, Rule::Packets { from: 2, to: 0 }]);
    let confirm = publisher.publish("", QUEUE, 1).await.expect("the message is written");
    let confirmation = in_time("a confirm", confirm).await.expect("the channel stays open");
    assert!(matches!(confirmation, Confirmation::Ack(Some(_))), "the message is not returned: {confirmation:?}");
    let error = in_time("the owner to be told that its queue has ended", failure).await;
    assert!(format!("{error:?}").contains("CONNECTION_FORCED - exclusive queue"), "{error:?}");
    network::set_rules(&[]);
    cluster.await_health().await;
}
