//! Clients that go on writing while their channel or connection closes.

use warren_proto::amqp091::protocol::{AMQPClass, channel, connection};

use crate::raw_client::{CHANNEL, RawClient, message, method};
use crate::standalone_node;

#[tokio::test]
async fn what_a_client_writes_after_close_ok_is_read_and_causes_no_reset() {
    let cluster = standalone_node(|_| {}).await;
    let mut client = RawClient::open(&cluster[0]).await;
    let close = connection::AMQPMethod::Close(connection::Close::default());
    let answer = client.call(0, AMQPClass::Connection(close)).await;
    assert!(matches!(answer, AMQPClass::Connection(connection::AMQPMethod::CloseOk(_))), "{answer:?}");
    // This is more than the buffers of both sockets hold.
    assert!(client.try_write(&message("orders", 1, 16 << 20)).await);
}

#[tokio::test]
async fn frames_that_follow_a_channels_close_are_dropped_and_a_second_close_is_answered() {
    let cluster = standalone_node(|_| {}).await;
    let other = cluster[0].client().await;
    other.declare("orders").await;
    let mut client = RawClient::open(&cluster[0]).await;
    let close = method(&AMQPClass::Channel(channel::AMQPMethod::Close(channel::Close::default())));
    client.write(&[message("orders", 1, 64), close.clone(), message("orders", 2, 64), close].concat()).await;
    for _ in 0..2 {
        let answer = client.next_method().await;
        assert!(matches!(answer, AMQPClass::Channel(channel::AMQPMethod::CloseOk(_))), "{answer:?}");
    }
    let answer = client.call(CHANNEL, AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))).await;
    assert!(matches!(answer, AMQPClass::Channel(channel::AMQPMethod::OpenOk(_))), "{answer:?}");
    assert_eq!(other.depth("orders").await, 1);
}
