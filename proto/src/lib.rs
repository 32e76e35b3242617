//! Warren's wire formats: AMQP 0-9-1 framing and the gRPC schema between nodes.

pub mod amqp091;

/// The gRPC service between nodes, generated from `schema/peer.proto`.
#[expect(missing_docs, clippy::pedantic, reason = "generated")]
pub mod peer {
    tonic::include_proto!("warren.peer");
}
