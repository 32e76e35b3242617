//! Moves, replays, deletes or cancels any number of messages, a page at a time.
//!
//! Each page is one operation of the queue, which is applied exactly once. So a call that is cut short has done some
//! pages wholly, and has not touched the rest.

use std::collections::{BTreeMap, BTreeSet};

use warren_machine::catalog::{Command, Refusal, Resource, Right};
use warren_machine::queue::{Location, Part, Position};
use warren_machine::{MessageId, QueueId, Timestamp, Version};

use super::{Browser, Preview, Query};
use crate::broker::{Envelope, Error, ErrorKind};

/// How many messages one operation may name.
pub const CHOSEN_MAX: usize = 4096;

/// Which messages to act on.
#[derive(Clone, Debug)]
pub enum Choice<Key> {
    /// The messages with these keys, which are no more than [`CHOSEN_MAX`].
    These(BTreeSet<Key>),
    /// This many, in the order of a listing. Messages that come in after the call has begun are left alone, so that it
    /// ends even if what it replays is dead-lettered again at once.
    First(u64),
}

/// What has become of the chosen messages, as a count for each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Deleted, cancelled, or on their way to another queue.
    pub done: u64,
    /// Not in the state that was asked for, or not any more.
    pub not_found: u64,
    /// Never dead-lettered, and so without a queue to be replayed to.
    pub never_died: u64,
    /// Dead-lettered by a queue that no longer exists.
    pub queue_missing: u64,
    /// Dead-lettered by a queue that the client may not write to.
    pub not_permitted: u64,
}

impl Tally {
    fn count(&mut self, chosen: usize, found: usize) {
        self.done += found as u64;
        self.not_found += (chosen - found) as u64;
    }
}

/// The pages of chosen messages that have yet to be read.
struct Pages {
    /// `None` after the last page.
    query: Option<Query>,
    left: u64,
}

impl Pages {
    fn first(count: u64, query: Query) -> Self {
        Self { query: Some(query), left: count }
    }

    fn of_ready(choice: Choice<MessageId>, body_bytes_max: Option<usize>) -> Self {
        let query = Query { part: Part::Ready, body_bytes_max, ..Query::default() };
        match choice {
            Choice::These(ids) => Self::first(ids.len() as u64, Query { only: Some(Vec::from_iter(ids)), ..query }),
            Choice::First(count) => Self::first(count, query),
        }
    }

    async fn next(&mut self, browser: &Browser, tally: &mut Tally) -> Result<Option<Vec<Preview>>, Error> {
        let Some(query) = self.query.take().filter(|_| self.left > 0) else { return Ok(None) };
        let count = usize::try_from(self.left).unwrap_or(usize::MAX).min(CHOSEN_MAX);
        let page = browser.page(Query { count, ..query.clone() }).await?;
        self.left -= page.previews.len() as u64;
        if page.next.is_none() && query.only.is_some() {
            tally.not_found += self.left;
        }
        self.query = page.next.map(|from| Query { from, newest: query.newest.or(Some(page.newest)), ..query });
        Ok(Some(page.previews))
    }
}

/// Each method keeps its `tally` up to date as it goes, so that it is right after a failure too.
impl Browser {
    /// Sends ready messages to the queue of this name.
    pub async fn move_to(&mut self, name: &str, choice: Choice<MessageId>, tally: &mut Tally) -> Result<(), Error> {
        let mut target = self.target(name).await?;
        if target == self.handle.id() {
            return Err(Error::Unacceptable(format!("messages cannot be moved from {} to itself", self.subject)));
        }
        let mut pages = Pages::of_ready(choice, None);
        while let Some(page) = pages.next(self, tally).await? {
            self.send(page.iter().map(id).collect(), target, false, tally).await?;
            if pages.query.is_some() {
                target = self.target(name).await?;
            }
        }
        Ok(())
    }

