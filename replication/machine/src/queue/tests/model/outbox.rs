//! The model's side of the hand-off: one list of letters, each with the targets that it is still owed to.

use itertools::Itertools;

use super::{Location, Model};
use crate::queue::Reason;

#[derive(Clone, Debug)]
pub(super) enum OutboxAction {
    /// Moves the messages that came so many before the latest, ready or not.
    Send { back: Vec<usize>, target: u64 },
    /// Routes the nth of the unrouted letters.
    Route { nth: usize, targets: Vec<u64> },
    /// Clears a target's list through its nth letter, because the target has taken them or has been deleted.
    Clear { target: u64, nth: usize, taken: bool },
}

#[derive(Default)]
pub(super) struct Outbox {
    /// In order of number.
    letters: Vec<Letter>,
    last_number: u64,
    pub(super) unroutable: u64,
}

struct Letter {
    id: usize,
    number: u64,
    reason: Reason,
    /// None while it is unrouted.
    targets: Vec<u64>,
    taken: bool,
}

impl Outbox {
    pub(super) fn push(&mut self, id: usize, reason: Reason) {
        self.post(id, reason, Vec::new());
    }

    fn post(&mut self, id: usize, reason: Reason, targets: Vec<u64>) {
        self.last_number += 1;
        self.letters.push(Letter { id, number: self.last_number, reason, targets, taken: false });
    }

    pub(super) fn drop_oldest_unrouted(&mut self) -> Option<usize> {
        let at = self.letters.iter().position(|letter| letter.targets.is_empty())?;
        self.unroutable += 1;
        Some(self.letters.remove(at).id)
    }

    pub(super) fn drop_dead_letters(&mut self) -> Vec<usize> {
        self.letters.extract_if(.., |letter| !letter.reason.is_move()).map(|letter| letter.id).collect()
    }

    fn items_for(&self, target: u64) -> impl Iterator<Item = &Letter> {
        self.letters.iter().filter(move |letter| letter.targets.contains(&target))
    }

    pub(super) fn listing(&self) -> String {
        let unrouted = self.letters.iter().filter(|it| it.targets.is_empty()).map(|it| format!("m{}", it.id));
        let items_for = |target| self.items_for(target).map(move |it| format!("m{} for q{target}", it.id));
        unrouted.chain(items_for(2)).chain(items_for(3)).join(", ")
    }
}

impl Model {
    /// As [`Model::make`].
    pub(super) fn run(&mut self, action: &OutboxAction) -> Option<(String, Option<String>)> {
        match *action {
            OutboxAction::Send { ref back, target } => Some(self.send(back, target)),
            OutboxAction::Route { nth, ref targets } => self.route(nth, targets).map(|line| (line, None)),
            OutboxAction::Clear { target, nth, taken } => self.clear(target, nth, taken).map(|line| (line, None)),
        }
    }

    fn send(&mut self, back: &[usize], target: u64) -> (String, Option<String>) {
        let chosen: Vec<_> = back.iter().filter_map(|back| self.messages.len().checked_sub(back + 1)).collect();
        let found: Vec<_> = self.ready().into_iter().filter(|id| chosen.contains(id)).collect();
        for &id in &found {
            self.messages[id].place = Location::Leaving;
            self.messages[id].key.take_if(|_| self.settings.frees_keys_with_messages());
            self.outbox.post(id, Reason::Moved, vec![target]);
        }
        let names = |ids: &[usize], gap| ids.iter().map(|id| format!("m{id}")).join(gap);
        (format!("move {} q{target}", names(&chosen, " ")), Some(format!("found [{}]", names(&found, ", "))))
    }

    fn route(&mut self, nth: usize, targets: &[u64]) -> Option<String> {
        let at = self.outbox.letters.iter().positions(|letter| letter.targets.is_empty()).nth(nth)?;
        let Letter { id, number, reason, .. } = self.outbox.letters.remove(at);
        if targets.is_empty() {
            self.messages[id].place = Location::Gone;
            self.outbox.unroutable += 1;
            self.outbox.last_number += 1;
        } else {
            self.outbox.post(id, reason, targets.to_vec());
        }
        Some(format!("route {number} {}", targets.iter().map(|target| format!("q{target}")).join(" ")))
    }

    fn clear(&mut self, target: u64, nth: usize, taken: bool) -> Option<String> {
        let through = self.outbox.items_for(target).nth(nth)?.number;
        let is_done = |letter: &mut Letter| {
            let is_cleared = letter.number <= through && letter.targets.contains(&target);
            letter.targets.retain(|&it| !is_cleared || it != target);
            letter.taken |= is_cleared && taken;
            is_cleared && letter.targets.is_empty()
        };
        let done: Vec<_> = self.outbox.letters.extract_if(.., is_done).collect();
        for letter in &done {
            self.messages[letter.id].place = Location::Gone;
        }
        let (moved, dead): (Vec<_>, Vec<_>) =
            done.into_iter().filter(|it| !it.taken).partition(|it| it.reason.is_move());
        for Letter { id, reason, .. } in dead {
            if self.settings.dead_letters.as_ref().is_some_and(|address| address.keep_unroutable) {
                self.dead_letter_or_drop(id, reason);
            } else {
                self.outbox.unroutable += 1;
            }
        }
        for Letter { id, .. } in moved {
            self.messages[id].returns = self.messages[id].returns.max(1);
            self.make_ready(id);
        }
        Some(format!("{} q{target} {through}", if taken { "handed" } else { "recall" }))
    }
}
