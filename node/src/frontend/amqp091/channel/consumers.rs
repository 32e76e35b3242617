//! Consumer tags, and the methods by which consumers begin and end.

use std::collections::BTreeMap;

use warren_machine::{ConsumerId, Table};
use warren_proto::amqp091::protocol::basic;

use super::Channel;
use super::replies::Reply;
use crate::broker::{Answer, ConsumerEnd, ConsumerSpec, DIRECT_REPLY_TO, unique_name};
use crate::frontend::amqp091::context::ChannelContext;
use crate::frontend::amqp091::error::AmqpError;

#[derive(Default)]
pub(super) struct ConsumerTags {
    by_id: BTreeMap<ConsumerId, String>,
    by_tag: BTreeMap<String, ConsumerId>,
    /// The consumer of direct replies, of which a channel may have one.
    for_replies: Option<ConsumerId>,
}

impl ConsumerTags {
    pub(super) fn insert(&mut self, id: ConsumerId, tag: String, is_for_replies: bool) {
        self.by_tag.insert(tag.clone(), id);
        self.by_id.insert(id, tag);
        if is_for_replies {
            self.for_replies = Some(id);
        }
    }

    pub(super) fn tag_of(&self, id: ConsumerId) -> &str {
        &self.by_id[&id]
    }

    pub(super) fn remove_tag(&mut self, tag: &str) {
        if let Some(id) = self.by_tag.remove(tag) {
            self.by_id.remove(&id);
            self.for_replies.take_if(|&mut for_replies| for_replies == id);
        }
    }

    /// The tag that a new consumer gets, if it asks for this one.
    fn choose(&self, wanted: &str) -> Result<String, AmqpError> {
        match wanted {
            "" => Ok(unique_name("amq.ctag-")),
            tag if self.by_tag.contains_key(tag) => Err(AmqpError::ConsumerTagReused(tag.to_owned())),
            tag => Ok(tag.to_owned()),
        }
    }
}

impl Channel {
    pub(super) fn begin_consume(
        &self,
        context: &mut ChannelContext,
        request: &basic::Consume,
        arguments: Table,
    ) -> Result<Reply, AmqpError> {
        if request.queue.as_str() == DIRECT_REPLY_TO {
            return self.begin_consume_replies(context, request);
        }
        let queue = self.queue_name(request.queue.as_str())?;
        let tag = match self.open.consumers.choose(request.consumer_tag.as_str()) {
            Ok(tag) => tag,
            Err(reused) => {
                // A missing queue or permission is reported first, and costs the client only its channel.
                let client = context.broker.client().clone();
                context.broker.run(self.id(), async move { client.queue(&queue).await.map(|_| Answer::Done) });
                return Ok(Reply::Refuse(reused));
            }
        };
        let spec = ConsumerSpec {
            name: tag.clone(),
            prefetch: None,
            exclusive: request.exclusive,
            auto_settle: request.no_ack,
            arguments,
        };
        context.broker.subscribe(self.id(), queue, spec);
        Ok(Reply::Consume { tag, is_for_replies: false, nowait: request.nowait })
    }

    fn begin_consume_replies(
        &self,
        context: &mut ChannelContext,
        request: &basic::Consume,
    ) -> Result<Reply, AmqpError> {
        let tag = self.open.consumers.choose(request.consumer_tag.as_str())?;
        if self.open.consumers.for_replies.is_some() {
            return Err(AmqpError::SecondReplyConsumer);
        }
        if !request.no_ack {
            return Err(AmqpError::ReplyConsumerAcknowledges);
        }
        context.broker.subscribe_to_replies(self.id());
        Ok(Reply::Consume { tag, is_for_replies: true, nowait: request.nowait })
    }

    /// An unknown tag is no error: the server may have cancelled the consumer a moment ago.
    pub(super) fn begin_cancel(&self, context: &mut ChannelContext, request: basic::Cancel) -> Option<Reply> {
        let tag = String::from(request.consumer_tag);
        if let Some(&consumer) = self.open.consumers.by_tag.get(&tag) {
            context.broker.cancel(self.id(), consumer);
            return Some(Reply::Cancel { tag, nowait: request.nowait });
        }
        if !request.nowait {
            context.out.cancel_ok(self.number, &tag);
        }
        None
    }

    /// Tells the client that the cluster has ended a consumer. A client that cannot be told would wait for ever on a
    /// queue that has messages, so it loses its channel or its connection.
    pub(super) fn send_cancel(
        &mut self,
        context: &mut ChannelContext,
        consumer: ConsumerId,
        ending: ConsumerEnd,
    ) -> Result<(), AmqpError> {
        let tag = self.open.consumers.tag_of(consumer).to_owned();
        self.open.consumers.remove_tag(&tag);
        if context.capabilities.cancel_notify {
            context.out.cancel(self.number, &tag);
            return Ok(());
        }
        match ending {
            ConsumerEnd::Deleted => Ok(()),
            ConsumerEnd::CutOff => Err(AmqpError::ConsumerLost(tag)),
            ConsumerEnd::TimedOut { limit_ms } => Err(AmqpError::ConsumerTimedOut { channel: self.number, limit_ms }),
        }
    }
}
