//! Checks a command without changing anything.

use super::{
    ALTERNATE_EXCHANGE, Binding, Catalog, Command, Done, ExchangeRecord, Limit, Outcome, Owner, QueueDeclaration,
    QueueRecord, RESERVED_PREFIX, Refusal, Resource, Role, Vhost, equivalence,
};
use crate::matching::InvalidBinding;
use crate::{Value, Version};

/// A refusal, or the result of a command that has nothing to do, or `None` if the command must be executed.
pub(super) type Preview = Result<Option<Done>, Refusal>;

impl Catalog {
    /// The outcome of a command that would change nothing, because it is refused or is already in effect. `None` means
    /// that the command must be applied. This keeps the declares and binds that clients repeat on every connection out
    /// of the log.
    pub fn preview(&self, command: &Command) -> Option<Outcome> {
        match command {
            Command::NodeStarted(origin) => Ok(done_if(self.boots.get(&origin.node) >= Some(&origin.boot))),
            Command::NodeTimedOut(origin) => Ok(done_if(!self.has_queues_up_to(*origin))),
            Command::AbandonQueue(id) => Ok(done_if(self.queue_by_id(*id).is_none_or(|it| it.home.owner().is_none()))),
            Command::Disconnect(owner) => Ok(self.preview_disconnect(*owner)),
            Command::DeclareQueue(declaration) => self.preview_declare_queue(declaration),
            Command::DeleteQueue(id) => Ok(done_if(self.queue_by_id(*id).is_none_or(|it| it.role != Role::Named))),
            Command::ForgetQueue(id) => {
                Ok(done_if(self.queues.get(id).is_none_or(|it| it.role == Role::Delay && !it.draining)))
            }
            Command::ExpectHandOffs(id) => Ok(done_if(self.queue_by_id(*id).is_none_or(QueueRecord::hands_off))),
            Command::RecoverQueue(order) => self.preview_recovery(*order),
            Command::Place(change) => Ok(done_if(self.replacement_by(change).is_none())),
            Command::DeclareExchange(exchange) => self.preview_declare_exchange(exchange),
            Command::DeleteExchange { vhost, name, if_unused } => self.preview_delete_exchange(vhost, name, *if_unused),
            Command::Bind { binding, by } => self.preview_bind(binding, *by),
            Command::Unbind { binding, by } => self.preview_unbind(binding, *by),
            Command::ContinueReview(vhost) => Ok(done_if(!self.is_under_review(vhost))),
            Command::Batch(commands) => self.preview_batch(commands),
            administration => self.preview_administration(administration),
        }
        .transpose()
    }

    /// Checks a batch only up to the first command that changes something, because the rest depend on that change.
    fn preview_batch(&self, commands: &[Command]) -> Preview {
        for (index, command) in commands.iter().enumerate() {
            match self.preview(command) {
                Some(Ok(_)) => {}
                Some(Err(refusal)) => return Err(Refusal::InBatch { index, refusal: Box::new(refusal) }),
                None => return Ok(None),
            }
        }
        Ok(Some(Done::Applied))
    }

    fn preview_disconnect(&self, owner: Owner) -> Option<Done> {
        done_if(self.queues_of(owner).next().is_none() && self.abandoned_of(owner..=owner).next().is_none())
    }

    fn preview_declare_queue(&self, declaration: &QueueDeclaration) -> Preview {
        if let Some(Owner { origin, .. }) = declaration.home.owner()
            && self.boots.get(&origin.node) > Some(&origin.boot)
        {
            return Err(Refusal::OwnerGone);
        }
        let vhost = self.vhost(&declaration.vhost)?;
        let Some(id) = vhost.queue_id(&declaration.name) else {
            return match self.queue_limit_reached(vhost) {
                Some(max) => Err(Refusal::QueueLimit { queue: declaration.name.clone(), max }),
                None => Ok(None),
            };
        };
        equivalence::of_queue(declaration, vhost.default_type_for(declaration), &self.queues[&id])?;
        Ok(Some(Done::Queue { id, created: false }))
    }

