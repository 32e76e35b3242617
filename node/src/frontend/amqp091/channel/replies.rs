//! Finishes a synchronous method, once the broker has answered its request.

use std::mem;

use warren_proto::amqp091::protocol::{AMQPClass, basic, queue, tx};

use super::{Channel, Mode, saturated};
use crate::broker::Answer;
use crate::frontend::amqp091::context::ChannelContext;
use crate::frontend::amqp091::error::AmqpError;

/// What to do with the broker's answer. With `nowait`, the client wants no frame.
pub(super) enum Reply {
    /// The reply does not depend on the answer. `None` stands for `nowait`.
    Method(Option<Box<AMQPClass>>),
    QueueDeclare {
        nowait: bool,
    },
    QueuePurge {
        nowait: bool,
    },
    QueueDelete {
        nowait: bool,
    },
    Consume {
        tag: String,
        is_for_replies: bool,
        nowait: bool,
    },
    Cancel {
        tag: String,
        nowait: bool,
    },
    Get,
    Commit,
    Rollback,
    /// Unless the client has closed the channel, it closes with its connection and sends nothing.
    Closed {
        by_client: bool,
    },
    /// The method is wrong, but an error of the request would have taken precedence.
    Refuse(AmqpError),
}

impl Reply {
    pub(super) fn method(method: AMQPClass) -> Self {
        Self::Method(Some(Box::new(method)))
    }

    pub(super) fn method_unless(nowait: bool, method: AMQPClass) -> Self {
        if nowait { Self::Method(None) } else { Self::method(method) }
    }
}

impl Channel {
    pub(super) fn send_reply(
        &mut self,
        context: &mut ChannelContext,
        reply: Reply,
        answer: Answer,
    ) -> Result<(), AmqpError> {
        let out = &mut context.out;
        match (reply, answer) {
            (Reply::Method(Some(method)), _) => out.method(self.number, &method),
            (Reply::Method(None) | Reply::QueuePurge { nowait: true } | Reply::QueueDelete { nowait: true }, _) => {}
            (Reply::QueueDeclare { nowait }, Answer::Queue { name, counts }) => {
                if !nowait {
                    out.queue_declare_ok(self.number, &name, saturated(counts.ready), saturated(counts.consumers));
                }
                self.open.last_declared_queue = Some(name);
            }
            (Reply::QueuePurge { .. }, Answer::Dropped(count)) => {
                let purge_ok = queue::AMQPMethod::PurgeOk(queue::PurgeOk { message_count: saturated(count) });
                out.method(self.number, &AMQPClass::Queue(purge_ok));
            }
            (Reply::QueueDelete { .. }, Answer::Dropped(count)) => {
                let delete_ok = queue::AMQPMethod::DeleteOk(queue::DeleteOk { message_count: saturated(count) });
                out.method(self.number, &AMQPClass::Queue(delete_ok));
            }
            (Reply::Consume { tag, is_for_replies, nowait }, Answer::Subscribed(consumer)) => {
                if !nowait {
                    out.consume_ok(self.number, &tag);
                }
                self.open.consumers.insert(consumer, tag, is_for_replies);
            }
            (Reply::Cancel { tag, nowait }, _) => {
                if !nowait {
                    out.cancel_ok(self.number, &tag);
                }
                self.open.consumers.remove_tag(&tag);
            }
            (Reply::Get, Answer::Got { delivery, remaining }) => self.send_get_ok(context, delivery, remaining)?,
            (Reply::Get, Answer::QueueEmpty) => {
                out.method(self.number, &AMQPClass::Basic(basic::AMQPMethod::GetEmpty(basic::GetEmpty {})));
            }
            (Reply::Commit, _) => {
                self.take_settled_tags();
                out.method(self.number, &AMQPClass::Tx(tx::AMQPMethod::CommitOk(tx::CommitOk {})));
            }
            (Reply::Rollback, Answer::RolledBack(deliveries)) => {
                let tags = self.take_settled_tags();
                self.open.unacked.restore(tags.into_iter().zip(deliveries));
                out.method(self.number, &AMQPClass::Tx(tx::AMQPMethod::RollbackOk(tx::RollbackOk {})));
            }
            (Reply::Closed { by_client }, _) => {
                if by_client {
                    self.send_close_ok(context);
                    self.late_commands = self.backlog.len() + usize::from(self.assembler.is_mid_message());
                }
                self.reset();
            }
            (Reply::Refuse(error), _) => return Err(error),
            _ => unreachable!("each request of the broker has its own kind of answer"),
        }
        Ok(())
    }

    fn take_settled_tags(&mut self) -> Vec<u64> {
        match &mut self.open.mode {
            Mode::Tx { settled_tags } => mem::take(settled_tags),
            Mode::Plain | Mode::Confirm { .. } => Vec::new(),
        }
    }
}
