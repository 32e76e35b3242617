//! Looking at the messages of a queue or of a delayed exchange, without taking any.

mod sweep;

use warren_machine::catalog::{Catalog, Refusal, Resource, Right};
use warren_replication::{QueueError, QueueHandle};

pub use self::sweep::{CHOSEN_MAX, Choice, Tally};
use super::{Client, Envelope, Error, Subject};

pub use warren_replication::{Glimpse, HoldUp, Page, Query};

/// One declaration of a queue or of a delayed exchange, which a client may read.
pub struct Browser {
    client: Client,
    handle: QueueHandle,
    subject: Subject,
    /// Whether the catalog already knows to let its outbox drain when it is deleted.
    hands_off: bool,
}

impl Client {
    /// Opens a queue that is not exclusive to another client, or a delayed exchange.
    pub async fn browser(&self, resource: Resource) -> Result<Browser, Error> {
        self.permit(Right::Read, &resource).await?;
        let open = |catalog: &Catalog| -> Result<_, Refusal> {
            let record = match &resource {
                Resource::Queue(name) => Some(catalog.queue(self.vhost(), name, self.owner())?),
                Resource::Exchange(name) => {
                    let vhost = catalog.vhost(self.vhost())?;
                    vhost.exchange(name)?;
                    vhost.delay_of(name).and_then(|id| catalog.queue_by_id(id))
                }
            };
            Ok(record.map(|record| (self.cluster().queue(record), record.hands_off())))
        };
        let (found, subject) = (self.look_up(open).await?, self.subject(resource));
        let Some((handle, hands_off)) = found else {
            return Err(Error::Unacceptable(format!("{subject} is not a delayed exchange, and holds no messages")));
        };
        Ok(Browser { client: self.clone(), handle, subject, hands_off })
    }
}

impl Browser {
    /// One page of its messages, if the client may still read them.
    pub async fn page(&self, query: Query) -> Result<Page, Error> {
        self.client.permit(Right::Read, &self.subject.resource).await?;
        self.handle.browse(query).await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: QueueError) -> Error {
        Error::from_queue(self.subject.clone(), error)
    }
}

impl<'a> Envelope<'a> {
    /// Reads what a page has of a message, and tells the size of its whole body.
    pub fn glimpsed(glimpse: &'a Glimpse) -> Result<(Self, usize), Error> {
        let envelope = Self::open(&glimpse.bytes)?;
        Ok((envelope, glimpse.listed.message.stored.size as usize - envelope.head_bytes()))
    }
}