    /// The virtual host's `max-queues`, if it has been reached. From version 2 on, delayed exchanges count.
    fn queue_limit_reached(&self, vhost: &Vhost) -> Option<u64> {
        let hidden = if self.version() >= Version::V2 { vhost.delays.len() } else { 0 };
        vhost.record().limits.get(Limit::Queues).filter(|&max| (vhost.queue_count() + hidden) as u64 >= max)
    }

    fn preview_declare_exchange(&self, exchange: &ExchangeRecord) -> Preview {
        not_default(&exchange.name)?;
        let vhost = self.vhost(&exchange.vhost)?;
        if let Some(current) = vhost.find_exchange(&exchange.name) {
            equivalence::of_exchange(exchange, &current.record)?;
            return Ok(Some(Done::Applied));
        }
        if exchange.name.starts_with(RESERVED_PREFIX) {
            return Err(Refusal::ReservedName { exchange: exchange.name.clone() });
        }
        if exchange.delay.is_some()
            && self.version() >= Version::V2
            && let Some(max) = self.queue_limit_reached(vhost)
        {
            return Err(Refusal::DelayedExchangeLimit { exchange: exchange.name.clone(), max });
        }
        match exchange.arguments.get(ALTERNATE_EXCHANGE) {
            None | Some(Value::Text(_)) => Ok(None),
            Some(value) => Err(Refusal::InvalidAlternate { exchange: exchange.name.clone(), value: value.clone() }),
        }
    }

    fn preview_delete_exchange(&self, vhost: &str, name: &str, if_unused: bool) -> Preview {
        not_default(name)?;
        if name.starts_with(RESERVED_PREFIX) {
            return Err(Refusal::SystemExchange { exchange: name.to_owned() });
        }
        match self.vhost(vhost)?.find_exchange(name) {
            Some(exchange) if if_unused && !exchange.outbound.is_empty() => {
                Err(Refusal::ExchangeInUse { exchange: name.to_owned() })
            }
            exchange => Ok(done_if(exchange.is_none())),
        }
    }

    fn preview_bind(&self, binding: &Binding, by: Owner) -> Preview {
        let source = self.check_ends(binding, by)?;
        source.kind.check_binding(&binding.key, &binding.arguments).map_err(|invalid| match invalid {
            InvalidBinding::Match(mode) => Refusal::InvalidMatch(mode),
            InvalidBinding::WeightNotANumber(key) => Refusal::WeightNotANumber(key),
            InvalidBinding::WeightNotPositive => Refusal::WeightNotPositive,
        })?;
        Ok(done_if(self.vhost(&binding.vhost)?.has_binding(binding)))
    }

    fn preview_unbind(&self, binding: &Binding, by: Owner) -> Preview {
        match self.check_ends(binding, by) {
            Ok(_) | Err(Refusal::NotFound(_)) => Ok(done_if(!self.vhost(&binding.vhost)?.has_binding(binding))),
            Err(refusal) => Err(refusal),
        }
    }

    /// The binding's source, if both ends exist and `by` may bind them.
    fn check_ends(&self, binding: &Binding, by: Owner) -> Result<&ExchangeRecord, Refusal> {
        not_default(&binding.source)?;
        if let Resource::Exchange(name) = &binding.destination {
            not_default(name)?;
        }
        let vhost = self.vhost(&binding.vhost)?;
        let source = vhost.exchange(&binding.source)?;
        match &binding.destination {
            Resource::Queue(name) => {
                self.queue(&binding.vhost, name, by)?;
            }
            Resource::Exchange(name) => {
                vhost.exchange(name)?;
            }
        }
        Ok(source)
    }
}

fn done_if(nothing_to_do: bool) -> Option<Done> {
    nothing_to_do.then_some(Done::Applied)
}

fn not_default(exchange: &str) -> Result<(), Refusal> {
    if exchange.is_empty() { Err(Refusal::DefaultExchange) } else { Ok(()) }
}
