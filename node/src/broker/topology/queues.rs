//! Declaring, finding, reading and deleting queues.

use warren_machine::catalog::{
    Command, Done, Home, QUEUE_TYPE, QueueDeclaration, QueueRecord, QueueType, RESERVED_PREFIX, Resource, Right,
};
use warren_machine::placement::Locator;
use warren_machine::queue::{Counts, Refusal, Settings};
use warren_machine::{NodeId, QueueId, Table, Value};
use warren_replication::{Conflict, Fetched, QueueError, QueueHandle};

use crate::broker::{Broker, BrokerEvent, Client, Error, Subject, replies, unique_name};

/// A queue that a client asks for.
#[derive(Clone, Debug)]
pub struct QueueSpec {
    /// If the name is empty, the broker makes one up.
    pub name: String,
    /// It changes nothing, but a later declaration must say the same.
    pub durable: bool,
    /// Whether the queue is this client's alone, and is deleted when the client leaves.
    pub exclusive: bool,
    /// Whether the queue is deleted with its last consumer.
    pub auto_delete: bool,
    /// All arguments, known or not.
    pub arguments: Table,
}

/// A queue that a client may use. One that is declared later under the same name is another queue.
#[derive(Clone)]
pub struct Queue {
    pub(in crate::broker) handle: QueueHandle,
    pub(in crate::broker) subject: Subject,
    pub(in crate::broker) auto_delete: bool,
    /// Whether a consumer is told how often a message has come back.
    pub(in crate::broker) shows_delivery_count: bool,
}

impl Queue {
    pub(in crate::broker) fn name(&self) -> &str {
        let (Resource::Queue(name) | Resource::Exchange(name)) = &self.subject.resource;
        name
    }

    /// The queue's counts, after all earlier operations of this node.
    async fn inspect(&self) -> Result<Counts, Error> {
        self.handle.counts().await.map_err(|error| self.explain(error))
    }

    /// Takes the next message, which stays held until it is settled.
    pub(in crate::broker) async fn get(&self) -> Result<Option<Fetched>, Error> {
        self.handle.get().await.map_err(|error| self.explain(error))
    }

    /// The first half of a conditional delete: if the conditions hold, the queue refuses everything from then on.
    /// Consumers on a node that is out of reach count only once that node has answered.
    async fn seal(&self, if_empty: bool, if_unused: bool) -> Result<u64, QueueError> {
        loop {
            let sealed = self.handle.seal(if_empty, if_unused).await;
            let is_in_use = matches!(sealed, Err(QueueError::Refused(Refusal::InUse)));
            // Any consumer is in the way of this delete, as it would be of an exclusive consumer.
            if !is_in_use || self.handle.await_conflict(true).await? == Conflict::Stands {
                return sealed;
            }
        }
    }

    /// The counts for a client that declares the queue again.
    ///
    /// An auto-delete queue may have an exclusive consumer on a node that is out of reach. If that node were timed out
    /// while the client's own consumer waited to take its place, the queue would be deleted. So the wait comes here.
    async fn inspect_for_declaration(&self) -> Result<Counts, Error> {
        let counts = self.inspect().await?;
        if self.auto_delete && counts.consumers == 1 && self.handle.await_conflict(false).await? == Conflict::Over {
            return self.inspect().await;
        }
        Ok(counts)
    }

    pub(in crate::broker) fn explain(&self, error: QueueError) -> Error {
        Error::from_queue(self.subject.clone(), error)
    }
}

impl Broker {
    /// The declaration of a queue that is not exclusive, placed by `default` unless its arguments or policies say
    /// otherwise, or a `leader` is given. This checks no permission, and takes any name.
    pub async fn replicated_queue(
        &self,
        vhost: &str,
        mut spec: QueueSpec,
        default: Locator,
        leader: Option<NodeId>,
    ) -> Result<QueueDeclaration, Error> {
        normalize_queue_type(&mut spec.arguments);
        let home = self.cluster.place(vhost, &spec.name, &spec.arguments, default, leader).await;
        if let (Some(leader), Home::Replicated(nodes)) = (leader, &home)
            && nodes.first() != Some(&leader)
        {
            return Err(Error::Unacceptable(
                "that node cannot lead a queue now: it is down, drained or unfit".to_owned(),
            ));
        }
        declaration(vhost, spec, home)
    }
}

/// Gives the queue's type its usual name. Some versions of RabbitMQ have written `undefined` for none, or a long name,
/// and applications copy those.
fn normalize_queue_type(arguments: &mut Table) {
    let Some(given) = arguments.get(QUEUE_TYPE).and_then(Value::as_str) else { return };
    if let Some(known) = QueueType::from_any_name(given) {
        arguments.insert(QUEUE_TYPE.to_owned(), known.name().into());
    } else if given == "undefined" {
        arguments.remove(QUEUE_TYPE);
    }
}

/// Checks the arguments of a queue, and reads its settings from them.
pub(in crate::broker) fn declaration(vhost: &str, spec: QueueSpec, home: Home) -> Result<QueueDeclaration, Error> {
    let QueueSpec { name, durable, auto_delete, arguments, .. } = spec;
    let vhost = vhost.to_owned();
    let settings = Settings::declared(&arguments).map(Box::new).map_err(|invalid| {
        Error::from_arguments(Subject { vhost: vhost.clone(), resource: Resource::Queue(name.clone()) }, invalid)
    })?;
    Ok(QueueDeclaration { vhost, name, durable, auto_delete, arguments, settings, home })
}

