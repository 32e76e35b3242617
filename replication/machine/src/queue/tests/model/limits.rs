//! The model's length limits.

use super::{Location, Model, Sender};
use crate::queue::{Blockage, Overflow, Reason};

impl Model {
    fn waiting(&self) -> Vec<usize> {
        self.find(|place| matches!(place, Location::Ready | Location::Delayed { .. }))
    }

    fn leaving(&self) -> Vec<usize> {
        self.find(|place| place == Location::Leaving)
    }

    /// Whether the `counted` messages would exceed the limits with `more` messages and `more_bytes` added.
    fn exceeds_limits(&self, counted: &[usize], more: u64, more_bytes: u64) -> bool {
        let bytes = more_bytes + counted.iter().map(|&id| self.messages[id].size).sum::<u64>();
        self.settings.length_max.is_some_and(|max| counted.len() as u64 + more > max)
            || self.settings.bytes_max.is_some_and(|max| bytes > max)
    }

    fn drops_dead_letters(&self) -> bool {
        let keeps = self.settings.dead_letters.as_ref().is_some_and(|address| address.keep_unroutable);
        self.blockage == Some(Blockage::NoExchange) && self.settings.overflow == Overflow::DropHead && !keeps
    }

    /// The dead letters that count against a new message.
    fn blocked(&self, sender: Sender) -> Vec<usize> {
        match self.blockage {
            Some(Blockage::Waiting { chain: 16.. }) if sender != Sender::Publisher => Vec::new(),
            Some(_) if !self.drops_dead_letters() => self.leaving(),
            _ => Vec::new(),
        }
    }

    pub(super) fn is_outbox_full(&self, sender: Sender) -> bool {
        let blocked = self.blocked(sender);
        !blocked.is_empty() && self.exceeds_limits(&blocked, 1, 1)
    }

    pub(super) fn has_room(&self, sender: Sender, size: u64) -> bool {
        let counted = [self.waiting(), self.blocked(sender)].concat();
        let takes_any_size = matches!(
            (sender, self.settings.overflow),
            (Sender::Source | Sender::Mover, Overflow::Refuse) | (Sender::Mover, Overflow::RefuseAndDeadLetter)
        );
        !self.exceeds_limits(&counted, 1, if takes_any_size && counted.is_empty() { 0 } else { size })
    }

    pub(super) fn drop_overflow(&mut self) {
        while self.settings.overflow == Overflow::DropHead && self.exceeds_limits(&self.waiting(), 0, 0) {
            let heads = [self.next_ready(), self.delayed().first().map(|&(_, id)| id)];
            self.dead_letter_or_drop(heads.into_iter().flatten().min().unwrap(), Reason::Overflow);
        }
        while self.drops_dead_letters()
            && self.exceeds_limits(&self.leaving(), 0, 0)
            && let Some(id) = self.outbox.drop_oldest_unrouted()
        {
            self.messages[id].place = Location::Gone;
            self.deaths.retain(|death| !death.starts_with(&format!("m{id} ")));
        }
    }

    pub(super) fn purge(&mut self) {
        let mut purged = self.waiting();
        if self.blockage.is_some() {
            purged.extend(self.outbox.drop_dead_letters());
        }
        for id in purged {
            self.messages[id].place = Location::Gone;
        }
    }

    /// Returns its line in a script.
    pub(super) fn block(&mut self, blockage: Option<Blockage>) -> String {
        self.blockage = blockage;
        match blockage {
            None => "unblocked".to_owned(),
            Some(Blockage::NoExchange) => "no-exchange".to_owned(),
            Some(Blockage::Waiting { chain }) => format!("blocked chain={chain}"),
        }
    }
}
