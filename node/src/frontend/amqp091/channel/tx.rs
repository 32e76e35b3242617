//! The `tx` class: what a channel keeps from one commit or rollback to the next.

use std::mem;

use futures_util::{FutureExt, TryFutureExt};
use warren_proto::amqp091::protocol::{AMQPClass, tx};

use super::{AmqpError, Channel, ChannelContext, Done, Held, Mode, Task};
use crate::broker::{Message, Transaction};

pub(super) struct Tx {
    pub(super) work: Transaction,
    /// How many messages `work` has been given.
    pub(super) published: usize,
    /// The deliveries that `work` settles, by tag. They are the channel's to give back until the commit has succeeded.
    pub(super) answered: Vec<(u64, Held)>,
}

impl Tx {
    fn new(context: &ChannelContext) -> Self {
        Self { work: Transaction::new(&context.client), published: 0, answered: Vec::new() }
    }
}

impl Channel {
    /// Returns a task, unless the method is done.
    pub(super) fn begin_tx(
        &mut self,
        context: &mut ChannelContext,
        method: &tx::AMQPMethod,
    ) -> Result<Option<Task>, AmqpError> {
        use tx::AMQPMethod::{Commit, Rollback, RollbackOk, Select, SelectOk};
        let reply = match (method, &mut self.session.mode) {
            (Select(_), Mode::Confirm(_)) => return Err(AmqpError::SwitchedMode { from: "confirm", to: "tx" }),
            (Select(_), Mode::Tx(_)) => SelectOk(tx::SelectOk {}),
            (Select(_), mode @ Mode::Plain) => {
                *mode = Mode::Tx(Box::new(Tx::new(context)));
                SelectOk(tx::SelectOk {})
            }
            (Commit(_), Mode::Tx(open)) => {
                open.published = 0;
                let work = mem::replace(&mut open.work, Transaction::new(&context.client));
                return Ok(Some(work.commit().map_ok(|returns| Done::Committed { returns }).err_into().boxed()));
            }
            (Rollback(_), Mode::Tx(_)) => {
                self.roll_back(context);
                RollbackOk(tx::RollbackOk {})
            }
            (Commit(_) | Rollback(_), _) => return Err(AmqpError::NotTransactional),
            _ => return Err(AmqpError::NotForServers),
        };
        context.out.method(self.number, &AMQPClass::Tx(reply));
        Ok(None)
    }

    pub(super) fn committed(&mut self, context: &mut ChannelContext, returns: &[Message]) -> Result<(), AmqpError> {
        for message in returns {
            self.send_return(context, &message.bytes)?;
        }
        if let Mode::Tx(open) = &mut self.session.mode {
            for (_, held) in mem::take(&mut open.answered) {
                self.session.consumers.note_answered(&held);
            }
        }
        context.out.method(self.number, &AMQPClass::Tx(tx::AMQPMethod::CommitOk(tx::CommitOk {})));
        Ok(())
    }

    /// Drops the publishes of a transaction, if there is one. Its deliveries await an answer again, under their tags.
    pub(super) fn roll_back(&mut self, context: &ChannelContext) {
        if let Mode::Tx(open) = &mut self.session.mode {
            self.session.unacked.restore(mem::replace(&mut **open, Tx::new(context)).answered);
        }
    }
}
