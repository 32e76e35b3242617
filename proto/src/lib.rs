//! Warren's wire formats: AMQP 0-9-1 framing and the gRPC schema between nodes.

pub mod amqp;