    /// Sends ready dead letters back to the queues that they last died in. Those that cannot go stay where they are.
    pub async fn replay(&mut self, choice: Choice<MessageId>, tally: &mut Tally) -> Result<(), Error> {
        let mut pages = Pages::of_ready(choice, Some(0));
        while let Some(page) = pages.next(self, tally).await? {
            let mut by_queue = BTreeMap::<_, Vec<_>>::new();
            for preview in &page {
                match Envelope::open(&preview.bytes)?.died_in() {
                    Some(name) => by_queue.entry(name).or_default().push(id(preview)),
                    None => tally.never_died += 1,
                }
            }
            for (name, messages) in by_queue {
                match self.target(name).await {
                    Ok(target) => self.send(messages, target, true, tally).await?,
                    Err(error) if error.kind() == ErrorKind::NotFound => tally.queue_missing += messages.len() as u64,
                    Err(error) if error.kind() == ErrorKind::Forbidden => tally.not_permitted += messages.len() as u64,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Drops ready messages. As with a purge, the right to read the queue is enough.
    pub async fn delete(&self, choice: Choice<MessageId>, tally: &mut Tally) -> Result<(), Error> {
        self.client.cluster().require(Version::V2, "deleting single messages")?;
        let mut pages = Pages::of_ready(choice, None);
        while let Some(page) = pages.next(self, tally).await? {
            let deleted = self.handle.delete(page.iter().map(id).collect()).await;
            tally.count(page.len(), deleted.map_err(|error| self.explain(error))?);
        }
        Ok(())
    }

    /// Drops delayed messages, each known by its due time and its id. As with a purge, the right to read a queue is
    /// enough. An exchange's messages are meant for others too, so that takes the right to delete it.
    pub async fn cancel(&self, choice: Choice<(Timestamp, MessageId)>, tally: &mut Tally) -> Result<(), Error> {
        self.check_cancelling().await?;
        let mut pages = match choice {
            Choice::These(keys) => {
                let chosen = keys.len();
                let visible = self.visible_among(keys).await?;
                tally.not_found += (chosen - visible.len()) as u64;
                return self.revoke(visible, tally).await;
            }
            Choice::First(count) => Pages::first(count, Query { part: Part::Delayed, ..Query::default() }),
        };
        while let Some(page) = pages.next(self, tally).await? {
            self.check_cancelling().await?;
            self.revoke(page.iter().filter_map(delayed_key).collect(), tally).await?;
        }
        Ok(())
    }

    async fn check_cancelling(&self) -> Result<(), Error> {
        match &self.subject.resource {
            exchange @ Resource::Exchange(_) => self.client.permit(Right::Configure, exchange).await,
            Resource::Queue(_) => Ok(()),
        }
    }

    /// Leaves out the delayed messages that a topic permission hides from the client.
    async fn visible_among(
        &self,
        mut keys: BTreeSet<(Timestamp, MessageId)>,
    ) -> Result<Vec<(Timestamp, MessageId)>, Error> {
        if self.check_reading().await?.is_none() {
            return Ok(Vec::from_iter(keys));
        }
        let mut visible = Vec::new();
        while let Some(&(due, message)) = keys.first() {
            let from = Position(due.0, message.0);
            let page = self.page(Query { part: Part::Delayed, from, count: keys.len(), ..Query::default() }).await?;
            visible.extend(page.previews.iter().filter_map(delayed_key).filter(|key| keys.contains(key)));
            let Some(Position(due, message)) = page.next else { break };
            keys = keys.split_off(&(Timestamp(due), MessageId(message)));
        }
        Ok(visible)
    }

    /// A queue that the client may put messages into, as it would by binding it.
    async fn target(&self, name: &str) -> Result<QueueId, Error> {
        let client = &self.client;
        let queue = Resource::Queue(name.to_owned());
        client.permit(Right::Write, &queue).await?;
        let missing = || Refusal::NotFound(queue.clone());
        client.look_up(|catalog| catalog.vhost(client.vhost())?.queue_id(name).ok_or_else(missing)).await
    }

    async fn send(
        &mut self,
        messages: Vec<MessageId>,
        target: QueueId,
        replay: bool,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        let chosen = messages.len();
        if chosen == 0 {
            return Ok(());
        }
        if !self.hands_off {
            self.client.change(Command::ExpectHandOffs(self.handle.id())).await?;
            self.hands_off = true;
        }
        let found = self.handle.send(messages, target, replay).await.map_err(|error| self.explain(error))?;
        tally.count(chosen, found);
        Ok(())
    }

    async fn revoke(&self, keys: Vec<(Timestamp, MessageId)>, tally: &mut Tally) -> Result<(), Error> {
        let chosen = keys.len();
        if chosen > 0 {
            tally.count(chosen, self.handle.revoke(keys).await.map_err(|error| self.explain(error))?);
        }
        Ok(())
    }
}

fn id(preview: &Preview) -> MessageId {
    preview.listed.message.stored.id
}

/// The due time and the id, by which a delayed message is cancelled.
fn delayed_key(preview: &Preview) -> Option<(Timestamp, MessageId)> {
    match preview.listed.place {
        Location::Delayed(due) => Some((due, id(preview))),
        _ => None,
    }
}
