//! Looking at the messages of a queue or of a delayed exchange, without taking any.
//!
//! A [`Browser`] reads one page at a time. `search` filters those pages, and `bulk` moves, replays, deletes or
//! cancels the messages on them.

mod bulk;
mod search;

use warren_machine::catalog::{Catalog, Refusal, Resource, Right, TopicPermission};
use warren_replication::{QueueError, QueueHandle};

pub use self::bulk::{CHOSEN_MAX, Choice, Tally};
use super::{Client, Envelope, Error, Subject};

pub use warren_replication::{HandoffDelay, Page, Preview, Query};

/// A queue or a delayed exchange that a client may read.
pub struct Browser {
    client: Client,
    handle: QueueHandle,
    subject: Subject,
    /// Whether the catalog already expects hand-offs from the queue, and so lets them finish if the queue is deleted.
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
        let found = self.look_up(open).await?;
        let subject = self.subject(resource);
        let Some((handle, hands_off)) = found else {
            return Err(Error::Unacceptable(format!("{subject} is not a delayed exchange, and holds no messages")));
        };
        Ok(Browser { client: self.clone(), handle, subject, hands_off })
    }
}

impl Browser {
    /// One page of messages, if the client may still read them. Messages that a topic permission keeps from the client
    /// are left out, so a page can be empty though more follow.
    pub async fn page(&self, mut query: Query) -> Result<Page, Error> {
        let topics = self.check_reading().await?;
        if topics.is_some() {
            // The routing keys are stored with the message.
            query.body_bytes_max.get_or_insert(0);
        }
        let mut page = self.handle.browse(query).await.map_err(|error| self.explain(error))?;
        if let Some(topics) = topics {
            page.previews.retain(|preview| could_bind_for(&topics, preview));
        }
        Ok(page)
    }

    async fn check_reading(&self) -> Result<Option<TopicPermission>, Error> {
        self.client.authorizer().check_reading(&self.client.broker().snapshot().await?, &self.subject.resource)
    }

    fn explain(&self, error: QueueError) -> Error {
        Error::from_queue(self.subject.clone(), error)
    }
}

/// Whether the permission allows a binding with one of the message's routing keys, which would receive the message.
fn could_bind_for(topics: &TopicPermission, preview: &Preview) -> bool {
    let Ok(envelope) = Envelope::open(&preview.bytes) else { return false };
    envelope.routing_keys().iter().any(|key| topics.allows(Right::Read, key))
}

impl<'a> Envelope<'a> {
    /// Reads a message of a page, whose body may be cut short. Also returns the size of the whole body.
    pub fn from_preview(preview: &'a Preview) -> Result<(Self, usize), Error> {
        let envelope = Self::open(&preview.bytes)?;
        Ok((envelope, preview.listed.message.stored.size as usize - envelope.head_bytes()))
    }
}
