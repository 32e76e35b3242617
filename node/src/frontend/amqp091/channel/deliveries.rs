//! Sends messages to the client, and takes the client's answers to them.

use warren_machine::ConsumerId;
use warren_machine::queue::Settlement;
use warren_proto::amqp091::{Content, FrameWriter, Settle, Verdict};

use super::{Channel, Mode, saturated};
use crate::broker::{Delivery, Envelope, FREE_BYTES};
use crate::frontend::amqp091::context::ChannelContext;
use crate::frontend::amqp091::error::AmqpError;

impl Channel {
    pub(super) fn send_delivery(
        &mut self,
        context: &mut ChannelContext,
        consumer: ConsumerId,
        delivery: Delivery,
    ) -> Result<(), AmqpError> {
        let tag = self.open.unacked.next_tag(delivery.unsettled);
        let consumer_tag = self.open.consumers.tag_of(consumer);
        write_content(&mut context.out, &delivery.bytes, delivery.delivery_count, |out, content| {
            out.deliver(self.number, consumer_tag, tag, delivery.is_redelivered, content);
        })
    }

    pub(super) fn send_get_ok(
        &mut self,
        context: &mut ChannelContext,
        delivery: Delivery,
        remaining: u64,
    ) -> Result<(), AmqpError> {
        let tag = self.open.unacked.next_tag(delivery.unsettled);
        write_content(&mut context.out, &delivery.bytes, delivery.delivery_count, |out, content| {
            out.get_ok(self.number, tag, delivery.is_redelivered, saturated(remaining), content);
        })
    }

    /// Gives a mandatory message that is in no queue back to its publisher.
    pub(super) fn send_return(&self, context: &mut ChannelContext, stored: &[u8]) -> Result<(), AmqpError> {
        write_content(&mut context.out, stored, None, |out, content| out.return_unroutable(self.number, content))
    }

    /// Takes `basic.ack`, `basic.nack` or `basic.reject`.
    pub(super) fn settle(&mut self, context: &mut ChannelContext, settle: Settle) -> Result<(), AmqpError> {
        let Settle { tag, multiple, verdict } = settle;
        let how = match verdict {
            Verdict::Ack => Settlement::Accept,
            Verdict::Requeue => Settlement::Requeue,
            Verdict::Fail => Settlement::Fail,
            Verdict::Discard => Settlement::Reject,
        };
        let channel = self.id();
        let covered = self.open.unacked.take(tag, multiple).ok_or(AmqpError::UnknownDeliveryTag(tag))?;
        for (tag, delivery) in covered {
            if let Mode::Tx { settled_tags } = &mut self.open.mode {
                settled_tags.push(tag);
            }
            context.broker.settle(channel, delivery, how);
        }
        Ok(())
    }
}

/// Calls `write` with a stored message as the client is to see it.
fn write_content(
    out: &mut FrameWriter,
    stored: &[u8],
    delivery_count: Option<u32>,
    write: impl FnOnce(&mut FrameWriter, &Content<'_>),
) -> Result<(), AmqpError> {
    let envelope = Envelope::open(stored)?;
    let properties = &envelope.amqp091_properties(delivery_count)?;
    if stored.len() >= FREE_BYTES {
        // The output grows in one step, with room for the frames' headers, rather than frame by frame.
        out.buffer().reserve(stored.len() + stored.len() / 64);
    }
    let Envelope { exchange, routing_key, body, .. } = envelope;
    write(out, &Content { exchange, routing_key, properties, body });
    Ok(())
}
