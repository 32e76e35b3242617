//! One publisher's unconfirmed messages.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;

use crate::cli::exit::Exit;

#[derive(Debug)]
pub(super) struct Window {
    size: usize,
    last_tag: u64,
    /// When each message was due, by its delivery tag.
    unconfirmed: BTreeMap<u64, Duration>,
}

impl Window {
    pub(super) fn new(size: usize) -> Self {
        Self { size, last_tag: 0, unconfirmed: BTreeMap::new() }
    }

    pub(super) fn room(&self) -> usize {
        self.size - self.unconfirmed.len()
    }

    pub(super) fn published(&mut self, due: Duration) {
        self.last_tag += 1;
        self.unconfirmed.insert(self.last_tag, due);
    }

    /// Applies a `basic.ack`, and calls `confirmed` with the due time of each message that it covers.
    pub(super) fn confirm(
        &mut self,
        tag: u64,
        multiple: bool,
        mut confirmed: impl FnMut(Duration),
    ) -> anyhow::Result<()> {
        ensure!(tag <= self.last_tag, Exit::Software.because("the broker has confirmed a message that was never sent"));
        if multiple {
            // A tag of 0 stands for all.
            while let Some(oldest) = self.unconfirmed.first_entry().filter(|oldest| tag == 0 || *oldest.key() <= tag) {
                confirmed(oldest.remove());
            }
        } else if let Some(due) = self.unconfirmed.remove(&tag) {
            confirmed(due);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_message_is_confirmed_once_in_whatever_order() {
        let mut window = Window::new(6);
        (1..=6).for_each(|tag| window.published(Duration::from_secs(tag)));
        let script: [(u64, bool, &[u64], usize); 4] =
            [(2, false, &[2], 1), (2, false, &[], 1), (4, true, &[1, 3, 4], 4), (0, true, &[5, 6], 6)];
        for (tag, multiple, expected, room) in script {
            let mut confirmed = Vec::new();
            window.confirm(tag, multiple, |due| confirmed.push(due.as_secs())).unwrap();
            assert_eq!((&confirmed[..], window.room()), (expected, room), "{tag} {multiple}");
        }
        assert!(window.confirm(7, true, drop).is_err());
    }
}
