//! Holds the queue against a model that keeps one list and searches it for everything.

mod limits;
mod order;
mod outbox;
mod trial;

use std::cmp::Reverse;

use itertools::Itertools;

use self::outbox::{Errand, Outbox};
use crate::queue::{Blockage, Deduplication, Load, Overflow, Reason, RetryAfter, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sender {
    Publisher,
    Source,
    Mover,
}

#[derive(Clone, Debug)]
enum Move {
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
    Errand(Errand),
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
    Held { delivery: u64, consumer: usize },
    Leaving,
    Gone,
}

struct Note {
    place: Location,
    priority: u8,
    size: u64,
    returns: u32,
    is_overtaken: bool,
    /// The last millisecond in which it is alive.
    good_through: Option<u64>,
    /// With when it was admitted.
    key: Option<(u8, u64)>,
}

struct Taker {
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
    notes: Vec<Note>,
    /// In the order in which they subscribed.
    takers: Vec<Taker>,
    /// Those who can take a message, in the order in which they came to.
    line: Vec<usize>,
    last_served: usize,
    last_taker: usize,
    last_delivery: u64,
    /// Each delivery that had no flag, with its taker.
    unflagged: Vec<(u64, usize)>,
    deliveries: Vec<String>,
    deaths: Vec<String>,
}

impl Model {
    fn find(&self, wanted: impl Fn(Location) -> bool) -> Vec<usize> {
        (0..self.notes.len()).filter(|&id| wanted(self.notes[id].place)).collect()
    }

    fn ready(&self) -> Vec<usize> {
        let mut ready = self.find(|place| place == Location::Ready);
        ready.sort_by_key(|&id| Reverse(self.notes[id].priority));
        ready
    }

    /// Each with its delivery, oldest first.
    fn held(&self, by: Option<usize>) -> Vec<(u64, usize)> {
        let held = |(id, note): (usize, &Note)| match note.place {
            Location::Held { delivery, consumer } if by.is_none_or(|by| by == consumer) => Some((delivery, id)),
            _ => None,
        };
        let mut held: Vec<_> = self.notes.iter().enumerate().filter_map(held).collect();
        held.sort_unstable();
        held
    }

    /// Each with its time, soonest first.
    fn delayed(&self) -> Vec<(u64, usize)> {
        let until = |(id, note): (usize, &Note)| match note.place {
            Location::Delayed { until } => Some((until, id)),
            _ => None,
        };
        self.notes.iter().enumerate().filter_map(until).sorted().collect()
    }

    fn listings(&self) -> [String; 4] {
        let ready = self.ready().into_iter().map(|id| self.name(id)).join(", ");
        let held = self.held(None).into_iter().map(|(it, id)| format!("d{it} {}", self.name(id))).join(", ");
        let delayed = self.delayed().into_iter().map(|(it, id)| format!("{} at {it}", self.name(id))).join(", ");
        [ready, held, delayed, self.outbox.listing()].map(|listing| format!("[{listing}]"))
    }

    fn loads(&self) -> [Load; 4] {
        let held = self.find(|place| matches!(place, Location::Held { .. }));
        let delayed = self.find(|place| matches!(place, Location::Delayed { .. }));
        [self.ready(), held, delayed, self.find(|place| place == Location::Leaving)]
            .map(|ids| Load { messages: ids.len() as u64, body_bytes: ids.iter().map(|&id| self.notes[id].size).sum() })
    }

    fn next_taker(&mut self) -> Option<usize> {
        let open = self.takers.iter().filter(|it| self.held(Some(it.id)).len() < it.prefetch);
        let open: Vec<_> = open.map(|it| it.id).collect();
        self.line.retain(|id| open.contains(id));
        self.line.extend(open.iter().filter(|id| !self.line.contains(id)).collect::<Vec<_>>());
        let taker = |id| self.takers.iter().find(|it| it.id == id);
        if !self.settings.single_active_consumer {
            return self.line.iter().copied().min_by_key(|&id| taker(id).map(|it| Reverse(it.priority)));
        }
        let senior = self.takers.iter().min_by_key(|it| Reverse(it.priority))?.id;
        let other = taker(self.last_served).filter(|it| it.id != senior);
        (open.contains(&senior) && other.is_none_or(|it| self.held(Some(it.id)).is_empty())).then_some(senior)
    }

    fn dispatch(&mut self) {
        while let (Some(taker), Some(&id)) = (self.next_taker(), self.ready().first()) {
            if self.has_expired(id) {
                break;
            }
            self.line.retain(|&it| it != taker);
            self.last_served = taker;
            self.deliver(id, taker);
        }
    }

    fn has_expired(&self, id: usize) -> bool {
        self.notes[id].good_through.is_some_and(|last| last < self.now)
    }

    fn kill(&mut self, id: usize, reason: Reason) {
        self.notes[id].place = Location::Leaving;
        self.outbox.push(id, reason);
        self.deaths.push(format!("m{id} {reason:?}"));
    }

    fn make_ready(&mut self, id: usize) {
        if self.has_expired(id) { self.kill(id, Reason::Expired) } else { self.notes[id].place = Location::Ready }
    }

    fn take_back(&mut self, id: usize, cause: RetryAfter) {
        self.notes[id].returns += 1;
        let Note { returns, good_through, .. } = self.notes[id];
        let retry = self.settings.retry.filter(|it| it.after == cause || it.after == RetryAfter::Any);
        if self.settings.delivery_limit.is_some_and(|limit| returns > limit) {
            self.kill(id, Reason::DeliveryLimit);
        } else if let Some(retry) = retry.filter(|_| !self.has_expired(id)) {
            let last = self.now + (retry.min_ms * u64::from(returns)).min(retry.max_ms);
            self.notes[id].place = Location::Delayed { until: 1 + last.min(good_through.unwrap_or(last)) };
        } else {
            self.make_ready(id);
        }
    }

    fn is_repeat(&self, key: u8) -> bool {
        let Some(Deduplication { ttl_ms, keys_max }) = self.settings.deduplication else { return false };
        let latest = self.notes.iter().rev().filter_map(|note| Some((note.key?, note.place)));
        let mut latest = latest.take(keys_max.map_or(usize::MAX, |max| max.try_into().unwrap()));
        latest.any(|((seen, at), place)| {
            let present = keys_max.is_some() || !matches!(place, Location::Leaving | Location::Gone);
            seen == key && ttl_ms.map_or(present, |ttl| self.now <= at + ttl)
        })
    }

    /// Returns whether the message is taken.
    fn admit(
        &mut self,
        sender: Sender,
        priority: u8,
        ttl: Option<u64>,
        due: Option<u64>,
        key: Option<u8>,
        size: u64,
    ) -> bool {
        let (id, ttl) = (self.notes.len(), [ttl, self.settings.message_ttl_ms].into_iter().flatten().min());
        let (priority, repeat) = (priority.min(self.settings.priority_max), key.is_some_and(|key| self.is_repeat(key)));
        let good_through = ttl.map(|ttl| due.unwrap_or(self.now) + ttl);
        self.notes.push(Note {
            place: Location::Gone,
            priority,
            size,
            returns: 0,
            is_overtaken: false,
            good_through,
            key: None,
        });
        if repeat {
            return true;
        }
        if self.is_outbox_full(sender) {
            return false;
        }
        let awaited = self.next_taker().is_some() && due.is_none();
        let overflow = if sender == Sender::Mover { Overflow::Refuse } else { self.settings.overflow };
        if overflow != Overflow::DropHead && !awaited && !self.has_room(sender, size) {
            if overflow == Overflow::RefuseAndDeadLetter {
                self.kill(id, Reason::Overflow);
            }
            return sender == Sender::Source && overflow == Overflow::RefuseAndDeadLetter;
        }
        self.notes[id].key = key.map(|key| (key, self.now));
        match due {
            Some(until) => self.notes[id].place = Location::Delayed { until },
            None if ttl == Some(0) && !awaited => self.kill(id, Reason::Expired),
            None => self.notes[id].place = Location::Ready,
        }
        true
    }

    fn offer(&mut self, sender: Sender, again: bool, size: u64) -> (String, Option<String>) {
        let (id, number) = (self.notes.len(), self.last_offer_taken + u64::from(!again));
        if again {
            self.notes.push(Note {
                place: Location::Gone,
                priority: 0,
                size,
                returns: 0,
                is_overtaken: false,
                good_through: None,
                key: None,
            });
        } else if self.admit(sender, 0, None, None, None, size) {
            self.last_offer_taken = number;
        }
        let line =
            format!("offer m{id}:number={number},size={size} {}", if sender == Sender::Mover { "moved" } else { "" });
        (line, Some(format!("took through {}", self.last_offer_taken)))
    }

    /// Returns whether anything was due.
    fn pass_time(&mut self) -> bool {
        let due = |(id, note): (usize, &Note)| match note.place {
            Location::Ready => Some((note.good_through? + 1, false, id)),
            Location::Delayed { until } => Some((until, true, id)),
            _ => None,
        };
        let next = self.notes.iter().enumerate().filter_map(due).min().filter(|&(at, ..)| at <= self.now);
        next.inspect(|&(.., id)| {
            self.make_ready(id);
            self.dispatch();
            self.pass_time();
        })
        .is_some()
    }

    fn counts(&self) -> String {
        match self.delayed().len() {
            0 => format!("{} ready for {}", self.ready().len(), self.takers.len()),
            delayed => format!("{} ready and {delayed} delayed", self.ready().len()),
        }
    }

    /// Makes a move, if it can be made. Returns its line in a script, and its outcome.
    fn make(&mut self, step: &Move) -> Option<(String, Option<String>)> {
        Some(match *step {
            Move::Publish { priority, ttl, due_in, key, size } => {
                let due = due_in.map(|wait| self.now + wait);
                let options = [("ttl", ttl), ("at", due), ("key", key.map(u64::from))];
                let options = options.map(|(name, value)| value.map_or(String::new(), |it| format!(",{name}={it}")));
                let line = format!("publish m{}:priority={priority},size={size}{}", self.notes.len(), options.concat());
                (
                    line,
                    (!self.admit(Sender::Publisher, priority, ttl, due, key, size)).then(|| "refused [0]".to_owned()),
                )
            }
            Move::Offer { sender, again, size } => self.offer(sender, again, size),
            Move::Errand(ref errand) => self.run(errand)?,
            Move::Revoke { nth, off_by } => {
                let (until, id) = *self.delayed().get(nth)?;
                let found = (off_by == 0).then(|| self.notes[id].place = Location::Gone).map(|()| format!("m{id}"));
                (format!("revoke m{id}:at={}", until + off_by), Some(format!("found [{}]", found.unwrap_or_default())))
            }
            Move::Revise { revision, limit } => {
                if revision > self.revision {
                    (self.revision, self.settings.length_max) = (revision, limit);
                }
                (format!("revise {revision} {}", limit.map_or(String::new(), |it| format!("limit={it}"))), None)
            }
            Move::Get => {
                self.last_taker += 1;
                let found = self.ready().first().map(|&id| self.deliver(id, self.last_taker));
                (format!("get c{}", self.last_taker), found.map(|()| self.counts()))
            }
            Move::Settle(verb, nth) => {
                let (delivery, id) = *self.held(None).get(nth)?;
                match verb {
                    "ack" => self.notes[id].place = Location::Gone,
                    "reject" => self.kill(id, Reason::Rejected),
                    "fail" => self.take_back(id, RetryAfter::Failure),
                    _ => self.take_back(id, RetryAfter::Requeue),
                }
                (format!("{verb} d{delivery}"), None)
            }
            Move::Subscribe { prefetch, priority } => {
                self.last_taker += 1;
                self.takers.push(Taker { id: self.last_taker, prefetch, priority });
                (format!("subscribe c{} {prefetch} priority={priority}", self.last_taker), None)
            }
            Move::Close { nth, unseen } => (self.close(nth, unseen)?, None),
            Move::Wait(ms) => {
                self.now += ms;
                (format!("at {}", self.now), (!self.pass_time()).then(|| "idle".to_owned()))
            }
            Move::Block(blockage) => (self.block(blockage), None),
            Move::Purge => {
                let found = self.counts();
                self.purge();
                ("purge".to_owned(), Some(found))
            }
            Move::Restore => return None,
        })
    }

    /// Ends an entry, and tells its effects as a script shows them.
    fn effects(&mut self, outcome: Option<String>) -> String {
        self.dispatch();
        self.shed();
        let effects: Vec<_> = self.deliveries.drain(..).chain(self.deaths.drain(..)).chain(outcome).collect();
        if effects.is_empty() { "nothing".to_owned() } else { effects.join(", ") }
    }
}