impl Client {
    /// The queue of this name, if the client may read it and it is not exclusive to another.
    pub async fn queue(&self, name: &str) -> Result<Queue, Error> {
        self.permit(Right::Read, &Resource::Queue(name.to_owned())).await?;
        self.find_queue(name).await
    }

    async fn find_queue(&self, name: &str) -> Result<Queue, Error> {
        self.look_up(|catalog| Ok(self.open_queue(catalog.queue(self.vhost(), name, self.owner())?))).await
    }

    /// The counts of a queue that must exist. As in RabbitMQ, this takes no permission.
    pub async fn inspect_queue(&self, name: &str) -> Result<Counts, Error> {
        if replies::is_pseudo_queue(name) {
            return self.inspect_pseudo_queue(name).await;
        }
        self.find_queue(name).await?.inspect().await
    }

    /// Creates a queue, unless an equivalent one exists. Returns its name and its counts.
    pub async fn declare_queue(&self, spec: QueueSpec) -> Result<(String, Counts), Error> {
        self.declare_queue_on(spec, None).await
    }

    /// Like [`Self::declare_queue`]. A new queue prefers `leader`, if one is given.
    pub async fn declare_queue_on(
        &self,
        mut spec: QueueSpec,
        leader: Option<NodeId>,
    ) -> Result<(String, Counts), Error> {
        normalize_queue_type(&mut spec.arguments);
        match spec.name.as_str() {
            "" => spec.name = unique_name("amq.gen-"),
            name if replies::is_pseudo_queue(name) => {
                return self.inspect_pseudo_queue(name).await.map(|counts| (spec.name, counts));
            }
            name if name.starts_with(RESERVED_PREFIX) => {
                return Err(Error::ReservedName { kind: "queue", name: spec.name });
            }
            _ => {}
        }
        let subject = self.subject(Resource::Queue(spec.name.clone()));
        let exclusive = spec.exclusive;
        self.permit(Right::Configure, &subject.resource).await?;
        let dead_letter_exchange = spec.arguments.get("x-dead-letter-exchange").and_then(Value::as_str);
        self.permit_forwarding(&subject.resource, dead_letter_exchange).await?;
        let declaration = if exclusive {
            declaration(self.vhost(), spec, Home::Local(self.become_owner()))?
        } else {
            self.broker().replicated_queue(self.vhost(), spec, Locator::ClientLocal, leader).await?
        };
        loop {
            let Done::Queue { id, created } = self.change(Command::DeclareQueue(declaration.clone())).await? else {
                unreachable!("the catalog answers a declaration with its queue");
            };
            if created && exclusive {
                self.claim(id, subject.clone());
            }
            let counts = if created { Some(Counts::default()) } else { self.counts_of_existing(id).await? };
            match counts {
                Some(counts) => return Ok((declaration.name, counts)),
                // The queue that was found is being deleted. See that through, and make a new one.
                None => self.remove_queue(id).await?,
            }
        }
    }

    /// Drops a queue's ready and delayed messages, and tells how many there were.
    pub async fn purge_queue(&self, name: &str) -> Result<u64, Error> {
        let queue = self.queue(name).await?;
        let count = queue.handle.purge().await.map_err(|error| queue.explain(error))?;
        self.announce(BrokerEvent::about("queue.purged", self.vhost(), name).with("count", count.cast_signed()));
        Ok(count)
    }

    /// Deletes a queue, if it exists, and tells how many messages were ready in it.
    pub async fn delete_queue(&self, name: &str, if_empty: bool, if_unused: bool) -> Result<u64, Error> {
        self.permit(Right::Configure, &Resource::Queue(name.to_owned())).await?;
        let queue = match self.find_queue(name).await {
            Err(Error::NotFound(_)) => return Ok(0),
            found => found?,
        };
        let id = queue.handle.id();
        let deleted = self.cluster().last_known_catalog().queue_by_id(id).map(BrokerEvent::queue_deleted);
        let claim = self.release_claim(id);
        let ready = if if_empty || if_unused {
            match queue.seal(if_empty, if_unused).await {
                Ok(ready) => ready,
                Err(QueueError::Refused(Refusal::Gone)) => 0,
                Err(error) => {
                    if let Some(claim) = claim {
                        self.claim(id, claim);
                    }
                    return Err(queue.explain(error));
                }
            }
        } else if queue.handle.has_quorum() {
            queue.inspect().await.unwrap_or_default().ready
        } else {
            // The count is a courtesy: a queue that has lost its replicas must not be impossible to delete.
            0
        };
        self.remove_queue(id).await?;
        if let Some(deleted) = deleted {
            self.announce(deleted.with("messages", ready.cast_signed()));
        }
        Ok(ready)
    }

    /// Deletes a queue without any check.
    pub(in crate::broker) async fn remove_queue(&self, id: QueueId) -> Result<(), Error> {
        self.change(Command::DeleteQueue(id)).await.map(drop)
    }

    /// A queue's counts, unless it is sealed or deleted.
    async fn counts_of_existing(&self, id: QueueId) -> Result<Option<Counts>, Error> {
        let queue = self.look_up(|catalog| Ok(catalog.queue_by_id(id).map(|record| self.open_queue(record)))).await?;
        let Some(queue) = queue else { return Ok(None) };
        match queue.inspect_for_declaration().await {
            Err(Error::NotFound(_)) => Ok(None),
            counts => counts.map(Some),
        }
    }

    fn open_queue(&self, record: &QueueRecord) -> Queue {
        let subject = self.subject(Resource::Queue(record.name.clone()));
        Queue {
            handle: self.cluster().queue(record),
            subject,
            auto_delete: record.auto_delete,
            shows_delivery_count: record.shows_delivery_count(),
        }
    }
}
