//! What the channels of a connection share.

use warren_proto::amqp091::FrameWriter;

use super::handshake::Capabilities;
use crate::broker::Connection;

pub(super) struct ChannelContext {
    /// The broker's side of the connection.
    pub(super) broker: Connection,
    pub(super) capabilities: Capabilities,
    pub(super) out: FrameWriter,
}
