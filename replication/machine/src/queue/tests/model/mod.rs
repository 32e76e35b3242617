//! A simple model of a queue, which keeps one list of messages and searches it for everything. `compare.rs` runs random
//! actions on the model and on the real queue. The other files have the model's limits, flags and outbox.

mod compare;
mod limits;
mod order;
mod outbox;

use std::cmp::Reverse;

use itertools::Itertools;

use self::outbox::{Outbox, OutboxAction};
use crate::queue::{Blockage, Deduplication, Load, Overflow, Reason, RetryAfter, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sender {
    Publisher,
    Source,
    Mover,
}

#[derive(Clone, Debug)]
enum Action {
    Publish {
        priority: u8,
        ttl: Option<u64>,
        due_in: Option<u64>,
        key: Option<u8>,
        size: u64,
    },
    /// Offers one message, under a new number or the last one again.
    Offer {
        sender: Sender,
        again: bool,
        size: u64,
    },
    Outbox(OutboxAction),
    /// Cancels the nth delayed message, if its time is named exactly.
    Revoke {
        nth: usize,
        off_by: u64,
    },
    Revise {
        revision: u64,
        limit: Option<u64>,
    },
    Get,
    /// Settles the nth of the deliveries that are out.
    Settle(&'static str, usize),
    Subscribe {
        prefetch: usize,
        priority: i8,
    },
    /// Closes the nth consumer, whose last few deliveries never reached its client.
    Close {
        nth: usize,
        unseen: usize,
    },
    Wait(u64),
    Block(Option<Blockage>),
    Purge,
    Restore,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Location {
    Ready,
    Delayed { until: u64 },
    UnackedDelivery { delivery: u64, consumer: usize },
    Leaving,
    Gone,
}

struct ModelMessage {
    place: Location,
    priority: u8,
    size: u64,
    returns: u32,
    is_overtaken: bool,
    /// If it has been moved to the back: the number of that move, and how many messages there had been by then.
    moved_back: Option<(u64, usize)>,
    /// The last millisecond in which it is alive.
    good_through: Option<u64>,
    /// With when it was admitted.
    key: Option<(u8, u64)>,
}

struct Consumer {
    id: usize,
    prefetch: usize,
    priority: i8,
}

#[derive(Default)]
struct Model {
    settings: Settings,
    revision: u64,
    now: u64,
    outbox: Outbox,
    blockage: Option<Blockage>,
    last_offer_taken: u64,
    /// Every message ever published, by id.
    messages: Vec<ModelMessage>,
    /// In the order in which they subscribed.
    consumers: Vec<Consumer>,
    /// The consumers that can take a message, in the order of their turns.
    line: Vec<usize>,
    last_served: usize,
    last_consumer: usize,
    last_delivery: u64,
    last_move_back: u64,
    /// Each delivery that had no flag, with its consumer.
    unflagged: Vec<(u64, usize)>,
    deliveries: Vec<String>,
    deaths: Vec<String>,
}

impl Model {
    fn find(&self, wanted: impl Fn(Location) -> bool) -> Vec<usize> {
        (0..self.messages.len()).filter(|&id| wanted(self.messages[id].place)).collect()
    }

    fn ready(&self) -> Vec<usize> {
        let mut ready = self.find(|place| place == Location::Ready);
        ready.sort_by_key(|&id| Reverse(self.messages[id].priority));
        ready
    }

    fn next_ready(&self) -> Option<usize> {
        let (moved_back, in_order): (Vec<_>, Vec<_>) =
            self.ready().into_iter().partition(|&id| self.messages[id].moved_back.is_some());
        let next = in_order.first().copied();
        let is_due = |&moved: &usize| {
            let ModelMessage { moved_back, priority, .. } = self.messages[moved];
            next.is_none_or(|next| next >= moved_back.unwrap().1 && self.messages[next].priority <= priority)
        };
        moved_back.into_iter().filter(is_due).min_by_key(|&id| self.messages[id].moved_back).or(next)
    }

    /// Each with its delivery, oldest first.
    fn held(&self, by: Option<usize>) -> Vec<(u64, usize)> {
        let held = |(id, message): (usize, &ModelMessage)| match message.place {
            Location::UnackedDelivery { delivery, consumer } if by.is_none_or(|by| by == consumer) => {
                Some((delivery, id))
            }
            _ => None,
        };
        let mut held: Vec<_> = self.messages.iter().enumerate().filter_map(held).collect();
        held.sort_unstable();
        held
    }

    /// Each with its time, soonest first.
    fn delayed(&self) -> Vec<(u64, usize)> {
        let until = |(id, message): (usize, &ModelMessage)| match message.place {
            Location::Delayed { until } => Some((until, id)),
            _ => None,
        };
        self.messages.iter().enumerate().filter_map(until).sorted().collect()
    }

    fn listings(&self) -> [String; 4] {
        let ready = self.ready().into_iter().map(|id| self.name(id)).join(", ");
        let held = self.held(None).into_iter().map(|(it, id)| format!("d{it} {}", self.name(id))).join(", ");
        let delayed = self.delayed().into_iter().map(|(it, id)| format!("{} at {it}", self.name(id))).join(", ");
        [ready, held, delayed, self.outbox.listing()].map(|listing| format!("[{listing}]"))
    }

    fn loads(&self) -> [Load; 4] {
        let held = self.find(|place| matches!(place, Location::UnackedDelivery { .. }));
        let delayed = self.find(|place| matches!(place, Location::Delayed { .. }));
        [self.ready(), held, delayed, self.find(|place| place == Location::Leaving)].map(|ids| Load {
            messages: ids.len() as u64,
            body_bytes: ids.iter().map(|&id| self.messages[id].size).sum(),
        })
    }

    fn next_consumer(&mut self) -> Option<usize> {
        let open = self.consumers.iter().filter(|it| self.held(Some(it.id)).len() < it.prefetch);
        let open: Vec<_> = open.map(|it| it.id).collect();
        self.line.retain(|id| open.contains(id));
        self.line.extend(open.iter().filter(|id| !self.line.contains(id)).collect::<Vec<_>>());
        let taker = |id| self.consumers.iter().find(|it| it.id == id);
        if !self.settings.single_active_consumer {
            return self.line.iter().copied().min_by_key(|&id| taker(id).map(|it| Reverse(it.priority)));
        }
        let first_ranked = self.consumers.iter().min_by_key(|it| Reverse(it.priority))?.id;
        let other = taker(self.last_served).filter(|it| it.id != first_ranked);
        (open.contains(&first_ranked) && other.is_none_or(|it| self.held(Some(it.id)).is_empty()))
            .then_some(first_ranked)
    }

    fn dispatch(&mut self) {
        while let (Some(taker), Some(id)) = (self.next_consumer(), self.next_ready()) {
            if self.has_expired(id) {
                break;
            }
            self.line.retain(|&it| it != taker);
            self.last_served = taker;
            self.deliver(id, taker);
        }
    }

    fn has_expired(&self, id: usize) -> bool {
        self.messages[id].good_through.is_some_and(|last| last < self.now)
    }

    fn dead_letter_or_drop(&mut self, id: usize, reason: Reason) {
        self.messages[id].place = Location::Leaving;
        self.outbox.push(id, reason);
        self.deaths.push(format!("m{id} {reason:?}"));
    }

    fn make_ready(&mut self, id: usize) {
        if self.has_expired(id) {
            self.dead_letter_or_drop(id, Reason::Expired);
        } else {
            self.messages[id].place = Location::Ready;
            self.messages[id].moved_back = None;
        }
    }

    fn requeue_seen(&mut self, id: usize, cause: RetryAfter) {
        self.messages[id].returns += 1;
        let ModelMessage { returns, good_through, .. } = self.messages[id];
        let retry = self.settings.retry.filter(|it| it.after == cause || it.after == RetryAfter::Any);
        if self.settings.delivery_limit.is_some_and(|limit| returns > limit) {
            self.dead_letter_or_drop(id, Reason::DeliveryLimit);
        } else if let Some(retry) = retry.filter(|_| !self.has_expired(id)) {
            let last = self.now + (retry.min_ms * u64::from(returns)).min(retry.max_ms);
            self.messages[id].place = Location::Delayed { until: 1 + last.min(good_through.unwrap_or(last)) };
        } else {
            self.make_ready(id);
            if self.settings.quorum.is_some() && self.settings.delivery_limit.is_none() && returns > 20 {
                self.move_back(id);
            }
        }
    }

    fn requeue_for_client(&mut self, id: usize, cause: RetryAfter) {
        self.requeue_seen(id, cause);
        if self.settings.quorum.is_some_and(|quorum| quorum.is_delivery_limit_off) {
            self.move_back(id);
        }
    }

    fn move_back(&mut self, id: usize) {
        if self.messages[id].place == Location::Ready {
            self.last_move_back += 1;
            self.messages[id].moved_back = Some((self.last_move_back, self.messages.len()));
        }
    }

    fn is_repeat(&self, key: u8) -> bool {
        let Some(Deduplication { ttl_ms, keys_max }) = self.settings.deduplication else { return false };
        let latest = self.messages.iter().rev().filter_map(|message| Some((message.key?, message.place)));
        let mut latest = latest.take(keys_max.map_or(usize::MAX, |max| max.try_into().unwrap()));
        latest.any(|((seen, at), place)| {
            let present = keys_max.is_some() || !matches!(place, Location::Leaving | Location::Gone);
            seen == key && ttl_ms.map_or(present, |ttl| self.now <= at + ttl)
        })
    }

    /// Returns whether the message is taken.
    fn try_enqueue(
        &mut self,
        sender: Sender,
        priority: Option<u8>,
        ttl: Option<u64>,
        due: Option<u64>,
        key: Option<u8>,
        size: u64,
    ) -> bool {
        let id = self.messages.len();
        let ttl = [ttl, self.settings.message_ttl_ms].into_iter().flatten().min();
        let priority = match (self.settings.quorum, self.settings.priority_max) {
            (Some(_), 0) => priority.unwrap_or(4),
            (_, max) => priority.unwrap_or(0).min(max),
        };
        let repeat = key.is_some_and(|key| self.is_repeat(key));
        let good_through = ttl.map(|ttl| due.unwrap_or(self.now) + ttl);
        self.messages.push(ModelMessage {
            place: Location::Gone,
            priority,
            size,
            returns: 0,
            is_overtaken: false,
            moved_back: None,
            good_through,
            key: None,
        });
        if repeat {
            return true;
        }
        if self.is_outbox_full(sender) {
            return false;
        }
        let awaited = self.next_consumer().is_some() && due.is_none();
        let overflow = if sender == Sender::Mover { Overflow::Refuse } else { self.settings.overflow };
        if overflow != Overflow::DropHead && !awaited && !self.has_room(sender, size) {
            if overflow == Overflow::RefuseAndDeadLetter {
                self.dead_letter_or_drop(id, Reason::Overflow);
            }
            return sender == Sender::Source && overflow == Overflow::RefuseAndDeadLetter;
        }
        self.messages[id].key = key.map(|key| (key, self.now));
        match due {
            Some(until) => self.messages[id].place = Location::Delayed { until },
            None if ttl == Some(0) && !awaited => self.dead_letter_or_drop(id, Reason::Expired),
            None => self.messages[id].place = Location::Ready,
        }
        true
    }

    fn offer(&mut self, sender: Sender, again: bool, size: u64) -> (String, Option<String>) {
        let id = self.messages.len();
        let number = self.last_offer_taken + u64::from(!again);
        if again {
            self.messages.push(ModelMessage {
                place: Location::Gone,
                priority: 0,
                size,
                returns: 0,
                is_overtaken: false,
                moved_back: None,
                good_through: None,
                key: None,
            });
        } else if self.try_enqueue(sender, None, None, None, None, size) {
            self.last_offer_taken = number;
        }
        let line =
            format!("offer m{id}:number={number},size={size} {}", if sender == Sender::Mover { "moved" } else { "" });
        (line, Some(format!("took through {}", self.last_offer_taken)))
    }

    /// Returns whether anything was due.
    fn pass_time(&mut self) -> bool {
        let due = |(id, message): (usize, &ModelMessage)| match message.place {
            Location::Ready => Some((message.good_through? + 1, false, id)),
            Location::Delayed { until } => Some((until, true, id)),
            _ => None,
        };
        let next = self.messages.iter().enumerate().filter_map(due).min().filter(|&(at, ..)| at <= self.now);
        let Some((.., id)) = next else { return false };
        self.make_ready(id);
        self.dispatch();
        self.pass_time();
        true
    }

    fn counts(&self) -> String {
        match self.delayed().len() {
            0 => format!("{} ready for {}", self.ready().len(), self.consumers.len()),
            delayed => format!("{} ready and {delayed} delayed", self.ready().len()),
        }
    }

    /// Performs an action, if it is possible. Returns its line in a script, and its outcome.
    fn make(&mut self, step: &Action) -> Option<(String, Option<String>)> {
        Some(match *step {
            Action::Publish { priority, ttl, due_in, key, size } => {
                let due = due_in.map(|wait| self.now + wait);
                let options = [("ttl", ttl), ("at", due), ("key", key.map(u64::from))];
                let options = options.map(|(name, value)| value.map_or(String::new(), |it| format!(",{name}={it}")));
                let line =
                    format!("publish m{}:priority={priority},size={size}{}", self.messages.len(), options.concat());
                (
                    line,
                    (!self.try_enqueue(Sender::Publisher, Some(priority), ttl, due, key, size))
                        .then(|| "refused [0]".to_owned()),
                )
            }
            Action::Offer { sender, again, size } => self.offer(sender, again, size),
            Action::Outbox(ref action) => self.run(action)?,
            Action::Revoke { nth, off_by } => {
                let (until, id) = *self.delayed().get(nth)?;
                let mut found = String::new();
                if off_by == 0 {
                    self.messages[id].place = Location::Gone;
                    found = format!("m{id}");
                }
                (format!("revoke m{id}:at={}", until + off_by), Some(format!("found [{found}]")))
            }
            Action::Revise { revision, limit } => {
                if revision > self.revision {
                    (self.revision, self.settings.length_max) = (revision, limit);
                }
                (format!("revise {revision} {}", limit.map_or(String::new(), |it| format!("limit={it}"))), None)
            }
            Action::Get => {
                self.last_consumer += 1;
                let found = self.next_ready().map(|id| self.deliver(id, self.last_consumer));
                (format!("get c{}", self.last_consumer), found.map(|()| self.counts()))
            }
            Action::Settle(verb, nth) => {
                let (delivery, id) = *self.held(None).get(nth)?;
                match verb {
                    "ack" => self.messages[id].place = Location::Gone,
                    "reject" => self.dead_letter_or_drop(id, Reason::Rejected),
                    "fail" => self.requeue_for_client(id, RetryAfter::Failure),
                    _ => self.requeue_for_client(id, RetryAfter::Requeue),
                }
                (format!("{verb} d{delivery}"), None)
            }
            Action::Subscribe { prefetch, priority } => {
                self.last_consumer += 1;
                self.consumers.push(Consumer { id: self.last_consumer, prefetch, priority });
                (format!("subscribe c{} {prefetch} priority={priority}", self.last_consumer), None)
            }
            Action::Close { nth, unseen } => (self.close(nth, unseen)?, None),
            Action::Wait(ms) => {
                self.now += ms;
                (format!("at {}", self.now), (!self.pass_time()).then(|| "idle".to_owned()))
            }
            Action::Block(blockage) => (self.block(blockage), None),
            Action::Purge => {
                let found = self.counts();
                self.purge();
                ("purge".to_owned(), Some(found))
            }
            Action::Restore => return None,
        })
    }

    /// Ends an entry, and tells its effects as a script shows them.
    fn effects(&mut self, outcome: Option<String>) -> String {
        self.dispatch();
        self.drop_overflow();
        let effects: Vec<_> = self.deliveries.drain(..).chain(self.deaths.drain(..)).chain(outcome).collect();
        if effects.is_empty() { "nothing".to_owned() } else { effects.join(", ") }
    }
}
